"""Which recorded builds export a symbol, however it is spelt."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abi_pin.database.record import Record
from abi_pin.database.symbols import SymbolTable
from abi_pin.elf import mangling
from abi_pin.errors import InputError
from abi_pin.verdicts.symbols import demangle, qualified_name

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
    if (exact := [record for record in records if record.exports(query)]) or query.startswith("_Z"):
        return [Export(query, demangle(query), exact)] if exact else []
    name = qualified_name(query)
    tables = dict.fromkeys(record.table for record in records)
    texts = {symbol: demangle(symbol) for table in tables for symbol in _candidates(table, name)}
    named = {symbol: text for symbol, text in texts.items() if _is_named(qualified_name(text), name)}
    if "(" in query or "<" in query.replace("operator<", ""):
        # `std::string` is how the old ABI's string prints, and also how people write the new one's.
        spelt = {symbol: text for symbol, text in named.items() if _is_spelt(text, query)}
        named = spelt or {s: text for s, text in named.items() if _is_spelt(_without_abi(text), query)}
    found = (
        Export(symbol, text, [record for record in records if record.exports(symbol)])
        for symbol, text in sorted(named.items(), key=lambda pair: pair[1])
    )
    return [export for export in found if export.builds]


def _candidates(table: SymbolTable, name: str) -> Iterator[str]:
    """The names that hold each word of `name`. Demangling all of a table would take a minute."""
    path = re.sub(r"operator.*", "", name.rpartition(" for ")[2].rpartition(" to ")[2])
    words = [f"{len(word)}{word}" for word in re.findall(r"\w+", path) if word not in _UNSPELT]
    outer = path.partition("::")[0] if "::" in path else None

    def may_match(beginning: str) -> bool:
        start = "std" if beginning.startswith(("_ZNSt", "_ZNKSt", "_ZSt")) else mangling.namespace(beginning)
        return outer is None or outer.startswith(start or "")

    for symbol, _ in table.scan(may_match) if words else ():
        if words[-1] in symbol and all(word in symbol for word in words):
            yield symbol


def _is_named(found: str, wanted: str) -> bool:
    return found == wanted or ("::" not in wanted and found.endswith(f"::{wanted}") and " " not in found)


def _is_spelt(text: str, query: str) -> bool:
    """Demanglers differ in spacing, and in how much of the standard library they abbreviate."""
    text, query = _plain(text), _plain(query)
    return query in text if "(" not in query else text.endswith((query, f"{query}const"))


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


def _without_abi(text: str) -> str:
    return text.replace("[abi:cxx11]", "").replace("__cxx11::", "")
