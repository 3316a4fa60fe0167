"""The known builds: those that ship with abi-pin, and those that were added on this machine."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.platform import WINDOWS, this_platform
from abi_pin.database import bundle, local
from abi_pin.database.errors import DatabaseError
from abi_pin.database.record import Record
from abi_pin.database.shipped import shipped_folder
from abi_pin.database.snapshot import Snapshot, flaw, is_build

if TYPE_CHECKING:
    from abi_pin.database.symbols import SymbolTable


@cache
def shipped() -> list[Record]:
    return in_folder(shipped_folder(), "shipped")


def in_folder(folder: str, source: str) -> list[Record]:
    def member(name: str) -> bytes:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                return file.read()
        except FileNotFoundError as error:
            raise DatabaseError(f"the records in {folder} are incomplete: {name} is missing") from error

    return bundle.read(member, folder, source)


def added() -> list[Record]:
    records = []
    for path in local.paths():
        for key, text in local.select_from(path, "SELECT id, build FROM records"):
            build = local.parsed(text, path)
            if not is_build(build):
                raise local.damaged(path, "it holds a damaged record")
            contents, table = partial(_local_contents, path, key), partial(_local_table, path, key)
            records.append(Record(build, "local", contents, table))
    return records


def builds(name: str | None = None, architecture: str | None = None) -> list[Record]:
    """Every known build, or those of one framework and for one machine, oldest first."""
    unique = {record.id: record for record in (*added(), *shipped())}.values()
    found = (
        record for record in unique if name in (None, record.name) and architecture in (None, record.machine)
    )
    return sorted(found, key=lambda record: bundle.order(record.build))


def matching(spec: str) -> list[Record]:
    """The builds that `spec` admits: `torch`, `torch==2.7`, `torch>=2.5@conda`, `pytorch=2.4`, or an id."""
    known = builds()
    if by_id := [record for record in known if record.id == spec]:
        return by_id
    name, origin, wanted = _parse(spec)
    return [
        record
        for record in known
        if record.name == name and origin in (None, record.origin) and _admits(wanted, record.version, spec)
    ]


def for_release(
    name: str, version: str, architecture: str, origin: str = "pip", among: Iterable[Record] | None = None
) -> Record | None:
    """The record of that release, else that of its minor. `name` is the distribution's.

    A label such as `+cpu`, or a pre-release, names a build of its own, which no other stands in for.
    """
    known = builds() if among is None else list(among)
    known = [record for record in known if (record.machine, record.origin) == (architecture, origin)]
    known = [record for record in known if record.distribution == normalize(name)]
    if exact := [record for record in known if record.version == version]:
        return exact[-1]
    final = r"\d+(\.\d+)*(\.post\d+)?"
    alike = [
        record
        for record in known
        if record.series == minor_series(version) and re.fullmatch(final, record.version)
    ]
    return alike[-1] if alike and re.fullmatch(final, version) else None


def find(spec: str, origin: str = "pip", architecture: str | None = None) -> Record:
    """The best of `matching`: for that machine or else this one, as spelt, from `origin`, then the newest."""
    architecture = architecture or this_platform().architecture
    # Another system's build is only ever meant by its id.
    found = [
        record
        for record in matching(spec)
        if (record.machine == WINDOWS) == (architecture == WINDOWS) or record.id == spec
    ]
    if not found:
        raise _not_recorded(spec)
    spelt = re.split(r"=+", spec.partition("@")[0].replace(" ", ""))[-1]
    distribution = normalize(re.split(r"[^\w.-]", spec.strip())[0])
    return max(
        found,
        key=lambda record: (
            record.machine == architecture,
            spelt in (record.version, record.version.partition(".post")[0]),
            record.origin == origin,
            numbers(record.version),
            record.distribution == distribution,
            "+" not in record.version,
            record.source == "local",
        ),
    )


def which(symbol: str) -> list[Record]:
    """The builds that export the mangled name `symbol`."""
    return [record for record in builds() if record.exports(symbol)]


def add(snapshots: Iterable[Snapshot]) -> list[tuple[Record, bool]]:
    """Keep all of these, or none. Returns each one's record, and whether it is new."""
    from abi_pin.database import symbols

    known = {record.id: record for record in builds()}
    rows, outcome = [], {}
    for snapshot in snapshots:
        key = snapshot.build["id"]
        if wrong := flaw(snapshot):
            raise InputError(f"cannot record {key}: {wrong}")
        old = known.get(key)
        # One that was made without its CUDA wheels, or its GPU code, gives way to a fuller one.
        is_fuller = old and old.source == "local" and _fullness(old.contents) < _fullness(snapshot.contents)
        outcome[key] = old is None or bool(is_fuller)
        if outcome[key]:
            build, contents = json.dumps(snapshot.build), json.dumps(snapshot.contents).encode()
            rows.append((key, build, contents, symbols.pack({key: snapshot.exports})))
    if rows:
        with local.transaction() as database:
            database.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", rows)
    known = {record.id: record for record in builds()}
    return [(known[key], is_new) for key, is_new in outcome.items()]


def _fullness(contents: dict[str, Any]) -> tuple[int, bool]:
    return len(contents["files"]), "gpu_code" in contents


def remove(key: str) -> None:
    """Forget the local record with this id."""
    if not any(record.id == key for record in added()):
        raise InputError(f"no local record has the id {key}", fix="abi-pin db list --local")
    with local.transaction() as database:
        if not database.execute("DELETE FROM records WHERE id = ?", (key,)).rowcount:
            raise InputError(f"{key} is in a database that cannot be written")


def _parse(spec: str) -> tuple[str, str | None, str]:
    """The framework, the origin if one is implied, and the version specifier."""
    match = re.fullmatch(r"\s*([A-Za-z][\w.-]*)\s*([<>=!~][^@]*)?(?:@\s*(pip|conda))?\s*", spec)
    if match and (framework := frameworks.of_distribution(match[1])):
        return framework.name, match[3], match[2] or ""
    if match:
        for framework in frameworks.every():
            if match[1].lower() in framework.conda_packages:
                return framework.name, match[3] or "conda", match[2] or ""
    raise InputError(
        f"{spec!r} names no build: write it as torch==2.7.1, or give an id", fix="abi-pin db list"
    )


def _admits(wanted: str, version: str, spec: str) -> bool:
    if not wanted:
        return True
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    # A record is of one patch release, so `==2.7` has to mean the series, and `==1.7.0` its post-releases.
    if match := re.fullmatch(r"==?\s*(\d+(\.\d+){0,2})(\.\*)?\s*", wanted):
        wanted = f"=={match[1]}.*"
    try:
        specifier = SpecifierSet(wanted)
    except ValueError as error:
        raise InputError(f"{spec!r} has no valid version") from error
    try:
        return specifier.contains(Version(version), prereleases=True)
    except ValueError:
        return False


def _not_recorded(spec: str) -> InputError:
    import shlex

    name, origin, _ = _parse(spec)
    versions = list(
        dict.fromkeys(record.version for record in builds(name) if origin in (None, record.origin))
    )
    wanted = numbers(re.sub(r"^[^<>=!~]*\D*", "", spec))
    near = [version for version in versions if numbers(version)[:2] == wanted[:2]] or versions[-3:]
    channel = ["--channel", "conda-forge"] if origin == "conda" else []
    return InputError(
        f"no build of {spec} is recorded" + (f" (nearest: {', '.join(near)})" if near else ""),
        fix=shlex.join(["abi-pin", "db", "add", spec.partition("@")[0].strip(), *channel]),
    )


def _local_contents(path: str, key: str) -> Any:
    return local.parsed(_local_column(path, key, "contents"), path)


def _local_table(path: str, key: str) -> SymbolTable:
    from abi_pin.database.symbols import SymbolTable

    return SymbolTable(_local_column(path, key, "symbols"), f"the record {key} in {path}")


def _local_column(path: str, key: str, column: str) -> bytes:
    rows = local.select_from(path, f"SELECT CAST({column} AS BLOB) FROM records WHERE id = ?", (key,))
    if not rows:
        raise DatabaseError(f"the record {key} was removed while it was being read")
    return bytes(rows[0][0])
