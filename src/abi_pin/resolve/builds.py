"""A build of a framework that is not installed, and the target that several of them make."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.link import Process
from abi_pin.core.target import Target

if TYPE_CHECKING:
    from abi_pin.database.record import Record
    from abi_pin.indexes.index import IndexFile


class Build(NamedTuple):
    framework: Framework
    name: str
    """The distribution's."""
    version: str
    record: Record | None
    """None for a framework that has no libraries."""
    file: IndexFile | None
    """None where `--against` names a build that no index has."""

    @classmethod
    def recorded_in(cls, target: Target) -> Build:
        """The one that `--against` has put there, with no file."""
        abi = next(abi for abi in target.imported_abis if target.is_recorded(abi.name))
        framework = frameworks.get(abi.name)
        name = normalize(abi.distribution) if abi.origin == "pip" else framework.distributions[0]
        return cls(framework, name, abi.version, target.record_of(abi.name), None)

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_assumed(self) -> bool:
        """Whether the record is of another release."""
        return self.record is not None and (self.record.version != self.version or self.is_borrowed)

    @property
    def is_borrowed(self) -> bool:
        """Whether the record is of another flavour, whose accelerator says nothing of this one's."""
        return (
            self.record is not None and self.record.origin == "pip" and self.record.distribution != self.name
        )

    @property
    def label(self) -> str | None:
        return self.record.label if self.record and not self.is_borrowed else None


class StackTarget(Target):
    """`environment` as it would be with these builds. A binary is linked against the first that it names."""

    def __init__(self, environment: Environment, builds: Iterable[Build]) -> None:
        super().__init__(environment)
        self._parts: dict[str, Target] = {}
        for build in builds:
            name = build.framework.name
            if build.record is None:
                series, machine = minor_series(build.version), self.machine.architecture
                self._abis[name] = [
                    ABI(name, build.version, series, None, "any", machine, "pip", build.name, "", ())
                ]
                continue
            from abi_pin.verdicts.recorded_target import RecordedTarget

            self._parts[name] = part = RecordedTarget(environment, build.record, build.version)
            self._abis[name] = part.abis(name)
            self.recorded_title = self.recorded_title or part.recorded_title
            self.assumptions += part.assumptions

    def process(self, imported: Iterable[str] = ()) -> Process:
        names = list(imported)
        if part := next((self._parts[name] for name in (*names, *self._parts) if name in self._parts), None):
            return part.process(names)
        return super().process(names)

    def is_recorded(self, framework: str) -> bool:
        return framework in self._parts

    def record_of(self, framework: str) -> Any:
        return self._parts[framework].record_of(framework) if framework in self._parts else None

    def build_ids(self, abi: ABI) -> dict[str, str | None]:
        return self._parts[abi.name].build_ids(abi) if abi.name in self._parts else super().build_ids(abi)

    def extras(self, abi: ABI) -> dict[str, str | None]:
        return self._parts[abi.name].extras(abi) if abi.name in self._parts else super().extras(abi)
