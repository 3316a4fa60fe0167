"""`abi-pin build`."""

from __future__ import annotations

import os
from pathlib import Path

import click

from abi_pin.cli import output
from abi_pin.environment import Environment
from abi_pin.packing.wheels import project_metadata
from abi_pin.packing.workshop import Workshop
from abi_pin.release import build, wheelhouse
from abi_pin.sources.checkout import source_folder
from abi_pin.variants.table import read_project


@click.command("build")
@click.argument("source", metavar="[PROJECT]", default=".")
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to fill."
)
@click.option(
    "--python", "pythons", multiple=True, metavar="PATH", help="An environment to build for. Repeatable."
)
@click.option(
    "--component", "components", multiple=True, metavar="NAME", help="Build this one, or fail. Repeatable."
)
@click.option("--no-provision", is_flag=True, help="Do not fetch the matrix of the base wheel's components.")
@output.common_options
def command(
    source: str,
    out: Path,
    pythons: tuple[str, ...],
    components: tuple[str, ...],
    no_provision: bool,
    as_json: bool,
) -> int:
    """Build, test and pack a variant of PROJECT (a folder or a git URL) for each environment."""
    environments = [Environment.locate(python) for python in pythons or [None]]
    with source_folder(source, output.note) as folder:
        project = read_project(folder)
        project_metadata(project)  # A mistake there should not wait for the builds.
        workshop = Workshop(project, progress=output.note)
        build.carry_out(
            build.plan(project, environments, components, not no_provision, output.note), workshop
        )
        artifacts = wheelhouse.write_release(project, workshop.variants, out)
    if as_json:
        output.emit_json({"artifacts": [artifact._asdict() for artifact in artifacts]})
    else:
        rows = [(os.path.basename(each.path), each.kind, ", ".join(each.variants)) for each in artifacts]
        output.table(("file", "kind", "variants"), rows)
    return 0
