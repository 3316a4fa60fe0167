"""Regenerating the records of the extensions that `abi_db/extensions.toml` names."""

from __future__ import annotations

import os
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from abi_pin.binaries.python_code import PythonCode
from abi_pin.commands.table import PLATFORM, world_of
from abi_pin.core import frameworks, home
from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder, read_bytes
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import WINDOWS
from abi_pin.core.problems import Kind, Severity
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.core.variants.pyproject import parse_pyproject
from abi_pin.database import catalog, extensions
from abi_pin.examine.judge import claims, judge
from abi_pin.examine.known_releases import ARCHITECTURES
from abi_pin.formats import needs_record
from abi_pin.formats.needs_record import RecordedPackage
from abi_pin.formats.requirements import applicable
from abi_pin.formats.wheel import WheelArchive, read_wheel
from abi_pin.formats.wheel_tags import fits_architecture
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.model.world import World

_BEST_ABIS = ("none", "abi3", "cp311")


def refresh_extensions(folder: str, index: Index) -> None:
    """A release that has its record is not downloaded again, and a wheel is deleted once it is read."""
    for machine in ARCHITECTURES:
        refresh_for(machine, folder, index)


def refresh_for(machine: str, folder: str, index: Index) -> None:
    listing, out = (
        os.path.join(folder, "extensions.toml"),
        os.path.join(folder, extensions.folder_for(machine)),
    )
    os.makedirs(out, exist_ok=True)
    unlisted = {name for name in list_folder(out) if name.endswith(extensions.SUFFIX)}
    for framework, projects in parse_pyproject(read_bytes(listing), listing).items():
        builds = _worlds_by_series(framework, machine, folder)
        for name, specifier in projects.items() if builds else ():
            path = os.path.join(out, name + extensions.SUFFIX)
            old = extensions.Project(path) if os.path.exists(path) else None
            kept = {wheel["sha256"]: old.record(wheel) for wheel in old.wheels} if old else {}
            wheels = _one_for_each_release(index, name, SpecifierSet(specifier), machine)
            if all(wheel.is_pure for wheel in wheels):
                continue
            unlisted.discard(name + extensions.SUFFIX)
            records = [kept.get(wheel.sha256) or _record(wheel, index) for wheel in wheels]
            index.progress(f"Judging {name}")
            records = [
                {
                    **record,
                    "series": _series_for(record, builds),
                    "placeholders": _placeholders(record, index),
                }
                for record in records
            ]
            home.write_atomically(path, extensions.write(framework, list(builds), records))
    for name in unlisted:
        os.unlink(os.path.join(out, name))


def _one_for_each_release(index: Index, name: str, specifier: SpecifierSet, machine: str) -> list[IndexFile]:
    """Return the oldest release first. A yanked one counts too, since a pin still takes it."""
    best: dict[Version, IndexFile] = {}
    for file in sorted(index.files(name), key=_merit):
        is_public = not file.version.local and not file.version.is_prerelease
        if (
            is_public
            and file.version in specifier
            and any(fits_architecture(tag, machine) for tag in file.tags)
        ):
            best[file.version] = file
    return [best[version] for version in sorted(best)]


def _merit(file: IndexFile) -> tuple[object, ...]:
    is_usual = any(tag.abi in _BEST_ABIS for tag in file.tags)
    is_for_glibc = not any(tag.platform.startswith("musl") for tag in file.tags)
    return not file.is_pure, is_for_glibc, is_usual, file.build, file.filename


def _record(file: IndexFile, index: Index) -> dict[str, Any]:
    index.progress(f"Reading {file.filename}")
    with index.borrowed(file) as path, read_wheel(path) as package:
        code = PythonCode.of(package, Environment.current())
        return needs_record.parse(needs_record.write(package, file_sha256(path), file.filename, code), path)


def _worlds_by_series(framework: str, machine: str, folder: str) -> dict[str, list[World]]:
    """Return those in which a misfit tells of the whole series, with PyPI's build first.

    That takes a build for CUDA, since one for the CPU exports less. On Windows that has other DLLs.
    """
    records = [
        each
        for each in catalog.in_folder(folder, folder)
        if (each.name, each.machine) == (framework, machine)
    ]
    records.sort(key=lambda record: (numbers(record.series), record.origin != "pip"))
    found: dict[str, list[World]] = {}
    for record in records:
        if record.accelerator != "cpu" or record.series in found or machine == WINDOWS:
            found.setdefault(record.series, []).append(world_of(record))
    return found


def _series_for(record: dict[str, Any], builds: dict[str, list[World]]) -> list[str]:
    """Return those that it may be for. `guard` and `db table` judge it on no other."""
    stored = extensions.for_python(record, PLATFORM.python_abi)
    package = RecordedPackage(stored, stored["filename"])
    return [series for series, worlds in builds.items() if _may_fit(package, worlds)]


def _may_fit(package: RecordedPackage, worlds: list[World]) -> bool:
    (abi,) = worlds[0].target.imported_abis
    pin = claims.read_pin(package.requires, frameworks.get(abi.name), worlds[0].platform)
    if pin and (pin.series or not pin.admits_series(abi.series)):
        return pin.admits_series(abi.series)
    for world in worlds:
        reasons = judge(package, world, quick=True).reasons
        kinds = {reason.kind for reason in reasons if reason.severity is not Severity.WARNING}
        if Kind.FRAMEWORK_VERSION in kinds and world is worlds[0]:
            return False
        if kinds.isdisjoint((Kind.CXX11_ABI, Kind.FRAMEWORK_VERSION)):
            return True
    return False


def _placeholders(record: dict[str, Any], index: Index) -> dict[str, str]:
    """Return the empty releases that a pure wheel would bring, where its compiled code has moved to them."""
    found = {}
    for requirement in () if record["binaries"] else applicable(record["requires"], PLATFORM):
        newest = next(iter(index.releases(requirement.name).values()), None)
        for file in usable_files(newest.files, PLATFORM).wheels[:1] if newest else ():
            if file.is_pure and file.version.release[:2] == (0, 0):
                with WheelArchive(index.download(file)) as wheel:
                    if all(".dist-info/" in name for name in wheel.members):
                        found[file.name] = str(file.version)
    return found
