"""One binary of a package: whether it can be read, what it links, and its outcome."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from abi_pin.binaries.package import Binary
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError, ForeignElfError, NotElfError, Tables, mangling
from abi_pin.core.frameworks import Framework
from abi_pin.core.link import Library, Link
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge import tags
from abi_pin.examine.judge.verdict import BinaryVerdict


class Linked(NamedTuple):
    """One binary and its outcome. One that cannot even be read has an `error` and no `link`."""

    binary: Binary
    link: Link | None
    frameworks: tuple[str, ...] = ()
    error: Finding | None = None
    here: Link | None = None
    """The outcome on this very machine, where `link` assumes a driver that it lacks."""

    @property
    def loads(self) -> bool:
        return self.link is not None and self.link.loads

    def imports_from(self, framework: Framework) -> list[str]:
        return self.binary.imports_from(framework) if self.link else []

    def row(self, counts: bool) -> BinaryVerdict:
        if self.link is None:
            return BinaryVerdict(self.binary.path, False, counts=counts)
        imported = (
            name for framework in self.frameworks for name in self.imports_from(frameworks.get(framework))
        )
        flag = next((flag for flag in map(mangling.string_abi, imported) if flag is not None), None)
        row = BinaryVerdict.of(self.binary.path, self.here or self.link)
        return row._replace(frameworks=self.frameworks, cxx11_abi=flag, counts=counts)


def native_openers(binaries: Iterable[Binary], name: str) -> list[Binary]:
    """Return those others that call `dlopen`, and have the file name `name` among their constants."""
    return [
        binary
        for binary in binaries
        if binary.name != name and opened(binary) and binary.constants.opens(name)
    ]


def frameworks_of(
    binary: Binary, through: Sequence[Library] = (), providers: Sequence[Library] = ()
) -> list[Framework]:
    """The frameworks that `binary` links. Raises `ElfError`.

    Those are the ones whose libraries it names, itself or `through` others of its package, and those
    whose symbols it imports, unless they are all from `providers`.
    """
    named = frameworks.of_libraries(name for library in (binary.open(), *through) for name in library.needed)

    def takes_symbols(framework: Framework) -> bool:
        imported = binary.imports_from(framework)
        return not all(any(library.provides(name) for library in providers) for name in imported)

    return [
        candidate
        for candidate in frameworks.every()
        if candidate in named or (candidate.is_imported and takes_symbols(candidate))
    ]


def unreadable(binary: Binary) -> Finding | None:
    try:
        binary.open().require_whole()
    except ElfError as error:
        if isinstance(error, NotElfError) and not _must_be_code(binary):
            return None
        kind = Kind.SYSTEM_RUNTIME if isinstance(error, ForeignElfError) else Kind.NOT_BUILT
        return Finding.error(kind, str(error))
    return None


def is_shared_object(binary: Binary) -> bool:
    """A file that is named like a library may be a linker script, or a program."""
    library = opened(binary)
    return library is not None and library.is_shared_object


def opened(binary: Binary) -> Tables | None:
    try:
        return binary.open()
    except ElfError:
        return None


def needed_by(binary: Binary) -> Sequence[str]:
    return library.needed if (library := opened(binary)) else ()


def needed_by_any(binaries: Iterable[Binary]) -> set[str]:
    return {name for binary in binaries for name in needed_by(binary)}


def _must_be_code(binary: Binary) -> bool:
    """`libfoo.so` may be a linker script, or a link that was stored as text. Nothing else has an excuse."""
    return tags.module_python(binary.name) is not None or not re.match(r"lib.*\.so", binary.name)
