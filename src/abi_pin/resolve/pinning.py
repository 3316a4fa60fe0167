"""Turning a plan into a pin file. It lists every dependency, since pip wants hashes for all or none."""

from __future__ import annotations

import os
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from abi_pin.core.environment import Distribution
from abi_pin.core.errors import AbiPinError
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.formats import pin_file
from abi_pin.formats.pin_file import Pin
from abi_pin.indexes import listing
from abi_pin.indexes.addresses import file_url, local_path, printable
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.settings import Strategy
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve.context import Context
from abi_pin.resolve.plan import Plan
from abi_pin.verdicts.claims import frameworks_and_their_needs


def write_pins(path: str, plan: Plan, context: Context) -> None:
    _require_hashable(path, plan)
    chosen, context = _chosen(plan), context.assuming(plan.stack)
    installed = context.environment.distributions
    entries, sources = [], []
    for name in dict.fromkeys([*chosen, *frameworks_and_their_needs(context.environment)]):
        if file := chosen.get(name):
            files, version = [file], str(file.version)
        elif name in installed:
            files, version = _files_of(installed[name], context), installed[name].version
        elif build := context.build_named(name):
            files, version = [], build.version
        else:
            continue
        if not files:
            context.progress(f"{name} {version} is on no index, so {path} only notes it")
        entries.append(Pin(name, version, [_sha256(file, context) for file in files]))
        sources += files
    unknown = [name for name, build in context.stack.items() if build.is_borrowed]
    abis = [abi for abi in context.target.every_abi if abi.origin != "system" and abi.name not in unknown]
    pin_file.write(path, entries, abis, _options(sources, context))


def _require_hashable(path: str, plan: Plan) -> None:
    lacking = [f"{requirement} is not installed" for requirement in plan.frameworks]
    for each in (*plan.resolutions.values(), *plan.outcome.dependencies):
        if each.action == "build":
            lacking.append(f"{each.name} is not built")
    if lacking:
        raise AbiPinError(f"cannot write {path}: {lacking[0]} yet, so it has no hash. Add --install")


def _chosen(plan: Plan) -> dict[str, IndexFile | None]:
    """Each distribution in the plan, with the file to install, or None where the installed one stays."""
    chosen = {name: each.file for name, each in plan.releases.items()}
    for package in plan.packages:
        chosen[package.request.name] = package.base.file
        for offer in filter(None, (step.offer for step in package.steps)):
            chosen[offer.distribution] = offer.file or chosen.get(offer.distribution)
    return chosen


def _files_of(distribution: Distribution, context: Context) -> list[IndexFile]:
    """The files that an installed distribution may have come from."""
    held = context.held(distribution.name)
    if distribution.installer == "conda" or (held and held.origin == "conda"):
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
        for file in context.index_for(distribution.name).offered(distribution.name)
        if file.version == version
    ]
    wheels = usable_files(same, context.environment, SpecifierSet(f"=={version}")).wheels
    return wheels or [file for file in same if not file.is_wheel]


def _sha256(file: IndexFile, context: Context) -> str:
    return file.sha256 or file_sha256(context.index_for(file.name).download(file))


def _options(files: list[IndexFile], context: Context) -> Iterator[tuple[str, str]]:
    """The places that were named on the command line, with no credentials, and those of files built here."""
    places = context.places

    def address(place: str) -> str:
        return file_url(os.path.abspath(path)) if (path := local_path(place)) else printable(place)

    yield from ((f"--{name}", address(place)) for name, place in context.options.listed_places)
    if places.index_url:
        yield "--index-url", address(places.index_url)
    yield from (("--extra-index-url", address(url)) for url in places.extra_index_urls)
    yield from (("--find-links", address(link)) for link in places.find_links)
    # uv does not read pip's configuration, so a folder that only pip knows of is named too.
    yield from (("--find-links", address(os.path.dirname(file.path))) for file in files if file.path)
    yield from (("--find-links", address(file.page)) for file in files if _is_hidden(file, context))


def _is_hidden(file: IndexFile, context: Context) -> bool:
    """uv asks only the first index that has a name, the extra ones first. A link to a page gets past that."""
    if file.path or context.index_for(file.name) is not context.index or context.places.no_index:
        return False
    if context.settings.strategy is Strategy.FIRST_INDEX or file.name in context.settings.sole_indexes:
        return False
    for url in context.places.extra_index_urls:
        if listed := context.index.at([url]).offered(file.name):
            return all(each.filename != file.filename for each in listed)
    return False
