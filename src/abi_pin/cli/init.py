"""`abi-pin init`."""

from __future__ import annotations

import click

from abi_pin.cli import output
from abi_pin.commands import environments
from abi_pin.core import frameworks
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.release import starter


@click.command("init")
@click.argument("folder", metavar="[PROJECT]", default=".")
@click.option(
    "--framework", type=click.Choice(frameworks.LINKABLE), help="Default: whose headers it includes."
)
@click.option(
    "--matrix", multiple=True, metavar="REQUIREMENT", help="Default: what is installed. Repeatable."
)
@click.option("--name", help="The distribution's name, if its files do not state it.")
@click.option("--version", help="Its version. Default: what its files or its backend say.")
@click.option("--dry-run", is_flag=True, help="Print the table, and write nothing.")
@output.python_option
@output.common_options
def command(
    folder: str,
    framework: str | None,
    matrix: tuple[str, ...],
    name: str | None,
    version: str | None,
    dry_run: bool,
    python: str | None,
    as_json: bool,
) -> int:
    """Add a [tool.abi-pin] table to the pyproject.toml of an existing extension."""
    text = starter.draft(
        folder, starter.Choices(framework, matrix, name, version), environments.find(python, output.note)
    )
    written = [] if dry_run else [starter.write(folder, text)]
    if as_json:
        artifacts = [{"path": str(path), "variant": None, "sha256": file_sha256(path)} for path in written]
        output.emit_json({"artifacts": artifacts, "table": text})
    else:
        for line in text.rstrip().splitlines():
            output.say(line)
    for path in written:
        output.note(f"Added to {path}. Give it a smoke-test, then run: abi-pin build --matrix --out dist")
    return 0
