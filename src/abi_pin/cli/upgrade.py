"""`abi-pin upgrade`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from abi_pin import api
from abi_pin.cli import output, plans
from abi_pin.cli.options import choosing_options, gpu_options, no_import_option
from abi_pin.commands.upgrade import UpgradeResult
from abi_pin.core.inert import inert, quoted
from abi_pin.core.problems import Kind


@click.command("upgrade")
@click.argument("requirement", required=False)
@click.option("--yes", "-y", is_flag=True, help="Carry the plan out, and do not ask.")
@choosing_options
@no_import_option
@gpu_options
@output.python_option
@output.common_options
def command(requirement: str | None, as_json: bool, **options: Any) -> int:
    """Move to the newest framework that this GPU, the driver and every installed extension can follow.

    REQUIREMENT, such as "torch<2.8", limits it. All is one transaction, and a guard moves along.
    """
    shown: list[UpgradeResult] = []

    def confirm(proposal: UpgradeResult) -> bool:
        shown.append(proposal)
        # With --json the report has stdout to itself.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            plans.show(proposal.plan, "Plan:")
            _show_remarks(proposal)
        return options["yes"] or plans.ask()

    result = api.upgrade(requirement, confirm=confirm, progress=output.note, **options)
    if as_json:
        output.emit_json(result.to_json())
    elif result.applied:
        _show_remarks(
            result._replace(blockers=(), warnings=tuple(set(result.warnings) - set(shown[-1].warnings)))
        )
        output.say(f"Upgraded {result.installed} to {result.chosen} in {result.prefix}.", bold=True)
    elif result.command:
        plans.show(result.plan, "Plan:")
        _show_remarks(result)
        output.say(f"abi-pin changes an environment only on Linux. To carry this out: {result.command}")
    elif shown:
        output.say("Nothing was changed. Add --yes to carry the plan out.", bold=True)
    else:
        _show_remarks(result)
        why = "nothing else will do" if result.blockers else "there is no newer one to take"
        output.say(f"{result.installed} stays in {result.prefix}: {why}.", bold=True)
    return int(not result.ok)


def _show_remarks(result: UpgradeResult) -> None:
    for warning in result.warnings:
        is_assumed = warning.kind is Kind.ASSUMPTION
        output.detail(warning.detail if is_assumed else f"Warning: {warning.subject}: {warning.headline}", "")
        if warning.fix:
            output.say(f"  Fix: {warning.fix}")
    for blocker in result.blockers:
        output.say(inert(f"A newer one is blocked by {quoted(blocker.subject)}:"), fg="yellow", bold=True)
        output.detail(blocker.detail)
        if blocker.fix:
            output.say(f"  Fix: {blocker.fix}")
