"""Reading a conda package, as an archive or as it is installed."""

from __future__ import annotations

import json
import mmap
import os
import posixpath
import re
from typing import Any

from abi_pin.errors import InputError
from abi_pin.sources import archives
from abi_pin.sources.package import Binary, Package, is_library_name, is_manifest_name

_MOST_HOPS = 40


def read_conda_package(path: str) -> Package:
    found = Package("conda", path, os.path.basename(path))
    index, links = None, {}
    sources = bytearray()
    with archives.reading(path):
        for name, member, stream in archives.conda_members(path):
            if stream is None:
                if member.issym() or member.islnk():
                    folder = posixpath.dirname(name) if member.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
            elif name == "info/index.json":
                index = archives.read_metadata(stream, f"{name} in {path}")
            elif name.startswith("info/"):
                continue
            elif is_library_name(name):
                found.binaries.append(_binary(name, found.keep(archives.chunks(stream), member.size)))
            elif is_manifest_name(name):
                found.manifests[name] = archives.read_metadata(stream, f"{name} in {path}")
            elif name.endswith(".py"):  # The stream cannot be read again later.
                sources += stream.read(max(archives.LARGEST_METADATA - len(sources), 0))
    if index is None:
        raise InputError(f"{path} is not a conda package: it has no info/index.json")
    package = from_record("conda", path, parse_record(index, f"info/index.json in {path}"))
    package.binaries, package.manifests = found.binaries, found.manifests
    package.python_sources = lambda: [bytes(sources)]
    by_path = {binary.path: binary for binary in package.binaries}
    for name in filter(is_library_name, links):
        target = name
        for _ in range(_MOST_HOPS):
            target = links.get(target, target)
        if target in by_path:
            package.links.append((*destination(name), by_path[target]))
    return package


def parse_record(content: bytes | str, what: str) -> dict[str, Any]:
    """An `index.json` or a file of `conda-meta`, with the fields that are used checked for their types."""
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not valid JSON") from error
    if not (
        isinstance(record, dict)
        and isinstance(record.get("version"), str)
        and isinstance(record.get("name"), str)
        and re.fullmatch(r"\w[\w.-]*", record["name"])
        and all(_is_text_list(record.get(field) or []) for field in ("depends", "constrains", "files"))
    ):
        raise InputError(f"{what} does not describe a conda package")
    return record


def from_record(kind: str, source: str, record: dict[str, Any]) -> Package:
    package = Package(kind, source, record["name"], record["version"])
    package.name = record["name"]  # conda does not equate "-" and "_".
    package.conda_style = True
    package.requires = (*(record.get("depends") or ()), *(record.get("constrains") or ()))
    package.tags = (str(record["subdir"]),) if record.get("subdir") else ()
    return package


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _binary(name: str, content: bytes | mmap.mmap) -> Binary:
    return Binary(name, *destination(name), lambda: content)


def destination(name: str) -> tuple[str, str]:
    """Installers move `site-packages` of a noarch or abi3 package to where the environment has it."""
    match = re.match(r"(lib/python[\d.t]*/)?site-packages/", name)
    return ("site", name[match.end() :]) if match else ("prefix", name)
