"""Turning a plan into a pin file. It lists every dependency, since pip wants hashes for all or none."""

from __future__ import annotations

import os
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from abi_pin.building.source_survey import survey_of
from abi_pin.core import frameworks
from abi_pin.core.environment import Distribution
from abi_pin.core.errors import AbiPinError
from abi_pin.core.problems import Verb
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.formats import pin_file
from abi_pin.formats.pin_file import Pin
from abi_pin.indexes import listing
from abi_pin.indexes.addresses import file_url, local_path, printable
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.settings import Strategy
from abi_pin.indexes.usable import usable_files
from abi_pin.model.plan import Change, Plan
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources


def write_pins(path: str, plan: Plan, world: World, sources: Sources, *, is_done: bool) -> None:
    """If the plan `is_done`, `world` is what it has made."""
    if not is_done:
        for change in plan.changes:
            _require_hashable(change, path, world, sources)
    chosen, world = _chosen(plan, is_done), world if is_done else world.after(plan)
    own = [member for framework in frameworks.every() for member in world.members_of(framework)]
    entries, pinned = [], []
    for name in dict.fromkeys([*chosen, *(member.name for member in (*own, *world.required_by(own)))]):
        installed = world.environment.distributions.get(name)
        if file := chosen.get(name):
            files, version = [file], str(file.version)
        elif name in world.members:
            files, version = (
                _files_of(installed, world, sources) if installed else [],
                world.members[name].version,
            )
        else:
            continue
        if not files:
            sources.progress(f"{name} {version} is on no index, so {path} only notes it")
        entries.append(Pin(name, version, [_sha256(file, sources) for file in files]))
        pinned += files
    unknown = [framework.name for framework, build in world.stand_ins.items() if build.has_borrowed_record]
    abis = [abi for abi in world.target.every_abi if abi.origin != "system" and abi.name not in unknown]
    pin_file.write(path, entries, abis, _options(pinned, sources))


def _require_hashable(change: Change, path: str, world: World, sources: Sources) -> None:
    """An sdist is pinned as it is, unless it must be built against the framework and can be built here."""
    if change.verb is not Verb.BUILD:
        return
    if change.variants is None and change.member and (sdist := change.member.file):
        if not survey_of(sources.index_for(change.name).download(sdist)).framework_sources:
            return
        if world.environment.is_imagined:
            advice = "Install it with --no-build-isolation, after the framework"
            sources.progress(
                f"Warning: {path} pins the sdist of {change.name}, which has no wheel that fits. {advice}"
            )
            return
    advice = (
        "Run `abi-pin resolve --install --pin` on that machine"
        if world.environment.is_imagined
        else "Add --install"
    )
    raise AbiPinError(f"cannot write {path}: {change.name} is not built yet, so it has no hash. {advice}")


def _chosen(plan: Plan, is_done: bool) -> dict[str, IndexFile | None]:
    """Return each distribution in the plan, with its file, or None where the installed one is meant."""
    chosen: dict[str, IndexFile | None] = {}
    for change in plan.changes:
        if change.variants is None:
            chosen[change.name] = change.member.file if change.member else None
            continue
        is_rebuilt = is_done and change.verb is Verb.BUILD
        chosen[change.name] = None if is_rebuilt else change.variants.base.file
        for offer in (decision.offer for decision in change.variants.decisions if decision.offer):
            chosen[offer.distribution] = offer.file or chosen.get(offer.distribution)
    return chosen


def _files_of(distribution: Distribution, world: World, sources: Sources) -> list[IndexFile]:
    """Return the files that an installed distribution may have come from."""
    framework = frameworks.of_distribution(distribution.name)
    abi = world.target.abi(framework.name) if framework else None
    if distribution.installer == "conda" or (abi and abi.origin == "conda"):
        return []  # A wheel of the same version is another build, often with another ABI.
    if origin := distribution.origin:  # An index may have a stranger's package of this name.
        path = local_path(origin)
        direct = listing.from_path(path) if path and os.path.isfile(path) else None
        return [direct] if direct else []
    try:
        version = Version(distribution.version)
    except InvalidVersion:
        return []
    same = [
        file._replace(forbidden=None)  # The user's rules are for what is to be installed.
        for file in sources.index_for(distribution.name).offered(distribution.name)
        if file.version == version
    ]
    wheels = usable_files(same, world.platform, SpecifierSet(f"=={version}")).wheels
    return wheels or [file for file in same if not file.is_wheel]


def _sha256(file: IndexFile, sources: Sources) -> str:
    return file.sha256 or file_sha256(sources.index_for(file.name).download(file))


def _options(files: list[IndexFile], sources: Sources) -> Iterator[tuple[str, str]]:
    """The places that were named on the command line, with no credentials, and those of files built here."""
    places = sources.places

    def address(place: str) -> str:
        return file_url(os.path.abspath(path)) if (path := local_path(place)) else printable(place)

    yield from ((f"--{name}", address(place)) for name, place in sources.listed_places)
    if places.index_url:
        yield "--index-url", address(places.index_url)
    yield from (("--extra-index-url", address(url)) for url in places.extra_index_urls)
    yield from (("--find-links", address(link)) for link in places.find_links)
    # uv does not read pip's configuration, so a folder that only pip knows of is named too.
    yield from (("--find-links", address(os.path.dirname(file.path))) for file in files if file.path)
    yield from (("--find-links", address(file.page)) for file in files if _is_hidden(file, sources))


def _is_hidden(file: IndexFile, sources: Sources) -> bool:
    """uv asks only the first index that has a name, the extra ones first. A link to a page gets past that."""
    if file.path or sources.index_for(file.name) is not sources.index or sources.places.no_index:
        return False
    if sources.settings.strategy is Strategy.FIRST_INDEX or file.name in sources.settings.sole_indexes:
        return False
    for url in sources.places.extra_index_urls:
        if listed := sources.index.at([url]).offered(file.name):
            return all(other.filename != file.filename for other in listed)
    return False
