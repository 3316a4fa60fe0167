"""The files that a folder, a find-links page or a simple index lists.

https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from abi_pin.errors import ExternalError
from abi_pin.sources.addresses import file_url, is_remote, last_name, local_path, printable

JSON_TYPE = "application/vnd.pypi.simple.v1+json"
ACCEPT = f"{JSON_TYPE}, application/vnd.pypi.simple.v1+html; q=0.2, text/html; q=0.1"


class IndexFile(NamedTuple):
    """A wheel or an sdist."""

    filename: str
    name: str
    """Normalised."""
    version: Version
    tags: frozenset[Tag]
    """Empty for an sdist."""
    url: str
    """For fetching only, since it may be signed. Show `address`."""
    hashes: tuple[tuple[str, str], ...] = ()
    requires_python: str | None = None
    yanked: bool = False
    yanked_reason: str | None = None
    metadata_hashes: tuple[tuple[str, str], ...] = ()

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    @property
    def sha256(self) -> str | None:
        """As the page states it."""
        return dict(self.hashes).get("sha256")

    @property
    def address(self) -> str:
        return printable(self.url)

    @property
    def path(self) -> str | None:
        """Where the file is, if it is on this machine."""
        return local_path(self.url)

    def admits_python(self, version: str) -> bool:
        """Whether the page's `Requires-Python` allows `version`. pip too ignores an invalid one."""
        if not self.requires_python:
            return True
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            return SpecifierSet(self.requires_python).contains(version, prereleases=True)
        except InvalidSpecifier:
            return True

    def __repr__(self) -> str:
        return f"IndexFile({self.address})"


def from_name(filename: str, url: str) -> IndexFile | None:
    """None for anything that is not a wheel or an sdist. The name will be used as a path."""
    if "/" in filename or not filename.isprintable() or len(os.fsencode(filename)) > 255:
        return None
    try:
        if filename.endswith(".whl"):
            name, version, _, tags = parse_wheel_filename(filename)
            return IndexFile(filename, name, version, tags, url)
        return IndexFile(filename, *parse_sdist_filename(filename), frozenset(), url)
    except ValueError:
        return None


def from_path(path: str) -> IndexFile | None:
    return from_name(os.path.basename(path), file_url(os.path.abspath(path)))


def from_page(url: str, content_type: str, content: bytes) -> list[IndexFile]:
    import json
    import warnings

    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    kind, _, parameters = content_type.lower().partition(";")
    is_json = kind.strip().endswith("json")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About a newer minor version, which is compatible by definition.
            if is_json:
                page = ProjectPage.from_json_data(json.loads(content), url)
            else:
                page = ProjectPage.from_html("", content, url, parameters.partition("charset=")[2] or None)
    except UnsupportedRepoVersionError as error:
        raise ExternalError(f"{printable(url)} is too new for this abi-pin: {error}") from None
    except Exception:  # The JSON, model and HTML parsers share no base class.
        raise ExternalError(f"{printable(url)} is not a valid index page") from None
    return [
        file._replace(
            hashes=_usable(link.digests),
            requires_python=link.requires_python,
            yanked=link.is_yanked,
            yanked_reason=link.yanked_reason or None,
            metadata_hashes=_usable(link.metadata_digests or {}),
        )
        for link in page.packages
        # A server has no business naming files on this machine.
        if is_remote(link.url) or (link.url.startswith("file:") and not is_remote(url))
        # A find-links page may put any text on a link.
        if (file := from_name(link.filename if is_json else last_name(link.url), link.url))
    ]


def _usable(digests: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    known = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")
    lowered = {name.lower(): value.lower() for name, value in digests.items()}
    return tuple((name, lowered[name]) for name in known if lowered.get(name))
