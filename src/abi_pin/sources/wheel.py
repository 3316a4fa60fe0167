"""Reading a wheel. A library is inflated only when something asks for it.

https://packaging.python.org/en/latest/specifications/binary-distribution-format/
"""

from __future__ import annotations

import mmap
import os
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

from abi_pin.environment import header_values, normalize
from abi_pin.errors import InputError
from abi_pin.sources import archives
from abi_pin.sources.package import Binary, Package, is_library_name, is_manifest_name


def read_wheel(path: str) -> Package:
    archive = archives.open_zip(path)
    try:
        package = _describe(path, archive)
    except BaseException:
        archive.close()
        raise
    package.on_close(archive.close)
    return package


def _describe(path: str, archive: zipfile.ZipFile) -> Package:
    def small(name: str) -> bytes:
        with archives.reading(path), archive.open(name) as stream:
            return archives.read_metadata(stream, f"{name} in {path}")

    def library(member: zipfile.ZipInfo) -> bytes | mmap.mmap:
        with archives.reading(path):
            return package.keep(archives.zip_chunks(archive, member), member.file_size)

    def python_sources() -> Iterator[bytes]:
        for member in archive.infolist():
            if member.filename.endswith(".py") and member.file_size <= archives.LARGEST_METADATA:
                yield small(member.filename)

    names = archive.namelist()
    parts = os.path.basename(path).removesuffix(".whl").split("-")
    infos = [name for name in names if name.endswith(".dist-info/METADATA") and name.count("/") == 1]
    own = [info for info in infos if normalize(info.partition("-")[0]) == normalize(parts[0])] or infos
    if len(own) != 1:
        raise InputError(f"{path} is not a wheel: it needs exactly one *.dist-info/METADATA")
    metadata = small(own[0]).decode(errors="replace")
    name, version = (next(iter(header_values(metadata, field)), "") for field in ("Name", "Version"))
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) or not version:
        raise InputError(f"{path} is not a wheel: its METADATA has no valid Name and Version")
    package = Package("wheel", path, name, version)
    package.requires = tuple(header_values(metadata, "Requires-Dist"))
    package.requires_python = next(iter(header_values(metadata, "Requires-Python")), None)
    if len(parts) in (5, 6):  # Installers go by the file's name, whatever WHEEL says.
        package.labelled_version = unquote(parts[1]) if "+" in unquote(parts[1]) else version
        pythons, abis, platforms = (part.split(".") for part in parts[-3:])
        package.tags = tuple(f"{a}-{b}-{c}" for a in pythons for b in abis for c in platforms)
    elif (wheel := own[0].replace("/METADATA", "/WHEEL")) in names:
        package.tags = tuple(header_values(small(wheel).decode(errors="replace"), "Tag"))
    for member in archive.infolist():
        if is_library_name(member.filename):
            root, installed = destination(member.filename)
            package.binaries.append(Binary(member.filename, root, installed, partial(library, member)))
        elif is_manifest_name(member.filename):
            package.manifests[member.filename] = small(member.filename)
    package.python_sources = python_sources
    return package


def destination(name: str) -> tuple[str, str]:
    top, _, rest = name.partition("/")
    if not top.endswith(".data"):
        return "site", name
    scheme, _, rest = rest.partition("/")
    if scheme in ("purelib", "platlib"):
        return "site", rest
    return "prefix", f"bin/{rest}" if scheme == "scripts" else rest
