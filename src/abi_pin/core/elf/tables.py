"""What a shared object tells the loader. A file has it, and so has a wheel's record."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple


class Import(NamedTuple):
    name: str
    version: str | None
    weak: bool


class Tables(ABC):
    identity: tuple[int, int] | None
    """The device and the inode of a file on the disk."""
    machine: str
    soname: str | None
    rpath: str | None
    runpath: str | None
    needed: tuple[str, ...]
    all_needed: tuple[str, ...]

    if TYPE_CHECKING:  # A file reads these when they are asked for.

        @property
        def build_id(self) -> str | None: ...
        @property
        def needed_versions(self) -> tuple[tuple[str, str], ...]: ...
        @property
        def defined_versions(self) -> frozenset[str]: ...
        @property
        def imports(self) -> tuple[Import, ...]: ...
        @property
        def is_shared_object(self) -> bool: ...
        @property
        def forbids_dlopen(self) -> bool: ...
        @property
        def skips_default_folders(self) -> bool: ...
        @property
        def needs_executable_stack(self) -> bool: ...
        @property
        def static_tls(self) -> int: ...

    @abstractmethod
    def require_whole(self) -> None: ...
    @abstractmethod
    def provides(self, symbol: str, version: str | None = None) -> bool: ...
    @abstractmethod
    def may_provide(self, hashes: Mapping[Import, int]) -> Sequence[Import]: ...
    @abstractmethod
    def exports(self) -> Sequence[str]: ...
    @abstractmethod
    def names_containing(self, text: str) -> Iterator[str]: ...

    def exports_with_prefix(self, prefix: str) -> list[str]:
        return [
            name for name in self.names_containing(prefix) if name.startswith(prefix) and self.provides(name)
        ]
