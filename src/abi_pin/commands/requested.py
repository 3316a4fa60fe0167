"""What an installer would take for some requirements, in the terms of a lock."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.commands.wanted import Wanted
from abi_pin.core.environment import normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.problems import Fact
from abi_pin.examine.reading import Wheels
from abi_pin.formats.locks.locked import Locked, LockedFile, suits
from abi_pin.formats.locks.selections import NoFile, NoRelease, Unsolvable
from abi_pin.formats.requirements import admits, applicable, is_exact
from abi_pin.indexes import answers, downloads, listing, parallel
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import Places
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Goal, Prefer, Request
from abi_pin.model.member import Member, State
from abi_pin.model.world import Basis, World

if TYPE_CHECKING:
    from abi_pin.model.plan import Plan
    from abi_pin.solve.sources import Sources

_FILE = (str, str | None, [(str, str)])
_FOUND = [(str, str, [_FILE])]
_UNFROZEN = ("pip", "setuptools", "wheel")
"""`pip freeze` and pip-compile leave these out of a list that is otherwise whole."""


def taken(
    wanted: Wanted, wheels: Wheels, places: Places, *, is_whole: bool, held: Sequence[str] = ()
) -> list[Locked]:
    """Return them, but for the `held` frameworks, with all that they require unless the list `is_whole`."""
    names = [name for name in wanted.names if name not in held]
    held = [*held, *wanted.projects]
    packages: list[Locked] = []
    if all(map(wanted.is_pinned, names)) and not _is_overruled(names, wanted, wheels):
        found: dict[str, Locked] = {}
        parallel.each(lambda name: found.__setitem__(name, newest(name, wanted, wheels)), names)
        packages = [found[name] for name in names]
    if len(packages) < len(names) or not (
        is_whole or _is_closed([*packages, *wanted.from_sources], wanted, wheels, held)
    ):
        question = (
            [str(requirement) for requirement in wanted.requirements],
            sorted({*held, *(package.name for package in wanted.from_sources)}),
            _circumstances(wanted, wanted.names, wheels),
        )
        answer, *_ = wheels.remembered(
            question,
            lambda: _solved(wanted, wheels, places, held),
            (_FOUND, [str], str | None),
            downloads.DAY,
            holds=lambda old: old[2] is not None and old[2] == wheels.index.fingerprint(old[1]),
        )
        packages = [_direct(entry[0], wanted) or _locked(*entry) for entry in answer]
    return [*(_as_stated(package, wanted) for package in packages), *wanted.from_sources]


def _is_overruled(names: Sequence[str], wanted: Wanted, wheels: Wheels) -> bool:
    """Whether the configuration may make a pin mean another release, or none."""
    policy = wheels.index.settings.policy
    if not policy.overridden.isdisjoint(names):
        return True
    for constraint in applicable((stated.line for stated in policy.constraints), wheels.environment.platform):
        pins = (clause for bound in wanted.of_name(normalize(constraint.name)) for clause in bound.specifier)
        if any(constraint.url or not admits(constraint, pin.version) for pin in pins if is_exact([pin])):
            return True
    return False


def _as_stated(package: Locked, wanted: Wanted) -> Locked:
    own = wanted.of_name(package.name)
    extras = frozenset(extra for requirement in own for extra in requirement.extras)
    return package._replace(is_direct=bool(own), extras=extras or None)


def newest(name: str, wanted: Wanted, wheels: Wheels) -> Locked:
    """The best release that the requirements on `name` admit, whatever it requires itself."""
    if direct := _direct(name, wanted):
        return direct
    specifier = SpecifierSet(",".join(str(requirement.specifier) for requirement in wanted.of_name(name)))
    hashes = wanted.hashes.get(name, [])

    def ask() -> list[Any]:
        return [_stored(_best(name, specifier, hashes, wheels))]

    # A release may gain a better wheel, or a twin with a label, unless hashes rule those out.
    seconds = float("inf") if hashes else downloads.DAY if is_exact(specifier) else 0
    question = name, str(specifier), _circumstances(wanted, [name], wheels)
    return _locked(*wheels.remembered(question, ask, _FOUND, seconds)[0])


def _best(name: str, specifier: SpecifierSet, hashes: downloads.Hashes, wheels: Wheels) -> IndexFile:
    """Where none is for this machine, any file of the release."""
    index = wheels.index
    releases = index.releases(name, is_needed=True)
    files = [file for version in specifier.filter(releases) for file in releases[version].files]
    if not files:
        places = ", ".join(index.places_for(name)) or "any place, since none is given"
        raise NoRelease(f"there is no {name}{specifier} in {places}")
    usable = usable_files(files, wheels.environment.platform, specifier)
    in_order = sorted([*usable.wheels, *usable.sdists], key=lambda file: file.version, reverse=True)
    in_order.sort(key=lambda file: file.precedence)
    for file in in_order:
        if _has_one_of(file, hashes, wheels):
            return file
    if in_order:
        raise InputError(f"{in_order[0].filename} has none of the hashes that are given for {name}")
    if refusal := next((pair for pair in usable.refused.items() if " " not in pair[0]), None):
        raise NoFile(f"an installer would not take {refusal[0]}: {refusal[1]}")
    return next((file for file in files if suits(file.filename, wheels.environment.platform)), files[0])


def _has_one_of(file: IndexFile, hashes: downloads.Hashes, wheels: Wheels) -> bool:
    algorithms = {algorithm for algorithm, _ in hashes}
    if comparable := [pair for pair in file.hashes if pair[0] in algorithms]:
        return not set(comparable).isdisjoint(hashes)
    if not hashes:
        return True
    path = wheels.index.download(file)
    try:
        downloads.require_one_of(path, hashes)
    except ExternalError:
        return False
    return True


def _is_closed(packages: Sequence[Locked], wanted: Wanted, wheels: Wheels, held: Sequence[str]) -> bool:
    """Whether an installer would add nothing."""
    requires: dict[str, Sequence[str]] = {}

    def read(package: Locked) -> None:
        if file := wheels.chosen(package):
            requires[package.name] = Member(
                package.name, str(file.version), State.LOCKED, wheels, file, locked=package
            ).requires

    parallel.each(read, packages)
    present = {*(package.name for package in packages), *held, *_UNFROZEN}
    pending = [(normalize(stated.name), frozenset(stated.extras)) for stated in wanted.requirements]
    for name, extras in pending:
        for requirement in applicable(requires.get(name, ()), wheels.environment.platform, extras):
            needed = normalize(requirement.name), frozenset(requirement.extras)
            if needed[0] not in present:
                return False
            if needed not in pending:
                pending.append(needed)
    return True


def _solved(wanted: Wanted, wheels: Wheels, places: Places, held: Sequence[str]) -> list[Any]:
    """Return the files, the names that were looked up, and a fingerprint of what was offered for those."""
    from abi_pin.solve.sources import Sources

    sources = Sources(_demanding_hashes(wanted, wheels, places), places)
    settled = {*held, *(package.name for package in wanted.from_sources)}
    sources.excluded |= settled
    requests = [wanted.request_for(name) for name in wanted.names if name not in settled]
    plan = _insisting(requests, World(wheels.environment, [], Basis.REQUIREMENTS), sources)
    if plan.unmet:
        first = plan.unmet[0]
        refusals = (
            finding for name in (first.name, *first.related) for finding in plan.rejected.get(name, ())
        )
        is_for_elsewhere = any(Fact.UNUSABLE in refusal.facts for refusal in refusals)
        raise (NoFile if is_for_elsewhere else Unsolvable)(first.reason)
    members = [change.member for change in plan.changes if change.member]
    files = [_stored(member.file) if member.file else [member.name, "", []] for member in members]
    has_other_sources = (
        sources.own_indexes or sources.explicit.asked or any(member.source for member in members)
    )
    names = sources.index.asked
    return [files, names, None if has_other_sources else sources.index.fingerprint(names)]


def _insisting(requests: Sequence[Request], world: World, sources: Sources) -> Plan:
    """Where the user's own lines contradict the metadata they all stay, so that they can be judged."""
    from abi_pin.solve.solver import solve

    goal = Goal(requests, prefer=Prefer.INSTALLERS)
    plan = solve(world, goal, sources)
    for unmet in plan.unmet:
        for failure in filter(None, map(sources.index.failure, (unmet.name, *unmet.related))):
            raise failure
    stated = {request.name: request.requirement for request in requests}
    insisted = {name for name, requirement in stated.items() if is_exact(requirement.specifier)}
    while plan.unmet and not insisted <= sources.overrides.keys():
        own_lines = {name: [stated.get(name, Requirement(name))] for name in insisted}
        sources.overrides = own_lines | sources.overrides
        plan = solve(world, goal, sources)
        insisted.update(*(unmet.related for unmet in plan.unmet))
    return plan


def _demanding_hashes(wanted: Wanted, wheels: Wheels, places: Places) -> Wheels:
    hashes = {name: stated for name, stated in wanted.hashes.items() if stated}
    if not hashes:
        return wheels
    plain = wheels.index
    settings = plain.settings._replace(policy=plain.settings.policy._replace(hashes=hashes))
    index = Index.from_settings(places, wheels.environment, plain.progress, settings, plain.allowance)
    return Wheels(index, wheels.environment, wheels.cleanup, keep=False)


def _circumstances(wanted: Wanted, names: Sequence[str], wheels: Wheels) -> object:
    hashes = [wanted.hashes.get(name) for name in names]
    return hashes, answers.circumstances(wheels.index, names, wheels.environment.platform)


def _stored(file: IndexFile) -> list[Any]:
    """An address with a query may be signed, and so is not kept."""
    url = file.url if "?" not in file.url and "@" not in file.url else None
    return [file.name, str(file.version), [[file.filename, url, file.hashes]]]


def _locked(name: str, version: str, files: Sequence[Any]) -> Locked:
    kept = tuple(LockedFile(filename, url, tuple(map(tuple, hashes))) for filename, url, hashes in files)
    return Locked(name, version or None, kept or None)


def _direct(name: str, wanted: Wanted) -> Locked | None:
    url = next((requirement.url for requirement in wanted.of_name(name) if requirement.url), None)
    file = listing.from_url(url) if url else None
    if file is None:
        return None
    if file.path and not os.path.isfile(file.path):
        raise InputError(f"{file.path} does not exist")
    stated = wanted.hashes.get(name, [])
    hashes = tuple(stated) if len(stated) == 1 else file.hashes
    return Locked(name, str(file.version), (LockedFile(file.filename, file.url, hashes),))
