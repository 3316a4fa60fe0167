"""`abi-pin check`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from abi_pin import api
from abi_pin.cli import output
from abi_pin.cli.options import machine_options, place_options
from abi_pin.core import frameworks
from abi_pin.core.inert import inert, quoted
from abi_pin.core.problems import Fact, Finding, Kind, Severity
from abi_pin.examine import rule
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, UNPROVEN, Verdict
from abi_pin.examine.judge.verdict import counted, listed

if TYPE_CHECKING:
    from abi_pin.commands.package_check import Checked, CheckResult

_OPTIONAL = (Kind.DEPENDENCY_SKEW, Kind.SYSTEM_RUNTIME)
"""A warning of these kinds is mostly of a library that this machine lacks, and the lock's need not."""
_HEADLINES = {
    COMPATIBLE: ("compatible with", "green"),
    UNPROVEN: ("unproven on", "yellow"),
    INCOMPATIBLE: ("incompatible with", "red"),
}


@click.command("check")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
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
    """Say whether a project, a lock or a package would load.

    With no TARGET, it takes the project here: its lock, or else its requirements. Nothing need be installed.
    A TARGET is a project's folder, a lock, a requirement such as torchaudio==2.7.1, a wheel, a conda
    package, a shared object, a folder of binaries or an installed name.
    """
    result = api.check(*targets, progress=output.note, **flags)
    if as_json:
        output.emit_json(result.to_json())
    else:
        for row in result.targets:
            if row.whole is None:
                _render(row.verdict, verbose)
        if result.wholes:
            _render_wholes(result, verbose)
    return int(not result.ok)


def _render_wholes(result: CheckResult, verbose: bool) -> None:
    """What fits is a count, and what matters comes last: the problems, the verdict and the Fix."""
    rows = _distinct_rows(result)
    verdicts = [row.verdict for row in rows]
    assumed = _render_scope(result, verdicts)
    fixes = dict.fromkeys(whole.fix for whole in result.wholes if whole.fix)
    following = [] if verbose else _stopped_by_framework(verdicts)
    for row in rows:
        verdict = row.verdict
        reasons = [reason for reason in verdict.reasons if reason.detail not in assumed]
        if verdict.verdict == COMPATIBLE and not verbose:
            reasons = list(filter(_is_notable, reasons))
        if verdict.fix in fixes:
            reasons = [reason._replace(fix=None) for reason in reasons]
        if verdict not in following and (reasons or verbose):
            place = "" if row.whole == result.wholes[0].title else f", in {row.whole}"
            _render(verdict._replace(reasons=tuple(reasons)), verbose, place)
    if following:
        output.say(inert(f"Incompatible only because their framework is: {', '.join(_titles(following))}"))
    output.say(inert(_conclusion(verdicts, result)), bold=True)
    for fix in fixes:
        output.say(f"Fix: {fix}", bold=True)
    for choice in dict.fromkeys(whole.choice for whole in result.wholes if whole.choice):
        output.say(f"Your choice, since it changes the framework: {choice}", bold=True)


def _distinct_rows(result: CheckResult) -> list[Checked]:
    """Return the gravest last. Two files of one project may have the same finding."""
    by_words: dict[object, Checked] = {}
    for row in result.targets:
        if row.whole:
            by_words.setdefault((*row.verdict[:4], *(reason.detail for reason in row.verdict.reasons)), row)
    return sorted(by_words.values(), key=lambda row: list(_HEADLINES).index(row.verdict.verdict))


def _render_scope(result: CheckResult, verdicts: Sequence[Verdict]) -> list[str]:
    """Say what was checked, and return the lines of what is assumed of it all."""
    for whole in result.wholes:
        output.say(inert(f"Checked {whole.title}: {counted(whole.packages, 'package')}"))
    if unread := sorted({name for whole in result.wholes for name in whole.unread}):
        output.say(inert(f"Not read, since they are built when they are installed: {', '.join(unread)}"))
    assumed = [f"Assumed: {text.rstrip('.')}" for text in result.assumptions]
    for verdict in verdicts:
        if frameworks.never_installed(verdict.name):
            assumed += [reason.detail for reason in verdict.reasons if reason.kind is Kind.ASSUMPTION]
    for line in dict.fromkeys(assumed):
        output.detail(line, indent="")
    return assumed


def _conclusion(verdicts: Sequence[Verdict], result: CheckResult) -> str:
    failing = [
        verdict
        for verdict in verdicts
        if rule.problems(verdict) or (result.strict and verdict.verdict != COMPATIBLE)
    ]
    if failing:
        return f"{counted(len(_titles(failing)), 'problem')}: {listed(_titles(failing), 6)}."
    if not verdicts:
        return "No problem. Every binary that was read fits, and none needs a framework."
    fitting = _titles([verdict for verdict in verdicts if verdict.verdict == COMPATIBLE])
    unproven = _titles([verdict for verdict in verdicts if verdict.verdict != COMPATIBLE])
    summary = f" Compatible: {listed(fitting, 6)}." if fitting else ""
    return f"No problem.{summary}" + (f" Unproven: {listed(unproven, 6)}." if unproven else "")


def _titles(verdicts: Sequence[Verdict]) -> list[str]:
    return list(dict.fromkeys(" ".join(map(quoted, filter(None, verdict[:2]))) for verdict in verdicts))


def _stopped_by_framework(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Those that would only repeat what an earlier one says of its framework and the GPU."""
    told: set[str] = set()
    found = []
    for verdict in verdicts:
        errors = [reason for reason in verdict.reasons if reason.is_error]
        if errors and all(error.detail in told for error in errors):
            found.append(verdict)
        told |= {error.detail for error in errors if Fact.OF_FRAMEWORK in error.facts}
    return found


def _is_notable(reason: Finding) -> bool:
    """Of a package that fits."""
    return reason.severity is Severity.WARNING and reason.kind not in _OPTIONAL


def _render(verdict: Verdict, verbose: bool, place: str = "") -> None:
    words, colour = _HEADLINES[verdict.verdict]
    output.say(inert(f"{_titles([verdict])[0]}: {words} {verdict.against}{place}"), fg=colour, bold=True)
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
