"""The bytes of an ELF file: its header, its segments, and the entries of its dynamic segment."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ..errors import InputError

MAGIC = b"\x7fELF"
_MACHINES = {3: "i686", 21: "ppc64le", 40: "arm", 62: "x86_64", 183: "aarch64", 190: "cuda", 243: "riscv64"}
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE, _PT_TLS, _PT_GNU_STACK = 1, 2, 4, 7, 0x6474E551
_PF_X = 1
_DT_NEEDED = 1

_HEADER = struct.Struct("<16xHH12xQQ6xHHHHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ8xQ")
_SEGMENT_IN_MEMORY = struct.Struct("<II32xQ8x")
_SECTION = struct.Struct("<I20xQQ24x")
_DYNAMIC = struct.Struct("<qQ")
_THREE_WORDS = struct.Struct("<III")


class ElfError(InputError):
    """The file is not an ELF file, or is damaged."""


class NotElfError(ElfError):
    """The file does not even begin as an ELF file. It may be a linker script."""


class ForeignElfError(ElfError):
    """An ELF file of another word size or byte order, which a library search passes over."""


class Image:
    """Every read is checked against the file's size. `ElfFile` adds the symbols."""

    def __init__(self, data: bytes | mmap.mmap, name: str) -> None:
        self.data = data
        self.name = name
        self.identity: tuple[int, int] | None = None
        """The device and the inode, of a file on disk."""
        if data[:4] != MAGIC:
            raise NotElfError(f"{name} is not an ELF file")
        header = self._read(_HEADER, 0)
        if data[4:6] != b"\x02\x01":
            raise ForeignElfError(f"{name} is not a 64-bit little-endian ELF file")
        self._type, machine, first_segment, self._first_section, segment_size, segments = header[:6]
        self._section_size, self._sections, self._section_names = header[6:]
        self.machine: str = _MACHINES.get(machine) or f"machine {machine}"
        if segments and segment_size != _SEGMENT.size:
            raise self._damaged("its program headers have the wrong size")
        self._segment_table = self._slice(first_segment, segments * _SEGMENT.size)
        self._segments = list(_SEGMENT.iter_unpack(self._segment_table))
        self._loads = [
            (at, address, size) for kind, at, address, size, _ in self._segments if kind == _PT_LOAD
        ]
        if any(size and at + size > len(data) for at, _, size in self._loads):
            raise self._truncated()
        self._tags, self._needed = self._read_dynamic()

    @cached_property
    def needs_executable_stack(self) -> bool:
        """On x86_64, so does a file that does not say."""
        for kind, flags, _ in _SEGMENT_IN_MEMORY.iter_unpack(self._segment_table):
            if kind == _PT_GNU_STACK:
                return bool(flags & _PF_X)
        return self.machine == "x86_64"

    @property
    def tls_size(self) -> int:
        """The bytes of its thread-local storage."""
        segments = _SEGMENT_IN_MEMORY.iter_unpack(self._segment_table)
        return next((size for kind, _, size in segments if kind == _PT_TLS), 0)

    def require_whole(self) -> None:
        """Also refuse a file that was cut after its last segment, which the loader would not notice."""
        if self._sections and self._first_section + self._sections * self._section_size > len(self.data):
            raise self._truncated()

    @cached_property
    def build_id(self) -> str | None:
        for kind, at, _, size, alignment in self._segments:
            end, step = at + size, 8 if alignment == 8 else 4
            while kind == _PT_NOTE and at + _THREE_WORDS.size <= end:
                name_size, value_size, note = self._read(_THREE_WORDS, at)
                name = at + _THREE_WORDS.size
                value = at + -(-(_THREE_WORDS.size + name_size) // step) * step
                if note == 3 and name_size == 4 and self.data[name : name + 4] == b"GNU\0":
                    return self._slice(value, min(value_size, 64)).hex()
                at = value + -(-value_size // step) * step
        return None

    def section(self, name: str) -> tuple[int, int] | None:
        """Where a section starts and ends in `data`, if the file has kept its section headers."""
        if self._section_names >= self._sections or self._section_size != _SECTION.size:
            return None
        table = self.data[self._first_section : self._first_section + self._sections * _SECTION.size]
        if len(table) != self._sections * _SECTION.size:
            return None
        sections = list(_SECTION.iter_unpack(table))
        names, wanted = sections[self._section_names][1], name.encode() + b"\0"
        for offset, at, size in sections:
            if self.data[names + offset : names + offset + len(wanted)] == wanted:
                return min(at, len(self.data)), min(at + size, len(self.data))
        return None

    @cached_property
    def constants(self) -> tuple[int, int]:
        """Where its read-only data begin and end. With no section headers, that is all of the file."""
        return self.section(".rodata") or (0, len(self.data))

    def _read_dynamic(self) -> tuple[dict[int, int], list[int]]:
        tags: dict[int, int] = {}
        needed = []
        at, size = next(
            ((at, size) for kind, at, _, size, _ in self._segments if kind == _PT_DYNAMIC), (0, 0)
        )
        for tag, value in _DYNAMIC.iter_unpack(self._slice(at, size - size % _DYNAMIC.size)):
            if not tag:
                break
            if tag == _DT_NEEDED:
                needed.append(value)
            tags[tag] = value
        return tags, needed

    def _linked_list(self, layout: struct.Struct, at: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Walk records whose last field is the distance to the next."""
        while at:
            fields = self._read(layout, at)
            yield at, fields
            at = at + fields[-1] if fields[-1] else 0

    def _table(self, tag: int) -> int:
        """The file offset of the table that `tag` points to, or 0 when there is none."""
        if (address := self._tags.get(tag)) is None:
            return 0
        for at, start, size in self._loads:
            if start <= address < start + size:
                return int(at + address - start)
        raise self._damaged(f"dynamic entry {tag:#x} points outside the file")

    def _read(self, layout: struct.Struct, at: int) -> tuple[Any, ...]:
        try:
            return layout.unpack_from(self.data, at)
        except (struct.error, OverflowError):
            raise self._truncated() from None

    def _slice(self, at: int, size: int) -> bytes:
        if size and at + size > len(self.data):
            raise self._truncated()
        return self.data[at : at + size]

    def _truncated(self) -> ElfError:
        return ElfError(f"{self.name} is truncated: its headers point past its {len(self.data)} bytes")

    def _damaged(self, how: str) -> ElfError:
        return ElfError(f"{self.name} is a damaged ELF file: {how}")
