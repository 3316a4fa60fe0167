"""The parts of an ABI that take longer to read, and that loading a variant does not need."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable
from mmap import mmap
from typing import Any

from .. import frameworks
from ..elf import File, reader_of
from ..platform import WINDOWS
from .abi import ABI, numbers
from .framework import Flags

_END = 1 << 20


def build_ids(abi: ABI) -> dict[str, str | None]:
    """Each library's build-id. conda-forge's torch has none, so there its size and its two ends stand in."""
    found: dict[str, str | None] = {}
    for path in abi.libraries:
        library = reader_of(path).open(path)
        data = library.data
        found[os.path.basename(path)] = (
            library.build_id or f"{len(data)}-{zlib.crc32(data[:_END] + data[-_END:]):08x}"
        )
    return found


def identity(abi: ABI, ids: dict[str, str | None] | None = None) -> dict[str, Any]:
    """What tells this build from every other, with no path in it. A record gives its own `ids`."""
    fields = ("name", "version", "cxx11_abi", "accelerator", "machine", "origin", "distribution")
    return {**{field: getattr(abi, field) for field in fields}, "build_ids": ids or build_ids(abi)}


def describe(abi: ABI) -> dict[str, Any]:
    """Everything that `abi-pin probe` reports of one installed build."""
    framework = frameworks.get(abi.name)
    libraries = [reader_of(path).open(path) for path in abi.libraries]
    needed = [version for library in libraries for _, version in library.needed_versions]
    flags = Flags() if abi.machine == WINDOWS else framework.flags(abi)  # abi-pin builds nothing there.
    is_cxx = bool(framework.namespaces) and abi.machine != WINDOWS
    return {
        **abi._asdict(),
        "label": abi.label,
        "exported_symbols": sum(library.export_count for library in libraries),
        "libraries": [
            {
                "path": library.name,
                "soname": library.soname,
                "build_id": library.build_id,
                "exports": library.export_count,
            }
            for library in libraries
        ],
        "compiler": next(filter(None, map(compiler, libraries)), None),
        "cxx_standard": flags.standard if is_cxx else None,
        **{family.lower(): highest(needed, family) for family in ("GLIBC", "GLIBCXX", "CXXABI")},
        "extras": framework.extras(abi),
        "compile_flags": [*flags.preprocess, *([f"-std={flags.standard}"] if is_cxx else [])],
        "link_flags": flags.link,
    }


def highest(versions: Iterable[str], family: str) -> str | None:
    """The highest of one family of symbol versions: `3.4.22` for `GLIBCXX`."""
    found = (version.removeprefix(f"{family}_") for version in versions)
    return max((version for version in found if version[:1].isdigit()), key=numbers, default=None)


def compiler(library: File) -> str | None:
    """The newest compiler named in `.comment`; older ones built the C library's start-up files."""
    if (span := library.section(".comment")) is None:
        return None
    text = library.data[span[0] : span[1]].decode("latin-1")
    for name, pattern in (("clang", r"clang version (\d[\d.]*)"), ("gcc", r"GCC: \([^\0]*?\) (\d[\d.]*)")):
        if versions := re.findall(pattern, text):
            return f"{name} {max(versions, key=numbers)}"
    return None


def pybind11_tag(data: bytes | mmap, start: int, end: int) -> str | None:
    """Return the key under which pybind11 modules share their types, from a library's constants."""
    while (at := data.find(b"__pybind11_internals_v", start, end)) >= 0:
        if match := re.match(rb"__pybind11_internals_(v\d\w*?)_*__(?!\w)", data[at : at + 200]):
            return match[1].decode()
        start = at + 1
    return None
