"""All that the judge reads of a wheel, as gzipped JSON. docs/reference/formats.md gives the format.

An *outline* is a record that was made from a part of the wheel. It names the binaries, and no more.
Of a framework or an sdist, only the metadata is kept.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from abi_pin.binaries import constants, python_code, stored_tables
from abi_pin.binaries.constants import Constants
from abi_pin.binaries.package import Binary, Package, require_short_numbers
from abi_pin.binaries.python_code import PythonCode
from abi_pin.binaries.stored_tables import StoredTables
from abi_pin.core.elf import ElfError, ForeignElfError, NotElfError, Tables
from abi_pin.core.errors import InputError, require_format
from abi_pin.core.gpu_code import GpuCode
from abi_pin.formats import needs_format_1, shapes
from abi_pin.formats.wheel import add_labels_of_name, destination

FORMAT = 2
SUFFIX = ".json.gz"
_LARGEST = 512 << 20
_GZIP = 31
_ERRORS = {"not-elf": NotElfError, "foreign": ForeignElfError, "damaged": ElfError}
_BINARY = {
    "path": str,
    "error?": (str, str),
    "sha256?": str,
    "elf?": dict,
    "gpu_code?": dict | str,
    "gpu_stubs?": [str],
}
_SHAPE = {
    "sha256": str,
    "filename": str,
    "name": str,
    "version": str,
    "requires": [str],
    "requires_python": str | None,
    "built?": str | None,
    "manifests": {str: str},
    "binaries?": [_BINARY],
    "code?": dict,
}


def write(package: Package, sha256: str, filename: str, code: PythonCode | None) -> bytes:
    """With no `code`, an outline. Raises `ElfError` where a binary's tables are damaged."""
    stored: dict[str, Any] = {
        "format": FORMAT,
        "sha256": sha256,
        "filename": filename,
        "name": package.name,
        "version": package.version,
        "requires": package.requires,
        "requires_python": package.requires_python,
        "built": package.built,
        "manifests": {path: content.decode("latin-1") for path, content in package.manifests.items()},
    }
    if package.lists_its_files:
        stored["binaries"] = [{"path": binary.path} for binary in package.binaries]
    if code:
        stored |= {"binaries": list(map(_describe, package.binaries)), "code": code.to_json()}
    packer = zlib.compressobj(wbits=_GZIP)
    return packer.compress(json.dumps(stored, separators=(",", ":")).encode()) + packer.flush()


def parse(content: bytes, what: str, *, thorough: bool = False) -> dict[str, Any]:
    """`thorough` is for a record from elsewhere. The checksum vouches for one that was made here."""
    try:
        unpacker = zlib.decompressobj(_GZIP)
        text = unpacker.decompress(content, _LARGEST)
        stored = json.loads(text) if unpacker.eof else None
    except (zlib.error, ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict):
        raise InputError(f"{what} is damaged")
    require_format(stored.get("format"), FORMAT, what)
    if flaw := shapes.misfit(stored, _SHAPE) or (_flaw(stored) if thorough else None):
        raise InputError(f"{what} is damaged: {flaw.lstrip('.')} is invalid")
    require_short_numbers(what, stored["version"], stored["requires_python"] or "", *stored["requires"])
    return stored


def fullness(stored: Mapping[str, Any]) -> int:
    return ("binaries" in stored) + ("code" in stored)


class RecordedPackage(Package):
    """A wheel, as its record has it. The same bytes may have several names, so `filename` is given.

    `whole` opens the wheel itself, for the binaries of an outline.
    """

    def __init__(
        self, stored: Mapping[str, Any], filename: str, whole: Callable[[], Package] | None = None
    ) -> None:
        super().__init__("wheel", filename, stored["name"], stored["version"])
        self.sha256: str = stored["sha256"]
        self.is_outline = "code" not in stored
        self.requires, self.requires_python = tuple(stored["requires"]), stored["requires_python"]
        self.built = stored.get("built")
        add_labels_of_name(self, filename)
        self.manifests = {path: text.encode("latin-1") for path, text in stored["manifests"].items()}
        self.binaries = [_RecordedBinary(binary, whole) for binary in stored["binaries"]]
        self.recorded_code = {"only_raises": False, **stored.get("code", {})}
        self.may_mislead = False
        """Whether the wheel should be read again, if it can be had."""
        if stored["format"] == 1 and not self.is_outline:
            needs_format_1.add_code(self, stored["code"])
            self.may_mislead = needs_format_1.may_mislead(stored)


class _RecordedBinary(Binary):
    def __init__(self, stored: Mapping[str, Any], whole: Callable[[], Package] | None) -> None:
        super().__init__(stored["path"], *destination(stored["path"]), content=bytes)
        self._stored, self._whole = stored, whole

    @cached_property
    def sha256(self) -> str:
        self.open()
        return str(self._stored.get("sha256") or self._in_wheel.sha256)

    @cached_property
    def gpu_code(self) -> GpuCode:
        self.open()
        if isinstance(stored := self._stored["gpu_code"], str):
            raise ElfError(stored)
        return GpuCode.from_json(stored)._replace(stubs=tuple(self._stored.get("gpu_stubs", ())))

    @cached_property
    def constants(self) -> Constants:
        tables = self.open()
        if "elf" not in self._stored:
            return self._in_wheel.constants
        if "constants" not in self._stored:
            return needs_format_1.constants_of(tables, self._stored["elf"])
        found = Constants(tables)
        found.know(self._stored["constants"])
        return found

    def open(self) -> Tables:
        if "error" in self._stored:
            kind, message = self._stored["error"]
            raise _ERRORS[kind](message)
        return self._tables

    @cached_property
    def _tables(self) -> Tables:
        return StoredTables(self._stored["elf"]) if "elf" in self._stored else self._in_wheel.open()

    @property
    def _in_wheel(self) -> Binary:
        if self._whole is None:
            raise LookupError(f"the outline of a wheel does not hold {self.path}")
        return next(binary for binary in self._whole().binaries if binary.path == self.path)


def _describe(binary: Binary) -> dict[str, Any]:
    try:
        library = binary.file()
    except ElfError as error:
        kind = next(word for word, error_type in _ERRORS.items() if isinstance(error, error_type))
        return {"path": binary.path, "error": [kind, str(error)]}
    try:
        gpu: dict[str, object] = {"gpu_code": binary.gpu_code.to_json()}
        if binary.gpu_code.stubs:
            gpu["gpu_stubs"] = list(binary.gpu_code.stubs)
    except ElfError as error:
        gpu = {"gpu_code": str(error)}
    facts = {
        **gpu,
        "elf": stored_tables.describe(library),
        "constants": binary.constants.to_json(),
    }
    described = {"path": binary.path, "sha256": binary.sha256, **facts}
    binary.release()
    return described


def _flaw(stored: Mapping[str, Any]) -> str | None:
    if not re.fullmatch(r"[0-9a-f]{64}", stored["sha256"]):
        return "sha256"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", stored["name"]):
        return "name"
    if "code" in stored and "binaries" not in stored:
        return "binaries"
    if not all(map(_is_latin_1, stored["manifests"].values())):
        return "manifests"
    is_first = stored["format"] == 1
    if "code" in stored and shapes.misfit(
        stored["code"], needs_format_1.CODE if is_first else python_code.SHAPE
    ):
        return "code"
    for number, binary in enumerate(stored.get("binaries", ())):
        if not _is_sound(binary, is_outline="code" not in stored, is_first=is_first):
            return f"binaries[{number}]"
    return None


def _is_sound(binary: Mapping[str, Any], *, is_outline: bool, is_first: bool) -> bool:
    if binary["path"].startswith("/") or ".." in binary["path"].split("/"):
        return False
    if is_outline:
        return binary.keys() == {"path"}
    if "error" in binary:
        return binary["error"][0] in _ERRORS and "elf" not in binary
    if shapes.misfit(binary, {"sha256": str, "gpu_code": dict | str, "elf": stored_tables.SHAPE}):
        return False
    try:
        if isinstance(binary["gpu_code"], dict):
            GpuCode.from_json(binary["gpu_code"])
    except ValueError:
        return False
    if not all(_is_latin_1(name) for name, _, _ in binary["elf"]["imports"]):
        return False
    if is_first:
        return not shapes.misfit(binary["elf"], needs_format_1.ELF) and _is_latin_1(
            binary["elf"]["constants"]
        )
    if shapes.misfit(binary, {"constants": constants.SHAPE}):
        return False
    return binary["constants"]["numpy"] is None or not shapes.misfit(
        binary["constants"]["numpy"], constants.NUMPY_SHAPE
    )


def _is_latin_1(text: str) -> bool:
    return text.isascii() or max(text) <= "\xff"
