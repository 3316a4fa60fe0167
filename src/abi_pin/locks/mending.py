"""The constraints under which a lock would pass."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.formats.locks.locked import Locked
from abi_pin.formats.package import Package
from abi_pin.formats.requirements import admits, applicable, extras_in
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.indexes.usable import usable_files
from abi_pin.locks import choices, rows
from abi_pin.locks.contents import Contents, Entry, LockedTarget
from abi_pin.locks.wheels import Wheels
from abi_pin.verdicts import Verdict, claims, jax_parts, needs
from abi_pin.verdicts.described import emptied

if TYPE_CHECKING:
    from abi_pin.resolve.context import Context

_FITTING = [(str, [str])]


class Constraint(NamedTuple):
    text: str
    """Such as `torchaudio==2.7.1`."""
    hashes: tuple[str, ...] = ()
    """The sha256 of each file of that release, where it names one and its index states them."""
    beside: Locked | None = None
    """The framework whose index has that release, where the package's own is another."""

    @property
    def name(self) -> str:
        return normalize(name_in(self.text))

    def in_place_of(self, requirement: Requirement) -> str:
        """With that one's extras and marker."""
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        marker = f" ; {requirement.marker}" if requirement.marker else ""
        return self.name + extras + self.text[len(self.name) :] + marker


def needs_mending(verdict: Verdict) -> bool:
    return any(map(_is_mendable, verdict.reasons))


def _is_mendable(reason: Reason) -> bool:
    """A lack of evidence, or of a library of the system's, is nothing that another release would change."""
    is_of_the_system = reason.facts & (Fact.NO_SUPPLIER | Fact.NO_DRIVER)
    return (
        (reason.is_error or reason.is_doubt) and reason.kind is not Kind.NO_EVIDENCE and not is_of_the_system
    )


def constraints(
    verdicts: Mapping[str, Verdict], contents: Contents, wheels: Wheels
) -> dict[str, list[Constraint]]:
    """By the package that they mend. None changes a framework, so there is none if one cannot run there."""
    if any(map(lacks_the_machine, verdicts.values())):
        return {}
    failing = [name for name, verdict in verdicts.items() if needs_mending(verdict)]
    found = {name: _constraints(name, verdicts[name], failing, contents, wheels) for name in failing}
    return {name: each for name, each in found.items() if each}


def together(mended: Mapping[str, list[Constraint]]) -> list[Constraint]:
    return list(dict.fromkeys(each for constraints in mended.values() for each in constraints))


def lacks_the_machine(verdict: Verdict) -> bool:
    """Whether its framework does not fit the GPU or the driver."""
    return any(each.is_error and Fact.OF_FRAMEWORK in each.facts for each in verdict.reasons)


def _constraints(
    name: str, verdict: Verdict, failing: Collection[str], contents: Contents, wheels: Wheels
) -> list[Constraint]:
    entry = contents.entries[name]
    is_implied = all(Fact.IMPLIED in each.facts for each in verdict.reasons if _is_mendable(each))
    implied = list(map(Constraint, verdict.implied)) if is_implied else []
    if any(name == build.name for build in contents.builds.values()):
        return implied
    jaxlib = contents.entries.get(jax_parts.JAXLIB)
    if jaxlib and any(name_in(each) == jax_parts.JAXLIB for each in verdict.implied):
        version = jaxlib.locked.version  # A plugin goes by its version alone.
        return [Constraint(f"{name}=={version}")] if version != entry.locked.version else []
    if entry.locked.files is None:
        return []
    staying = (each for each in requirers(name, contents, wheels.environment) if each[0] not in failing)
    limits = [(owner, str(specifier)) for owner, specifier in staying]
    for framework in _from_own_index(entry, contents):
        moved = entry._replace(locked=entry.locked._replace(index_url=framework.index_url))
        if constraint := _release(moved, limits, contents, wheels):
            return [constraint._replace(beside=framework)]
    constraint = _release(entry, limits, contents, wheels)
    return [constraint] if constraint else implied[:1]


def _from_own_index(entry: Entry, contents: Contents) -> Iterator[Locked]:
    """The index that has a build such as `2.7.1+cpu` also has the extensions that were built for it."""
    for build in contents.builds.values():
        framework = contents.entries[build.name].locked
        if "+" in build.version and framework.index_url not in (None, entry.locked.index_url):
            yield framework


def _release(
    entry: Entry, limits: list[tuple[str, str]], contents: Contents, wheels: Wheels
) -> Constraint | None:
    name = entry.locked.name
    surroundings = (
        [(each.title, each.record and each.record.id) for each in contents.builds.values()],
        _tied(contents),
    )
    question = name, entry.locked.version, entry.locked.index_url, limits, surroundings
    circumstances = choices.circumstances(wheels.index, [name], wheels.environment)
    try:
        found = wheels.remembered(
            (question, circumstances),
            lambda: _fitting(entry, limits, contents, wheels),
            _FITTING,
            choices.DAY,
        )
    except ExternalError as error:
        wheels.index.progress(f"Warning: no other release of {name} could be looked for: {error}")
        return None
    return Constraint(f"{name}=={found[0][0]}", tuple(found[0][1])) if found else None


def requirers(name: str, contents: Contents, environment: Environment) -> Iterator[tuple[str, SpecifierSet]]:
    for owner, entry in contents.entries.items():
        lines = [line for line in entry.requires if claims.required_name(line) == name]
        extras = [each for each in extras_in(lines) if _may_be_asked_for(each, entry, contents, environment)]
        yield from ((owner, each.specifier) for each in applicable(lines, environment, extras))


def _may_be_asked_for(extra: str, entry: Entry, contents: Contents, environment: Environment) -> bool:
    """Most locks do not say. It is not, if something that it requires is absent or of another version."""
    lines = [line for line in entry.requires if extra in extras_in([line])]
    return all(
        (present := contents.entries.get(normalize(each.name))) and admits(each, present.locked.version or "")
        for each in applicable(lines, environment, [extra])
    )


def _tied(contents: Contents) -> dict[str, str]:
    present = (contents.entries[name].locked for name in rows.TIED if name in contents.entries)
    return {each.name: each.version for each in present if each.version}


def _fitting(entry: Entry, limits: list[tuple[str, str]], contents: Contents, wheels: Wheels) -> list[Any]:
    """The newest release that passes among the other packages. One with evidence comes first."""
    from abi_pin.resolve import examination, streaks

    name = entry.locked.name
    proven: list[IndexFile] = []
    unproven: list[IndexFile] = []
    wheels.index.progress(f"Looking for a release of {name} that fits")
    with ExitStack() as cleanup:
        context = wheels.context(emptied(wheels.environment), wheels.settings_for(entry.locked), cleanup)
        context = context.varied(no_build=True).assuming(contents.builds)

        @cache
        def fault(file: IndexFile) -> streaks.Fault | None:
            with needs.open_wheel(file, context.index, wheels.environment, keep=False) as package:
                verdict = _in_its_place(entry, file, package, contents, wheels.environment)
            if not needs_mending(verdict):
                if _is_vouched_for(verdict):
                    proven.append(file)
                    return None
                unproven.append(file)
            return streaks.Fault.of(verdict, package.requires)

        try:
            candidates = _candidates(name, limits, context)
            if newest := next(candidates, None):
                is_free = partial(examination.is_at_hand, context=context)
                streaks.walk(newest, candidates, fault, lambda *_: None, is_free)
        except (DownloadLimitError, InputError) as error:
            wheels.index.progress(f"Warning: the search for a release of {name} ends here: {error}")
        if not proven and not unproven:
            return []
        version = max(each.version for each in proven or unproven)
        release = [each for each in context.index.offered(name) if each.version == version]
        return [[str(version), sorted({each.sha256 for each in release if each.sha256})]]


def _is_vouched_for(verdict: Verdict) -> bool:
    """Whatever it lacks of the system."""
    if not any(frameworks.get(name).needs_evidence for name in verdict.frameworks):
        return True
    is_doubted = any(each.is_doubt and each.kind is Kind.NO_EVIDENCE for each in verdict.reasons)
    return not is_doubted and any(each.kind is Kind.EVIDENCE for each in verdict.reasons)


def _candidates(name: str, limits: list[tuple[str, str]], context: Context) -> Iterator[IndexFile]:
    """Of each release whose metadata allows it, the wheel that an installer would take."""
    from abi_pin.resolve.limits import Limit
    from abi_pin.resolve.releases import Releases

    bounds = [Limit(owner, name, SpecifierSet(text)) for owner, text in limits]
    for candidate in Releases(name, context, asked=True).matching(context.constraint_on(name), bounds):
        release = [each for each in context.index.offered(name) if each.version == candidate.version]
        if candidate.file in usable_files(release, context.environment).wheels[:1] and candidate.file:
            yield candidate.file


def _in_its_place(
    old: Entry, file: IndexFile, package: Package, contents: Contents, environment: Environment
) -> Verdict:
    entry = Entry(
        old.locked._replace(version=str(file.version)), file, package.requires, package, is_judged=True
    )
    mended = contents.with_entry(entry)
    name = entry.locked.name
    return rows.verdicts_on([name], mended, LockedTarget(mended, environment), asked=[name])[name]
