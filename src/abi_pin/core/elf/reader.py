"""The dynamic loader's view of a 64-bit little-endian ELF file.

Everything is reached through `PT_DYNAMIC`, as the loader reaches it, since packed libraries have no
section headers. Tables are read on demand, so a look-up touches a few pages of a 1 GB library.

https://refspecs.linuxfoundation.org/elf/gabi4+/ch5.dynamic.html
https://refspecs.linuxfoundation.org/LSB_5.0.0/LSB-Core-generic/LSB-Core-generic/symversion.html
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import repeat

from .hashing import gnu_hash, sysv_hash
from .image import Image
from .tables import File, Import

_ET_DYN = 3
_DT_PLTRELSZ, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ = 2, 4, 5, 6, 7, 8
_DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_JMPREL, _DT_RUNPATH, _DT_FLAGS = 10, 14, 15, 23, 29, 30
_DT_GNU_HASH, _DT_VERSYM, _DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
_DT_RELACOUNT, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFF9, 0x6FFFFFFC, 0x6FFFFFFE
_DF_STATIC_TLS, _DF_1_NOOPEN, _DF_1_NODEFLIB, _DF_1_PIE = 0x10, 0x40, 0x800, 0x08000000
_STATIC_TLS_RELOCATIONS = {"x86_64": 18, "aarch64": 1030}
_STB_LOCAL, _STB_WEAK = 0, 2
_STT_TLS, _SHN_ABS = 6, 0xFFF1
_STV_INTERNAL, _STV_HIDDEN = 1, 2
_VER_FLG_BASE, _VER_FLG_WEAK = 1, 2
_HIDDEN = 0x8000
_MOST_VERSIONS = 0x8000

_SYMBOL = struct.Struct("<IBBHQ8x")
_VERDEF = struct.Struct("<2xHH6xII")
_VERNEED = struct.Struct("<4xIII")
_VERNAUX = struct.Struct("<4xHHII")
_HALF, _WORD, _XWORD, _THREE_WORDS = map(struct.Struct, ("<H", "<I", "<Q", "<III"))
_RELA_SIZE = 24


class ElfFile(Image, File):
    """One file. Any method raises `ElfError` when the table that it reads is damaged.

    Symbol names are decoded as Latin-1, so that any bytes survive a round trip.
    """

    def __init__(self, data: bytes | mmap.mmap, name: str) -> None:
        super().__init__(data, name)
        self._answers: dict[tuple[str, str | None], bool] = {}
        self._bloom: memoryview | None = None
        self._strings = self._table(_DT_STRTAB)
        self._strings_end = min(self._strings + self._tags.get(_DT_STRSZ, 0), len(data))
        self._symbols = self._table(_DT_SYMTAB)
        self._symbol_versions = self._table(_DT_VERSYM)
        self.needed = self.all_needed = tuple(self._file_name(offset) for offset in self._needed)
        self.soname, self.rpath, self.runpath = (
            self._file_name(self._tags[tag]) if tag in self._tags else None
            for tag in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH)
        )

    @cached_property
    def is_shared_object(self) -> bool:
        """Whether `dlopen` takes this kind of file: not a program, an object file or split debug data."""
        return (
            self._type == _ET_DYN and bool(self._symbols) and not self._tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE
        )

    @cached_property
    def forbids_dlopen(self) -> bool:
        return bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_NOOPEN)

    @cached_property
    def skips_default_folders(self) -> bool:
        return bool(self._tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB)

    @cached_property
    def static_tls(self) -> int:
        """The bytes of its own thread-local storage, if it reaches that at a fixed offset from the thread."""
        if self.machine == "x86_64" and not self._tags.get(_DT_FLAGS, 0) & _DF_STATIC_TLS:
            return 0  # Linkers for aarch64 do not set the flag.
        if not self.tls_size:
            return 0
        words = self._relocations(_DT_RELA, _DT_RELASZ)
        wanted = _STATIC_TLS_RELOCATIONS.get(self.machine)
        for kind, index in zip(words[2::6], words[3::6], strict=True):
            # The flag is also set for reaching another library's storage, such as `errno`.
            if kind == wanted and (not index or self._read(_SYMBOL, self._symbols + index * _SYMBOL.size)[3]):
                return self.tls_size
        return 0

    def provides(self, symbol: str, version: str | None = None) -> bool:
        """Whether a reference to `symbol` at `version` binds here, by glibc's rules."""
        if (answer := self._answers.get((symbol, version))) is None:
            answer = self._answers[symbol, version] = self._binds(symbol, version)
        return answer

    def may_provide(self, hashes: Mapping[Import, int]) -> list[Import]:
        """Those whose GNU hash passes its Bloom filter. That rules out most, far faster than `provides`."""
        if not (gnu := self._gnu_table):
            return list(hashes)
        _, _, size, shift, at, _, _ = gnu
        bloom = self._bloom = self._bloom or memoryview(self._slice(at, size * 8)).cast("Q")
        return [
            wanted
            for wanted, code in hashes.items()
            if (word := bloom[(code >> 6) % size]) >> (code & 63) & word >> (code >> shift & 63) & 1
        ]

    def _binds(self, symbol: str, version: str | None) -> bool:
        for index in self._candidates(symbol):
            name, info, other, section, value = self._read(_SYMBOL, self._symbols + index * _SYMBOL.size)
            if not _is_export(info, other, section, value) or self._string(name) != symbol:
                continue
            raw = self._version_of(index)
            number, hidden = raw & ~_HIDDEN, raw & _HIDDEN
            if version is None:
                # An unversioned reference takes the oldest version (number 2) or the default one.
                if number <= 2 or not hidden:
                    return True
            elif (defined := self._version_names.get(number)) == version or (defined is None and not hidden):
                return True
        return False

    def exports(self) -> list[str]:
        """The name of every export. A name that has several versions comes once for each."""
        strings = self._all_strings()
        return [self._cut(strings, name) for _, name in self._exported()]

    def versioned_exports(self) -> Iterator[tuple[str, str | None, bool]]:
        """Each export, its version, and whether an unversioned reference binds to it."""
        strings = self._all_strings()
        for index, name in self._exported():
            raw = self._version_of(index)
            number = raw & ~_HIDDEN
            yield self._cut(strings, name), self._version_names.get(number), number <= 2 or not raw & _HIDDEN

    @cached_property
    def export_count(self) -> int:
        return len(self._exported())

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        """The undefined symbols that a relocation refers to. The loader never looks up the others."""
        used = set(self._relocations(_DT_RELA, _DT_RELASZ)[3::6])
        used.update(self._relocations(_DT_JMPREL, _DT_PLTRELSZ)[3::6])
        used.discard(0)
        if not used:
            return ()
        # By columns, and with no call for each symbol: `doctor` reads a quarter of a million imports.
        count = max(used) + 1
        table = memoryview(self._slice(self._symbols, count * _SYMBOL.size))
        names, infos, sections = table.cast("I")[::6], table[4::24], table.cast("H")[3::12]
        indexes = [at for at in used if not sections[at] and infos[at] >> 4 != _STB_LOCAL]
        indexes.sort()
        raw = self._slice(self._symbol_versions, count * 2) if self._symbol_versions else bytes(count * 2)
        numbers, version_name = memoryview(raw).cast("H"), self._version_names.get
        columns = zip(
            self._strings_at([names[at] for at in indexes]),
            [version_name(numbers[at] & ~_HIDDEN) for at in indexes],
            [infos[at] >> 4 == _STB_WEAK for at in indexes],
            strict=True,
        )
        return tuple(map(tuple.__new__, repeat(Import), columns))

    def _relocations(self, table: int, size: int) -> memoryview:
        """Six words for each: its type is the third, and its symbol the fourth. Without the relative ones."""
        count = self._tags.get(size, 0) // _RELA_SIZE
        skipped = min(self._tags.get(_DT_RELACOUNT, 0), count) if table == _DT_RELA else 0
        start = self._table(table) + skipped * _RELA_SIZE if count else 0
        return memoryview(self._slice(start, (count - skipped) * _RELA_SIZE)).cast("I")

    @cached_property
    def defined_versions(self) -> frozenset[str]:
        return frozenset(self._definitions.values())

    @cached_property
    def needed_versions(self) -> tuple[tuple[str, str], ...]:
        """Each (library, version) without which the loader refuses this file."""
        return tuple((library, version) for _, library, version, weak in self._needs if not weak)

    def names_containing(self, text: str) -> Iterator[str]:
        """The dynamic names, imported or exported, that hold `text`, found without decoding the rest."""
        needle = text.encode("latin-1")
        at = self.data.find(needle, self._strings, self._strings_end)
        while at >= 0:
            start = max(self.data.rfind(b"\0", self._strings, at) + 1, self._strings)
            name = self._string(start - self._strings)
            yield name
            at = self.data.find(needle, start + len(name) + 1, self._strings_end)

    def _candidates(self, symbol: str) -> list[int]:
        """The indexes of the symbols whose hash matches."""
        if gnu := self._gnu_table:
            buckets, first, bloom_size, shift, bloom, heads, chains = gnu
            code = gnu_hash(symbol)
            (word,) = _XWORD.unpack_from(self.data, bloom + (code >> 6) % bloom_size * 8)
            if not (word >> (code & 63)) & (word >> ((code >> shift) & 63)) & 1:
                return []
            (index,) = _WORD.unpack_from(self.data, heads + code % buckets * 4)
            found = []
            while index and index >= first:
                (entry,) = self._read(_WORD, chains + (index - first) * 4)
                if entry | 1 == code | 1:
                    found.append(index)
                index = 0 if entry & 1 else index + 1
            return found
        buckets, count, heads = self._sysv_table
        chain: list[int] = []
        (index,) = self._read(_WORD, heads + sysv_hash(symbol) % buckets * 4) if buckets else (0,)
        while index:
            if index >= count or len(chain) >= count:
                raise self._damaged("its hash table has a broken chain")
            chain.append(index)
            (index,) = self._read(_WORD, heads + (buckets + index) * 4)
        return chain

    @cached_property
    def _gnu_table(self) -> tuple[int, int, int, int, int, int, int] | None:
        if not (at := self._table(_DT_GNU_HASH)):
            return None
        buckets, first, bloom_size = self._read(_THREE_WORDS, at)
        (shift,) = self._read(_WORD, at + 12)
        heads = at + 16 + bloom_size * 8
        if heads + buckets * 4 > len(self.data) or shift > 31 or (buckets and not bloom_size):
            raise self._damaged("its GNU hash table is invalid")
        return (buckets, first, bloom_size, shift, at + 16, heads, heads + buckets * 4) if buckets else None

    @cached_property
    def _sysv_table(self) -> tuple[int, int, int]:
        if not (at := self._table(_DT_HASH)):
            return 0, 0, 0
        (buckets,), (count,) = self._read(_WORD, at), self._read(_WORD, at + 4)
        if at + 8 + (buckets + count) * 4 > len(self.data):
            raise self._damaged("its hash table is invalid")
        return buckets, count, at + 8

    def _exported(self) -> list[tuple[int, int]]:
        """The index and the name's offset of each export. Only a hash table tells how many there are."""
        first, end = 0, self._sysv_table[1]
        if gnu := self._gnu_table:
            buckets, first, _, _, _, heads, chains = gnu
            last = max(memoryview(self._slice(heads, buckets * 4)).cast("I"))
            if not last or last < first:
                return []
            while not self._read(_WORD, chains + (last - first) * 4)[0] & 1:
                last += 1
            end = last + 1
        table = self._slice(self._symbols + first * _SYMBOL.size, (end - first) * _SYMBOL.size)
        return [
            (index, name)
            for index, (name, info, other, section, value) in enumerate(_SYMBOL.iter_unpack(table), first)
            if _is_export(info, other, section, value)
        ]

    def _version_of(self, index: int) -> int:
        return self._read(_HALF, self._symbol_versions + index * 2)[0] if self._symbol_versions else 1

    @cached_property
    def _version_names(self) -> dict[int, str]:
        return {number: version for number, _, version, _ in self._needs} | self._definitions

    @cached_property
    def _definitions(self) -> dict[int, str]:
        return {
            number & ~_HIDDEN: self._string(self._read(_WORD, at + names)[0])
            for at, (flags, number, names, _) in self._linked_list(_VERDEF, self._table(_DT_VERDEF))
            if not flags & _VER_FLG_BASE
        }

    @cached_property
    def _needs(self) -> list[tuple[int, str, str, bool]]:
        needs = []
        for at, (file, versions, _) in self._linked_list(_VERNEED, self._table(_DT_VERNEED)):
            library = self._file_name(file)
            for _, (flags, number, name, _) in self._linked_list(_VERNAUX, at + versions):
                needs.append((number & ~_HIDDEN, library, self._string(name), bool(flags & _VER_FLG_WEAK)))
                if len(needs) > _MOST_VERSIONS:
                    raise self._damaged("it needs more versions than can be numbered")
        return needs

    def _string(self, offset: int) -> str:
        start = self._strings + offset
        if start >= self._strings_end or (end := self.data.find(b"\0", start, self._strings_end)) < 0:
            raise self._damaged("a name lies outside its string table")
        return self.data[start:end].decode("latin-1")

    def _strings_at(self, offsets: list[int]) -> list[str]:
        if not offsets:
            return []
        self._string(max(offsets))  # If the last one ends inside the table, they all do.
        data, base = self.data, self._strings
        return [data[base + at : data.find(b"\0", base + at)].decode("latin-1") for at in offsets]

    def _all_strings(self) -> str:
        return self.data[self._strings : self._strings_end].decode("latin-1")

    def _cut(self, strings: str, offset: int) -> str:
        if (end := strings.find("\0", offset)) < 0:
            raise self._damaged("a name lies outside its string table")
        return strings[offset:end]

    def _file_name(self, offset: int) -> str:
        return os.fsdecode(self._string(offset).encode("latin-1"))


def _is_export(info: int, other: int, section: int, value: int) -> bool:
    return bool(
        section
        and info >> 4 != _STB_LOCAL
        and other & 3 not in (_STV_INTERNAL, _STV_HIDDEN)
        and (value or section == _SHN_ABS or info & 15 == _STT_TLS)
    )
