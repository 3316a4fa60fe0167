"""Examining a whole world."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from abi_pin.core import inert
from abi_pin.core.problems import Fact, Finding, Kind, Severity
from abi_pin.examine import rule
from abi_pin.examine.judge import Verdict, gpu_fit
from abi_pin.examine.members import verdict_on
from abi_pin.examine.shared_libraries import shared_libraries
from abi_pin.model.member import State
from abi_pin.model.world import World


class Examination(NamedTuple):
    verdicts: Sequence[Verdict]
    findings: Sequence[Finding]
    """Each problem is an error, and the rest are warnings. The `subject` of each is a package."""
    assumptions: Sequence[str] = ()
    frameworks: Sequence[str] = ()
    """The titles of those that were found."""
    projects: Sequence[str] = ()
    """The abi-pin packages, whose variants are examined together."""

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_error]


def examine(world: World, *, asked: Collection[str] = (), folder: str | None = None) -> Examination:
    """Return all that is wrong with `world`, for a program that is started in `folder`.

    The `asked` members get a verdict even if there is nothing in them to judge.
    """
    found = Examination([], [])
    if world.is_environment:
        from abi_pin.examine.installed.installation import Installation

        installation = Installation(world)
        installation.examine(folder)
        findings = [each for group in installation.groups for each in _by_kind(*group)]
        found = Examination(installation.verdicts, findings, (), installation.titles, installation.projects)
    verdicts, findings = list(found.verdicts), list(found.findings)
    clashes = [] if world.is_environment else list(shared_libraries(world))
    for member in (member for member in world.members.values() if member.state is not State.INSTALLED):
        own = [clash.about("") for clash in clashes if clash.subject == member.name]
        verdict = verdict_on(member, world, is_asked=member.name in asked or bool(own))
        if verdict is None:
            continue
        verdicts.append(verdict.with_reasons(*own))
        problems = rule.problems(verdicts[-1])
        if not member.stands_in_for:  # What is wrong with a framework is told once.
            problems = [problem for problem in problems if Fact.OF_FRAMEWORK not in problem.facts]
        findings += _by_kind(member.name, problems, verdict.lacking, [member.name])
    reasons = [*findings, *(reason for verdict in verdicts for reason in verdict.reasons)]
    of_machine = [
        each
        for each in gpu_fit.assumed(world.platform)
        if any(each.detail == said.detail for said in reasons)
    ]
    assumptions = [
        *world.target.assumptions,
        *(each.detail.removeprefix("Assumed: ") + "." for each in of_machine),
    ]
    findings = [finding for finding in findings if finding.kind is not Kind.ASSUMPTION]
    return found._replace(verdicts=verdicts, findings=findings, assumptions=assumptions)


def _by_kind(
    package: str,
    reasons: Sequence[Finding],
    lacking: frozenset[str] = frozenset(),
    modules: Iterable[str] = (),
) -> Iterator[Finding]:
    """Yield one finding for each kind. It is an error if any of the reasons is a problem."""
    for kind in dict.fromkeys(reason.kind for reason in reasons):
        same = [reason for reason in reasons if reason.kind is kind]
        severity = Severity.ERROR if any(map(rule.is_problem, same)) else Severity.WARNING
        first = next((reason for reason in same if reason.remedy), same[0])
        merged = first._replace(severity=severity, detail=inert.lines(*(reason.detail for reason in same)))
        yield merged._replace(lacking=lacking or first.lacking).about(package, modules or first.modules)
