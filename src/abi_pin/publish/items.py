"""The files that are to be published, and what each says of itself."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.binaries.package import CONDA_SUFFIXES, header
from abi_pin.core.environment import header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.formats import conda_package, sdist
from abi_pin.formats.wheel import WheelArchive
from abi_pin.indexes import listing
from abi_pin.release.wheelhouse import SLIM_FOLDER

_SUFFIXES = (".whl", ".tar.gz", *CONDA_SUFFIXES)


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

    @property
    def file(self) -> listing.IndexFile:
        """A wheel or an sdist, as an index would list it."""
        file = listing.from_name(self.file_name, "", labelled=True)
        assert file is not None
        return file

    @property
    def label(self) -> str:
        """The variant's label in a wheel's name."""
        return self.file.label if self.kind == "wheel" else ""

    @property
    def requirements(self) -> list[Requirement]:
        found = []
        for line in self.header("Requires-Dist"):
            with suppress(InvalidRequirement):
                found.append(Requirement(line))
        return found

    def header(self, field: str) -> list[str]:
        return header_values(self.metadata.decode(errors="replace"), field)

    def content(self) -> bytes:
        content = self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError(f"{self.path} has changed since it was checked")
        return content


def collect(given: Sequence[Path], progress: Progress) -> list[Item]:
    """The packages among these files, and anywhere in these folders."""
    items: dict[str, Item] = {}
    for path in _paths(given, progress):
        item = _conda(path) if path.name.endswith(CONDA_SUFFIXES) else _distribution(path)
        if items.setdefault(item.place, item).sha256 != item.sha256:
            raise InputError(f"{path} and {items[item.place].path} differ, and have one name")
    if not items:
        raise InputError(f"there is no wheel, sdist or conda package in {', '.join(map(str, given))}")
    return list(items.values())


def _paths(given: Sequence[Path], progress: Progress) -> Iterator[Path]:
    for path in given:
        if path.is_dir():
            for file in sorted(path.rglob("*")):
                parts = file.relative_to(path).parts
                is_hidden = any(part.startswith(".") and part != SLIM_FOLDER for part in parts)
                if file.name.endswith(_SUFFIXES) and not is_hidden:
                    yield file
        elif not path.is_file():
            raise InputError(f"{path} does not exist")
        elif path.name.endswith(_SUFFIXES):
            yield path
        else:
            progress(f"{path} is not a package, and is left out")


def _distribution(path: Path) -> Item:
    file = listing.from_name(path.name, "", labelled=True)
    if file is None or not re.fullmatch(r"[A-Za-z0-9][\w.+!-]*", path.name, re.ASCII):
        raise InputError(f"{path} is not named like a wheel or an sdist")
    metadata = _wheel_metadata(path) if file.is_wheel else _sdist_metadata(path)
    text = metadata.decode(errors="replace")
    name, version = header(text, "Name"), header(text, "Version")
    same = listing.from_name(f"{normalize(name).replace('-', '_')}-{version}.tar.gz", "")
    if same is None or (same.name, same.version) != (file.name, file.version):
        raise InputError(f"{path} has been renamed: its metadata says {name} {version}")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    return Item(path, "wheel" if file.is_wheel else "sdist", file.name, str(file.version), sha256, metadata)


def _wheel_metadata(path: Path) -> bytes:
    with WheelArchive(str(path)) as wheel:
        wheel.verify()
        return wheel.metadata(alone=True)  # pip refuses a wheel with a second one.


def _sdist_metadata(path: Path) -> bytes:
    sdist.verify(str(path))
    with path.open("rb") as stream:
        return sdist.read_pkg_info(str(path), stream)


def _conda(path: Path) -> Item:
    record = conda_package.read_index(str(path))
    if not re.fullmatch(r"noarch|[a-z]+-\w+", str(record.get("subdir"))):
        raise InputError(f"{path} is not a conda package: it has no info/index.json with a subdir")
    stem = f"{record['name']}-{record['version']}-{record.get('build')}"
    if path.name not in (stem + suffix for suffix in CONDA_SUFFIXES):
        raise InputError(f"{path} has been renamed: its metadata says {stem}")
    content = path.read_bytes()
    sha256, md5 = hashlib.sha256(content).hexdigest(), hashlib.md5(content, usedforsecurity=False).hexdigest()
    record |= {"sha256": sha256, "md5": md5, "size": len(content)}
    return Item(path, "conda", record["name"], record["version"], sha256, record=record)
