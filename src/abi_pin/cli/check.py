"""`abi-pin check`."""

from __future__ import annotations

from typing import Any

import click

from abi_pin import api
from abi_pin.cli import output
from abi_pin.cli.options import machine_options
from abi_pin.core.inert import inert, quoted
from abi_pin.core.problems import Severity
from abi_pin.verdicts import COMPATIBLE, INCOMPATIBLE, UNPROVEN, Verdict

_HEADLINES = {
    COMPATIBLE: ("compatible with", "green"),
    UNPROVEN: ("unproven on", "yellow"),
    INCOMPATIBLE: ("incompatible with", "red"),
}


@click.command("check")
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option(
    "--against",
    metavar="BUILD",
    help="A recorded build, such as torch==2.7.1, in place of the installed one.",
)
@click.option("--strict", is_flag=True, help="Exit 1 on unproven too.")
@click.option(
    "--smoke", metavar="CODE", help="Also run this Python code against the target, and record the outcome."
)
@click.option(
    "--smoke-timeout",
    type=click.FloatRange(0, min_open=True),
    default=300,
    metavar="SECONDS",
    help="Default: 300.",
)
@click.option("--verbose", "-v", is_flag=True, help="List every binary, and all that it lacks.")
@machine_options
@output.python_option
@output.common_options
def command(targets: tuple[str, ...], verbose: bool, as_json: bool, **flags: Any) -> int:
    """Say whether each target would load, and whether it was built for this ABI.

    A TARGET is a wheel, a conda package, a shared object, a folder or an installed name.
    """
    result = api.check(*targets, progress=output.note, **flags)
    if as_json:
        output.emit_json(result.to_json())
    else:
        for each in result.targets:
            _render(each.verdict, verbose)
    return int(not result.ok)


def _render(verdict: Verdict, verbose: bool) -> None:
    words, colour = _HEADLINES[verdict.verdict]
    title = " ".join(map(quoted, filter(None, (verdict.name, verdict.version))))
    output.say(inert(f"{title}: {words} {verdict.against}"), fg=colour, bold=True)
    for reason in verdict.reasons:
        prefix = "Warning: " if reason.severity is Severity.WARNING else ""
        output.detail(prefix + reason.detail)
    if verbose:
        _render_binaries(verdict)
    if verdict.fix:
        output.say(f"  Fix: {verdict.fix}", bold=True)


def _render_binaries(verdict: Verdict) -> None:
    from abi_pin.verdicts.symbols import demangle

    for binary in verdict.binaries:
        state = "loads" if binary.loads else "does not load"
        if binary.built_for:
            state += f", built for {' or '.join(binary.built_for)}"
        output.say(inert(f"  {quoted(binary.path)}: {state}") + ("" if binary.counts else " (not used here)"))
        for name in (*binary.missing_libraries, *binary.missing_versions, *binary.missing_symbols):
            output.say(f"    lacks {demangle(name)}")
