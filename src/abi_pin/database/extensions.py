"""The shipped records of popular extensions: one wheel of each release.

docs/reference/formats.md has the format.
"""

from __future__ import annotations

import json
import lzma
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from abi_pin.core.environment import normalize
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks import ABI
from abi_pin.core.platform import WINDOWS
from abi_pin.database.errors import DatabaseError, require_database_format
from abi_pin.database.shipped import shipped_folder

FORMAT = 1
FOLDER, SUFFIX = "extensions", ".jsonl.xz"
_BULKY = ("binaries", "code")


class Project:
    """The first line of its file tells which wheels there are. The rest is unpacked only if one is judged."""

    def __init__(self, path: str) -> None:
        self._path, self.name = path, os.path.basename(path).removesuffix(SUFFIX)
        with self._reading(), lzma.open(path) as file:
            head = json.loads(file.readline())
            require_database_format(head["format"], FORMAT, path)
            self.framework: str = head["framework"]
            self.series: list[str] = head["series"]
            """Those of the framework's that each wheel was judged on."""
            self.wheels: list[dict[str, Any]] = head["wheels"]
            """Their records without the binaries and the code, the oldest release first."""

    def record(self, wheel: dict[str, Any]) -> dict[str, Any]:
        """Return the whole record of one of its `wheels`."""
        with self._reading():
            return {**wheel, **json.loads(self._lines[self.wheels.index(wheel) + 1])}

    def other_series(self, wheel: dict[str, Any], abi: ABI) -> list[str] | None:
        """Return the series that a wheel may be for, if it is known that `abi`'s is not among them."""
        possible: list[str] = wheel["series"]
        is_judged = abi.name == self.framework and abi.series in self.series
        return possible if is_judged and abi.series not in possible else None

    @cached_property
    def _lines(self) -> list[bytes]:
        with lzma.open(self._path) as file:
            return file.read().split(b"\n")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (lzma.LZMAError, EOFError, ValueError, LookupError, TypeError) as error:
            raise DatabaseError(f"{self._path} is damaged: {error}") from error


def folder_for(machine: str) -> str:
    """Linux has one, whatever the architecture."""
    return os.path.join(FOLDER, WINDOWS) if machine == WINDOWS else FOLDER


@cache
def names(machine: str = "") -> list[str]:
    files = list_folder(os.path.join(shipped_folder(), folder_for(machine)))
    return sorted(name.removesuffix(SUFFIX) for name in files if name.endswith(SUFFIX))


@cache
def project(name: str, machine: str = "") -> Project | None:
    path = os.path.join(shipped_folder(), folder_for(machine), name + SUFFIX)
    return Project(path) if name in names(machine) else None


def of_wheel(filename: str, sha256: str | None) -> tuple[Project, dict[str, Any]] | None:
    """Return the project and its entry, if this very wheel is among those that ship."""
    known = project(normalize(filename.partition("-")[0]), WINDOWS if WINDOWS in filename else "")
    own = (wheel for wheel in known.wheels if wheel["sha256"] == sha256) if known else ()
    return next(((known, wheel) for wheel in own if known), None)


def of_release(name: str, version: str, machine: str = "") -> tuple[Project, dict[str, Any]] | None:
    """The same for a release. Its wheel may be for another Python."""
    known = project(name, machine)
    own = (wheel for wheel in known.wheels if wheel["version"] == version) if known else ()
    return next(((known, wheel) for wheel in own if known), None)


def for_python(stored: Mapping[str, Any], python_abi: str) -> dict[str, Any]:
    """Return a record as it would be of the same release's wheel for a Python such as `cp312`."""
    start, interpreter, abi, platform = stored["filename"].rsplit("-", 3)
    if not interpreter.startswith("cp") or abi == python_abi:
        return dict(stored)
    binaries = []
    for binary in stored["binaries"]:
        binary = {
            **binary,
            "path": re.sub(r"(?<=\.cpython-)\d+|(?<=\.cp)\d+(?=-win)", python_abi[2:], binary["path"]),
        }
        if "elf" in binary:  # Python's private names and pybind11's tag differ between such wheels.
            imports = [
                (name, version, is_weak or name.startswith(("Py", "_Py")))
                for name, version, is_weak in binary["elf"]["imports"]
            ]
            needed = [
                name for name in binary["elf"]["needed"] if not name.startswith(("libpython", "python3"))
            ]
            binary["elf"] = {**binary["elf"], "imports": imports, "needed": needed}
            binary["constants"] = {**binary["constants"], "pybind11": None}
        binaries.append(binary)
    filename = "-".join((start, python_abi.removesuffix("t"), python_abi, platform))
    return {**stored, "filename": filename, "binaries": binaries, "requires_python": None}


def write(framework: str, series: Sequence[str], records: Sequence[Mapping[str, Any]]) -> bytes:
    wheels = [{key: value for key, value in record.items() if key not in _BULKY} for record in records]
    rows = [{"format": FORMAT, "framework": framework, "series": series, "wheels": wheels}]
    rows += [{"binaries": _trimmed(record["binaries"]), "code": record["code"]} for record in records]
    text = "".join(json.dumps(row, separators=(",", ":"), sort_keys=True) + "\n" for row in rows)
    return lzma.compress(text.encode(), preset=6 | lzma.PRESET_EXTREME)


def _trimmed(binaries: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Keep only the exports that the wheel itself imports, and those by which Python finds a module."""
    libraries = [binary["elf"] for binary in binaries if "elf" in binary]
    imported = {name for library in libraries for name, _, _ in library["imports"]}
    trimmed = []
    for binary in binaries:
        if "elf" in binary:
            exports = [
                [
                    version,
                    is_default,
                    [name for name in own if name in imported or name.startswith("PyInit_")],
                ]
                for version, is_default, own in binary["elf"]["exports"]
            ]
            binary = {**binary, "elf": {**binary["elf"], "exports": exports}}
        trimmed.append(binary)
    return trimmed
