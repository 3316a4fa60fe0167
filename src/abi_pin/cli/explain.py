"""`abi-pin explain`."""

from __future__ import annotations

import sys
from typing import BinaryIO

import click

from abi_pin import api
from abi_pin.cli import output
from abi_pin.core.errors import InputError
from abi_pin.explain import paste
from abi_pin.explain.explanation import ExplainResult


@click.command("explain")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--no-env", is_flag=True, help="Go by the text alone: the error comes from another machine.")
@output.python_option
@output.common_options
def command(file: BinaryIO, no_env: bool, python: str | None, as_json: bool) -> int:
    """Name the cause of a traceback or a log, read from FILE or from standard input."""
    if file.isatty():
        output.note("Paste the error, then press Ctrl-D.")
    text = paste.read(file)
    if not text.strip():
        raise InputError(f"{'standard input' if file is sys.stdin.buffer else file.name} is empty")
    explanation = api.explain(text, python=python, no_env=no_env, progress=output.note)
    if as_json:
        output.emit_json(explanation.to_json())
    else:
        _show(explanation)
    return int(not explanation.ok)


def _show(explanation: ExplainResult) -> None:
    causes, has_clue, note = explanation
    if note and not has_clue:
        output.say(note)
    for number, cause in enumerate(causes, 1):
        if cause.confirmed:
            standing = "confirmed"
        elif number == 1:
            standing = "likeliest"
        else:
            standing = "possible"
        output.say(f"{number}. {cause.kind} ({standing})", bold=True)
        output.detail(cause.detail, "   ")
        if cause.fix:
            output.say(f"   Fix: {cause.fix}")
        if cause.choice:
            output.say(f"   Your choice, since it changes the framework: {cause.choice}")
    if note and has_clue:
        output.say(note)
