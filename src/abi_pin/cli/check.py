"""`abi-pin check`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from abi_pin import api
from abi_pin.cli import output
from abi_pin.cli.options import machine_options, place_options
from abi_pin.core.inert import inert, quoted
from abi_pin.core.problems import Fact, Finding, Kind, Severity
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, UNPROVEN, Verdict
from abi_pin.examine.judge.verdict import counted

if TYPE_CHECKING:
    from abi_pin.commands.package_check import Whole

_OPTIONAL = (Kind.DEPENDENCY_SKEW, Kind.SYSTEM_RUNTIME)
"""A warning of these kinds is mostly of a library that this machine lacks, and the lock's need not."""
_HEADLINES = {
    COMPATIBLE: ("compatible with", "green"),
    UNPROVEN: ("unproven on", "yellow"),
    INCOMPATIBLE: ("incompatible with", "red"),
}


@click.command("check")
@click.argument("targets", nargs=-1, metavar="TARGET...")
@click.option("--requirement", "-r", multiple=True, metavar="FILE", help="A requirements file. Repeatable.")
@click.option(
    "--skip", multiple=True, metavar="NAME", help="Do not judge this package of a lock. Repeatable."
)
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
@place_options
@machine_options
@output.python_option
@output.common_options
def command(targets: tuple[str, ...], verbose: bool, as_json: bool, **flags: Any) -> int:
    """Say whether each target would load, and whether it was built for this ABI.

    A TARGET is a wheel, a conda package, a shared object, a folder or an installed name. With nothing
    installed, it may be uv.lock, pylock.toml, poetry.lock, or a requirement such as torchaudio==2.7.1.
    """
    result = api.check(*targets, progress=output.note, **flags)
    if as_json:
        output.emit_json(result.to_json())
    else:
        for each in result.targets:
            if each.whole is None:
                _render(each.verdict, verbose)
        for whole in result.wholes:
            _render_whole(
                whole, [each.verdict for each in result.targets if each.whole == whole.title], verbose
            )
    return int(not result.ok)


def _render_whole(whole: Whole, verdicts: Sequence[Verdict], verbose: bool) -> None:
    """A line for each package that fits. What they all assume, and the Fix that they share, come once."""
    output.say(inert(f"Checked {whole.title}: {counted(whole.packages, 'package')}"))
    assumed = [f"Assumed: {each.rstrip('.')}" for each in whole.assumptions]
    following = [] if verbose else _stopped_by_framework(verdicts)
    for verdict in (each for each in verdicts if each not in following):
        reasons = [each for each in verdict.reasons if each.detail not in assumed]
        if verdict.verdict == COMPATIBLE and not verbose:
            reasons = list(filter(_is_notable, reasons))
        if verdict.fix == whole.fix:
            reasons = [each._replace(fix=None) for each in reasons]
        _render(verdict._replace(reasons=tuple(reasons)), verbose)
    if following:
        titles = ", ".join(f"{each.name} {each.version}" for each in following)
        output.say(inert(f"Incompatible only because their framework is: {titles}"))
    if not verdicts:
        output.say("No judged package is a framework or needs one, and nothing speaks against any.")
    if whole.unread:
        output.say(
            inert(f"Not read, since they are built when they are installed: {', '.join(whole.unread)}")
        )
    for line in assumed:
        output.detail(line, indent="")
    if whole.fix:
        output.say(f"Fix: {whole.fix}", bold=True)
    if whole.choice:
        output.say(f"Your choice, since it changes the framework: {whole.choice}", bold=True)


def _stopped_by_framework(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Those that would only repeat what an earlier one says of its framework and the GPU."""
    told: set[str] = set()
    found = []
    for verdict in verdicts:
        errors = [each for each in verdict.reasons if each.is_error]
        if errors and all(each.detail in told for each in errors):
            found.append(verdict)
        told |= {each.detail for each in errors if Fact.OF_FRAMEWORK in each.facts}
    return found


def _is_notable(reason: Finding) -> bool:
    """Of a package that fits."""
    return reason.kind is Kind.ASSUMPTION or (
        reason.severity is Severity.WARNING and reason.kind not in _OPTIONAL
    )


def _render(verdict: Verdict, verbose: bool) -> None:
    words, colour = _HEADLINES[verdict.verdict]
    title = " ".join(map(quoted, filter(None, (verdict.name, verdict.version))))
    output.say(inert(f"{title}: {words} {verdict.against}"), fg=colour, bold=True)
    for reason in verdict.reasons:
        if verdict.verdict == INCOMPATIBLE and reason.severity is Severity.EVIDENCE and not verbose:
            continue
        prefix = "Warning: " if reason.severity is Severity.WARNING else ""
        output.detail(prefix + reason.detail)
    if verbose:
        _render_binaries(verdict)
    if verdict.fix:
        output.say(f"  Fix: {verdict.fix}", bold=True)


def _render_binaries(verdict: Verdict) -> None:
    from abi_pin.examine.judge.symbols import demangle

    for binary in verdict.binaries:
        state = "loads" if binary.loads else "does not load"
        if binary.built_for:
            state += f", built for {' or '.join(binary.built_for)}"
        output.say(inert(f"  {quoted(binary.path)}: {state}") + ("" if binary.counts else " (not used here)"))
        for name in (*binary.missing_libraries, *binary.missing_versions, *binary.missing_symbols):
            output.say(f"    lacks {demangle(name)}")
