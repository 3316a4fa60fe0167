"""Checking one target: its verdict, a smoke test, and what it was built for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin import frameworks
from abi_pin.sources.packages import open_target
from abi_pin.verdicts import INCOMPATIBLE, Host, Reason, Verdict, judge

if TYPE_CHECKING:
    from abi_pin.diagnose.smoke import Smoke
    from abi_pin.processes import Progress
    from abi_pin.sources.package import Package


class Checked(NamedTuple):
    target: str
    verdict: Verdict
    smoke: Smoke | None = None

    def to_json(self) -> dict[str, Any]:
        return {"target": self.target, **self.verdict.to_json(), "smoke": self.smoke and self.smoke._asdict()}


def check(target: str, host: Host, *, smoke: str | None, timeout: float, progress: Progress) -> Checked:
    with open_target(target, host.environment) as package:
        verdict = judge(package, host)
        if smoke is None:
            return Checked(target, with_history(verdict, package, host))
        from abi_pin.diagnose.smoke import run_smoke

        outcome = run_smoke(package, verdict, host, smoke, timeout, progress)
        verdict = judge(package, host)  # What was recorded is now part of the evidence.
        return Checked(target, with_history(outcome.applied_to(verdict), package, host), outcome)


def with_history(verdict: Verdict, package: Package, host: Host) -> Verdict:
    """Add which recorded builds export all that it needs, where nothing else says what it was built for."""
    kinds = {reason.kind for reason in verdict.reasons if reason.severity == "error"}
    claimed = any(
        reason.severity == "note" and reason.kind == "framework-version" for reason in verdict.reasons
    )
    if (
        verdict.verdict != INCOMPATIBLE
        or claimed
        or package.manifests
        or kinds <= {"cuda-mismatch", "python-abi"}
    ):
        return verdict
    from abi_pin.verdicts.history import exporting, span

    counting = {binary.path for binary in verdict.binaries if binary.counts and binary.frameworks}
    binaries = [binary for binary in package.binaries if binary.path in counting]
    lacking = {symbol for binary in verdict.binaries if binary.counts for symbol in binary.missing_symbols}
    for framework in map(frameworks.get, verdict.frameworks):
        own = [name for binary in binaries for name in binary.imports_from(framework)]
        missing = lacking.intersection(own)
        # What it has now and finds nowhere in a record comes from its own libraries.
        if missing and (records := exporting(framework, sorted(missing), also=own)):
            detail = f"It links against {span(records)}, of the builds that are recorded"
            verdict = verdict.with_reasons(Reason("note", "framework-version", detail))
    return verdict
