"""The files that are to be published, and what each says of itself."""

from __future__ import annotations

import hashlib
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abi_pin.environment import header_values, normalize
from abi_pin.errors import InputError
from abi_pin.processes import Progress
from abi_pin.sources import archives, listing
from abi_pin.sources.conda_package import parse_record
from abi_pin.variants import listing as variants_listing

_CONDA_SUFFIXES = (".conda", ".tar.bz2")
_SUFFIXES = (".whl", ".tar.gz", *_CONDA_SUFFIXES)


class Item(NamedTuple):
    path: Path
    kind: str
    """`wheel`, `sdist` or `conda`."""
    name: str
    version: str
    sha256: str
    metadata: bytes = b""
    """A wheel's METADATA, or an sdist's PKG-INFO."""
    record: dict[str, Any] | None = None
    """A conda package's entry in `repodata.json`."""

    @property
    def file_name(self) -> str:
        return self.path.name

    @property
    def place(self) -> str:
        """Its path in the channel or the index."""
        return f"{self.record['subdir'] if self.record else self.name}/{self.file_name}"

    def content(self) -> bytes:
        content = self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError(f"{self.path} has changed since it was checked")
        return content


def collect(given: Sequence[Path], progress: Progress) -> list[Item]:
    """The packages among these files, and anywhere in these folders."""
    items: dict[str, Item] = {}
    for path in _paths(given, progress):
        item = _conda(path) if path.name.endswith(_CONDA_SUFFIXES) else _distribution(path)
        if items.setdefault(item.place, item).sha256 != item.sha256:
            raise InputError(f"{path} and {items[item.place].path} differ, and have one name")
    if not items:
        raise InputError(f"there is no wheel, sdist or conda package in {', '.join(map(str, given))}")
    return list(items.values())


def _paths(given: Sequence[Path], progress: Progress) -> Iterator[Path]:
    for path in given:
        if path.is_dir():
            yield from (each for each in sorted(path.rglob("[!.]*")) if each.name.endswith(_SUFFIXES))
        elif not path.is_file():
            raise InputError(f"{path} does not exist")
        elif path.name.endswith(_SUFFIXES):
            yield path
        elif not path.name.endswith(variants_listing.SUFFIX):  # That is made afresh from the wheels.
            progress(f"{path} is not a package, and is left out")


def _distribution(path: Path) -> Item:
    file = listing.from_path(str(path))
    if file is None or not re.fullmatch(r"[A-Za-z0-9][\w.+!-]*", path.name, re.ASCII):
        raise InputError(f"{path} is not named like a wheel or an sdist")
    metadata = _wheel_metadata(path) if file.is_wheel else _sdist_metadata(path)
    name, version = (
        next(iter(header_values(metadata.decode(errors="replace"), f)), "") for f in ("Name", "Version")
    )
    same = listing.from_name(f"{normalize(name).replace('-', '_')}-{version}.tar.gz", "")
    if same is None or (same.name, same.version) != (file.name, file.version):
        raise InputError(f"{path} has been renamed: its metadata says {name} {version}")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    return Item(path, "wheel" if file.is_wheel else "sdist", file.name, str(file.version), sha256, metadata)


def _wheel_metadata(path: Path) -> bytes:
    with archives.open_zip(str(path)) as archive, archives.reading(str(path)):
        if damaged := archive.testzip():
            raise InputError(f"{path} is a damaged archive: {damaged} does not match its checksum")
        names = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if len(names) != 1:
            raise InputError(f"{path} is not a wheel: it needs exactly one *.dist-info/METADATA")
        with archive.open(names[0]) as stream:
            return archives.read_metadata(stream, str(path))


def _sdist_metadata(path: Path) -> bytes:
    with archives.reading(str(path)), tarfile.open(path, "r:gz") as archive:
        for member in archive.getmembers():
            if re.fullmatch(r"[^/]+/PKG-INFO", member.name) and (stream := archive.extractfile(member)):
                return archives.read_metadata(stream, str(path))
    raise InputError(f"{path} is not an sdist: it has no PKG-INFO")


def _conda(path: Path) -> Item:
    record = None
    with archives.reading(str(path)):
        for name, _, stream in archives.conda_members(str(path)):
            if name == "info/index.json" and stream:
                record = parse_record(archives.read_metadata(stream, str(path)), f"{name} in {path}")
    if record is None or not re.fullmatch(r"noarch|[a-z]+-\w+", str(record.get("subdir"))):
        raise InputError(f"{path} is not a conda package: it has no info/index.json with a subdir")
    stem = f"{record['name']}-{record['version']}-{record.get('build')}"
    if path.name not in (stem + suffix for suffix in _CONDA_SUFFIXES):
        raise InputError(f"{path} has been renamed: its metadata says {stem}")
    content = path.read_bytes()
    sha256, md5 = hashlib.sha256(content).hexdigest(), hashlib.md5(content, usedforsecurity=False).hexdigest()
    record |= {"sha256": sha256, "md5": md5, "size": len(content)}
    return Item(path, "conda", record["name"], record["version"], sha256, record=record)
