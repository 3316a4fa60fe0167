"""The loader's view of a 64-bit PE file.

https://learn.microsoft.com/en-us/windows/win32/debug/pe-format
"""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any

from abi_pin.core.elf import ElfError, File, ForeignElfError, Import, NotElfError
from abi_pin.core.platform import WINDOWS

_MACHINES = {0x8664: WINDOWS, 0xAA64: "win_arm64"}
_PE32_PLUS, _IS_DLL, _BY_ORDINAL = 0x20B, 0x2000, 1 << 63
_EXPORTS, _IMPORTS = 0, 1
_SECTIONS_OF_ELF = {".rodata": ".rdata", ".nv_fatbin": ".nv_fatb"}
_LONGEST_NAME, _MOST_NAMES = 1 << 16, 1 << 17
"""A table cannot name more than 65,536 exports. Entries may overlap, so the file's size bounds nothing."""

_HEADER = struct.Struct("<4sHH12xHHHBB")
_SECTION = struct.Struct("<8sIIII16x")
_DIRECTORY = struct.Struct("<II")
_EXPORT_TABLE = struct.Struct("<16xIIIIII")
_IMPORT_ENTRY = struct.Struct("<I8xII")
_WORD, _THUNK = struct.Struct("<I"), struct.Struct("<Q")


class PeFile(File):
    """An export has the file's own name for its version, and an import that of its DLL, in lower case.

    An ordinal is a name such as `#12`. Delayed imports are left out, since they stop no load.
    """

    rpath = runpath = build_id = None
    needed_versions = ()
    defined_versions = frozenset[str]()
    forbids_dlopen = skips_default_folders = needs_executable_stack = False
    static_tls = 0

    def __init__(self, data: bytes | mmap.mmap, name: str) -> None:
        self.data, self.name, self.identity = data, name, None
        self.soname = re.split(r"[/\\]", name)[-1].lower()
        if data[:2] != b"MZ":
            raise NotElfError(f"{name} is not a Windows binary")
        (start,) = self._read(_WORD, 0x3C)
        signature, machine, sections, size, self._flags, magic, *linker = self._read(_HEADER, start)
        if signature != b"PE\0\0":
            raise self._damaged("it has no PE header")
        if magic != _PE32_PLUS:
            raise ForeignElfError(f"{name} is not a 64-bit Windows binary")
        self.machine = _MACHINES.get(machine) or f"machine {machine:#x}"
        self.linker: tuple[int, ...] = tuple(linker)
        self._optional = start + 24
        table = self._optional + size
        self._sections = [self._read(_SECTION, table + at * _SECTION.size) for at in range(sections)]
        if any(length and at + length > len(data) for _, _, _, length, at in self._sections):
            raise self._truncated()
        self._descriptors = list(self._read_descriptors())
        self.needed = self.all_needed = tuple(dict.fromkeys(library for library, _ in self._descriptors))

    def require_whole(self) -> None:
        """Its sections were measured when it was opened."""

    @property
    def is_shared_object(self) -> bool:
        return bool(self._flags & _IS_DLL)

    def section(self, name: str) -> tuple[int, int] | None:
        wanted = _SECTIONS_OF_ELF.get(name, name).encode()
        for own, size, _, length, at in self._sections:
            if own.rstrip(b"\0") == wanted:
                return at, at + min(size or length, length)
        return None

    @property
    def constants(self) -> tuple[int, int]:
        return self.section(".rodata") or (0, len(self.data))

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        found: list[Import] = []
        for library, table in self._descriptors:
            for at in count(self._offset(table), _THUNK.size):
                (thunk,) = self._read(_THUNK, at)
                if not thunk:
                    break
                name = f"#{thunk & 0xFFFF}" if thunk & _BY_ORDINAL else self._string(thunk + 2)
                found.append(Import(name, library, False))
                if len(found) > _MOST_NAMES:
                    raise self._damaged("its imports have no end")
        return tuple(found)

    def provides(self, symbol: str, version: str | None = None) -> bool:
        return version in (None, self.soname) and self._address(symbol) is not None

    def forwarded(self, symbol: str) -> Import | None:
        """Return the export of another DLL that this one only passes on."""
        address, (start, size) = self._address(symbol), self._directory(_EXPORTS)
        if address is None or not start <= address < start + size:
            return None
        library, _, name = self._string(address).rpartition(".")
        return Import(name, library.lower() + ("" if "." in library else ".dll"), False)

    def may_provide(self, hashes: Mapping[Import, int]) -> list[Import]:
        return [imported for imported in hashes if imported.version == self.soname]

    def exports(self) -> list[str]:
        return list(self._named)

    def versioned_exports(self) -> Iterator[tuple[str, str | None, bool]]:
        return ((name, self.soname, True) for name in self._named)

    @property
    def export_count(self) -> int:
        return len(self._named)

    def names_containing(self, text: str) -> Iterator[str]:
        names = (*(imported.name for imported in self.imports), *self._named)
        return iter(dict.fromkeys(name for name in names if text in name))

    def _address(self, symbol: str) -> int | None:
        base, addresses, *_ = self._export_table
        index = int(symbol[1:]) - base if re.fullmatch(r"#\d{1,5}", symbol) else self._named.get(symbol, -1)
        return (addresses[index] or None) if 0 <= index < len(addresses) else None

    @cached_property
    def _named(self) -> dict[str, int]:
        _, _, names, indexes = self._export_table
        return dict(zip(map(self._string, names), indexes, strict=True))

    @cached_property
    def _export_table(self) -> tuple[int, tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """The first ordinal, the address of each export, that of each name, and the export of each name."""
        if not (address := self._directory(_EXPORTS)[0]):
            return 0, (), (), ()
        base, exports, names, *tables = self._read(_EXPORT_TABLE, self._offset(address))
        if max(exports, names) > _MOST_NAMES:
            raise self._damaged("it has too many exports")
        layouts = (f"<{exports}I", f"<{names}I", f"<{names}H")
        first, second, third = (
            self._read(struct.Struct(layout), self._offset(table)) if struct.calcsize(layout) else ()
            for layout, table in zip(layouts, tables, strict=True)
        )
        return base, first, second, third

    def _read_descriptors(self) -> Iterator[tuple[str, int]]:
        address = self._directory(_IMPORTS)[0]
        if not address:
            return
        for at in count(self._offset(address), _IMPORT_ENTRY.size):
            names, library, addresses = self._read(_IMPORT_ENTRY, at)
            if not library or not addresses:
                return
            name = self._string(library).lower()
            if not re.fullmatch(r"[ -~]{1,255}", name):
                raise self._damaged("it names a DLL that cannot be a file")
            yield name if "." in name else f"{name}.dll", names or addresses

    def _directory(self, number: int) -> tuple[Any, ...]:
        is_listed = self._read(_WORD, self._optional + 108)[0] > number
        return (
            self._read(_DIRECTORY, self._optional + 112 + number * _DIRECTORY.size) if is_listed else (0, 0)
        )

    def _offset(self, address: int) -> int:
        for _, _, start, length, at in self._sections:
            if start <= address < start + length:
                return int(at + address - start)
        raise self._damaged(f"the address {address:#x} is in no section")

    def _string(self, address: int) -> str:
        at = self._offset(address)
        if (end := self.data.find(b"\0", at, at + _LONGEST_NAME)) < 0:
            raise self._damaged("a name has no end")
        return self.data[at:end].decode("latin-1")

    def _read(self, layout: struct.Struct, at: int) -> tuple[Any, ...]:
        try:
            return layout.unpack_from(self.data, at)
        except struct.error:
            raise self._truncated() from None

    def _truncated(self) -> ElfError:
        return ElfError(f"{self.name} is truncated: its headers point past its {len(self.data)} bytes")

    def _damaged(self, how: str) -> ElfError:
        return ElfError(f"{self.name} is a damaged Windows binary: {how}")
