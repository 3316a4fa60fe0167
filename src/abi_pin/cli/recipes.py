"""`abi-pin recipes`."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path

import click

from abi_pin.cli import output
from abi_pin.commands import environments
from abi_pin.core.variants.table import read_project
from abi_pin.release import build, cibuildwheel, recipes
from abi_pin.release.conda import recipe_script


@click.command("recipes")
@click.argument("source", metavar="[PROJECT]", default=".")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Default: PROJECT/recipes.")
@click.option("--check", is_flag=True, help="Change nothing, and exit 1 if a file is out of date.")
# The generated recipes call these.
@click.option("--run-conda", hidden=True)
@click.option("--run-wheel", hidden=True)
@click.option("--entry", hidden=True, default="")
@click.option("--accelerator", hidden=True, type=click.Choice(["cpu", "cuda"]))
@click.option("--python", hidden=True, default=sys.executable)
@output.common_options
def command(
    source: str,
    out: Path | None,
    check: bool,
    run_conda: str | None,
    run_wheel: str | None,
    entry: str,
    accelerator: str | None,
    python: str,
    as_json: bool,
) -> int:
    """Write PROJECT's matrix as conda-build, rattler-build and cibuildwheel files."""
    project, out = read_project(source, to_ship=bool(run_conda or run_wheel)), out or Path(source, "recipes")
    if run_conda and not project.version:  # The builder's copy has no history to tell it by.
        project = project._replace(version=os.environ.get("PKG_VERSION", ""))
    given = [environments.find(python, output.note)] if run_conda or run_wheel else []
    project = build.with_version(project, build.Scope(given), output.note)
    if run_conda:
        recipe_script.run(project, run_conda, given[0], output.note, entry, accelerator)
        return 0
    if run_wheel:
        output.say(cibuildwheel.run_step(project, run_wheel, given[0], out, output.note, entry).path)
        return 0
    files = recipes.generate(project, out)
    changed = recipes.changes(files, out)
    if not check:
        recipes.apply(files, changed, out)
    if as_json:
        hashes = {str((out / name).absolute()): hashlib.sha256(text.encode()) for name, text in files.items()}
        artifacts = [
            {"path": path, "variant": None, "sha256": digest.hexdigest()} for path, digest in hashes.items()
        ]
        changes = [{"path": str((out / name).absolute()), "state": state} for name, state in changed.items()]
        output.emit_json({"artifacts": artifacts, "changes": changes})
    else:
        for name, state in changed.items():
            output.say(f"{state if check else 'wrote' if name in files else 'removed'}: {out / name}")
        output.say("Fix: run this again without --check" if check and changed else f"{out} is up to date")
    return int(check and bool(changed))
