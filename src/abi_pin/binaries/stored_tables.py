"""A binary's dynamic tables, as a wheel's record holds them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from abi_pin.core.elf import File, Import, Tables

_PLAIN = {
    "machine": str,
    **dict.fromkeys(("soname", "rpath", "runpath", "build_id"), str | None),
    **dict.fromkeys(
        ("is_shared_object", "forbids_dlopen", "skips_default_folders", "needs_executable_stack"), bool
    ),
    "static_tls": int,
}
SHAPE = {
    **_PLAIN,
    "needed": [str],
    "needed_versions": [(str, str)],
    "defined_versions": [str],
    "imports": [(str, str | None, bool)],
    "exports": [(str | None, bool, [str])],
}


def describe(library: File) -> dict[str, Any]:
    """Raises `ElfError` for a damaged file."""
    library.require_whole()
    groups: dict[tuple[str | None, bool], list[str]] = {}
    for name, version, is_default in library.versioned_exports():
        groups.setdefault((version, is_default), []).append(name)
    return {
        **{field: getattr(library, field) for field in (*_PLAIN, "needed", "needed_versions", "imports")},
        "defined_versions": sorted(library.defined_versions),
        "exports": [[*key, sorted(names)] for key, names in groups.items()],
    }


class StoredTables(Tables):
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._exports, self.identity = stored["exports"], None
        self.needed = self.all_needed = tuple(stored["needed"])
        vars(self).update(
            {field: stored[field] for field in _PLAIN},
            imports=tuple(map(Import._make, stored["imports"])),
            needed_versions=tuple(map(tuple, stored["needed_versions"])),
            defined_versions=frozenset(stored["defined_versions"]),
        )

    def require_whole(self) -> None:
        """Only a whole file is recorded."""

    def provides(self, symbol: str, version: str | None = None) -> bool:
        for defined, is_default, names in self._groups:
            if symbol not in names:
                continue
            if is_default if version is None or defined is None else defined == version:
                return True
        return False

    def may_provide(self, hashes: Mapping[Import, int]) -> list[Import]:
        return [imported for imported in hashes if imported.name in self._names]

    def exports(self) -> list[str]:
        return [name for _, _, names in self._exports for name in names]

    def names_containing(self, text: str) -> Iterator[str]:
        names = (*(imported.name for imported in self.imports), *self.exports())
        return iter(dict.fromkeys(name for name in names if text in name))

    @cached_property
    def _groups(self) -> list[tuple[str | None, bool, set[str]]]:
        return [(version, is_default, set(names)) for version, is_default, names in self._exports]

    @cached_property
    def _names(self) -> set[str]:
        return set[str]().union(*(names for _, _, names in self._groups))
