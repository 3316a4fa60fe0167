"""`abi-pin resolve`."""

from __future__ import annotations

from typing import Any

import click

from abi_pin import api
from abi_pin.cli import output
from abi_pin.cli.options import choosing_options, machine_options
from abi_pin.core.problems import Fact
from abi_pin.resolve.resolution import Resolution, ResolveResult

_SHOWN_UNEXAMINED = 4
_VERBS = {
    "keep": ("keep", "kept"),
    "pick": ("would install", "installed"),
    "build": ("would build", "built and installed"),
}


@click.command("resolve")
@click.argument("arguments", metavar="[REQUIREMENT or PATH]...", nargs=-1)
@click.option(
    "--install", is_flag=True, help="Carry the decision out. Without it, nothing is changed or built."
)
@choosing_options
@click.option("--pin", metavar="FILE", help="Write exact versions and hashes, for pip and uv.")
@click.option("--pre", is_flag=True, help="Also consider pre-releases and nightly builds.")
@click.option("--no-import", is_flag=True, help="After installing, do not import the packages to test them.")
@machine_options
@output.python_option
@output.common_options
def command(arguments: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Pick, or else build, what fits the installed framework. The framework itself is never changed.

    With no argument: the project in this folder's [tool.abi-pin], else the installed abi-pin packages.
    """
    outcome = api.resolve(*arguments, progress=output.note, **options)
    if as_json:
        output.emit_json(outcome.to_json())
    else:
        _render(outcome, options["install"])
    return 0 if outcome.ok else 1


def _render(outcome: ResolveResult, wanted_install: bool) -> None:
    for resolution in outcome.resolutions:
        _render_one(resolution, outcome.installed)
    if outcome.dependencies:
        names = ", ".join(f"{each.name} {each.version}" for each in outcome.dependencies)
        output.say(f"Also {_VERBS['pick'][outcome.installed]}: {names}")
    for warning in outcome.warnings:
        output.say(f"Warning: {warning.headline}", fg="yellow")
    if outcome.ok and not wanted_install and any(each.action != "keep" for each in outcome.resolutions):
        output.note("Nothing was changed. Add --install to carry this out.")


def _render_one(resolution: Resolution, done: bool) -> None:
    title = " ".join(filter(None, (resolution.name, resolution.version)))
    if resolution.action == "none":
        output.say(f"{title}: nothing fits", bold=True, fg="red")
    else:
        what = " ".join(filter(None, (_VERBS[resolution.action][done], resolution.variant)))
        output.say(f"{title}: {what}", bold=True)
    output.say(f"  {resolution.reason}")
    if resolution.file:
        output.say(f"  from {resolution.file}")
    for part in resolution.components:
        if part.variant and part.variant != resolution.variant:
            output.say(f"  component {part.component}: {part.action} {part.variant}")
    hidden = [each for each in resolution.rejected if Fact.UNEXAMINED in each.facts][_SHOWN_UNEXAMINED:]
    for rejected in resolution.rejected:
        if rejected not in hidden:
            output.say(f"  rejected {rejected.subject}: {rejected.detail}")
    if hidden:
        output.say(f"  rejected {len(hidden)} more by their names or metadata; --json lists them")
    if resolution.fix:
        output.say(f"  Fix: {resolution.fix}")
    if resolution.choice:
        output.say(f"  Your choice, since it changes the framework: {resolution.choice}")
