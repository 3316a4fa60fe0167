"""The link check's view of an environment: its frameworks, and the process that has imported them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from . import frameworks
from .environment import Environment
from .frameworks import ABI
from .link import Process


class StandIn(NamedTuple):
    """A build of a framework that is not installed, in place of any that is."""

    abi: ABI
    record: Any = None
    """Its `database.Record`. A framework that has no libraries has none, and no process."""
    process: Process | None = None
    assumptions: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    """The libraries that its import would not find."""


class Target:
    """It keeps what it has read, so judge many packages against one, and make another after an install."""

    def __init__(self, environment: Environment, stand_ins: Mapping[str, StandIn] | None = None) -> None:
        self.environment = environment
        self.platform = environment.platform
        self._recorded = {name: build for name, build in (stand_ins or {}).items() if build.record}
        self._abis = {name: [build.abi] for name, build in (stand_ins or {}).items()}
        self._processes: dict[frozenset[str], Process] = {}
        self._build_ids: dict[ABI, dict[str, str | None]] = {}
        self._extras: dict[ABI, dict[str, str | None]] = {}
        self.gpu_code: dict[ABI, Any] = {}  # What `gpu_fit` has read.

    def abis(self, framework: str) -> list[ABI]:
        if framework not in self._abis:
            self._abis[framework] = frameworks.get(framework).builds_in(self.environment)
        return self._abis[framework]

    def abi(self, framework: str) -> ABI | None:
        return next(iter(self.abis(framework)), None)

    def forget(self, framework: str) -> None:
        """Go on as if it were not installed, once it has proved to be damaged."""
        self._abis[framework] = []

    @property
    def every_abi(self) -> list[ABI]:
        return [abi for name in frameworks.NAMES for abi in self.abis(name)]

    @property
    def importable(self) -> list[str]:
        """The frameworks here that are Python packages."""
        return [
            framework.name
            for framework in frameworks.every()
            if framework.is_imported and self.abis(framework.name)
        ]

    @property
    def imported_abis(self) -> list[ABI]:
        return [self.abis(name)[0] for name in self.importable]

    @property
    def recorded_title(self) -> str | None:
        """The build that a record stands in for, if there is one."""
        for build in self._recorded.values():
            return str(build.record.title) if build.abi.version == build.record.version else build.abi.title
        return None

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(text for build in self._recorded.values() for text in build.assumptions)

    def process(self, imported: Iterable[str] = ()) -> Process:
        """The model of the interpreter after it has imported these frameworks. Copy it to change it."""
        imported = list(imported)
        names = frozenset(name for name in imported if self.abis(name) and not self.is_recorded(name))
        for name in (*imported, *self._recorded):
            if self.is_recorded(name):  # Its process has imported it already.
                return self._loading(names, self._recorded[name].process, name)
        return self._loading(names, self.process() if names else None)

    def _loading(self, names: frozenset[str], base: Process | None, *recorded: str) -> Process:
        key = names.union(recorded)
        if key not in self._processes:
            process = base.copy() if base else frameworks.process_with(self.environment, [])
            for name in sorted(
                (name for name in names if self.abis(name)[0].libraries), key=frameworks.NAMES.index
            ):
                frameworks.get(name).load(self.abis(name)[0], process)
            self._processes[key] = process
        return self._processes[key]

    def process_using(self, abi: ABI | None) -> Process:
        """A new model of an interpreter that has this one of the builds loaded."""
        if abi is None or abi == self.abi(abi.name):
            return self.process([abi.name] if abi else []).copy()
        process = self.process().copy()
        frameworks.get(abi.name).load(abi, process)
        return process

    def is_recorded(self, framework: str) -> bool:
        return framework in self._recorded

    def record_of(self, framework: str) -> Any:
        """The `database.Record` that stands in for it, or None."""
        return self._recorded[framework].record if self.is_recorded(framework) else None

    def absent_for(self, framework: str) -> tuple[str, ...]:
        return self._recorded[framework].absent if self.is_recorded(framework) else ()

    def build_ids(self, abi: ABI) -> dict[str, str | None]:
        from .frameworks.details import build_ids

        if abi not in self._build_ids:
            record = self.record_of(abi.name)
            self._build_ids[abi] = record.build_ids_in(self.environment) if record else build_ids(abi)
        return self._build_ids[abi]

    def extras(self, abi: ABI) -> dict[str, str | None]:
        if abi not in self._extras:
            record = self.record_of(abi.name)
            self._extras[abi] = record.extras if record else frameworks.get(abi.name).extras(abi)
        return self._extras[abi]
