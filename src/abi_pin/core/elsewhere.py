"""Stand-ins for the interpreter and the system's libraries of a machine that is only described."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache

from .elf import ElfFile, Import
from .frameworks.abi import numbers
from .link.names import RUNTIME_VERSIONS, is_runtime, is_system_library
from .link.search import system_places
from .machine import Machine, this_machine

_OF_GLIBC = ("ld-linux", *(f"lib{name}.so" for name in ("c", "dl", "m", "mvec", "pthread", "rt", "util")))


class StandIn:
    """A `link.Library` that has whatever `has` admits, and needs nothing of a record or a package."""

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


def interpreter(machine: Machine) -> StandIn:
    def is_pythons(symbol: str, _: str | None) -> bool:
        return symbol.startswith(("Py", "_Py"))

    return StandIn("python", machine.architecture, is_pythons, ("libc.so.6", "libm.so.6"))


@cache
def system_library(machine: Machine, is_frameworks: Callable[[str], bool], name: str) -> StandIn | None:
    """None for what a system need not have. Of them all, only glibc's version is known."""
    if not is_system_library(name):
        return None
    ours = next(filter(os.path.exists, system_places(name, this_machine().architecture)), None)
    names = ElfFile.open(ours) if ours and is_runtime(name) else None

    def has(symbol: str, version: str | None) -> bool:
        if not is_runtime(name):
            return not symbol.startswith("_Z") and not is_frameworks(symbol)
        if version is not None:
            return version.startswith((*RUNTIME_VERSIONS, "ZLIB_", "LIBATOMIC_", "XCRYPT_"))
        # An import with no version may be any library's. The names are the same on every machine.
        return names is not None and names.provides(symbol)

    versions = _glibc_versions(machine.glibc) if machine.glibc and name.startswith(_OF_GLIBC) else ()
    return StandIn(name, machine.architecture, has, defined_versions=frozenset(versions))


def _glibc_versions(glibc: str) -> list[str]:
    newest = numbers(glibc)[1]
    names = ["2.2.5", "2.2.6", "2.3.2", "2.3.3", "2.3.4", "PRIVATE", *(f"2.{n}" for n in range(newest + 1))]
    if newest >= 36:
        names.append("ABI_DT_RELR")
    return [f"GLIBC_{name}" for name in names]
