"""Checking one target: its verdict, a smoke test, and what it was built for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin import frameworks
from abi_pin.environment import normalize
from abi_pin.sources.packages import open_target
from abi_pin.verdicts import Host, Reason, Verdict, judge
from abi_pin.verdicts.verdict import Severity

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
            return Checked(target, with_history(with_loader(verdict, package, host), package, host))
        from abi_pin.diagnose.smoke import run_smoke

        outcome = run_smoke(package, verdict, host, smoke, timeout, progress)
        verdict = judge(package, host)  # What was recorded is now part of the evidence.
        return Checked(target, with_history(outcome.applied_to(verdict), package, host), outcome)


def with_history(verdict: Verdict, package: Package, host: Host) -> Verdict:
    """Add the recorded builds that it links against, where nothing else says what it was built for."""
    kinds = {reason.kind for reason in verdict.reasons if reason.severity == "error"}
    is_claimed = any(
        reason.severity == "note" and reason.kind == "framework-version" for reason in verdict.reasons
    )
    if (
        is_claimed
        or package.manifests
        or not kinds & {"framework-version", "cxx11-abi", "stale-build", "dependency-skew"}
    ):
        return verdict
    from abi_pin.verdicts import history

    counting = {binary.path for binary in verdict.binaries if binary.counts}
    for framework in map(frameworks.get, verdict.frameworks):
        lacking = (symbol for binary in verdict.binaries for symbol in binary.missing_symbols)
        binaries = (binary for binary in package.binaries if binary.path in counting)
        if any(map(framework.owns_symbol, lacking)) and (records := history.fitting(framework, binaries)):
            abi = host.abi(framework.name)
            if not (abi and any(record.label == abi.label for record in records)):
                detail = f"Of the recorded builds, it links against {history.span(records)}"
                verdict = verdict.with_reasons(Reason("note", "framework-version", detail))
    return verdict


def with_loader(verdict: Verdict, package: Package, host: Host) -> Verdict:
    """An installed abi-pin package also needs the variants that other distributions bring."""
    if package.kind != "installed" or not package.manifests:
        return verdict
    from abi_pin.diagnose import projects

    for project in projects.installed_projects(host.environment):
        for problem, is_wanted in (
            projects.unserved(project, host) if normalize(project.name) == package.name else ()
        ):
            severity: Severity = "error" if is_wanted else "warning"
            verdict = verdict.with_reasons(Reason(severity, problem.kind, problem.detail, problem.fix))
    return verdict
