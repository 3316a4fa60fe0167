"""What some lines ask for, once folders, addresses and markers are read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from packaging.requirements import Requirement

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.platform import Platform
from abi_pin.formats.declarations import MAIN, Declarations
from abi_pin.formats.locks import read_lock
from abi_pin.formats.locks.locked import Locked
from abi_pin.formats.requirements import applies, is_exact, is_source_archive
from abi_pin.formats.requirements_file import Listed, split_marker
from abi_pin.indexes import listing
from abi_pin.indexes.addresses import file_url, is_remote, local_path, printable
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Request


class Wanted:
    """Some lines, with those of each project folder among them in its place."""

    def __init__(self, lines: Iterable[Listed], platform: Platform, *, is_whole: bool) -> None:
        """`is_whole` says that the lines name all that a project folder among them requires."""
        self.lines: list[Listed] = []
        """Those whose markers hold, and that name a package for an index or a file."""
        self.from_sources: list[Locked] = []
        """Folders, repositories and archives, which only a build could tell about."""
        self.projects: dict[str, Declarations] = {}
        self.unknown: list[str] = []
        """The folders' lists that only a build would tell."""
        self._platform, self._is_whole, self._expanded = platform, is_whole, set[tuple[str, str]]()
        pending = list(lines)
        while pending:
            pending = [more for line in pending for more in self._add(line)]
            # A folder supplies its project to whatever names that, even on an earlier line.
            pending += [line for line in self.lines if line.name in self.projects]
            self.lines = [line for line in self.lines if line.name not in self.projects]
        self.requirements = [_read(line) for line in self.lines]
        self.hashes: dict[str, list[tuple[str, str]]] = {}
        for line, requirement in zip(self.lines, self.requirements, strict=True):
            self.hashes.setdefault(normalize(requirement.name), []).extend(line.hashes)

    def _add(self, line: Listed) -> list[Listed]:
        """Return the lines that it stands for, if it names a project."""
        requirement = _read(line)
        if not applies(requirement, self._platform):
            return []
        name, url = normalize(requirement.name), requirement.url
        if folder := _folder_at(url):
            project = Declarations(os.path.relpath(folder))
            name = normalize(project.project.get("name", name))
            self.projects.setdefault(name, project)
        if name in self.projects:
            return self._expand(name, [MAIN, *(f"extra {normalize(extra)}" for extra in requirement.extras)])
        if url and (listing.from_url(url) is None or is_source_archive(url, line.name)):
            self._add_source(name)
        else:
            self.lines.append(line)
        return []

    def _expand(self, name: str, labels: Iterable[str]) -> list[Listed]:
        if self._is_whole:
            return []
        project, lines = self.projects[name], []
        for label in labels:
            if (name, label) in self._expanded:
                continue
            if project.may_have(label):
                self.unknown.append(f"{label} of {name}" if label else name)
                self._add_source(name)
            else:
                lines += project.lines(label, self._platform)
            self._expanded.add((name, label))
        return lines

    def _add_source(self, name: str) -> None:
        if Locked(name, None) not in self.from_sources:
            self.from_sources.append(Locked(name, None))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(normalize(requirement.name) for requirement in self.requirements))

    def of_name(self, name: str) -> list[Requirement]:
        return [requirement for requirement in self.requirements if normalize(requirement.name) == name]

    def request_for(self, name: str) -> Request:
        merged, url = Requirement(name), None
        for requirement in self.of_name(name):
            merged.extras |= requirement.extras
            merged.specifier &= requirement.specifier
            url = url or requirement.url
        return Request(merged, file=url)

    def is_pinned(self, name: str) -> bool:
        return any(requirement.url or is_exact(requirement.specifier) for requirement in self.of_name(name))


def lines_of_lock(path: str, environment: Environment) -> Iterator[Listed]:
    """Yield what `-r pylock.toml` asks for: its default install, each package by the address of its file."""
    lock, platform = read_lock(path), environment.platform
    for package in lock.select(platform, lock.choices(platform).default) or ():
        named = (listing.from_name(file.filename, file.url or "") for file in package.files or ())
        wheels, sdists, _ = usable_files(filter(None, named), platform)
        if not (wheels or sdists):
            raise InputError(f"{path} has no wheel or sdist of {package.title} for this machine")
        best = (wheels or sdists)[0]
        hashes = next(file.hashes for file in package.files or () if file.filename == best.filename)
        yield Listed(f"{package.name} @ {best.url}", path, 0, hashes[:1])


def _read(line: Listed) -> Requirement:
    if not line.is_address and not (line.is_editable and " @ " not in line.text):
        requirement = line.requirement()
        if requirement.url and "://" not in requirement.url:
            requirement.url = _as_url(requirement.url)
        return requirement
    place, marker = split_marker(line.text)
    extras = found[0] if (found := re.search(r"\[[\w, .-]*\]$", place)) else ""
    place = place.removesuffix(extras)
    url = place if "://" in place else _as_url(place)
    file, egg = listing.from_url(url), re.search(r"[#&]egg=([\w.-]+)", url)
    last = re.split("[@#]", printable(url).rstrip("/").rpartition("/")[2])[0].removesuffix(".git")
    name = file.name if file else egg[1] if egg else re.sub(r"[^A-Za-z0-9]+", "-", last).strip("-")
    text = f"{name or 'project'}{extras} @ {url.replace(' ', '%20')}" + (f" ; {marker}" if marker else "")
    return line._replace(text=text).requirement()


def _as_url(path: str) -> str:
    """After `file:` it is written as in an address, and may have a fragment."""
    if not path.startswith("file:"):
        return file_url(os.path.abspath(os.path.expanduser(path)))
    path, mark, fragment = path.removeprefix("file:").partition("#")
    return file_url(os.path.abspath(unquote(path))) + mark + fragment


def _folder_at(place: str | None) -> str | None:
    if place is None or is_remote(place) or not place.startswith("file:"):
        return None
    path = local_path(place) or ""
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist")
    return path if os.path.isdir(path) else None
