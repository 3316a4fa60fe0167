"""A wheel's needs: all that the judge reads of it, as gzipped JSON. docs/database.md gives the format.

An *outline* is a record that was made from a part of the wheel. It names the binaries, and no more.
Of a framework or an sdist, only the metadata is kept.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from abi_pin.core.elf import ElfError, ElfFile, ForeignElfError, NotElfError
from abi_pin.core.errors import InputError, require_format
from abi_pin.core.gpu_code import GpuCode
from abi_pin.formats import recorded_elf, shapes
from abi_pin.formats.package import Binary, Package, require_short_numbers
from abi_pin.formats.recorded_elf import RecordedElf
from abi_pin.formats.wheel import add_labels_of_name, destination

FORMAT = 1
SUFFIX = ".json.gz"
_LARGEST = 512 << 20
_GZIP = 31
_ERRORS = {"not-elf": NotElfError, "foreign": ForeignElfError, "damaged": ElfError}
_BINARY = {"path": str, "error?": (str, str), "sha256?": str, "elf?": dict, "gpu_code?": dict | str}
_CODE = {"words": [str], "mentions": [[int]], "sources": {str: str}}
_SHAPE = {
    "sha256": str,
    "filename": str,
    "name": str,
    "version": str,
    "requires": [str],
    "requires_python": str | None,
    "manifests": {str: str},
    "binaries?": [_BINARY],
    "code?": _CODE,
}


class Questions(NamedTuple):
    """What the judge may ask of a wheel, beyond the tables of its binaries."""

    constants: Callable[[ElfFile], Sequence[bytes]]
    """The strings to look for in one of its binaries."""
    words: Sequence[str]
    """Those to look for in its Python code."""
    sources: Mapping[str, str]
    """What `read_source` is to give."""


def write(package: Package, sha256: str, filename: str, questions: Questions | None) -> bytes:
    """With no `questions`, an outline. Raises `ElfError` where a binary's tables are damaged."""
    stored: dict[str, Any] = {
        "format": FORMAT,
        "sha256": sha256,
        "filename": filename,
        "name": package.name,
        "version": package.version,
        "requires": package.requires,
        "requires_python": package.requires_python,
        "manifests": {path: content.decode("latin-1") for path, content in package.manifests.items()},
    }
    if package.lists_its_files:
        stored["binaries"] = [{"path": binary.path} for binary in package.binaries]
    if questions:
        stored["binaries"] = [_describe(binary, questions) for binary in package.binaries]
        stored["code"] = {
            "words": questions.words,
            "mentions": _mentions(package, questions.words),
            "sources": questions.sources,
        }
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
        add_labels_of_name(self, filename)
        self.manifests = {path: text.encode("latin-1") for path, text in stored["manifests"].items()}
        self.binaries = [_RecordedBinary(each, whole) for each in stored["binaries"]]
        code = stored.get("code") or {"words": [], "mentions": [], "sources": {}}
        self.words = {word: number for number, word in enumerate(code["words"])}
        self._sets: list[list[int]] = code["mentions"]
        self.sources: Mapping[str, str] = code["sources"]
        self.read_source = self._read_source

    def mentions(self, *texts: str) -> bool:
        """A word that the record was not made for raises `KeyError`, and does not pass for a no."""
        wanted = {self.words[text] for text in texts}
        return any(wanted.issubset(each) for each in self._sets)

    def _read_source(self, path: str) -> bytes | None:
        return self.sources[path].encode(errors="replace") if path in self.sources else None


class _RecordedBinary(Binary):
    def __init__(self, stored: Mapping[str, Any], whole: Callable[[], Package] | None) -> None:
        super().__init__(stored["path"], *destination(stored["path"]), content=bytes)
        self._stored, self._whole = stored, whole

    @cached_property
    def sha256(self) -> str:
        self.open()
        return str(self._stored["sha256"])

    @cached_property
    def gpu_code(self) -> GpuCode:
        self.open()
        if isinstance(stored := self._stored["gpu_code"], str):
            raise ElfError(stored)
        return GpuCode.from_json(stored)

    @cached_property
    def _opened(self) -> ElfFile | ElfError:
        if "elf" in self._stored:
            return RecordedElf(self._stored["elf"], self.path)
        if "error" in self._stored:
            kind, message = self._stored["error"]
            return _ERRORS[kind](message)
        if self._whole is None:
            raise LookupError(f"the outline of a wheel does not hold {self.path}")
        return next(each for each in self._whole().binaries if each.path == self.path)._opened


def _describe(binary: Binary, questions: Questions) -> dict[str, Any]:
    try:
        library = binary.open()
    except ElfError as error:
        kind = next(word for word, each in _ERRORS.items() if isinstance(error, each))
        return {"path": binary.path, "error": [kind, str(error)]}
    try:
        gpu_code: object = binary.gpu_code.to_json()
    except ElfError as error:
        gpu_code = str(error)
    elf = recorded_elf.describe(library, questions.constants(library))
    return {"path": binary.path, "sha256": binary.sha256, "gpu_code": gpu_code, "elf": elf}


def _mentions(package: Package, words: Sequence[str]) -> list[tuple[int, ...]]:
    """Each set of these words that some file of its Python code holds."""
    wanted = [word.encode(errors="surrogateescape") for word in words]
    found = set()
    for code in package.python_sources() if wanted else ():
        found.add(tuple(number for number, word in enumerate(wanted) if word in code))
    return sorted(found)


def _flaw(stored: Mapping[str, Any]) -> str | None:
    if not re.fullmatch(r"[0-9a-f]{64}", stored["sha256"]):
        return "sha256"
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", stored["name"]):
        return "name"
    if "code" in stored and "binaries" not in stored:
        return "binaries"
    if not all(map(_is_latin_1, stored["manifests"].values())):
        return "manifests"
    for number, binary in enumerate(stored.get("binaries", ())):
        if not _is_sound(binary, is_outline="code" not in stored):
            return f"binaries[{number}]"
    return None


def _is_sound(binary: Mapping[str, Any], *, is_outline: bool) -> bool:
    if binary["path"].startswith("/") or ".." in binary["path"].split("/"):
        return False
    if is_outline:
        return binary.keys() == {"path"}
    if "error" in binary:
        return binary["error"][0] in _ERRORS and "elf" not in binary
    if shapes.misfit(binary, {"sha256": str, "gpu_code": dict | str, "elf": recorded_elf.SHAPE}):
        return False
    try:
        if isinstance(binary["gpu_code"], dict):
            GpuCode.from_json(binary["gpu_code"])
    except ValueError:
        return False
    elf = binary["elf"]
    return _is_latin_1(elf["constants"]) and all(_is_latin_1(name) for name, _, _ in elf["imports"])


def _is_latin_1(text: str) -> bool:
    return text.isascii() or max(text) <= "\xff"
