"""The places where packages are looked for: simple indexes, find-links pages and folders."""

from __future__ import annotations

import copy
import hashlib
import os
import threading
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from packaging.version import Version

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.files import list_folder, read_bytes
from abi_pin.core.processes import Progress, silent
from abi_pin.indexes import listing, parallel
from abi_pin.indexes.addresses import file_url, is_remote, local_path, printable, with_suffix
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.fetcher import Fetcher
from abi_pin.indexes.listing import IndexFile, Part, Projects
from abi_pin.indexes.permitted import with_refusals
from abi_pin.indexes.pip_settings import read_settings
from abi_pin.indexes.places import PYPI, Places, UnreadablePlace, default_index, routed
from abi_pin.indexes.policy import Policy
from abi_pin.indexes.settings import IndexRules, Settings, Strategy
from abi_pin.indexes.transfers import Allowance

__all__ = ["Index", "IndexFile"]

_LARGEST_PAGE = 128 << 20


class _Answer(NamedTuple):
    """What one page or folder lists."""

    by_name: Projects
    exists: bool = True
    failure: ExternalError | None = None
    status: int | None = None
    digest: str | None = None
    """Of a page on a server."""


class Release:
    """One version of a package, in all the places. Its files are read when they are first asked for."""

    def __init__(self, precedence: int) -> None:
        self.precedence = precedence
        """Where one index is to be exhausted before the next, the place of its first in that order."""
        self.parts: list[Part] = []

    @cached_property
    def files(self) -> list[IndexFile]:
        """Of two with one name, a local one is kept."""
        unique: dict[str, IndexFile] = {}
        listed = (file for part in self.parts for file in part())
        for file in sorted(listed, key=lambda file: not file.url.startswith("file:")):
            unique.setdefault(file.filename, file)
        return list(unique.values())


class Index(Fetcher):
    """Made directly, it looks in the places that it is given and in no other."""

    def __init__(
        self,
        index_urls: Sequence[str] = (),
        find_links: Sequence[str] = (),
        settings: Settings | None = None,
        progress: Progress = silent,
        allowance: Allowance | None = None,
    ) -> None:
        super().__init__(settings, progress, allowance)
        self._look_in(index_urls, find_links)
        self._explicit = (tuple(index_urls), tuple(find_links))
        # The rest is shared with each index that `at` makes of this one.
        self._answers: MutableMapping[str, _Answer] = {}
        self._reading: dict[str, threading.Lock] = {}
        self._unreachable: dict[str, ExternalError] = {}
        self._unparsed: dict[str, _Answer] = {}
        self._parses = True

    @classmethod
    def from_settings(
        cls,
        places: Places | None = None,
        environment: Environment | None = None,
        progress: Progress = silent,
        settings: Settings | None = None,
        allowance: Allowance | None = None,
    ) -> Index:
        """The places that the installer of `environment` would use, given these too."""
        places = places or Places()
        given = [*([places.index_url] if places.index_url else []), *places.extra_index_urls]
        for place in places.unskipped((*given, *places.find_links)):
            if (path := local_path(place)) and not os.path.exists(path):
                raise InputError(f"cannot look for packages in {path}: there is no such folder or file")
        settings = settings or (settings_of(environment) if environment else read_settings())
        policy = settings.policy
        if policy.constraint_files or policy.override_files or policy.exclude_files:
            from abi_pin.indexes.constraint_files import with_files_read

            settings = with_files_read(settings, progress)
        settings = settings._replace(sole_indexes=places.sole_indexes(settings))
        urls, links = places.indexes(settings), places.links(settings)
        index = cls(urls, links, settings, progress, allowance)
        named = {routed(url, settings) for url in given}
        index._explicit = (tuple(url for url in urls if url in named), tuple(links))
        return index

    def at(self, index_urls: Sequence[str] = (), find_links: Sequence[str] = ()) -> Index:
        """Other places, with the same settings, connections and memory."""
        other = copy.copy(self)
        other.settings = self.settings._replace(sole_indexes={})
        other._look_in([routed(url, self.settings) for url in index_urls], find_links)
        return other

    def of_file(self, address: str) -> Index:
        """One file that was asked for by its address. Only uv's rule on building applies to such a file."""
        other = self.at(find_links=[address])
        policy = self.settings.policy
        formats = policy.formats if self.settings.tool == "uv" else {}
        other.settings = other.settings._replace(policy=Policy(formats=formats, builds=policy.builds))
        return other

    def explicit_only(self) -> Index:
        """Without the indexes that nobody named in this call, since a configured one may mirror a public one.

        It is for names that a stranger could register there. Find-links places all stay.
        """
        other = self.at(*self._explicit)
        other._hidden = len(self.places) - len(other.places)
        return other

    def is_confined(self, name: str) -> bool:
        """Whether the configuration may keep `name` from an index that was named in this call."""
        settings = self.settings
        others = (*settings.leading_index_urls, *settings.extra_index_urls)
        return name in settings.sole_indexes or (settings.strategy is Strategy.FIRST_INDEX and bool(others))

    @property
    def places(self) -> list[str]:
        """For a message that says where nothing was found."""
        return self.places_for("")

    def places_for(self, name: str) -> list[str]:
        return [
            printable(place) or "the default index" for place in (*self._find_links, *self._indexes_for(name))
        ]

    def files(self, name: str) -> list[IndexFile]:
        """As `offered`, but it is an error if there is none and some place denied access."""
        self.releases(name, is_needed=True)
        return self.offered(name)

    def offered(self, name: str) -> list[IndexFile]:
        """Every wheel and sdist of `name`, newest first. Where a few will do, `releases` is far quicker."""
        return [file for release in self.releases(name).values() for file in release.files]

    def files_of(self, name: str, version: str | Version) -> list[IndexFile]:
        release = self.releases(name).get(Version(str(version)))
        return release.files if release else []

    def releases(self, name: str, *, is_needed: bool = False) -> Mapping[Version, Release]:
        """Newest first. It is an error if a place that may hold the name cannot be read.

        If it `is_needed`, it is also one if there is none, and some place denied access.
        """
        name = normalize(name)
        if name not in self._releases:
            found = self._gather(name)
            self._releases[name] = {version: found[version] for version in sorted(found, reverse=True)}
        if is_needed and not self._releases[name] and (failure := self.failure(name)):
            raise failure
        return self._releases[name]

    @property
    def asked(self) -> list[str]:
        return sorted(self._releases)

    def fingerprint(self, names: Sequence[str]) -> str | None:
        """Return what changes when the servers offer anything else for these. No page is parsed for it."""
        if any(rules.is_flat for rules in self.settings.index_rules.values()):
            return None  # Only its parsed page tells whether the next index may be asked.
        probe, found = copy.copy(self), {}
        probe._answers, probe._parses = ChainMap(self._unparsed, self._answers), False

        def read(name: str) -> None:
            answers = (probe._answer(page) for _, page in probe._pages(name))
            found[name] = [
                answer.digest
                for answer in answers
                if answer.digest or answer.failure or name in answer.by_name
            ]

        parallel.each(read, names)
        if any(None in digests for digests in found.values()):
            return None  # A place has failed, or has files that may change unseen.
        return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()

    def failure(self, name: str) -> ExternalError | None:
        """Why some place that was asked for `name` could not be read."""
        answers = (self._answer(page) for _, page in self._pages(normalize(name)))
        return next((answer.failure for answer in answers if answer.failure), None)

    @property
    def has_servers(self) -> bool:
        places = (*self._index_urls, *self._find_links, *filter(None, self.settings.sole_indexes.values()))
        return any(place == PYPI or local_path(place) is None for place in places)

    def is_any_down(self, name: str) -> bool:
        return any(self._is_broken(page) for _, page in self._pages(normalize(name)))

    def labelled(self, full: IndexFile) -> list[IndexFile]:
        """The wheels with one variant each that lie beside this wheel on its page, and are not yanked."""
        parts = self._answer(full.page).by_name.get(full.name, {}).get(full.version, ())
        listed = (file for part in parts for file in part())
        return [
            file for file in listed if file.label and file.plain_name == full.filename and not file.yanked
        ]

    def _look_in(self, index_urls: Sequence[str], find_links: Sequence[str]) -> None:
        self._index_urls = [self._credentials.take(url) for url in dict.fromkeys(index_urls)]
        self._find_links = [self._credentials.take(link) for link in dict.fromkeys(find_links)]
        self._releases: dict[str, dict[Version, Release]] = {}
        self._hidden = 0
        """How many more places the run has."""

    def _indexes_for(self, name: str) -> list[str]:
        if name not in self.settings.sole_indexes:
            return self._index_urls
        url = self.settings.sole_indexes[name]
        return [self._credentials.take(url)] if url else []

    def _gather(self, name: str) -> dict[Version, Release]:
        found: dict[Version, Release] = {}
        indexed: set[Version] = set()
        turn = 0  # The files of a find-links place go with those of the first index that has any.
        is_all_here = True
        for index_url, page in self._pages(name):
            listed = self._answer(page).by_name.get(name, {})
            if index_url is not None and self.settings.tool == "uv":  # It takes a release from one index.
                listed = {version: parts for version, parts in listed.items() if version not in indexed}
                indexed.update(listed)
            for version, parts in listed.items():
                release = found.setdefault(version, Release(turn))
                release.parts.append(partial(self._read, parts, page, index_url, turn))
            if listed and (index_url is not None or is_remote(page)):
                is_all_here = False
            if listed and index_url is not None and self.settings.strategy is Strategy.FIRST_MATCH:
                turn += 1
        self._require_readable(name, is_here=bool(found) and is_all_here)
        return found

    def _read(self, parts: Sequence[Part], page: str, index_url: str | None, turn: int) -> list[IndexFile]:
        files = (file for part in parts for file in part() if not file.label)
        placed = [file._replace(page=page, index_url=index_url, precedence=turn) for file in files]
        return with_refusals(placed, self.settings)

    def _pages(self, name: str) -> Iterator[tuple[str | None, str]]:
        """Each page that may be asked for `name`, after its index. A find-links place has no index."""
        for link in self._find_links:
            yield None, link
        for url in self._indexes_for(name):
            rules = self.settings.index_rules.get(url, IndexRules())
            page = url if rules.is_flat else _project_page(url or default_index(), name)
            if (folder := url and local_path(url)) and not os.path.exists(folder):  # It is not mounted.
                self._answers[page] = _Answer({}, False, ExternalError(f"cannot read {folder}: it is absent"))
            answer = self._answer(page)
            yield url, page
            if self.settings.strategy is not Strategy.FIRST_INDEX or answer.status in self._ignored(url):
                continue
            if answer.failure or (name in answer.by_name if rules.is_flat else answer.exists):
                return

    def _require_readable(self, name: str, *, is_here: bool) -> None:
        """pip goes on without a place that fails, and may then take a stranger's package of that name."""
        is_pip = self.settings.tool == "pip"
        others = self._hidden + len(self._find_links) + len(self._indexes_for(name)) - 1
        for index_url, page in self._pages(name):
            _, _, failure, status, _ = self._answer(page)
            if failure is None or status in (404, 410, *self._ignored(index_url or "")):
                continue
            # Object storage says 403 for a project that it lacks, though to uv it may have that.
            if status == 403 and (is_pip or len(self._indexes_for(name)) == 1):
                continue
            if is_pip and is_here:
                self.progress(f"Warning: {failure}. Going on with the files of {name} on this machine")
            elif others:
                raise UnreadablePlace(page if index_url is None else index_url, name, failure)
            else:
                raise failure

    def _ignored(self, index_url: str) -> tuple[int, ...]:
        """uv knows that PyTorch's index answers 403 for a project that it lacks."""
        stated = self.settings.index_rules.get(index_url, IndexRules()).ignored_statuses
        if stated is None and f".{urlsplit(index_url).hostname}".endswith(".pytorch.org"):
            return (403,)
        return stated or ()

    def _is_broken(self, page: str) -> bool:
        answer = self._answer(page)
        return answer.failure is not None and answer.status not in (403, 404, 410)

    def _answer(self, place: str) -> _Answer:
        with self._reading.setdefault(place, threading.Lock()):
            if place in self._answers:
                return self._answers[place]
            if (path := local_path(place)) is None:
                self._answers[place] = self._ask(place)
            else:
                self._answers[place] = _Answer(_list_local(path), os.path.exists(path))
            return self._answers[place]

    def _ask(self, url: str) -> _Answer:
        from abi_pin.indexes import kept_pages
        from abi_pin.indexes.transport import Refused, Unreachable

        if not self.transport.is_safe(url):
            problem = f"cannot read {printable(url)}: it is plain HTTP, and not one of pip's trusted hosts"
            return _Answer({}, False, ExternalError(problem))
        if file := listing.from_url(url):
            return _Answer(listing.by_release([file]))
        server = urlsplit(url).netloc
        if server in self._unreachable:
            return _Answer({}, False, self._unreachable[server])
        try:
            page = kept_pages.fetch(self.transport, url, _LARGEST_PAGE)
            digest = hashlib.sha256(page.content).hexdigest()
            if not self._parses:
                return _Answer({}, digest=digest)
            projects = listing.from_page(page.url, page.content_type, page.content)
            last_step = urlsplit(url).path.rstrip("/").rpartition("/")[2]
            if not projects and normalize(last_step) not in normalize(urlsplit(page.url).path):
                raise ExternalError(
                    f"{printable(url)} leads to {printable(page.url)}, which may be to sign in"
                )
            return _Answer(projects, digest=digest)
        except ExternalError as failure:
            status = failure.status if isinstance(failure, Refused) else None
            if status in (404, 410) and url not in self._find_links:
                return _Answer({}, exists=False)
            if isinstance(failure, Unreachable):
                self._unreachable[server] = failure
            return _Answer({}, False, failure, status)


def _project_page(index_url: str, name: str) -> str:
    if (path := local_path(index_url)) is None:
        separator = "" if index_url.partition("?")[0].endswith("/") else "/"
        return with_suffix(index_url, f"{separator}{quote(name)}/")
    page = os.path.join(path, name, "index.html")
    return page if os.path.isfile(page) else os.path.dirname(page)


def _list_local(path: str) -> Projects:
    entries = [path]
    if os.path.isdir(path):
        entries = [os.path.join(path, name) for name in list_folder(path)]
    listed, files = [], []
    for entry in entries:
        if entry.endswith((".html", ".htm")) and os.path.isfile(entry):
            listed.append(listing.from_page(file_url(entry), "text/html", read_bytes(entry, _LARGEST_PAGE)))
        elif (file := listing.from_path(entry)) and os.path.isfile(entry):
            files.append(file)
    found: Projects = {}
    for projects in (*listed, listing.by_release(files)):  # A page knows more of a file than its name tells.
        for name, releases in projects.items():
            for version, parts in releases.items():
                found.setdefault(name, {}).setdefault(version, []).extend(parts)
    return found
