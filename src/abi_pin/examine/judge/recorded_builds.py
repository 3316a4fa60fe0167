"""Which recorded builds export what a binary needs, and so what it was built for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

from abi_pin.binaries.package import Binary
from abi_pin.core.elf import ElfError, Tables
from abi_pin.core.frameworks import Framework
from abi_pin.core.platform import WINDOWS, this_platform
from abi_pin.database import catalog
from abi_pin.database.record import Record
from abi_pin.examine.judge.verdict import listed


@cache
def recorded(framework: Framework, machine: str = "") -> list[Record]:
    """Each release once: for this machine, unless it is recorded only for another. Windows has its own."""
    records = [
        record
        for record in catalog.builds(framework.name)
        if (record.machine == WINDOWS) == (machine == WINDOWS)
    ]
    own = (
        WINDOWS
        if machine == WINDOWS
        else "x86_64"
        if this_platform().is_windows
        else this_platform().architecture
    )
    here = {(record.version, record.origin) for record in records if record.machine == own}
    return [
        record for record in records if record.machine == own or (record.version, record.origin) not in here
    ]


def exporting(framework: Framework, *symbols: str) -> list[Record]:
    """The builds that export all of these."""
    machine = WINDOWS if any(symbol.startswith("?") for symbol in symbols) else ""
    return [record for record in recorded(framework, machine) if all(map(record.exports, symbols))]


def fitting(
    framework: Framework, binaries: Iterable[Binary], among: Sequence[Record] | None = None
) -> list[Record]:
    """The builds that export all that these binaries take from `framework`, and have its libraries."""
    libraries: list[Tables] = []
    for binary in binaries:
        try:
            libraries.append(binary.open())
        except ElfError:
            continue
    wanted = {imported.name for library in libraries for imported in library.imports if not imported.weak}
    wanted &= {name for library in libraries for name in framework.own_imports(library)}
    own = [n for n in wanted if not any(library.provides(n) for library in libraries)]
    needed = {name for library in libraries for name in library.needed if framework.owns_library(name)}
    if not own:
        return []
    records = recorded(framework, libraries[0].machine) if among is None else among
    return [
        record for record in records if all(map(record.exports, own)) and needed <= _library_names(record)
    ]


def _library_names(record: Record) -> set[str | None]:
    file_names = {path.rpartition("/")[2] for path in record.files}
    return {library.soname for library in record.files.values()} | file_names


def span(records: Sequence[Record]) -> str:
    """Such as `torch 2.1 to 2.3 and 2.6, and conda's 2.1`."""
    series: dict[tuple[str, str], set[str]] = {}
    for record in sorted(records, key=lambda record: (record.name, record.origin != "pip")):
        series.setdefault((record.name, record.origin), set()).add(record.series)
    parts = []
    for (name, origin), chosen in series.items():
        owner = f"conda's {name}" if origin == "conda" else name
        parts.append(f"{owner} {listed(_ranges(name, origin, chosen), 6)}")
    return ", and ".join(parts)


def _ranges(name: str, origin: str, chosen: set[str]) -> list[str]:
    """Such as `2.1 to 2.3`, for each run of recorded series that are all chosen."""
    every = dict.fromkeys(record.series for record in catalog.builds(name) if record.origin == origin)
    ranges = []
    for is_chosen, run in groupby(every, chosen.__contains__):
        if is_chosen:
            first, *rest = run
            ranges.append(f"{first} to {rest[-1]}" if rest else first)
    return ranges
