"""What the judge reads of an ELF file, without its code: the dynamic tables, and a few of its constants."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from abi_pin.core.elf import ElfFile, Import

_BEFORE = 96
"""The bytes that are kept before a constant. An assert's condition lies there."""
_LONGEST = 4200
"""Of the rest of the string that it begins, such as an assert's path."""

SHAPE = {
    "machine": str,
    "soname": str | None,
    "rpath": str | None,
    "runpath": str | None,
    "build_id": str | None,
    "needed": [str],
    "needed_versions": [(str, str)],
    "defined_versions": [str],
    "is_shared_object": bool,
    "forbids_dlopen": bool,
    "skips_default_folders": bool,
    "needs_executable_stack": bool,
    "static_tls": int,
    "imports": [(str, str | None, bool)],
    "exports": [(str | None, bool, [str])],
    "has_sections": bool,
    "searched_for": [str],
    "constants": str,
}
_PLAIN = (
    *("machine", "soname", "rpath", "runpath", "build_id", "is_shared_object", "forbids_dlopen"),
    *("skips_default_folders", "needs_executable_stack", "static_tls"),
)


def describe(library: ElfFile, constants: Sequence[bytes]) -> dict[str, Any]:
    """It keeps each string that holds one of `constants`. Raises `ElfError` for a damaged file."""
    library.require_whole()
    groups: dict[tuple[str | None, bool], list[str]] = {}
    for name, version, is_default in library.versioned_exports():
        groups.setdefault((version, is_default), []).append(name)
    return {
        **{field: getattr(library, field) for field in _PLAIN},
        "needed": library.needed,
        "needed_versions": library.needed_versions,
        "defined_versions": sorted(library.defined_versions),
        "imports": library.imports,
        "exports": [[*key, sorted(names)] for key, names in groups.items()],
        "has_sections": library.section(".rodata") is not None,
        "searched_for": [text.decode("latin-1") for text in constants],
        "constants": _around(library, constants).decode("latin-1"),
    }


class RecordedElf(ElfFile):
    """It answers as the file did. Its `data` is only the constants that were kept."""

    is_shared_object = forbids_dlopen = skips_default_folders = False

    def __init__(self, stored: Mapping[str, Any], name: str) -> None:
        self._stored = stored
        self.name, self.identity = name, None
        self.data = stored["constants"].encode("latin-1")
        vars(self).update({field: stored[field] for field in _PLAIN})
        self.needed = self.all_needed = tuple(stored["needed"])
        self.needed_versions = tuple((library, version) for library, version in stored["needed_versions"])
        self.defined_versions = frozenset(stored["defined_versions"])

    @cached_property
    def searched_for(self) -> set[bytes]:
        return {text.encode("latin-1", "replace") for text in self._stored["searched_for"]}

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        return tuple(map(Import._make, self._stored["imports"]))

    def require_whole(self) -> None:
        """Only a whole file is recorded."""

    def section(self, name: str) -> tuple[int, int] | None:
        if name != ".rodata":
            raise LookupError(f"the record of {self.name} does not hold its section {name}")
        return (0, len(self.data)) if self._stored["has_sections"] else None

    def find_constant(self, text: bytes) -> int:
        """A question that the record was not made for must not pass for a no."""
        if not text.startswith(tuple(self.searched_for)):
            raise LookupError(f"the record of {self.name} was not searched for {text!r}")
        return self.data.find(text)

    def provides(self, symbol: str, version: str | None = None) -> bool:
        for defined, is_default, names in self._groups:
            if symbol not in names:
                continue
            if is_default if version is None or defined is None else defined == version:
                return True
        return False

    def may_provide(self, hashes: Mapping[Import, int]) -> list[Import]:
        return [each for each in hashes if each.name in self._names]

    def exports(self) -> list[str]:
        return [name for name, _, _ in self.versioned_exports()]

    def versioned_exports(self) -> Iterator[tuple[str, str | None, bool]]:
        for version, is_default, names in self._stored["exports"]:
            yield from ((name, version, is_default) for name in names)

    def names_containing(self, text: str) -> Iterator[str]:
        names = (*(each.name for each in self.imports), *self.exports())
        return iter(dict.fromkeys(name for name in names if text in name))

    @cached_property
    def _groups(self) -> list[tuple[str | None, bool, set[str]]]:
        return [(version, is_default, set(names)) for version, is_default, names in self._stored["exports"]]

    @cached_property
    def _names(self) -> set[str]:
        return set[str]().union(*(names for _, _, names in self._groups))


def _around(library: ElfFile, constants: Sequence[bytes]) -> bytes:
    """The parts of its read-only data that hold these, in their order."""
    data = library.data
    first, last = library.section(".rodata") or (0, len(data))
    spans = []
    for text in constants:
        at = data.find(text, first, last)
        while at >= 0:
            limit = min(at + _LONGEST, last)
            end = data.find(b"\0", at + len(text) - 1, limit) + 1 or limit
            spans.append((max(first, at - _BEFORE), end))
            at = data.find(text, at + 1, last)
    kept, done = [], first
    for start, end in sorted(spans):
        kept.append(data[max(start, done) : end])
        done = max(done, end)
    return b"".join(kept)
