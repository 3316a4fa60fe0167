"""The links on an index's page, in either of its forms.

https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from html.parser import HTMLParser
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin

from packaging.version import Version

from abi_pin.core.errors import ExternalError
from abi_pin.indexes.addresses import is_remote, printable

_T = TypeVar("_T")
_SUPPORTED_MAJOR = 1
_FILENAME = re.compile(rb'"filename"\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*")')
_DECODER = json.JSONDecoder()
_MOST_BRACES = 64
_LARGEST_IN_MEMORY = 1 << 16 if hasattr(os, "pread") else sys.maxsize
_BEST_HASHES_FIRST = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")


class Link(NamedTuple):
    filename: str
    url: str
    hashes: tuple[tuple[str, str], ...]
    requires_python: str | None
    yanked: bool
    yanked_reason: str | None
    metadata_hashes: tuple[tuple[str, str], ...]
    uploaded: str | None
    size: int | None = None


class Entries(NamedTuple):
    """A page, with little of it examined: a popular project lists thousands of files, and few matter."""

    filenames: list[str]
    link: Callable[[int], Link]
    """Reads the file at this place in that list. Call it inside `reading`."""


@contextmanager
def reading(url: str) -> Iterator[None]:
    try:
        yield
    # html.parser reports a malformed `<![` with an AssertionError.
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, AssertionError):
        raise ExternalError(f"{printable(url)} is not a valid index page") from None


def entries(url: str, content_type: str, content: bytes) -> Entries:
    """Call it inside `reading`."""
    kind, _, parameters = content_type.lower().partition(";")
    if not kind.strip().endswith("json"):
        return _from_html(url, _decoded(content, parameters.partition("charset=")[2]))
    found = list(_FILENAME.finditer(content))
    names = (match[1] for match in found)
    filenames = [json.loads(name) if b"\\" in name else name[1:-1].decode() for name in names]
    page = _JsonPage(content, [match.start() for match in found])
    rest = page.without_files()
    _require_supported(url, _checked(rest["meta"]["api-version"], str))
    if rest["files"] != []:
        raise ValueError
    return Entries(filenames, lambda number: _from_entry(url, page.entry(number)))


class _JsonPage:
    """Its entries are found by their `filename`, which is quicker than parsing them all."""

    def __init__(self, content: bytes, keys: list[int]) -> None:
        self._count, self._keys = len(keys), array("Q", [0, *keys, len(content)])
        self._size, self._content = len(content), content if len(content) <= _LARGEST_IN_MEMORY else b""
        if content and not self._content:
            with tempfile.TemporaryFile() as file:
                file.write(content)
                self._file = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._file)

    def entry(self, number: int) -> Any:
        start, end = self._span(number)
        return json.loads(self._read(start, end))

    def without_files(self) -> Any:
        if not self._count:
            return json.loads(self._read(0, self._size))
        start, end = self._span(0)[0], self._span(self._count - 1)[1]
        return json.loads(self._read(0, start) + self._read(end, self._size))

    def _read(self, start: int, end: int) -> bytes:
        if self._size <= _LARGEST_IN_MEMORY:
            return self._content[start:end]
        return os.pread(self._file, end - start, start)

    def _span(self, number: int) -> tuple[int, int]:
        """Return where the innermost object around that key begins and ends."""
        first, key, last = self._keys[number : number + 3]
        text, start = self._read(first, last).decode("latin-1"), key - first
        for _ in range(_MOST_BRACES):
            start = text.rindex("{", 0, start)
            with suppress(ValueError):  # That brace lies in a string.
                if (end := first + _DECODER.raw_decode(text, start)[1]) > key:
                    return first + start, end
        raise ValueError


def _from_entry(base: str, entry: dict[str, Any]) -> Link:
    # Each of these is either a truth value or the details.
    yanked, metadata = entry.get("yanked"), entry.get("core-metadata")
    url = _checked(entry["url"], str)
    return Link(
        filename=entry["filename"],
        url=url if is_remote(url) else urljoin(base, url),
        hashes=_known_hashes(_checked(entry["hashes"], dict)),
        requires_python=_checked(entry.get("requires-python") or "", str) or None,
        yanked=yanked not in (None, False),
        yanked_reason=yanked if yanked and isinstance(yanked, str) else None,
        metadata_hashes=_known_hashes(metadata) if isinstance(metadata, dict) else (),
        uploaded=_checked(entry.get("upload-time") or "", str) or None,
        size=size if isinstance(size := entry.get("size"), int) and 0 <= size < 1 << 60 else None,
    )


class _Page(HTMLParser):
    """It builds no tree, which for a page of unclosed elements would be as deep as the page is long."""

    def __init__(self) -> None:
        super().__init__()
        self.anchors: list[dict[str, str]] = []
        self.base: str | None = None
        self.version: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self.anchors.append(attributes)
        elif tag == "base" and self.base is None:
            self.base = attributes.get("href")
        elif tag == "meta" and attributes.get("name") == "pypi:repository-version":
            self.version = self.version or attributes.get("content")


def _from_html(url: str, text: str) -> Entries:
    page = _Page()
    page.feed(text)  # `close` would find no further link, and is quadratic in unfinished tags: CVE-2025-6069.
    if page.version is not None:
        _require_supported(url, page.version)
    base, anchors = urljoin(url, page.base or ""), page.anchors
    filenames = [_name_in(anchor["href"]) for anchor in anchors]
    return Entries(filenames, lambda number: _from_anchor(base, anchors[number]))


def _name_in(address: str) -> str:
    """A find-links page may put any text on a link, so only its address names the file."""
    return unquote(address.strip().partition("#")[0].partition("?")[0].rpartition("/")[2])


def _from_anchor(base: str, anchor: Mapping[str, str]) -> Link:
    url, _, fragment = urljoin(base, anchor["href"].strip()).partition("#")
    return Link(
        filename=_name_in(anchor["href"]),
        url=url,
        hashes=stated_hash(fragment),
        requires_python=anchor.get("data-requires-python"),
        yanked="data-yanked" in anchor,
        yanked_reason=anchor.get("data-yanked") or None,
        metadata_hashes=stated_hash(anchor.get("data-core-metadata", "")),
        uploaded=anchor.get("data-upload-time"),
    )


def _decoded(content: bytes, charset: str) -> str:
    try:
        return content.decode(charset.partition(";")[0].strip("\"' ") or "utf-8", errors="replace")
    except LookupError:
        return content.decode(errors="replace")


def _require_supported(url: str, version: str) -> None:
    """A newer minor version is compatible by definition: https://peps.python.org/pep-0629/"""
    if Version(version).major > _SUPPORTED_MAJOR:
        raise ExternalError(
            f"{printable(url)} is too new for this abi-pin: Repository's version ({version}) "
            f"has greater major component than supported version ({_SUPPORTED_MAJOR})"
        )


def stated_hash(text: str) -> tuple[tuple[str, str], ...]:
    algorithm, _, digest = text.partition("=")
    return _known_hashes({algorithm: digest})


def _known_hashes(digests: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
    lowered = {name.lower(): _checked(digest, str).lower() for name, digest in digests.items()}
    return tuple((name, lowered[name]) for name in _BEST_HASHES_FIRST if lowered.get(name))


def _checked(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(kind)
    return value
