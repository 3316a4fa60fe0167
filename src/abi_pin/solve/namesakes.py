"""Telling an installed package from another project of its name, which an index may hold."""

from __future__ import annotations

import itertools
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


class Namesakes:
    """`is_named` says that the user named the package."""

    def __init__(self, name: str, index: Index, world: World, sources: Sources, *, is_named: bool) -> None:
        self._installed = world.environment.distributions.get(name)
        self._index, self._sources, self._is_named = index, sources, is_named
        self._refusals: dict[str, str | None] = {}

    def without(self, files: Sequence[IndexFile]) -> list[IndexFile]:
        """Forbid the files of each place that may hold another project than the installed one."""
        if self._installed is None or self._sources.is_restricted(self._installed.name):
            return list(files)
        for page in {file.page for file in files} - self._refusals.keys():
            self._refusals[page] = self._refusal_of(page, self._installed)
        return [file._replace(forbidden=file.forbidden or self._refusals[file.page]) for file in files]

    def _refusal_of(self, page: str, installed: Distribution) -> str | None:
        """Go by its newest wheel, or else its newest sdist."""
        releases, sources = self._index.releases(installed.name).values(), self._sources
        files = (file for release in releases for file in release.files if file.page == page)
        newest = next(files)
        sample = next((file for file in itertools.chain([newest], files) if file.is_wheel), newest)
        if _is_users_place(sample, sources, self._is_named) or _is_same_project(
            installed, sample, sources.index
        ):
            return None
        sources.namesakes[installed.name] = _refusal(installed, sample)
        return sources.namesakes[installed.name]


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
