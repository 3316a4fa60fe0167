"""What changed between two recorded builds."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from abi_pin.database.record import Record

_STATED = ("name", "version", "origin", "cxx11_abi", "accelerator", "machine")
_MEASURED = ("compiler", "cxx_standard", "glibc", "glibcxx", "cxxabi")


class Difference(NamedTuple):
    fields: dict[str, tuple[Any, Any]]
    removed_libraries: list[str]
    added_libraries: list[str]
    removed_symbols: list[str]
    """Of the framework's own libraries. One that only moved to another of them is not listed."""
    added_symbols: list[str]
    common_symbols: int


def compare(old: Record, new: Record) -> Difference:
    before, after = _fields(old), _fields(new)
    changed = {key: (before.get(key), after.get(key)) for key in {**before, **after}}
    had, has = ({os.path.basename(path) for path in record.files} for record in (old, new))
    exported, exports = _exports(old), _exports(new)
    return Difference(
        {key: pair for key, pair in changed.items() if pair[0] != pair[1]},
        sorted(had - has),
        sorted(has - had),
        sorted(exported - exports),
        sorted(exports - exported),
        len(exported & exports),
    )


def _fields(record: Record) -> dict[str, Any]:
    stated = {key: record.build[key] for key in _STATED}
    return {**stated, **{key: record.contents[key] for key in _MEASURED}, **record.extras}


def _exports(record: Record) -> set[str]:
    own = {group for path in record.contents["libraries"] for group, _, _ in record.files[path].groups}
    return {name for name, groups in record.table.scan() if not own.isdisjoint(groups)}
