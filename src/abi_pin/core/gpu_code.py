"""Which GPUs a binary has CUDA code for, from the headers in its `.nv_fatbin`. Nothing is decompressed.

NVIDIA does not specify the layout. The tests hold this reader to `cuobjdump`.
"""

from __future__ import annotations

import mmap
import os
import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from . import frameworks
from .elf import ElfError, File, NotElfError
from .files import list_folder
from .frameworks import ABI
from .link.names import is_library_name

_MAGIC = struct.pack("<I", 0xBA55ED50)
_FAT_BINARY = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _SASS = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_MOST_PADDING = 4096
_LARGEST_STUB = 4096
_CODE = r"(sm|compute)_([1-9]\d{1,2})([af]?)(?:@(\d{1,5})\.(\d{1,5}))?"


class Code(NamedTuple):
    """Kernels for one architecture: machine code, or PTX that the driver compiles."""

    capability: int
    """89 for 8.9."""
    suffix: str = ""
    isa: tuple[int, ...] = ()
    """The version of PTX. Empty for machine code."""

    @property
    def name(self) -> str:
        return f"{'compute' if self.isa else 'sm'}_{self.capability}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.name}@{self.isa[0]}.{self.isa[1]}" if self.isa else self.name

    @classmethod
    def parse(cls, text: str) -> Code:
        match = re.fullmatch(_CODE, text)
        if not match or (match[1] == "compute") != bool(match[4]):
            raise ValueError(f"{text!r} names no GPU code")
        return cls(int(match[2]), match[3], (int(match[4]), int(match[5])) if match[4] else ())


class GpuCode(NamedTuple):
    """A binary has a fat binary for each CUDA source file, and each may be for other GPUs."""

    units: tuple[tuple[tuple[Code, ...], int], ...] = ()
    """Each set of architectures, and how many fat binaries have just those."""
    stubs: tuple[str, ...] = ()
    """The architectures of entries that hold no function. `cuobjdump` lists them, and they serve no GPU."""

    def __bool__(self) -> bool:
        return bool(self.units)

    @property
    def architectures(self) -> list[str]:
        return sorted({code.name for codes, _ in self.units for code in codes})

    @property
    def ptx_versions(self) -> set[tuple[int, ...]]:
        return {code.isa for codes, _ in self.units for code in codes if code.isa}

    @classmethod
    def read(cls, file: File) -> GpuCode:
        """Raises `ElfError` where the section is damaged."""
        # Relocatable code that was never linked for the device lies in the second alone.
        span = file.section(".nv_fatbin") or file.section("__nv_relfatbin")
        try:
            fat_binaries = list(_fat_binaries(file.data, *span)) if span else []
        except ValueError as error:
            raise ElfError(f"{file.name} has damaged GPU code: {error}") from None
        counts = Counter(codes for codes, _ in fat_binaries if codes)
        stubs = {code.name for _, empty in fat_binaries for code in empty}
        return cls(tuple(sorted(counts.items())), tuple(sorted(stubs)))

    def to_json(self) -> dict[str, int]:
        return {" ".join(map(str, codes)): count for codes, count in self.units}

    @classmethod
    def from_json(cls, stored: Any) -> GpuCode:
        """Raises `ValueError` for anything that `to_json` does not write."""
        if not isinstance(stored, dict) or not all(type(n) is int and n > 0 for n in stored.values()):
            raise ValueError("GPU code is a table of counts")
        return cls(tuple(sorted((tuple(map(Code.parse, key.split(" "))), n) for key, n in stored.items())))


def _fat_binaries(data: bytes | mmap.mmap, at: int, end: int) -> Iterator[tuple[tuple[Code, ...], set[Code]]]:
    """Yield the kernels of each, and its stubs."""
    while at < end:
        start = data.find(_MAGIC, at, min(end, at + _MOST_PADDING))
        if any(data[at : start if start >= 0 else min(end, at + _MOST_PADDING)]):
            raise ValueError(f"no fat binary begins at byte {at}")
        if start < 0:
            at += _MOST_PADDING
            continue
        _, header_size, size = _fields(_FAT_BINARY, data, start, end)
        at = start + header_size + size
        if header_size < _FAT_BINARY.size or at > end:
            raise ValueError(f"the fat binary at byte {start} has a wrong size")
        entries = set(_entries(data, start + header_size, at))
        kernels = sorted(code for code, is_stub in entries if not is_stub)
        yield tuple(kernels), {code for code, is_stub in entries if is_stub}


def _entries(data: bytes | mmap.mmap, at: int, end: int) -> Iterator[tuple[Code, bool]]:
    while at < end:
        kind, header_size, size, minor, major, capability, flags = _fields(_ENTRY, data, at, end)
        if header_size < _ENTRY.size or at + header_size + size > end:
            raise ValueError(f"the entry at byte {at} has a wrong size")
        if kind in (_PTX, _SASS):  # The rest, such as input for link-time optimisation, cannot be launched.
            if not 10 <= capability < 1000:
                raise ValueError(f"the entry at byte {at} names no architecture")
            suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
            is_stub = size <= _LARGEST_STUB and _is_stub(data[at + header_size : at + header_size + size])
            yield Code(capability, suffix, (major, minor) if kind == _PTX else ()), is_stub
        at += header_size + size


def _is_stub(code: bytes) -> bool:
    """Whether it is machine code with no function. `nvcc` adds one as it links, for its oldest GPU."""
    return code.startswith(b"\x7fELF") and b".text." not in code


def _fields(layout: struct.Struct, data: bytes | mmap.mmap, at: int, end: int) -> tuple[Any, ...]:
    if at + layout.size > end:
        raise ValueError(f"the header at byte {at} is cut off")
    return layout.unpack_from(data, at)


def of_framework(abi: ABI) -> dict[str, GpuCode]:
    """By file name, for each of its own libraries that has some. Raises `ElfError`."""
    framework, found = frameworks.get(abi.name), {}
    if not (framework.is_imported and abi.accelerator.startswith("cuda")):
        return {}
    for folder in dict.fromkeys(map(os.path.dirname, abi.libraries)):
        names = (name for name in list_folder(folder) if framework.owns_library(name))
        for path in {os.path.realpath(os.path.join(folder, name)) for name in names if is_library_name(name)}:
            with suppress(NotElfError):
                found[os.path.basename(path)] = GpuCode.read(framework.open_library(path))
    return {name: code for name, code in sorted(found.items()) if code}
