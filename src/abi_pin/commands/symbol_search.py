"""Which recorded builds export a symbol, however it is spelt."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abi_pin.core.elf import mangling
from abi_pin.core.errors import InputError
from abi_pin.database.record import Record
from abi_pin.database.symbols import SymbolTable
from abi_pin.examine.judge.symbols import demangle, qualified_name, without_string_abi

# Words of a demangled name that its mangled form abbreviates or leaves out.
_UNSPELT = frozenset(("std", "string", "basic_string", "allocator", "ostream", "istream", "iostream"))
_UNSPELT |= {"basic_ostream", "basic_istream", "basic_iostream", "__cxx11"}


class Export(NamedTuple):
    symbol: str
    demangled: str
    builds: list[Record]


def exporters(query: str, records: Sequence[Record]) -> list[Export]:
    """`query` is a mangled name, a C name, a whole signature, or a C++ name that stands for its overloads."""
    query = re.sub(r"@@?[\w.]+$", "", query.strip())  # As nm prints a versioned symbol.
    if not query:
        raise InputError("name a symbol")
    if export := _export(query, records):
        return [export]
    if query.startswith("_Z"):
        return []
    named = _named(qualified_name(query), records)
    if "(" in query or "<" in query.replace("operator<", ""):
        named = _spelt_as(query, named)
    found = [_export(symbol, records) for symbol in sorted(named, key=named.__getitem__)]
    return [export for export in found if export]


def _export(symbol: str, records: Sequence[Record]) -> Export | None:
    builds = [record for record in records if record.exports(symbol)]
    return Export(symbol, demangle(symbol), builds) if builds else None


def _named(name: str, records: Sequence[Record]) -> dict[str, str]:
    """The symbols that have this qualified name, each with its demangled form."""
    named = {}
    for table in dict.fromkeys(record.table for record in records):
        for symbol in _candidates(table, name):
            text = demangle(symbol)
            if _is_named(qualified_name(text), name):
                named[symbol] = text
    return named


def _spelt_as(query: str, named: dict[str, str]) -> dict[str, str]:
    if exact := {symbol: text for symbol, text in named.items() if _is_spelt(text, query)}:
        return exact
    # `std::string` is how the old ABI's string prints, and also how people write the new one's.
    return {symbol: text for symbol, text in named.items() if _is_spelt(without_string_abi(text), query)}


def _candidates(table: SymbolTable, name: str) -> Iterator[str]:
    """The names that hold each word of `name`. Demangling all of a table would take a minute."""
    path = re.sub(r"operator.*", "", name.rpartition(" for ")[2].rpartition(" to ")[2])
    words = [f"{len(word)}{word}" for word in re.findall(r"\w+", path) if word not in _UNSPELT]
    if not words:
        return
    outer = path.partition("::")[0]

    def may_match(beginning: str) -> bool:
        if "::" not in path:
            return True
        if beginning.startswith(("_ZNSt", "_ZNKSt", "_ZSt")):
            return outer.startswith("std")
        return outer.startswith(mangling.namespace(beginning) or "")

    for symbol, _ in table.scan(may_match):
        if words[-1] in symbol and all(word in symbol for word in words):
            yield symbol


def _is_named(found: str, wanted: str) -> bool:
    return found == wanted or ("::" not in wanted and found.endswith(f"::{wanted}") and " " not in found)


def _is_spelt(text: str, query: str) -> bool:
    """Demanglers differ in spacing, and in how much of the standard library they abbreviate."""
    text, query = _plain(text), _plain(query)
    if "(" in query:
        return text.endswith((query, f"{query}const"))
    return query in text


def _plain(text: str) -> str:
    text = re.sub(r"\s+", "", text)
    text = text.replace("basic_string<char,std::char_traits<char>,std::allocator<char>>", "string")
    while (start := text.find(",std::allocator<")) >= 0:
        depth = 0
        for end in range(start, len(text)):
            depth += (text[end] == "<") - (text[end] == ">")
            if text[end] == ">" and not depth:
                break
        text = text[:start] + text[end + 1 :]
    return text
