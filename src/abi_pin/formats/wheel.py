"""Reading a wheel. A library is inflated only when something asks for it.

https://packaging.python.org/en/latest/specifications/binary-distribution-format/
"""

from __future__ import annotations

import mmap
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import IO
from urllib.parse import unquote
from zipfile import ZipInfo

from abi_pin.binaries.package import Binary, Package, header, is_manifest_name
from abi_pin.core.environment import header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.link.names import is_library_name
from abi_pin.formats import archives, wheel_tags

STRAYS = (
    *("test", "tests", "doc", "docs", "example", "examples"),
    *("scripts", "tools", "benchmarks", "setup", "conftest"),
)
"""Top-level names that many wheels install by mistake, and that no package imports."""


class WheelArchive:
    """A wheel whose table of contents is within the limits. Use it as a context manager.

    `source` is its path. With a `stream`, which stays open, it is only a name that ends as the file's does.
    """

    def __init__(self, source: str, stream: IO[bytes] | None = None) -> None:
        self.source = source
        self._zip = archives.open_zip(source, stream)
        self.members: dict[str, ZipInfo] = {}
        for member in self._zip.infolist():
            if not member.filename.endswith("/"):
                self.members[member.filename] = member

    def read(self, name: str) -> bytes:
        with archives.reading(self.source):
            return self._zip.read(name)

    def read_small(self, name: str) -> bytes:
        with archives.reading(self.source), self._zip.open(name) as stream:
            return archives.read_metadata(stream, f"{name} in {self.source}")

    def chunks(self, member: ZipInfo) -> Iterator[bytes]:
        with archives.reading(self.source):
            yield from archives.zip_chunks(self._zip, member)

    def files(self) -> Iterator[tuple[str, IO[bytes]]]:
        """Read each file's content before asking for the next, and inside `archives.reading`."""
        for name, member in self.members.items():
            with self._zip.open(member) as stream:
                yield name, stream

    def info_folder(self, *, alone: bool = False) -> str:
        """Its `.dist-info`. Unless that must be `alone`, one that it bundles may lie beside it."""
        found = []
        for name in self.members:
            if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
                found.append(posixpath.dirname(name))
        if len(found) > 1 and not alone:
            found = [folder for folder in found if _project(folder) == _project(self.source)]
        if len(found) != 1:
            raise InputError(f"{self.source} is not a wheel: it needs exactly one *.dist-info/METADATA")
        return found[0]

    def metadata(self, *, alone: bool = False) -> bytes:
        return self.read_small(f"{self.info_folder(alone=alone)}/METADATA")

    def site_members(self) -> dict[str, ZipInfo]:
        """What goes into site-packages, by its path there, in the order in which it lies in the file."""
        found = {}
        for member in sorted(self.members.values(), key=lambda entry: entry.header_offset):
            root, path = destination(member.filename)
            if root == "site":
                found[path] = member
        return found

    def unpack(self, site: str, members: Mapping[str, ZipInfo] | None = None) -> None:
        """Write `site_members`, or these of them, into a folder that holds no symbolic link."""
        if members is None:
            members = self.site_members()
        for path, member in members.items():
            archives.write_file(os.path.join(site, path), self.chunks(member))

    @property
    def built(self) -> str:
        """The day of its newest file."""
        return "{:04}-{:02}-{:02}".format(*max(member.date_time for member in self.members.values()))

    def verify(self) -> None:
        with archives.reading(self.source):
            damaged = self._zip.testzip()
        if damaged:
            raise InputError(f"{self.source} is a damaged archive: {damaged} does not match its checksum")

    def close(self) -> None:
        self._zip.close()

    def __enter__(self) -> WheelArchive:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def destination(name: str) -> tuple[str, str]:
    """Where a member is installed: `site` or `prefix`, and its path from there."""
    name = posixpath.normpath(name)  # Or what follows `purelib//` would be an absolute path.
    top, _, rest = name.partition("/")
    if not top.endswith(".data"):
        return "site", name
    scheme, _, path = rest.partition("/")
    if scheme in ("purelib", "platlib") and path:
        return "site", path
    if scheme == "scripts":
        return "prefix", f"bin/{path}"
    return "prefix", path


def read_wheel(path: str, stream: IO[bytes] | None = None) -> Package:
    wheel = WheelArchive(path, stream)
    try:
        package = _from_metadata(wheel)
        _add_labels(package, wheel)
        _add_files(package, wheel)
    except BaseException:
        wheel.close()
        raise
    package.on_close(wheel.close)
    return package


def _from_metadata(wheel: WheelArchive) -> Package:
    metadata = wheel.metadata().decode(errors="replace")
    name, version = header(metadata, "Name"), header(metadata, "Version")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) or not version:
        raise InputError(f"{wheel.source} is not a wheel: its METADATA has no valid Name and Version")
    package = Package("wheel", wheel.source, name, version)
    package.add_requirements(metadata)
    package.built = wheel.built
    return package


def add_labels_of_name(package: Package, name: str) -> None:
    """Installers go by the file's name, whatever WHEEL says."""
    if tags := wheel_tags.in_file_name(name):
        package.tags = tuple(map(str, wheel_tags.expand(tags)))
        version = unquote(name.split("-")[1])
        if "+" in version:
            package.labelled_version = version


def _add_labels(package: Package, wheel: WheelArchive) -> None:
    add_labels_of_name(package, os.path.basename(wheel.source))
    if not package.tags and (about := f"{wheel.info_folder()}/WHEEL") in wheel.members:
        package.tags = tuple(header_values(wheel.read_small(about).decode(errors="replace"), "Tag"))


def _add_files(package: Package, wheel: WheelArchive) -> None:
    def library(member: ZipInfo) -> bytes | mmap.mmap:
        return package.keep(wheel.chunks(member), member.file_size)

    def python_sources() -> Iterator[bytes]:
        for name, member in wheel.members.items():
            if name.endswith(".py") and member.file_size <= archives.LARGEST_METADATA:
                yield b"".join(wheel.chunks(member))

    site_members = cache(wheel.site_members)

    def read_source(path: str) -> bytes | None:
        member = site_members().get(path)
        if member is None or member.file_size > archives.LARGEST_METADATA:
            return None
        return b"".join(wheel.chunks(member))

    for name, member in wheel.members.items():
        if is_library_name(name):
            package.binaries.append(Binary(name, *destination(name), partial(library, member)))
        elif is_manifest_name(name):
            package.manifests[name] = wheel.read_small(name)
    package.python_sources, package.read_source = python_sources, read_source


def _project(path: str) -> str:
    return normalize(os.path.basename(path).partition("-")[0])


def scripts_in(entry_points: bytes, wheel: str) -> dict[str, str]:
    """What each command that an installer makes for a wheel calls, by its name."""
    import configparser

    parser = configparser.ConfigParser(delimiters=("=",), interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(entry_points.decode(errors="replace"))
    except configparser.Error as error:
        raise InputError(f"{wheel} has a damaged entry_points.txt") from error
    groups = [parser[name] for name in ("console_scripts", "gui_scripts") if name in parser]
    return {name: target for group in groups for name, target in group.items()}


def modules_in(paths: Iterable[str]) -> set[str]:
    """Return the dotted names that these paths from site-packages can be imported by."""
    found = set()
    for path in paths:
        *folders, name = path.split("/")
        stem = name.partition(".")[0]
        is_extension = name.endswith(".so") and (name.count(".") > 1 or not stem.startswith("lib"))
        is_extension |= name.endswith(".pyd")
        steps = folders if stem == "__init__" else [*folders, stem]
        is_module = (name.endswith((".py", ".pyc")) or is_extension) and all(map(str.isidentifier, steps))
        if is_module and steps and "__pycache__" not in folders:
            found.add(".".join(steps))
    return found
