"""Where each release of a framework has its inline asserts. docs/reference/formats.md has the format."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from operator import and_
from typing import NamedTuple

from abi_pin.binaries.assert_strings import Assert
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.database.errors import DatabaseError, require_database_format
from abi_pin.database.shipped import shipped_folder

FORMAT = 1
_Lines = dict[str, dict[str, int]]
"""For each line of a header, and each condition on it, a bit for each release that has it there."""


class Release(NamedTuple):
    version: str
    dispatch_keys: str
    """The first release that numbered them as this one does."""
    built: str = ""
    """The day of its wheel."""

    @property
    def series(self) -> str:
        return minor_series(self.version)

    def may_be_in(self, day: str) -> bool:
        """Whether a wheel of that day may be for it. An extension's is at times a day or two older."""
        from datetime import date, timedelta

        return not self.built or (date.fromisoformat(self.built) - timedelta(days=3)).isoformat() <= day


class Headers(NamedTuple):
    """What the table keeps of one release."""

    asserts: frozenset[Assert]
    dispatch_keys: Mapping[str, int]
    built: str = ""


class AssertTable:
    """A header's line of the file is parsed only once a binary names that header."""

    def __init__(self, content: bytes, where: str) -> None:
        self._content, self._where = content, where
        self._headers: dict[str, _Lines] = {}
        with self._reading():
            head = json.loads(self._line_from(0))
            require_database_format(head["format"], FORMAT, where)
            self.releases = [Release(*release) for release in head["releases"]]

    def release(self, version: str) -> Release | None:
        """The one that stands for `version`. None for a newer series, a nightly or another pre-release.

        A patch that is newer than the table goes by the last one in it: no patch has renumbered the keys.
        """
        public = version.partition("+")[0].partition(".post")[0]
        if not re.fullmatch(r"[\d.]+", public):
            return None
        nearest = None
        for release in self.releases:
            if release.series == minor_series(public) and numbers(release.version) <= numbers(public):
                nearest = release
        return nearest

    def releases_with(self, asserts: Iterable[Assert]) -> list[Release]:
        """Those that have every one of these, the oldest first. Other projects' headers are passed over.

        Empty if nothing is left to go by, or if the headers were no release's in this table.
        """
        with self._reading():
            masks = [self._having(assertion) for assertion in asserts if self._lines(assertion.header)]
        if not masks:
            return []
        fitting = reduce(and_, masks)
        return [release for bit, release in enumerate(self.releases) if fitting >> bit & 1]

    def _having(self, found: Assert) -> int:
        """A bit for each release that has it."""
        having = 0
        for condition, releases in self._lines(found.header).get(str(found.line), {}).items():
            if found.condition.endswith(condition):
                having |= releases
        return having

    def _lines(self, header: str) -> _Lines:
        if header not in self._headers:
            at = self._content.find(f"\n[{json.dumps(header)},".encode())
            self._headers[header] = json.loads(self._line_from(at + 1))[1] if at >= 0 else {}
        return self._headers[header]

    def _line_from(self, start: int) -> bytes:
        return self._content[start : self._content.index(b"\n", start)]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DatabaseError(f"{self._where} is damaged: {error}") from error


def path_in(folder: str, framework: str) -> str:
    return os.path.join(folder, "asserts", f"{framework}.jsonl")


@cache
def shipped(framework: str) -> AssertTable | None:
    """None for a framework whose headers leave no such trace."""
    path = path_in(shipped_folder(), framework)
    if not os.path.exists(path):
        return None
    with open(path, "rb") as file:
        return AssertTable(file.read(), path)


def write(by_version: Mapping[str, Headers]) -> bytes:
    versions = sorted(by_version, key=numbers)
    headers: dict[str, _Lines] = {}
    for bit, version in enumerate(versions):
        for assertion in by_version[version].asserts:
            conditions = headers.setdefault(assertion.header, {}).setdefault(str(assertion.line), {})
            conditions[assertion.condition] = conditions.get(assertion.condition, 0) | 1 << bit
    head = {"format": FORMAT, "releases": list(_releases(versions, by_version))}
    rows = [head, *sorted(headers.items())]
    return "".join(json.dumps(row, separators=(",", ":"), sort_keys=True) + "\n" for row in rows).encode()


def _releases(versions: Sequence[str], by_version: Mapping[str, Headers]) -> Iterator[Release]:
    """A key that is only renamed, or added at the end, changes no number that a binary holds."""
    first = versions[0]
    numbering: dict[str, int] = {}
    for version in versions:
        keys = by_version[version].dispatch_keys
        if any(numbering.get(name, number) != number for name, number in keys.items()):
            first, numbering = version, {}
        numbering.update(keys)
        yield Release(version, first, by_version[version].built)
