"""What is good enough. Every command goes by these three answers."""

from __future__ import annotations

from abi_pin.core import frameworks
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.examine.judge.verdict import Verdict


def is_problem(finding: Finding) -> bool:
    """Whether it is evidence against a package, and not a lack of evidence or of something in the machine."""
    if not finding.is_doubt:
        return finding.is_error
    is_excused = finding.facts & (Fact.NO_DRIVER | Fact.NO_SUPPLIER | Fact.OPTIONAL)
    return finding.kind is not Kind.NO_EVIDENCE and not is_excused


def problems(verdict: Verdict | None) -> list[Finding]:
    return list(filter(is_problem, verdict.reasons)) if verdict else []


def is_unproven(verdict: Verdict) -> bool:
    """Whether it has a framework's ABI to prove, and has not. What a lock's machine may have is no doubt."""
    doubts = [
        reason for reason in verdict.reasons if reason.is_doubt and Fact.NO_SUPPLIER not in reason.facts
    ]
    if not any(frameworks.get(name).needs_evidence for name in verdict.frameworks):
        return any(doubt.kind is not Kind.NO_EVIDENCE for doubt in doubts)
    return bool(doubts) or not any(reason.kind is Kind.EVIDENCE for reason in verdict.reasons)
