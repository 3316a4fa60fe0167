"""Records as files: the folder that ships in the wheel, and the zip that a team passes around.

Both hold `index.json`, `builds/ID.json` for each record, and `symbols/NAME.bin` for each table.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import WINDOWS
from abi_pin.database.errors import DatabaseError, require_database_format
from abi_pin.database.record import Record
from abi_pin.database.snapshot import Snapshot, flaw, is_build

if TYPE_CHECKING:
    from abi_pin.database.symbols import SymbolTable

FORMAT = 2
"""It adds `gpu_code` to the records of CUDA builds."""
INDEX = "index.json"


def read(member: Callable[[str], bytes], where: str, source: str) -> list[Record]:
    """The records whose files `member` returns. Only the index is read now."""

    def parsed(name: str) -> Any:
        try:
            return json.loads(member(name))
        except (ValueError, RecursionError) as error:
            raise DatabaseError(f"{name} in {where} is not valid JSON") from error

    @cache
    def table(framework: str) -> SymbolTable:
        from abi_pin.database.symbols import SymbolTable

        return SymbolTable(member(f"symbols/{framework}.bin"), f"symbols/{framework}.bin in {where}")

    index = parsed(INDEX)
    require_database_format(index.get("format") if isinstance(index, dict) else None, FORMAT, where)
    if not isinstance(builds := index.get("builds"), list) or not all(map(is_build, builds)):
        raise DatabaseError(f"{INDEX} in {where} is not a list of builds")
    return [
        Record(build, source, partial(parsed, f"builds/{build['id']}.json"), partial(table, _table_of(build)))
        for build in builds
    ]


def write(snapshots: Iterable[Snapshot], *, thorough: bool = False) -> dict[str, bytes]:
    """The files, by name, with the index last. The same records always give the same bytes."""
    from abi_pin.database import symbols

    ordered = sorted(snapshots, key=lambda snapshot: order(snapshot.build))
    files = {
        f"builds/{snapshot.build['id']}.json": _readable(snapshot.contents, "files") for snapshot in ordered
    }
    for name in dict.fromkeys(_table_of(snapshot.build) for snapshot in ordered):
        exports = {
            snapshot.build["id"]: snapshot.exports
            for snapshot in ordered
            if _table_of(snapshot.build) == name
        }
        files[f"symbols/{name}.bin"] = symbols.pack(exports, thorough=thorough)
    return {**files, INDEX: _readable({"format": FORMAT, "builds": [s.build for s in ordered]}, "builds")}


def unpack(records: Sequence[Record]) -> Iterator[Snapshot]:
    """Each record whole, reading a table once for all that share it. A flawed one is refused."""
    for table in dict.fromkeys(record.table for record in records):
        sharing = [record for record in records if record.table is table]
        exports = table.unpack([record.id for record in sharing])
        for record in sharing:
            snapshot = Snapshot(dict(record.build), record.contents, exports[record.id])
            if wrong := flaw(snapshot):
                raise DatabaseError(f"the record {record.id} ({record.source}) cannot be used: {wrong}")
            yield snapshot


def _table_of(build: Any) -> str:
    """Windows shares next to no name with Linux, whose searches it would only slow."""
    return f"{build['name']}-{WINDOWS}" if build["machine"] == WINDOWS else str(build["name"])


def order(build: Any) -> tuple[Any, ...]:
    """By framework, then oldest first."""
    return build["name"], numbers(build["version"]), build["origin"] != "pip", build["id"]


def _readable(document: dict[str, Any], long_list: str) -> bytes:
    """One line for each key, and for each item of `long_list`, so that a diff shows what changed."""
    lines = [
        f" {json.dumps(key)}: {json.dumps(value)}," for key, value in document.items() if key != long_list
    ]
    items = ",\n".join(f"  {json.dumps(item)}" for item in document[long_list])
    return "\n".join(["{", *lines, f" {json.dumps(long_list)}: [", items, " ]", "}\n"]).encode()
