"""The one interface through which the link check reads a library."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import Protocol

from ..elf import Import


class Library(Protocol):
    """What the link check asks of a library. An `ElfFile` is one, and so is a database record's."""

    @property
    def machine(self) -> str: ...
    @property
    def soname(self) -> str | None: ...
    @property
    def needed(self) -> Sequence[str]: ...
    @property
    def all_needed(self) -> Sequence[str]: ...
    @property
    def rpath(self) -> str | None: ...
    @property
    def runpath(self) -> str | None: ...
    @property
    def build_id(self) -> str | None: ...
    @property
    def imports(self) -> Sequence[Import]: ...
    @property
    def needed_versions(self) -> Sequence[tuple[str, str]]: ...
    @property
    def defined_versions(self) -> Set[str]: ...
    def provides(self, symbol: str, version: str | None = None) -> bool: ...
    def exports(self) -> Sequence[str]: ...
    def exports_with_prefix(self, prefix: str) -> Sequence[str]: ...


class Assumed:
    """One that has whatever `has` admits, and needs nothing of a record or a package."""

    rpath = runpath = build_id = None
    imports: Sequence[Import] = ()
    needed_versions: Sequence[tuple[str, str]] = ()

    def __init__(
        self,
        soname: str,
        machine: str,
        has: Callable[[str, str | None], bool],
        needed: Sequence[str] = (),
        defined_versions: frozenset[str] = frozenset(),
    ) -> None:
        self.soname, self.machine, self._has = soname, machine, has
        self.needed = self.all_needed = needed
        self.defined_versions = defined_versions

    def provides(self, symbol: str, version: str | None = None) -> bool:
        return self._has(symbol, version)

    def exports(self) -> Sequence[str]:
        return ()

    def exports_with_prefix(self, prefix: str) -> Sequence[str]:
        return ()
