"""Reading ELF files without loading them."""

from .image import ElfError, ForeignElfError, NotElfError
from .reader import ElfFile
from .tables import Import, Tables

__all__ = ["ElfError", "ElfFile", "ForeignElfError", "Import", "NotElfError", "Tables"]
