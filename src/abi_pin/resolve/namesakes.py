"""Telling an installed package that came from a file, a folder or git from another project of its name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from abi_pin.core.environment import Distribution, header_values
from abi_pin.formats.package import summary_of
from abi_pin.formats.wheel import WheelArchive, modules_in
from abi_pin.indexes.addresses import is_remote, printable
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import identity, routed
from abi_pin.resolve.context import Context


def without_namesakes(files: Sequence[IndexFile], context: Context, *, asked: bool) -> list[IndexFile]:
    """Forbid the files of each place that may hold another project than the installed one.

    `files` are of one name, the newest first. `asked` says that the user named the package.
    """
    installed = context.environment.distributions.get(files[0].name) if files else None
    if installed is None or not installed.origin or context.is_restricted(installed.name):
        return list(files)
    refusals: dict[str, str | None] = {}
    for file in sorted(files, key=lambda file: not file.is_wheel):
        if file.page not in refusals:
            is_safe = _is_named(file, context, asked) or _is_same_project(installed, file, context.index)
            refusals[file.page] = None if is_safe else _refusal(installed, file)
    if refusal := next(filter(None, refusals.values()), None):
        context.namesakes[installed.name] = refusal
    return [file._replace(forbidden=file.forbidden or refusals[file.page]) for file in files]


def _is_named(file: IndexFile, context: Context, asked: bool) -> bool:
    """Return whether the user chose its place for it. The index of a whole repair may well be a mirror."""
    places = context.places
    if file.index_url is None:
        return identity(file.page) in map(identity, places.find_links)
    if context.settings.sole_indexes.get(file.name):
        return True
    given = (routed(url, context.settings) for url in (places.index_url, *places.extra_index_urls) if url)
    return asked and not context.options.is_repair and identity(file.index_url) in map(identity, given)


def _refusal(installed: Distribution, file: IndexFile) -> str:
    return (
        f"{installed.name} was installed from {printable(installed.origin)}, and nothing shows that the one "
        f"in {printable(file.page)} is the same project. Give `resolve` a file, or the name and its index"
    )


def _is_same_project(installed: Distribution, file: IndexFile, index: Index) -> bool:
    """Return whether they share a link or a summary, or else most modules and contradict in neither."""
    metadata = index.metadata(file)
    ours, theirs = _links(installed.metadata, installed.origin), _links(metadata)
    our_summary, their_summary = summary_of(installed.metadata), summary_of(metadata)
    if ours & theirs or (our_summary and our_summary == their_summary):
        return True
    if (ours and theirs and our_summary and their_summary) or not file.is_wheel:
        return False
    with index.open(file) as stream, WheelArchive(file.address, stream) as wheel:
        return _shares_most(_inner_modules(installed.files), _inner_modules(wheel.site_members()))


def _links(metadata: str, origin: str = "") -> set[str]:
    """Return its pages, each cut to a host and two steps, which on a forge name the repository."""
    labelled = (line.partition(",")[2].strip() for line in header_values(metadata, "Project-URL"))
    links = set()
    for url in filter(is_remote, (origin, *header_values(metadata, "Home-page"), *labelled)):
        steps = re.sub(r"^\w+://(www\.)?", "", printable(url).lower()).rstrip("/").split("/")
        links.add("/".join(steps[:3]).removesuffix(".git"))
    return links


def _inner_modules(paths: Iterable[str]) -> set[str]:
    """A namesake has the top-level one too."""
    return {module for module in modules_in(paths) if "." in module}


def _shares_most(ours: Collection[str], theirs: set[str]) -> bool:
    return 2 * len(theirs.intersection(ours)) > len(ours)
