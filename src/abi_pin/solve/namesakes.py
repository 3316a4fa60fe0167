"""Telling an installed package from another project of its name, which an index may hold."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from abi_pin.binaries.package import header
from abi_pin.core.environment import Distribution, header_values
from abi_pin.core.errors import InputError
from abi_pin.formats.wheel import STRAYS, WheelArchive, modules_in
from abi_pin.indexes.addresses import is_remote, printable
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import identity, routed
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources

_FEWEST_MODULES = 3
_OF_TEMPLATES = {
    *("unknown", "add your description here", "a small example package", "a sample python project"),
    *("github.com/pypa/sampleproject", "example.com", "github.com"),
}
"""Summaries and links that unrelated projects have in common."""


def without_namesakes(
    files: Sequence[IndexFile], world: World, sources: Sources, *, is_named: bool
) -> list[IndexFile]:
    """Forbid the files of each place that may hold another project than the installed one.

    `files` are of one name, the newest first. `is_named` says that the user named the package.
    """
    installed = world.environment.distributions.get(files[0].name) if files else None
    if installed is None or sources.is_restricted(installed.name):
        return list(files)
    refusals: dict[str, str | None] = {}
    for file in sorted(files, key=lambda file: not file.is_wheel):
        if file.page not in refusals:
            is_safe = _is_users_place(file, sources, is_named) or _is_same_project(
                installed, file, sources.index
            )
            refusals[file.page] = None if is_safe else _refusal(installed, file)
    if refusal := next(filter(None, refusals.values()), None):
        sources.namesakes[installed.name] = refusal
    return [file._replace(forbidden=file.forbidden or refusals[file.page]) for file in files]


def _is_users_place(file: IndexFile, sources: Sources, is_named: bool) -> bool:
    """Return whether the user chose its place for it. The index of a whole repair may well be a mirror."""
    places = sources.places
    if file.index_url is None:
        return identity(file.page) in map(identity, places.find_links)
    if sources.settings.sole_indexes.get(file.name):
        return True
    given = (routed(url, sources.settings) for url in (places.index_url, *places.extra_index_urls) if url)
    return is_named and identity(file.index_url) in map(identity, given)


def _refusal(installed: Distribution, file: IndexFile) -> str:
    origin = f" from {printable(installed.origin)}" if installed.origin else ""
    return (
        f"nothing shows that the {installed.name} in {printable(file.page)} is the same project as the one "
        f"that was installed{origin}. Give `resolve` a file, or the name and its index"
    )


def _is_same_project(installed: Distribution, file: IndexFile, index: Index) -> bool:
    """One that names no origin may have come from this index, so there only evidence against it counts."""
    our_links, our_summary = _links(installed.metadata, installed.origin), _summary(installed.metadata)
    if not (installed.origin or (our_links and our_summary)):
        return True
    try:
        metadata = index.metadata(file)
    except InputError:
        return not installed.origin  # It is damaged, which the walk through the releases reports.
    links, summary = _links(metadata), _summary(metadata)
    if our_links & links or (our_summary and our_summary == summary):
        return True
    differs_in_both = bool(our_links and links and our_summary and summary)
    if installed.origin and differs_in_both:
        return False
    if not installed.origin and not differs_in_both:
        return True
    if not file.is_wheel:
        return False
    with index.open(file) as stream, WheelArchive(file.address, stream) as wheel:
        ours = _inner_modules(installed.files)
        shared = ours & _inner_modules(wheel.site_members())
    # Many projects have a `utils` and a `cli`.
    least = _FEWEST_MODULES if our_summary and summary else 1
    return len(shared) >= least and 2 * len(shared) > len(ours)


def _summary(metadata: str) -> str:
    summary = (header(metadata, "Summary") or "").lower().rstrip(".")
    return "" if summary in _OF_TEMPLATES else summary


def _links(metadata: str, origin: str = "") -> set[str]:
    """Return its pages, each cut to a host and two steps, which on a forge name the repository."""
    labelled = (line.partition(",")[2].strip() for line in header_values(metadata, "Project-URL"))
    links = set()
    for url in filter(is_remote, (origin, *header_values(metadata, "Home-page"), *labelled)):
        steps = re.sub(r"^\w+://(www\.)?", "", printable(url).lower()).rstrip("/").split("/")
        links.add("/".join(steps[:3]).removesuffix(".git"))
    return links - _OF_TEMPLATES


def _inner_modules(paths: Iterable[str]) -> set[str]:
    """A namesake has the top-level one too."""
    return {
        module for module in modules_in(paths) if "." in module and module.partition(".")[0] not in STRAYS
    }
