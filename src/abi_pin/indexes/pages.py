"""The links on an index's page, in either of its forms.

https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from html.parser import HTMLParser
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin

from packaging.version import Version

from abi_pin.core.errors import ExternalError
from abi_pin.indexes.addresses import last_name, printable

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


def links(url: str, content_type: str, content: bytes) -> list[Link]:
    kind, _, parameters = content_type.lower().partition(";")
    try:
        if kind.strip().endswith("json"):
            return _from_json(url, content)
        return _from_html(url, _decoded(content, parameters.partition("charset=")[2]))
    # html.parser reports a malformed `<![` with an AssertionError.
    except (ValueError, TypeError, KeyError, RecursionError, AssertionError):
        raise ExternalError(f"{printable(url)} is not a valid index page") from None


def _from_json(url: str, content: bytes) -> list[Link]:
    page = json.loads(content)
    _require_supported(url, _checked(page["meta"]["api-version"], str))
    return [_from_entry(url, _checked(entry, dict)) for entry in _checked(page["files"], list)]


def _from_entry(base: str, entry: dict[str, Any]) -> Link:
    # Each of these is either a truth value or the details.
    yanked, metadata = entry.get("yanked"), entry.get("core-metadata")
    return Link(
        filename=_checked(entry["filename"], str),
        url=urljoin(base, _checked(entry["url"], str)),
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


def _from_html(url: str, text: str) -> list[Link]:
    page = _Page()
    page.feed(text)  # `close` would find no further link, and is quadratic in unfinished tags: CVE-2025-6069.
    if page.version is not None:
        _require_supported(url, page.version)
    base = urljoin(url, page.base or "")
    return [_from_anchor(base, anchor) for anchor in page.anchors]


def _from_anchor(base: str, anchor: Mapping[str, str]) -> Link:
    url, _, fragment = urljoin(base, anchor["href"]).partition("#")
    return Link(
        filename=last_name(url),  # A find-links page may put any text on a link.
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
