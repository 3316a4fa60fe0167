"""What a shared object tells the loader. A file has it, and so has a wheel's record."""

from __future__ import annotations

import mmap
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from .image import NotElfError

_File = TypeVar("_File", bound="File")


class Import(NamedTuple):
    name: str
    version: str | None
    """On Windows, the DLL that is to have it."""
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


class File(Tables):
    """Tables together with the bytes that they were read from."""

    data: bytes | mmap.mmap
    name: str

    if TYPE_CHECKING:

        def __init__(self, data: bytes | mmap.mmap, name: str) -> None: ...
        @property
        def constants(self) -> tuple[int, int]: ...
        @property
        def export_count(self) -> int: ...

    @abstractmethod
    def section(self, name: str) -> tuple[int, int] | None: ...
    @abstractmethod
    def versioned_exports(self) -> Iterator[tuple[str, str | None, bool]]: ...

    @classmethod
    def open(cls: type[_File], path: str | os.PathLike[str], name: str | None = None) -> _File:
        """Map the file at `path`. Raises `OSError` when it cannot be opened."""
        name = name or os.fspath(path)
        # Opening a FIFO would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise NotElfError(f"{name} is not an ELF file")
            file = cls(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if status.st_size else b"", name)
            file.identity = status.st_dev, status.st_ino
            return file
        finally:
            os.close(descriptor)
