"""Reading ELF files without loading them."""

from __future__ import annotations

from ..platform import of_windows
from .image import ElfError, ForeignElfError, NotElfError
from .reader import ElfFile
from .tables import File, Import, Tables

__all__ = ["ElfError", "ElfFile", "File", "ForeignElfError", "Import", "NotElfError", "Tables", "reader_of"]


def reader_of(path: str) -> type[File]:
    """The errors are `ElfError`s for either."""
    return of_windows("pe").PeFile if path[-4:].lower() in (".dll", ".pyd") else ElfFile
