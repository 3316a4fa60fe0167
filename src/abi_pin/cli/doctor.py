"""`abi-pin doctor`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from itertools import groupby
from typing import Any

import click

from abi_pin import api
from abi_pin.cli import output, plans
from abi_pin.cli.options import channel_option, choosing_options, gpu_options
from abi_pin.commands.doctor_result import DoctorResult
from abi_pin.core.commands import command_line
from abi_pin.core.inert import inert, quoted
from abi_pin.examine.judge.verdict import counted, listed


@click.command("doctor")
@click.option(
    "--with",
    "build",
    metavar="BUILD",
    help="What would break with this recorded build, such as torch==2.14.1.",
)
@click.option("--pin", metavar="FILE", help="Also report how the environment has drifted from this pin file.")
@click.option("--import", "import_", is_flag=True, help="Also import the packages, each in a subprocess.")
@click.option("--run", metavar="STATEMENT", help="Also run this line of Python. --fix repairs until it runs.")
@click.option("--fix", is_flag=True, help="Show one plan for all the problems, ask, and carry it out.")
@click.option("--yes", "-y", is_flag=True, help="With --fix, do not ask.")
@click.option("--verbose", "-v", is_flag=True, help="With --with, give every reason and its symbols.")
@choosing_options
@channel_option
@gpu_options
@output.python_option
@output.common_options
def command(build: str | None, verbose: bool, as_json: bool, **options: Any) -> int:
    """Find what is broken in an environment, and repair it."""
    shown: list[DoctorResult] = []

    def confirm(proposal: DoctorResult) -> bool:
        shown.append(proposal)
        # With --json the report has stdout to itself.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            if len(shown) == 1:
                _render_findings(proposal, with_fixes=False)
            plans.show(proposal.plan, "Plan:")
            _render_left(proposal)
        return options["yes"] or plans.ask()

    report = api.doctor(with_=build, confirm=confirm, progress=output.note, **options)
    if as_json:
        output.emit_json(report.to_json())
    elif shown and not report.applied and report.plan == shown[-1].plan:
        output.say("Nothing was changed. Add --yes to carry the plan out.", bold=True)
    else:
        if report.applied:
            plans.show([row for row in report.plan if row.action != "manual"], "Done:")
        _render_findings(report, with_fixes=True, is_brief=bool(build) and not verbose)
        _render_left(report)
        _render_summary(report, "with" if build else "examined")
        if report.ok and not (build or options["import_"] or options["run"]):
            output.say("No import was run. To run them, add --import, or --run with your own line of Python.")
        if not (options["fix"] or build or report.is_by_hand) and any(
            row.action != "manual" for row in report.plan
        ):
            repair = command_line(["abi-pin", *sys.argv[1:], "--fix"])
            output.say(f"To repair all that it can, after showing you the plan: {repair}")
    return int(not report.ok)


def _render_findings(report: DoctorResult, *, with_fixes: bool, is_brief: bool = False) -> None:
    # Where the repair has tried a Fix and it found nothing, what stood in its way takes its place.
    tried = {obstacle.subject for obstacle in report.obstacles}
    for reasons, prefix, colour in ((report.problems, "", "red"), (report.warnings, "Warning: ", "yellow")):
        for (package, fix), group in groupby(reasons, lambda reason: (reason.subject, reason.fix)):
            same = list(group)
            kinds = ", ".join(dict.fromkeys(finding.kind for finding in same))
            output.say(inert(f"{prefix}{quoted(package)}: {kinds}"), fg=colour, bold=True)
            for text in [same[0].headline] if is_brief else [reason.detail for reason in same]:
                output.detail(text)
            if fix and with_fixes and package not in tried:
                output.say(f"  Fix: {fix}")
            if reasons is report.problems and package not in tried:
                _render_choices(report, package)


def _render_choices(report: DoctorResult, package: str) -> None:
    for choice in report.choices:
        if choice.subject == package:
            output.say(f"  Your choice, since it changes the framework: {choice.fix}")


def _render_left(report: DoctorResult) -> None:
    for obstacle in report.obstacles:
        output.say(inert(f"Cannot repair {quoted(obstacle.subject)}:"), fg="red", bold=True)
        output.detail(obstacle.detail)
        if obstacle.fix:
            output.say(f"  Fix: {obstacle.fix}")
        _render_choices(report, obstacle.subject)


def _render_summary(report: DoctorResult, verb: str) -> None:
    for assumption in report.assumptions:
        output.say(f"Assumed: {assumption}")
    found = counted(len(report.problems), "problem") if report.problems else "No problem"
    packages = counted(len(report.examined) + len(report.projects), "package")
    scope = f"{listed(report.frameworks, 6) or 'no framework'}, and {packages}"
    scope += f"; imported {report.imported}" if report.imported is not None else ""
    scope += "; ran the statement" if report.ran else ""
    output.say(f"{found} in {report.prefix}: {verb} {scope}.", bold=True)
