"""The files that a folder, a find-links page or a simple index lists.

https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from abi_pin.core.environment import normalize
from abi_pin.indexes.addresses import file_url, is_remote, last_name, local_path, printable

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
    uploaded: str | None = None
    build: BuildTag = ()
    page: str = ""
    """The place that lists it."""
    index_url: str | None = None
    """The index of that page. None for a find-links place."""
    precedence: int = 0
    """Where one index is to be exhausted before the next, the place of its own in that order."""
    forbidden: str | None = None
    """Why the user's configuration does not allow it."""
    size: int | None = None
    """As the page states it."""
    label: str = ""
    """A variant's, at the end of the file's name. No installer takes such a wheel."""

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    @property
    def is_pure(self) -> bool:
        return self.is_wheel and all(tag.platform == "any" for tag in self.tags)

    @property
    def is_compiled(self) -> bool:
        return self.is_wheel and not self.is_pure

    @property
    def plain_name(self) -> str:
        """Its name without a variant's label."""
        return self.filename.replace(f"-{self.label}.whl", ".whl") if self.label else self.filename

    @property
    def sha256(self) -> str | None:
        """As the page states it."""
        return dict(self.hashes).get("sha256")

    @property
    def address(self) -> str:
        return printable(self.url)

    @property
    def path(self) -> str | None:
        """Where the file is, if it is on this machine. One that has no address yet is not."""
        return local_path(self.url) if self.url else None

    def __repr__(self) -> str:
        return f"IndexFile({self.address})"


Part = Callable[[], list[IndexFile]]
"""Reads some of a release's files."""
Projects = dict[str, dict[Version, list[Part]]]
"""What a place lists, by name and version."""


def from_name(filename: str, url: str, *, labelled: bool = False) -> IndexFile | None:
    """None for anything that is not a wheel or an sdist. The name will be used as a path."""
    if "/" in filename or not filename.isprintable() or len(os.fsencode(filename)) > 255:
        return None
    if has_variant_label(filename):
        plain, _, label = filename.removesuffix(".whl").rpartition("-")
        file = from_name(f"{plain}.whl", url) if labelled and label else None
        return file and file._replace(filename=filename, label=label)
    try:
        if filename.endswith(".whl"):
            name, version, build, tags = parse_wheel_filename(filename)
            return IndexFile(filename, name, version, tags, url, build=build)
        return IndexFile(filename, *parse_sdist_filename(filename), frozenset(), url)
    except ValueError:
        return None


def has_variant_label(filename: str) -> bool:
    """Only an installer that runs a variant's providers can choose one: https://peps.python.org/pep-0825/"""
    parts = filename.split("-")
    if not filename.endswith(".whl") or len(parts) not in (6, 7):
        return False
    return len(parts) == 7 or not parts[2][:1].isdigit()


def split_hashes(url: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Return it without its fragment, and the hashes in that."""
    address, _, fragment = url.partition("#")
    if not fragment:
        return address, ()
    from abi_pin.indexes.pages import stated_hash

    return address, tuple(pair for part in fragment.split("&") for pair in stated_hash(part))


def from_url(url: str) -> IndexFile | None:
    """The file that a URL names, with the hash in its fragment."""
    address, hashes = split_hashes(url)
    file = from_name(last_name(address), address)
    return file and file._replace(hashes=hashes)


def from_path(path: str) -> IndexFile | None:
    return from_name(os.path.basename(path), file_url(os.path.abspath(path)))


def by_release(files: Iterable[IndexFile]) -> Projects:
    found: Projects = {}
    for file in files:
        found.setdefault(file.name, {}).setdefault(file.version, []).append([file].copy)
    return found


def from_page(url: str, content_type: str, content: bytes) -> Projects:
    from abi_pin.indexes import pages

    def files(numbers: list[int]) -> list[IndexFile]:
        found = []
        with pages.reading(url):
            for link in map(read_link, numbers):
                # A server has no business naming files on this machine.
                is_local = link.url.startswith("file:") and not is_remote(url)
                file = from_name(link.filename, link.url, labelled=True)
                if file and (is_local or is_remote(link.url)):
                    found.append(file._replace(**link._asdict()))
        return found

    with pages.reading(url):
        filenames, read_link = pages.entries(url, content_type, content)
    by_stem: dict[str, list[int]] = {}
    for number, filename in enumerate(filenames):
        if filename.endswith(".whl"):
            by_stem.setdefault("-".join(filename.split("-", 2)[:2]), []).append(number)
        elif filename.endswith((".tar.gz", ".zip")):
            by_stem.setdefault(filename.removesuffix(".tar.gz").removesuffix(".zip"), []).append(number)
    projects: Projects = {}
    for stem, numbers in by_stem.items():
        name, _, version = stem.rpartition("-")
        with suppress(ValueError):
            parsed = Version(version)
            projects.setdefault(normalize(name), {}).setdefault(parsed, []).append(partial(files, numbers))
    return projects
