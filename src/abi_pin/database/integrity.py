"""Checking the records: each in itself, and against the installed build that it claims to describe."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI
from abi_pin.database import bundle, catalog, local
from abi_pin.database.capture import capture, recordable
from abi_pin.database.record import Record
from abi_pin.database.snapshot import Snapshot

_ABI_FIELDS = ("name", "version", "series", "cxx11_abi", "accelerator", "machine", "exported_symbols")
_MEASURED = ("compiler", "cxx_standard", "glibc", "glibcxx", "cxxabi", "extras", "libraries", "opened")


class Verification(NamedTuple):
    records: int
    installed: list[tuple[ABI, str | None]]
    """Each installed build, and the id of the record that it was compared with."""
    problems: list[str]


def verify(environment: Environment) -> Verification:
    records = [*catalog.shipped(), *catalog.added()]
    problems = local.damage()
    installed = {abi: capture(abi) for abi in recordable(environment)}
    compared: dict[ABI, str] = {}
    for group in _by_table(records):
        try:
            snapshots = {snapshot.build["id"]: snapshot for snapshot in bundle.unpack(group)}
            for record, abi in itertools.product(group, installed):
                if record.describes(abi):
                    compared[abi] = record.id
                    found = disagreements(snapshots[record.id], installed[abi])
                    problems += [f"{record.id}: {problem}" for problem in found]
        except InputError as error:
            problems.append(str(error))
    return Verification(len(records), [(abi, compared.get(abi)) for abi in installed], problems)


def disagreements(recorded: Snapshot, probed: Snapshot) -> Iterator[str]:
    for part, keys in ((0, _ABI_FIELDS), (1, _MEASURED)):
        stated, found = (snapshot.contents if part else snapshot.build for snapshot in (recorded, probed))
        for key in keys:
            if stated[key] != found[key]:
                yield f"its {key} is recorded as {stated[key]}, and the installed build's is {found[key]}"
    installed = _files(probed)
    for path, (file, exports) in _files(recorded).items():
        # A CUDA wheel that is required by a range may rightly be another release than the recorded one.
        if path in installed and installed[path][0]["build_id"] == file["build_id"]:
            is_own = path in recorded.contents["libraries"]
            if (is_own or file["build_id"]) and (file, exports) != installed[path]:
                yield f"{path} is not as it is recorded"


def _by_table(records: Sequence[Record]) -> Iterator[list[Record]]:
    """Damage to one table should not hide the state of the others."""
    shipped = [record for record in records if record.source == "shipped"]
    for name in dict.fromkeys(record.name for record in shipped):
        yield [record for record in shipped if record.name == name]
    yield from ([record] for record in records if record.source != "shipped")


def _files(snapshot: Snapshot) -> dict[str, tuple[dict[str, Any], list[list[str]]]]:
    groups = iter(snapshot.exports)
    described = [(file, [next(groups) for _ in file["exports"]]) for file in snapshot.contents["files"]]
    return {path: ({**file, "paths": None}, names) for file, names in described for path in file["paths"]}
