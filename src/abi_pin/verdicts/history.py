"""Which recorded builds export what a binary needs, and so what it was built for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby

from abi_pin.database import catalog
from abi_pin.database.record import Record
from abi_pin.elf import ElfError, ElfFile
from abi_pin.frameworks import Framework
from abi_pin.sources.package import Binary
from abi_pin.verdicts.verdict import listed


@cache
def recorded(framework: Framework) -> list[Record]:
    return catalog.builds(framework.name)


def exporting(framework: Framework, *symbols: str) -> list[Record]:
    """The builds that export all of these."""
    return [record for record in recorded(framework) if all(map(record.exports, symbols))]


def fitting(framework: Framework, binaries: Iterable[Binary]) -> list[Record]:
    """The builds that export all that these binaries take from `framework`, and have its libraries."""
    libraries: list[ElfFile] = []
    for binary in binaries:
        try:
            libraries.append(binary.open())
        except ElfError:
            continue
    wanted = {each.name for library in libraries for each in library.imports if not each.weak}
    own = [n for n in wanted if framework.owns_symbol(n) and not any(each.provides(n) for each in libraries)]
    needed = {name for library in libraries for name in library.needed if framework.owns_library(name)}
    return [
        record
        for record in (exporting(framework, *own) if own else ())
        if needed
        <= {name for path, each in record.files.items() for name in (path.rpartition("/")[2], each.soname)}
    ]


def span(records: Sequence[Record]) -> str:
    """Such as `torch 2.1 to 2.3 and 2.6, and conda's 2.1`."""
    parts = []
    for name, origin in sorted(
        {(r.name, r.origin) for r in records}, key=lambda key: (key[0], key[1] != "pip")
    ):
        chosen = {r.series for r in records if (r.name, r.origin) == (name, origin)}
        every = dict.fromkeys(r.series for r in catalog.builds(name) if r.origin == origin)
        runs = [list(run) for is_chosen, run in groupby(every, chosen.__contains__) if is_chosen]
        words = listed([run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs], 6)
        parts.append(f"conda's {name} {words}" if origin == "conda" else f"{name} {words}")
    return ", and ".join(parts)
