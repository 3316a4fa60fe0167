"""What the judge may look for in a wheel's constants and in its Python code, so that a record can hold it.

Whoever adds a `find_constant` or a `mentions` to the judge adds its text here. Older records then lack
it, and their wheels are read again.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache

from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError, ElfFile
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks import details
from abi_pin.formats import assert_strings
from abi_pin.formats.needs_record import Questions, RecordedPackage
from abi_pin.formats.package import Package
from abi_pin.formats.recorded_elf import RecordedElf
from abi_pin.verdicts import accelerator_labels, jax_parts, numpy_abi
from abi_pin.verdicts.import_reach import ImportReach


def about(package: Package, environment: Environment) -> Questions:
    names = [os.fsencode(name) + b"\0" for name in dict.fromkeys(each.name for each in package.binaries)]

    def constants(library: ElfFile) -> list[bytes]:
        used = (*(each.name for each in library.imports), *library.names_containing("dlopen"))
        return [*_constants(), *(names if "dlopen" in used or library.provides("dlopen") else ())]

    return Questions(constants, _words(package), _sources(package, environment))


def are_answered(package: RecordedPackage) -> bool:
    if package.is_outline or not package.words.keys() >= set(_words(package)):
        return False
    for binary in package.binaries:
        try:
            library = binary.open()
        except ElfError:
            continue
        return isinstance(library, RecordedElf) and library.searched_for.issuperset(_constants())
    return True


@cache
def _constants() -> tuple[bytes, ...]:
    types = [details.type_name(name) for each in frameworks.every() for name in each.bound_types]
    return (
        *(b"RTLD_GLOBAL", assert_strings.MARK, details.PYBIND11_MARK, *numpy_abi.MARKS),
        *(f"\0{name}\0".encode() for name in types),
    )


def _words(package: Package) -> list[str]:
    if not package.binaries:
        return []
    words = ["RTLD_GLOBAL", "LD_PRELOAD", jax_parts.MINIMUM]
    for module in filter(None, (each.module for each in frameworks.every())):
        words += [f"{module}.", f"hasattr({module}"]
    for binary in package.binaries:
        words += [binary.stem, binary.unnumbered_stem]
    return list(dict.fromkeys(words))


def _sources(package: Package, environment: Environment) -> dict[str, str]:
    """The modules that its import is sure to run. Of most, only their imports matter."""
    reach = ImportReach(package, environment)
    found = {}
    for path, code, imported in reach.modules:
        is_needed = accelerator_labels.reads_cuda_version(code)
        found[path] = code if is_needed else "".join(f"import {name}\n" for name in _valid(imported))
    for path in (f"{reach.namesake}/__init__.py", f"{reach.namesake}/version.py"):
        if package.read_source and (content := package.read_source(path)) is not None:
            found[path] = content.decode(errors="replace")
    return found


def _valid(names: list[str]) -> Iterator[str]:
    return (name for name in dict.fromkeys(names) if re.fullmatch(r"[\w.]+", name))
