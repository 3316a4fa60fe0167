"""The links on an index's page, in either of its forms.

https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from html.parser import HTMLParser
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin

from packaging.version import Version

from abi_pin.core.errors import ExternalError
from abi_pin.indexes.addresses import is_remote, printable

_T = TypeVar("_T")
_SUPPORTED_MAJOR = 1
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

    named: list[tuple[str, dict[str, Any]]]
    """Each file's name, and what the page states of it."""
    link: Callable[[dict[str, Any]], Link]
    """Reads one of those. Call it inside `reading`."""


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
    page = json.loads(content)
    _require_supported(url, _checked(page["meta"]["api-version"], str))
    named = [(entry["filename"], entry) for entry in _checked(page["files"], list)]
    return Entries(named, partial(_from_entry, url))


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
    named = [(_name_in(anchor["href"]), anchor) for anchor in page.anchors]
    return Entries(named, partial(_from_anchor, urljoin(url, page.base or "")))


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
