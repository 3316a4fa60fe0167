"""What "it loads" means. The link check lists all that a file lacks; each caller says what it tolerates.

| who asks | tolerance |
|---|---|
| the loader, which is about to call `dlopen` | none |
| builds, `check`, `doctor` and `resolve`, of a variant | `DRIVER` |
| the same but builds, of a library that is not a module | `DRIVER` and `OPTIONAL_LIBRARIES` |
| `publish`, which knows only the framework | `MACHINE` |
"""

from __future__ import annotations

import re
from collections.abc import Collection
from enum import Enum, Flag, auto

from . import frameworks, inert
from .link import Link, Missing
from .link.names import DRIVER_SYMBOLS, accelerator_of, is_driver, soname_of
from .platform import WINDOWS
from .problems import Fact, Finding, Kind
from .target import Target


class Tolerance(Flag):
    NONE = 0
    DRIVER = auto()
    """NVIDIA's driver, which the machine that builds or installs a package need not have."""
    OPTIONAL_LIBRARIES = auto()
    """A library of no framework, such as FFmpeg, without which a package only loses a back end."""
    MACHINE = auto()
    """All that the recorded framework is not meant to supply: libc, libstdc++, Python and the rest."""


class Supplier(Enum):
    """Who should have brought a library, and what tolerates its absence."""

    FRAMEWORK = auto()
    ACCELERATOR = auto()
    ANOTHER_PYTHON = auto()
    DRIVER = auto()
    UNKNOWN = auto()


_TOLERATED_BY = {Supplier.DRIVER: Tolerance.DRIVER, Supplier.UNKNOWN: Tolerance.OPTIONAL_LIBRARIES}


def supplier(library: str, target: Target) -> Supplier:
    if frameworks.of_library(library):
        return Supplier.FRAMEWORK
    if accelerator_of(library):
        return Supplier.ACCELERATOR
    if is_driver(library):
        return Supplier.DRIVER
    python = re.match(r"libpython(\d\.\d+)\D", soname_of(library))
    if python and not target.platform.python.startswith(f"{python[1]}."):
        return Supplier.ANOTHER_PYTHON
    return Supplier.UNKNOWN


def faults(link: Link, tolerance: Tolerance, target: Target, elsewhere: Collection[str] = ()) -> Link:
    """`link`, less what is tolerated. The libraries `elsewhere` are known to come with another package."""
    if link.loads:
        return link
    if Tolerance.MACHINE in tolerance:
        return _of_recorded_framework(link, target)

    def is_tolerated(library: Missing) -> bool:
        if library.detail:
            return False
        needed = _TOLERATED_BY.get(supplier(library.name, target))
        return library.name in elsewhere or (needed is not None and needed in tolerance)

    def is_explained(symbol: Missing) -> bool:
        return follows_from_library(symbol.name, link, of_framework=bool(frameworks.of_symbol(symbol.name)))

    return link._replace(
        missing_libraries=tuple(missing for missing in link.missing_libraries if not is_tolerated(missing)),
        missing_symbols=tuple(missing for missing in link.missing_symbols if not is_explained(missing)),
    )


def with_driver(link: Link) -> Link:
    """`link` as it would be on a machine that has NVIDIA's driver."""
    absent = [missing for missing in link.missing_libraries if is_driver(missing.name) and not missing.detail]
    if not absent:
        return link
    return link._replace(
        missing_libraries=tuple(missing for missing in link.missing_libraries if missing not in absent),
        missing_symbols=tuple(
            missing for missing in link.missing_symbols if not re.match(DRIVER_SYMBOLS, missing.name)
        ),
    )


def no_driver(needs: str) -> Finding:
    """`needs` is such as "a.so needs libcuda.so.1"."""
    detail = f"{needs}, from NVIDIA's driver, which is not found"
    advice = "No Python package has it: use a machine that has the driver, or give the container its GPU"
    return Finding.doubt(Kind.CUDA_MISMATCH, inert.lines(detail, advice), facts=Fact.NO_DRIVER)


def follows_from_library(symbol: str, link: Link, *, of_framework: bool) -> bool:
    """Whether a library that is missing altogether may be what would have exported `symbol`."""
    absent = [missing.name for missing in link.missing_libraries]
    if not absent or link.closure[0].library.machine == WINDOWS:  # There, each import names its DLL.
        return False
    if of_framework:
        return any(framework.is_imported for framework in frameworks.of_libraries(absent))
    if all(map(is_driver, absent)):
        return bool(re.match(DRIVER_SYMBOLS, symbol))
    return True


def _of_recorded_framework(link: Link, target: Target) -> Link:
    (framework,) = (framework for framework in frameworks.every() if target.is_recorded(framework.name))
    present = {name for mapped in link.closure for name in (mapped.name, mapped.library.soname)}
    # A record leaves out conda's other packages, such as abseil, and any symbol may be theirs.
    is_complete = all(present.issuperset(mapped.library.all_needed) for mapped in link.closure)

    def is_frameworks(symbol: Missing) -> bool:
        is_machines = symbol.detail is not None or symbol.name.startswith(("Py", "_Py"))
        return framework.owns_symbol(symbol.name) or (is_complete and not is_machines)

    libraries = tuple(missing for missing in link.missing_libraries if framework.owns_library(missing.name))
    return Link(link.closure, libraries, (), tuple(filter(is_frameworks, link.missing_symbols)))
