"""What `doctor` found, and what it would do or did about it, as data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Fact, Finding, Kind, Verb
from abi_pin.examine.examination import Examination
from abi_pin.examine.judge import Verdict
from abi_pin.formats.report import report
from abi_pin.model.plan import Change
from abi_pin.model.world import World
from abi_pin.spell.speller import Speller


class PlanRow(NamedTuple):
    """One change of a plan."""

    action: str
    """A `Verb`, or `manual` for what only the user can do."""
    package: str
    installed: str | None
    version: str | None = None
    """The release that it gets. None for a removal, and while no index has been asked."""
    detail: str | None = None
    """The requirement, the path, the file or the command, where the rest does not say it all."""

    @classmethod
    def of(cls, change: Change) -> PlanRow:
        file = change.conda or (change.member and change.member.file)
        detail = without_credentials(change.wanted) if change.wanted != change.name else ""
        if file and change.verb is not Verb.REINSTALL:
            detail = file.filename
        return cls(change.verb.value, change.name, change.replaces, change.version, detail or None)

    @classmethod
    def of_project(cls, files: Sequence[str]) -> PlanRow:
        """For a manifest and its lock."""
        return cls(Verb.UPDATE.value, os.path.basename(files[1]), None, None, " and ".join(files))


class DoctorResult(NamedTuple):
    prefix: str
    frameworks: tuple[str, ...]
    """The titles of those that were found."""
    examined: tuple[Verdict, ...]
    projects: tuple[str, ...]
    """The abi-pin packages, whose variants are examined together."""
    problems: tuple[Finding, ...]
    """The `subject` of each is a package."""
    warnings: tuple[Finding, ...]
    assumptions: tuple[str, ...]
    plan: tuple[PlanRow, ...] = ()
    applied: bool = False
    """The plan was carried out, and all else here is of the examination after that."""
    repaired: tuple[Finding, ...] = ()
    """The problems that are gone."""
    obstacles: tuple[Finding, ...] = ()
    """Why the plan leaves a problem. The `fix` of each is what to try next."""
    choices: tuple[Finding, ...] = ()
    """Where only another framework would help. The `fix` of each changes it, and is never run."""
    imported: int | None = None
    """How many packages imported well, if that was asked for."""
    ran: str | None = None
    """The user's statement."""
    is_by_hand: bool = False
    """Whether only the user can carry the plan out."""

    @classmethod
    def of(cls, found: Examination, world: World) -> DoctorResult:
        recorded = {build.name for build in world.stand_ins.values()}
        examined = tuple(verdict for verdict in found.verdicts if verdict.name not in recorded)
        warnings = Speller(world.target).filled(finding for finding in found.findings if not finding.is_error)
        result = cls(
            world.environment.prefix,
            tuple(found.frameworks),
            examined,
            tuple(found.projects),
            (),
            warnings,
            tuple(found.assumptions),
            is_by_hand=world.platform.is_windows,
        )
        return result.with_problems(world, *found.problems)._replace(choices=tuple(_choices(found, world)))

    @property
    def ok(self) -> bool:
        return not self.problems

    def with_problems(self, world: World, *problems: Finding) -> DoctorResult:
        """Return it with these in place of its own, and their plan as far as no index is needed."""
        problems = Speller(world.target).filled(problems)
        return self._replace(problems=problems, plan=outline(problems, world))

    def to_json(self) -> dict[str, Any]:
        return report(
            frameworks=self.frameworks,
            examined=[{"name": v.name, "version": v.version, "verdict": v.verdict} for v in self.examined],
            problems=described(self.problems),
            warnings=described(self.warnings),
            assumptions=self.assumptions,
            plan=[row._asdict() for row in self.plan],
            applied=self.applied,
            repaired=described(self.repaired),
            obstacles=described(self.obstacles),
            choices=described(self.choices),
            imported=self.imported,
        )


def described(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [
        {"package": finding.subject, "kind": finding.kind.value, "detail": finding.detail, "fix": finding.fix}
        for finding in findings
    ]


def outline(problems: Iterable[Finding], world: World) -> tuple[PlanRow, ...]:
    rows: dict[object, PlanRow] = {}
    for problem in problems:
        if problem.is_curable:
            rows |= {step: PlanRow.of(world.change_for(step)) for step in problem.remedy}
        elif problem.fix:
            rows.setdefault(
                problem.fix,
                PlanRow("manual", problem.subject, world.version_of(problem.subject), None, problem.fix),
            )
    return tuple(rows.values())


def _choices(found: Examination, world: World) -> Iterator[Finding]:
    """Yield one for each installed framework that does not fit the GPU or the driver."""
    misfits = {problem.subject for problem in found.problems if Fact.OF_FRAMEWORK in problem.facts}
    if not misfits or world.stand_ins:
        return
    from abi_pin.commands.next_steps import choice_for_gpu

    for abi in world.target.imported_abis:
        if command := abi.distribution in misfits and choice_for_gpu(abi, world):
            choice = Finding.error(Kind.EXCLUDED, f"Another build of {abi.name} would run")
            yield choice._replace(fix=command).about(abi.distribution)
