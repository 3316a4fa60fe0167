"""A library that two distributions own, so that one has overwritten the other's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.environment import Environment
from abi_pin.core.link.names import is_vendored
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.examine import remedies
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.conda_package import installed_files, installed_record
from abi_pin.formats.wheel import STRAYS, modules_in
from abi_pin.model.world import World
from abi_pin.transaction.footprint import as_installed

_MOSTLY_SHARED = 0.25


class Clash(NamedTuple):
    keeper: Package
    others: Sequence[Package]
    paths: Sequence[str]
    reason: Finding


def clashes(installed: Sequence[Package], world: World) -> Iterator[Clash]:
    environment = world.environment
    owners: dict[str, dict[Package, None]] = {}
    for package in installed:
        if package.lists_its_files:
            for binary in (
                binary for binary in package.binaries if binary.path.partition("/")[0] not in STRAYS
            ):
                owners.setdefault(binary.location(environment), {})[package] = None
    # Three that share different files in pairs are still one choice.
    groups: list[tuple[dict[Package, None], list[str]]] = []
    for path, rivals in owners.items():
        if len(rivals) < 2 or (all(rival.conda_style for rival in rivals) and not _is_frameworks(path)):
            continue
        group = next((group for group in groups if not group[0].keys().isdisjoint(rivals)), None)
        if group is None:
            groups.append(group := ({}, []))
        group[0].update(rivals)
        group[1].append(path)
    for rivals, paths in groups:
        keeper, *others = sorted(
            rivals, key=lambda rival: _claim(rival, list(rivals), paths, world), reverse=True
        )
        yield Clash(keeper, others, paths, _reason(keeper, others, paths, world))


def _reason(keeper: Package, others: Sequence[Package], paths: Sequence[str], world: World) -> Finding:
    environment = world.environment
    names = [os.path.relpath(path, environment.site) for path in paths]
    tops = {name.partition("/")[0] for name in names}
    shared = f"{listed([package.title for package in (keeper, *others)], 4)} both own {listed(names, 2)}"
    framework = next(filter(None, (frameworks.of_library(os.path.basename(path)) for path in paths)), None)
    kind = Kind.MPI_ABI if framework and framework.mismatch_kind == Kind.MPI_ABI else Kind.DEPENDENCY_SKEW
    # Two builds of one thing have the same modules, or most of them. One that has any of its own must stay.
    shares = {other: _share_of_own_modules(other, keeper, environment) for other in others}
    twins = [other for other in others if not shares[other] or other.name == keeper.name]
    is_a_choice = bool(twins) or min(shares.values()) < _MOSTLY_SHARED or _is_beneath(keeper, world)
    removals = (remedies.remove(package.name, environment, by_conda=package.conda_style) for package in twins)
    remedy = remedies.in_turn(
        *removals, remedies.reinstall(keeper.name, environment, by_conda=keeper.conda_style)
    )
    if _is_intact(keeper, paths, environment):
        reason = Finding.warning(
            kind, f"{shared}. What is on the disk came from {keeper.name}", remedy if twins else ()
        )
    elif is_a_choice:
        reason = Finding.error(kind, f"{shared}: those of {keeper.name} have been overwritten", remedy)
    else:
        reason = Finding.warning(kind, f"{shared}: those of {keeper.name} have been overwritten")
    return reason._replace(lacking=frozenset(map(os.path.basename, paths))).about(others[0].name, tops)


def _share_of_own_modules(package: Package, keeper: Package, environment: Environment) -> float:
    """Return the share of its modules that would be lost with it."""
    kept = _files(keeper, environment)
    folders = {str(folder).replace("/", ".") for path in kept for folder in PurePosixPath(path).parents}
    modules = _modules(package, environment)
    return len(modules - _modules(keeper, environment) - folders) / max(len(modules), 1)


def _modules(package: Package, environment: Environment) -> set[str]:
    """Only its exports tell an extension module `libfast.so` from a library."""
    found = modules_in(_files(package, environment))
    for binary in (binary for binary in package.binaries if binary.name.startswith("lib")):
        stem = binary.name.partition(".")[0]
        with suppress(ElfError, OSError):
            if binary.open().provides(f"PyInit_{stem}"):
                found.add(os.path.relpath(binary.location(environment), environment.site))
    return found


def _files(package: Package, environment: Environment) -> list[str]:
    """From site-packages."""
    if package.conda_style:
        return [
            os.path.relpath(path, environment.site)
            for path in installed_files(environment, _conda_name(package))
        ]
    return environment.distributions[package.name].files


def _conda_name(package: Package) -> str:
    return os.path.basename(package.source).rsplit("-", 2)[0]


def _claim(
    package: Package, rivals: Sequence[Package], paths: Sequence[str], world: World
) -> tuple[int, ...]:
    """The best claim stays. docs/guides/repair.md gives the rules."""
    environment = world.environment
    is_framework = bool(frameworks.never_installed(package.name))
    return (
        is_framework,
        is_framework and _is_intact(package, paths, environment),
        _is_beneath(package, world),
        package.conda_style,
        _has_its_system_libraries(package, world),
        any(_extends(package, other, environment) for other in rivals),
        _size(package, environment),
    )


def _is_beneath(package: Package, world: World) -> bool:
    """It is a framework, or one requires it."""
    for framework in map(frameworks.get, world.target.importable):
        required = world.required_by(world.members_of(framework))
        if framework.is_named(package.name) or any(member.name == package.name for member in required):
            return True
    return False


def _extends(package: Package, other: Package, environment: Environment) -> bool:
    """It is named as a special build of `other`, and has code that `other` lacks."""
    if not package.name.startswith(f"{other.name}-"):
        return False
    own = set(_files(package, environment)).difference(_files(other, environment))
    return any(path.endswith((".py", ".so", ".pyd")) and not is_vendored(path) for path in own)


def _is_frameworks(path: str) -> bool:
    return frameworks.of_library(os.path.basename(path)) is not None


def _is_intact(package: Package, paths: Sequence[str], environment: Environment) -> bool:
    own = {binary.location(environment) for binary in package.binaries}.intersection(paths)
    if not all(map(os.path.isfile, own)):
        return False
    if not package.conda_style:
        return as_installed(environment.distributions[package.name], own) == own
    listing = installed_record(environment, _conda_name(package)).get("paths_data") or {}
    hashes = {
        os.path.join(environment.prefix, entry["_path"]): entry.get("sha256_in_prefix") or entry.get("sha256")
        for entry in listing.get("paths") or ()
    }
    return all(hashes.get(path) == file_sha256(path) for path in own)


def _has_its_system_libraries(package: Package, world: World) -> bool:
    """Those that the libraries which it carries need, as OpenCV's Qt needs libGL."""
    own = {binary.name for binary in package.binaries}
    for binary in (binary for binary in package.binaries if binary.vendored):
        try:
            link = world.target.process().copy().check(binary.location(world.environment))
        except (ElfError, OSError):
            continue
        if any(missing.name not in own for missing in link.missing_libraries):
            return False
    return True


def _size(package: Package, environment: Environment) -> int:
    rows = [] if package.conda_style else environment.distributions[package.name].record()
    return sum(int(row[2]) for row in rows if len(row) > 2 and row[2].isdecimal())
