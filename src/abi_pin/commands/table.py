"""Which releases of the known extensions fit which builds of their frameworks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import WINDOWS, Platform
from abi_pin.database import extensions
from abi_pin.database.record import Record
from abi_pin.examine import known_releases, worlds
from abi_pin.examine.elsewhere import imagined
from abi_pin.examine.known_releases import Fit
from abi_pin.model.world import Basis, World

PLATFORM = Platform("x86_64", "2.40.0", "3.11.0")
"""No machine spells its glibc so. Stand-ins thus answer for the system, whichever makes the table."""
ON_WINDOWS = Platform(WINDOWS, "none", "3.11.0")


class Cell(NamedTuple):
    fits: Sequence[Fit]
    """Of every known release, the oldest first."""

    @property
    def admitted(self) -> list[Fit]:
        return known_releases.admitted(self.fits)


class Section(NamedTuple):
    """One framework's part of the table."""

    framework: str
    builds: Sequence[Record]
    """The newest is first."""
    projects: dict[str, list[Cell]]
    """By name, a cell for each build."""


def tabulate(names: Sequence[str], records: Sequence[Record], platform: Platform = PLATFORM) -> list[Section]:
    """With no `names`, of all the known projects."""
    is_named, machine = bool(names), platform.architecture
    names = list(dict.fromkeys(map(normalize, names))) or extensions.names(machine)
    for name in names:
        if name not in extensions.names(machine):
            every = ", ".join(extensions.names(machine))
            raise InputError(
                f"{name} is not among the known projects, which are {every}", "abi-pin db matrix WHEEL"
            )
    projects = list(filter(None, (extensions.project(name, machine) for name in names)))
    sections = []
    for framework in sorted({project.framework for project in projects}, reverse=True):
        builds = [build for build in records if (build.name, build.machine) == (framework, machine)]
        builds.sort(key=lambda record: (record.origin == "pip", numbers(record.version)), reverse=True)
        known = known_releases.shipped(framework, platform)
        cells: dict[str, list[Cell]] = {
            project.name: [] for project in projects if project.framework == framework
        }
        for record in builds:
            world = world_of(record)
            for name, row in cells.items():
                row.append(Cell(known_releases.fits(known[name], world)))
        if not is_named:  # Those that serve the most builds come first.
            cells = dict(sorted(cells.items(), key=lambda item: sum(not cell.admitted for cell in item[1])))
        if builds:
            sections.append(Section(framework, builds, cells))
    return sections


def world_of(record: Record) -> World:
    """Return one with this build and nothing else."""
    platform = ON_WINDOWS if record.machine == WINDOWS else PLATFORM
    return World(imagined(Environment.current(), platform), [worlds.member_of(record)], Basis.LOCK)
