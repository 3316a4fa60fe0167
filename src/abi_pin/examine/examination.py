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
from abi_pin.model.member import Member, State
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
    installed = _on_the_disk(world, folder) if world.is_environment else Examination([], [])
    verdicts, findings = list(installed.verdicts), list(installed.findings)
    for member, verdict in _verdicts_on_the_rest(world, asked):
        verdicts.append(verdict)
        problems = rule.problems(verdict)
        if not member.stands_in_for:  # What is wrong with a framework is told once.
            problems = [problem for problem in problems if Fact.OF_FRAMEWORK not in problem.facts]
        findings += _by_kind(member.name, problems, verdict.lacking, [member.name])
    said = {finding.detail for finding in findings}
    said |= {reason.detail for verdict in verdicts for reason in verdict.reasons}
    assumptions = list(world.target.assumptions)
    for assumed in gpu_fit.assumed(world.platform):
        if assumed.detail in said:
            assumptions.append(f"{assumed.detail.removeprefix('Assumed: ')}.")
    findings = [finding for finding in findings if finding.kind is not Kind.ASSUMPTION]
    return installed._replace(verdicts=verdicts, findings=findings, assumptions=assumptions)


def _on_the_disk(world: World, folder: str | None) -> Examination:
    from abi_pin.examine.installed.installation import Installation

    installation = Installation(world)
    installation.examine(folder)
    findings = [finding for group in installation.groups for finding in _by_kind(*group)]
    return Examination(installation.verdicts, findings, (), installation.titles, installation.projects)


def _verdicts_on_the_rest(world: World, asked: Collection[str]) -> Iterator[tuple[Member, Verdict]]:
    clashes = [] if world.is_environment else list(shared_libraries(world))
    for name, member in world.members.items():
        if member.state is State.INSTALLED:
            continue
        own = [clash.about("") for clash in clashes if clash.subject == name]
        if verdict := verdict_on(member, world, is_asked=name in asked or bool(own)):
            is_only_fault = own and not rule.problems(verdict)
            against = "another package" if is_only_fault else verdict.against
            yield member, verdict.with_reasons(*own)._replace(against=against)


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
