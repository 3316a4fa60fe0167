"""Reading a source archive, within the limits that hold for every archive.

https://packaging.python.org/en/latest/specifications/source-distribution-format/
"""

from __future__ import annotations

import gzip
import importlib.metadata
import os
import re
import tarfile
from collections.abc import Iterator
from typing import IO

from abi_pin.core.environment import header_values, normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.files import list_folder
from abi_pin.formats import archives

_METADATA = r"[^/]+/(?:PKG-INFO|(?:[^/]+/)?([^/]+)\.egg-info/requires\.txt)"


def read_pkg_info(source: str, stream: IO[bytes], *, is_zip: bool = False) -> bytes:
    """Return it with the requirements that an old setuptools lists apart. `source` names it in messages."""
    found: dict[str, bytes] = {}
    with archives.reading(source):
        for name, content in _metadata_in_zip(source, stream) if is_zip else _metadata_in_tar(source, stream):
            found[normalize(name[1] or "")] = archives.read_metadata(content, f"{name[0]} in {source}")
            if b"\nRequires-Dist:" in found.get("", b""):
                return found[""]
    if "" not in found:
        raise InputError(f"{source} is not an sdist: it has no PKG-INFO")
    project = header_values(found[""].decode(errors="replace"), "Name")
    listed = next((found[normalize(name)] for name in project if name and normalize(name) in found), b"")
    lines = _Egg(listed.decode(errors="replace")).requires or ()
    return "".join(f"Requires-Dist: {line}\n" for line in lines).encode() + found[""]


class _Egg(importlib.metadata.PathDistribution):
    """The standard library turns the sections of a `requires.txt` into markers."""

    def __init__(self, requires: str) -> None:
        self._files = {"PKG-INFO": "Name: egg", "requires.txt": requires}

    def read_text(self, filename: str | os.PathLike[str]) -> str | None:
        return self._files.get(os.fspath(filename))


def verify(path: str) -> None:
    """A `.tar.gz` has its checksum at its very end."""
    with open(path, "rb") as stream, archives.reading(path):
        for _ in _tar_members(path, stream):
            pass


def unpack_sdist(path: str, folder: str) -> str:
    """Unpack into the empty `folder`, and return the project's root."""
    if path.endswith(".zip"):
        with archives.open_zip(path) as archive, archives.reading(path):
            archive.extractall(folder)
    else:
        _unpack_tar(path, folder)
    entries = list_folder(folder)
    if len(entries) != 1 or not os.path.isdir(os.path.join(folder, entries[0])):
        raise InputError(f"{path} is not an sdist: it must hold exactly one folder")
    return os.path.join(folder, entries[0])


def _metadata_in_zip(source: str, stream: IO[bytes]) -> Iterator[tuple[re.Match[str], IO[bytes]]]:
    with archives.open_zip(source, stream) as archive:
        for name in filter(None, (re.fullmatch(_METADATA, name) for name in archive.namelist())):
            with archive.open(name[0]) as content:
                yield name, content


def _metadata_in_tar(source: str, stream: IO[bytes]) -> Iterator[tuple[re.Match[str], IO[bytes]]]:
    for archive, path, member in _tar_members(source, stream):
        name = re.fullmatch(_METADATA, path) if member.isreg() else None
        if name and (content := archive.extractfile(member)):
            yield name, content


def _tar_members(source: str, stream: IO[bytes]) -> Iterator[tuple[tarfile.TarFile, str, tarfile.TarInfo]]:
    census = archives.Census(source, archives.size_of(stream))
    return archives.tar_members(gzip.GzipFile(fileobj=stream), census)


def _unpack_tar(path: str, folder: str) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise ExternalError(
            f"cannot unpack {path} safely: abi-pin must run on Python 3.10.12, 3.11.4 or a later release"
        )
    census = archives.Census(path, os.path.getsize(path))
    with archives.reading(path), gzip.open(path) as stream:
        for archive, name, member in archives.tar_members(stream, census):
            if member.isreg() or member.isdir():
                archive.extract(member, folder, filter="data")
            elif (member.issym() or member.islnk()) and not _make_link(archive, member, folder):
                raise census.refusal(f"the link {name!r} leads out of it, or replaces a member")


def _make_link(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: str) -> bool:
    if os.path.lexists(os.path.join(folder, member.name)):
        return False
    try:
        archive.extract(member, folder, filter="data")
    except (tarfile.FilterError, KeyError):  # The KeyError is for a hard link to no member.
        return False
    return True
