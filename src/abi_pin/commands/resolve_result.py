"""What the resolver decided, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin.core.problems import Fact, Finding
from abi_pin.formats.report import report

if TYPE_CHECKING:
    from abi_pin.indexes.index import IndexFile
    from abi_pin.model.variants import Action
    from abi_pin.solve.advice import Relaxation


class Part(NamedTuple):
    """The decision for one component of an abi-pin package."""

    component: str
    action: Action
    variant: str | None


class BuildTools(NamedTuple):
    """What a build would use."""

    summary: str
    compiler: str
    cuda: str | None
    """The toolkit's version."""
    cuda_home: str | None
    gpu_architectures: tuple[str, ...]


class Resolution(NamedTuple):
    name: str
    version: str | None
    action: Action
    variant: str | None
    reason: str
    rejected: Sequence[Finding] = ()
    """The `subject` of each is a candidate."""
    file: str | None = None
    components: Sequence[Part] = ()
    would_work_with: Sequence[str] = ()
    """When nothing fits: the framework versions that some release does fit, such as `torch 2.3`."""
    fix: str | None = None
    choice: str | None = None
    """The command that would help by changing the framework, which is for the user alone to decide."""
    replaces: str | None = None
    """The installed version, where it does not stay."""
    replaced_for: str | None = None
    """The requirement that the installed version does not meet, with whose it is."""
    assumed: str | None = None
    """For a framework that has no record: the release whose record stood in, such as `torch 2.7.1`."""
    relax: Sequence[Relaxation] = ()
    """When the requirements conflict. Any one of these is enough."""
    build: BuildTools | None = None
    """In a dry run, where something would be compiled."""
    prebuilt: str | None = None
    """The command that looks on the project's own page of wheels, which may save a build."""

    def to_json(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "rejected": [
                {
                    "candidate": finding.subject,
                    "reason": finding.detail,
                    "examined": Fact.UNEXAMINED not in finding.facts,
                }
                for finding in self.rejected
            ],
            "would_work_with": list(self.would_work_with),
            "components": [part._asdict() for part in self.components],
            "relax": [relaxation._asdict() for relaxation in self.relax],
            "build": self.build
            and {**self.build._asdict(), "gpu_architectures": list(self.build.gpu_architectures)},
        }


class ResolveResult(NamedTuple):
    resolutions: Sequence[Resolution]
    """One for each thing that was asked for."""
    dependencies: Sequence[Resolution] = ()
    """What those need that is not installed."""
    installed: bool = False
    warnings: Sequence[Finding] = ()
    """The `subject` of each is a package."""
    files: Sequence[IndexFile] = ()
    """The wheels and sdists that were chosen, dependencies included. They are not in the JSON."""
    unasked: Sequence[str] = ()
    """The frameworks that were chosen, and that an install would need named. They are not in the JSON."""
    assumptions: Sequence[str] = ()
    command: str | None = None
    """For Windows, what carries it out."""

    @property
    def ok(self) -> bool:
        return all(row.action != "none" for row in self.resolutions)

    def to_json(self) -> dict[str, Any]:
        return report(
            resolutions=[row.to_json() for row in self.resolutions],
            dependencies=[row.to_json() for row in self.dependencies],
            installed=self.installed,
            command=self.command,
            assumptions=list(self.assumptions),
            warnings=[
                {"package": warning.subject, "kind": warning.kind, "detail": warning.detail}
                for warning in self.warnings
            ],
        )
