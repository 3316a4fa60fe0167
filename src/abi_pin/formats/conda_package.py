"""Reading a conda package, as an archive or as it is installed.

https://conda.org/learn/ceps/cep-0035
"""

from __future__ import annotations

import json
import mmap
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

from abi_pin.binaries.package import Binary, Package, is_manifest_name, require_short_numbers
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.core.link.names import is_library_name
from abi_pin.core.variants.manifest import parse_json
from abi_pin.formats import archives, shapes

_MOST_HOPS = 40


class CondaArchive:
    """A `.conda` or `.tar.bz2` package. It is a stream: `links` and `index` are known once `files` ends."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.links: dict[str, str] = {}
        """The name that each link leads to, which may be another link, or in another package."""
        self._index: bytes | None = None

    def files(self) -> Iterator[tuple[str, int, IO[bytes]]]:
        """The name, size and content of each file that is installed.

        Read the content before asking for the next file, and inside `archives.reading`.
        """
        for name, member, content in archives.conda_members(self.path):
            if content is None:
                if member.issym() or member.islnk():
                    start = posixpath.dirname(name) if member.issym() else ""
                    self.links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
            elif name == "info/index.json":
                self._index = archives.read_metadata(content, f"{name} in {self.path}")
            elif not name.startswith("info/"):
                yield name, member.size, content

    def index(self) -> dict[str, Any]:
        if self._index is None:
            raise InputError(f"{self.path} is not a conda package: it has no info/index.json")
        return parse_record(self._index, f"info/index.json in {self.path}")


def read_index(path: str) -> dict[str, Any]:
    """Its `index.json`, once the whole package has proved sound."""
    archive = CondaArchive(path)
    for _ in archive.files():
        pass
    return archive.index()


def listed_paths(path: str, stream: IO[bytes] | None = None) -> list[str]:
    """Return the names of all that it installs, with the commands that an installer makes for it."""
    found = []
    with archives.reading(path):
        for name, member, content in archives.conda_members(path, stream):
            if name == "info/link.json" and content:
                scripts = re.findall(rb'"([\w.-]+) *= *[\w.]+ *:', archives.read_metadata(content, path))
                found += [f"bin/{script.decode()}" for script in scripts]
            elif name == "info/paths.json" and content and stream:
                listed: Any = parse_json(archives.read_metadata(content, path), path)
                if shapes.misfit(listed, {"paths": [{"_path": str}]}) is not None:
                    raise InputError(f"{path} is not a conda package: its {name} lists no paths")
                census = archives.Census(path, archives.size_of(stream))
                found += [census.admit(entry["_path"], 0) for entry in listed["paths"]]
            elif not name.startswith("info/") and not member.isdir():
                if stream and found:  # A `.conda` has all of `info` first.
                    break
                found.append(name)
    return [re.sub("^python-scripts/", "bin/", name) for name in found]


def read_conda_package(path: str) -> Package:
    archive = CondaArchive(path)
    found = Package("conda", path, os.path.basename(path))
    sources: dict[str, bytes] = {}
    room = archives.LARGEST_METADATA
    with archives.reading(path):
        for name, size, content in archive.files():
            if is_library_name(name):
                found.binaries.append(_binary(name, found.keep(archives.chunks(content), size)))
            elif is_manifest_name(name):
                found.manifests[name] = archives.read_metadata(content, f"{name} in {path}")
            elif name.endswith(".py"):  # The stream cannot be read again later.
                sources[destination(name)[1]] = code = content.read(room)
                room -= len(code)
    package = from_record("conda", path, archive.index())
    package.binaries, package.manifests = found.binaries, found.manifests
    package.python_sources, package.read_source = sources.values, sources.get
    by_path = {binary.path: binary for binary in package.binaries}
    for name in filter(is_library_name, archive.links):
        if binary := by_path.get(follow(archive.links, name)):
            package.links.append((*destination(name), binary))
    return package


def follow(links: Mapping[str, str], name: str) -> str:
    """Where a chain of links ends. A circle ends at one of its links."""
    for _ in range(_MOST_HOPS):
        name = links.get(name, name)
    return name


def destination(name: str) -> tuple[str, str]:
    """Installers move `site-packages` of a noarch or abi3 package to where the environment has it."""
    if match := re.match(r"(lib/python[\d.t]*/|[Ll]ib/)?site-packages/", name):
        return "site", name[match.end() :]
    return "prefix", name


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
    require_short_numbers(source, record["version"], *package.requires)
    package.tags = (str(record["subdir"]),) if record.get("subdir") else ()
    return package


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _binary(name: str, content: bytes | mmap.mmap) -> Binary:
    return Binary(name, *destination(name), lambda: content)


def installed_record(environment: Environment, name: str) -> dict[str, Any]:
    stem = "-".join((name, *environment.conda_packages[name]))
    path = os.path.join(environment.prefix, "conda-meta", f"{stem}.json")
    return parse_record(read_text(path), path)


def installed_files(environment: Environment, name: str) -> list[str]:
    """The paths that the installed conda package `name` owns."""
    files = installed_record(environment, name).get("files") or ()
    return [os.path.join(environment.prefix, file) for file in files]
