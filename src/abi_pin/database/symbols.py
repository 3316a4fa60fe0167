"""The exports of many builds in one table, in which a name can be found without unpacking the rest.

Releases share most of their names, so each name is stored once, with the groups that export it. A group is
one library's exports at one symbol version. docs/reference/formats.md has the layout.
"""

from __future__ import annotations

import json
import lzma
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from abi_pin.core.errors import InputError
from abi_pin.database.errors import DatabaseError, require_database_format

FORMAT = 1
_HEADER = struct.Struct("<8sII")
_MAGIC = b"abi-pin\0"
_NAMES_PER_BLOCK = 4096
_LONGEST_SHARED = 4000
_LARGEST_BLOCK = 64 << 20
_MOST_GROUPS = 0xD000  # Numbers are stored as characters, and these come before the surrogates.
_FILTER = {"id": lzma.FILTER_LZMA2, "dict_size": 1 << 21, "lc": 4, "pb": 0}

Group = str
"""One character. A string of them is a set of groups, and `in` tests it without parsing."""


def pack(exports: Mapping[str, Sequence[Sequence[str]]], *, thorough: bool = False) -> bytes:
    """A table of each record's groups of names. `thorough` takes several times as long, to save a fifth."""
    groups: dict[tuple[str, ...], Group] = {}
    records = {
        record: [ord(groups.setdefault(tuple(names), chr(len(groups) + 1))) for names in exports[record]]
        for record in sorted(exports)
    }
    if len(groups) > _MOST_GROUPS:
        raise InputError(f"a symbol table holds at most {_MOST_GROUPS:,} groups of exports")
    members: dict[str, str] = {}
    for names, group in groups.items():
        for name in names:
            members[name] = members.get(name, "") + group
    ordered = sorted(members)
    starts = range(0, len(ordered), _NAMES_PER_BLOCK)
    blocks = [_compress(_encode(ordered[at : at + _NAMES_PER_BLOCK], members), thorough) for at in starts]
    bounds = [ordered[at][: _shared(ordered[at - 1], ordered[at]) + 1] if at else "" for at in starts]
    directory = {"records": records, "bounds": bounds, "sizes": list(map(len, blocks))}
    head = _compress(json.dumps(directory, separators=(",", ":")), thorough)
    return b"".join([_HEADER.pack(_MAGIC, FORMAT, len(head)), head, *blocks])


class SymbolTable:
    """Any method raises `DatabaseError` when the part that it reads is damaged."""

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name
        if len(data) < _HEADER.size or not data.startswith(_MAGIC):
            raise self._damaged()
        _, found, size = _HEADER.unpack_from(data)
        require_database_format(found, FORMAT, name)
        try:
            directory = json.loads(self._text(_HEADER.size, _HEADER.size + size))
            self._records = {
                record: list(map(chr, numbers)) for record, numbers in directory["records"].items()
            }
            self._bounds: list[str] = list(map(str, directory["bounds"]))
            self._offsets = list(accumulate(map(int, directory["sizes"]), initial=_HEADER.size + size))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise self._damaged() from error
        if len(self._offsets) != len(self._bounds) + 1 or self._offsets[-1] != len(data):
            raise self._damaged()
        self._block = lru_cache(maxsize=64)(self._decode)
        self._found: dict[str, str] = {}

    def groups_of(self, record: str) -> list[Group]:
        if record not in self._records:
            raise self._damaged()
        return self._records[record]

    def exporters(self, name: str) -> str:
        """The groups that hold `name`."""
        if (found := self._found.get(name)) is None:
            names, groups = self._block(bisect_right(self._bounds, name) - 1) if self._bounds else ([], [])
            at = bisect_right(names, name) - 1
            found = self._found[name] = groups[at] if at >= 0 and names[at] == name else ""
        return found

    def starting(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Each name that begins with `prefix`, and its groups."""
        first = max(bisect_right(self._bounds, prefix) - 1, 0)
        for number in range(first, bisect_right(self._bounds, prefix + "\U0010ffff")):
            yield from (pair for pair in zip(*self._block(number), strict=True) if pair[0].startswith(prefix))

    def scan(self, may_match: Callable[[str], bool] | None = None) -> Iterator[tuple[str, str]]:
        """Each name and its groups. A block is skipped if `may_match` refuses how all of its names begin."""
        for number, (bound, following) in enumerate(pairwise([*self._bounds, ""])):
            if may_match is None or may_match(bound[: _shared(bound, following)]):
                yield from zip(*self._decode(number), strict=True)

    def unpack(self, records: Sequence[str]) -> dict[str, list[list[str]]]:
        """What `pack` was given, for these records."""
        names_of: dict[Group, list[str]] = {g: [] for record in records for g in self.groups_of(record)}
        lists: dict[str, list[list[str]]] = {}
        for number, (bound, following) in enumerate(pairwise([*self._bounds, "\U0010ffff"])):
            names, groups = self._decode(number)
            if names[0] < bound or any(a >= b for a, b in pairwise([*names, following])):
                raise self._damaged()  # A search would miss names that are out of order.
            for name, exporters in zip(names, groups, strict=True):
                if exporters not in lists:
                    lists[exporters] = [names_of[group] for group in exporters if group in names_of]
                for exported in lists[exporters]:
                    exported.append(name)
        return {record: [names_of[group] for group in self.groups_of(record)] for record in records}

    def _decode(self, number: int) -> tuple[list[str], list[str]]:
        try:
            entries, choices, sets = (
                part.split("\0") for part in self._text(*self._offsets[number : number + 2]).split("\0\0")
            )
            if len(entries) > _NAMES_PER_BLOCK or ord(max(entries)[0]) > _LONGEST_SHARED + 1:
                raise self._damaged()
            name = ""
            names = [name := name[: ord(entry[0]) - 1] + entry[1:] for entry in entries]
            groups = [sets[ord(choice) - 1] for choice in choices[0]]
        except (ValueError, IndexError, TypeError) as error:
            raise self._damaged() from error
        if len(names) != len(groups):
            raise self._damaged()
        return names, groups

    def _text(self, start: int, end: int) -> str:
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_LARGEST_BLOCK)
        try:
            text = decompressor.decompress(self._data[start:end], _LARGEST_BLOCK).decode()
        except (lzma.LZMAError, UnicodeError) as error:
            raise self._damaged() from error
        if not decompressor.eof:
            raise self._damaged()
        return text

    def _damaged(self) -> DatabaseError:
        return DatabaseError(f"{self._name} is a damaged symbol table")


def _encode(names: list[str], members: Mapping[str, str]) -> str:
    shared = (min(_shared(before, name), _LONGEST_SHARED) for before, name in pairwise(["", *names]))
    entries = [chr(count + 1) + name[count:] for count, name in zip(shared, names, strict=True)]
    sets: dict[str, str] = {}
    choices = "".join(sets.setdefault(members[name], chr(len(sets) + 1)) for name in names)
    return "\0\0".join(["\0".join(entries), choices, "\0".join(sets)])


def _shared(first: str, second: str) -> int:
    """The length of the common beginning. Names run to thousands of characters, too many for a loop."""
    length = min(len(first), len(second))
    a, b = (int.from_bytes(text[:length].encode("latin-1", "replace"), "big") for text in (first, second))
    return length - ((a ^ b).bit_length() + 7) // 8


def _compress(text: str, thorough: bool) -> bytes:
    effort = {"preset": 6, "nice_len": 273} if thorough else {"preset": 1}
    return lzma.compress(text.encode(), check=lzma.CHECK_CRC32, filters=[{**effort, **_FILTER}])
