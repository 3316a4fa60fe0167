"""A target in which a recorded build stands in for the installed framework."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from abi_pin.core.environment import Environment
from abi_pin.core.frameworks import ABI
from abi_pin.core.target import Target

if TYPE_CHECKING:
    from abi_pin.database.record import Record


class RecordedTarget(Target):
    """`environment` as it would be with this build in place of whichever it has."""

    def __init__(self, environment: Environment, record: Record, version: str | None = None) -> None:
        """`version` is that of a release for which `catalog.for_release` gave this record."""
        super().__init__(environment)
        self._record = record
        laid = record.lay_over(environment)
        abi = laid.abi._replace(version=version or record.version)
        self._abis[record.name] = [abi]
        self._processes[frozenset()] = laid.process
        self.recorded_title = record.title
        self.assumptions = tuple(laid.assumptions)
        if abi.version != record.version:
            self.recorded_title = abi.title
            self.assumptions += (f"{abi.title} has no record, and is as {record.title} is.",)

    def record_of(self, framework: str) -> Record | None:
        return self._record if self.is_recorded(framework) else None

    def is_recorded(self, framework: str) -> bool:
        return self._record.name == framework

    def build_ids(self, abi: ABI) -> dict[str, str | None]:
        if self.is_recorded(abi.name) and abi not in self._build_ids:
            self._build_ids[abi] = self._record.build_ids_in(self.environment)
        return super().build_ids(abi)

    def extras(self, abi: ABI) -> dict[str, str | None]:
        return self._record.extras if self.is_recorded(abi.name) else super().extras(abi)


def target_of(environment: Environment, build: str | None = None) -> Target:
    """With a `build` such as `torch==2.7.1`, its record stands in for that framework."""
    if not build:
        return Target(environment)
    from abi_pin.database import catalog

    if environment.is_imagined:
        environment.options += ("--against", build)
    origin = "conda" if environment.is_conda else "pip"
    architecture = environment.machine.architecture
    release = re.fullmatch(r"\s*([\w.-]+)\s*==\s*(\d+\.\d+\.\d+)\s*", build)
    if release and not catalog.matching(build):
        record = catalog.for_release(release[1], release[2], architecture, origin)
        if record is not None:
            return RecordedTarget(environment, record, release[2])
    return RecordedTarget(environment, catalog.find(build, origin, architecture))
