"""Runtimes that clash on Windows, where the first DLL of a name serves the whole process."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from abi_pin.binaries.package import Package
from abi_pin.core.elf import ElfError
from abi_pin.core.problems import Finding, Kind, Step, Verb
from abi_pin.examine.judge.suppliers import REDISTRIBUTABLE
from abi_pin.model.world import World
from abi_pin.windows import layout
from abi_pin.windows.pe import PeFile

_CXX, _OPENMP = "msvcp140.dll", "libiomp5md.dll"
_CONSTANT_MUTEX = (14, 40)
"""From this toolset on, nothing calls `_Mtx_init_in_situ`, and an older runtime crashes on such a mutex."""


def findings(installed: Sequence[Package], world: World) -> Iterator[Finding]:
    """They are warnings, since it depends on the order of a program's imports."""
    environment = world.environment
    copies: dict[str, list[tuple[str, str]]] = {_CXX: [], _OPENMP: []}
    for package in installed:
        for binary in (binary for binary in package.binaries if binary.name.lower() in copies):
            copies[binary.name.lower()].append((package.name, binary.location(environment)))
    for name, found in copies.items():
        paths = (os.path.join(folder, name) for folder, _ in layout.dll_folders(environment))
        first = next(filter(os.path.isfile, paths), None)
        found += [("python", first)] if first and all(first != path for _, path in found) else []
    yield from _old_runtimes(copies[_CXX], world)
    for owner, path in copies[_OPENMP][1:]:
        detail = f"{path} is a second OpenMP runtime, beside {copies[_OPENMP][0][1]}. Loading both aborts"
        yield Finding.warning(Kind.DEPENDENCY_SKEW, detail).about(owner)


def _old_runtimes(copies: Sequence[tuple[str, str]], world: World) -> Iterator[Finding]:
    if not copies or world.stand_ins:
        return
    for abi in world.target.imported_abis:
        if not abi.libraries:
            continue
        library = PeFile.open(abi.libraries[0])
        imported = {symbol.name for symbol in library.imports}
        if library.linker < _CONSTANT_MUTEX or "_Mtx_lock" not in imported or "_Mtx_init_in_situ" in imported:
            continue
        for owner, path in copies:
            with suppress(ElfError):
                if (version := PeFile.open(path).linker) < _CONSTANT_MUTEX:
                    detail = "{} is of Visual C++ {}.{}, too old for {}".format(path, *version, abi.title)
                    detail += f". Import {abi.name} first" if owner != "python" else ""
                    remedy = (Step(Verb.SYSTEM, REDISTRIBUTABLE),) if "system32" in path.lower() else ()
                    yield Finding.warning(Kind.SYSTEM_RUNTIME, detail, remedy).about(owner)
