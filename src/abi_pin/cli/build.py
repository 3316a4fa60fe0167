"""`abi-pin build`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from abi_pin.cli import output
from abi_pin.cli.options import skip_index_option, wrappers_option
from abi_pin.release.matrix_entries import Entry
from abi_pin.release.options import FORMATS, Options, make_release, matrix_entries, shipped_files
from abi_pin.release.wheelhouse import Artifact, refusals_of_pypi

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("build")
@click.argument("source", metavar="[PROJECT]", default=".")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="The folder to fill.")
@click.option(
    "--python", "pythons", multiple=True, metavar="PATH", help="Build for this environment. Repeatable."
)
@click.option("--matrix", is_flag=True, help="Build for the declared matrix, installing each framework.")
@click.option("--entries", "only_entries", is_flag=True, help="Build nothing, and list the matrix's entries.")
@click.option("--entry", metavar="ID", help="Build this entry alone, for --merge to join to the others.")
@click.option("--component", "components", multiple=True, metavar="NAME", help="Build this one. Repeatable.")
@click.option("--manylinux", is_flag=True, help="Make portable manylinux_2_28 wheels, with no container.")
@click.option("--format", type=click.Choice(["wheel", "conda"]), help="Default: wheel.")
@click.option("--builder", type=click.Choice(list(FORMATS)), help="Default for conda: rattler-build.")
@click.option(
    "-c", "--channel", "channels", multiple=True, help="For conda. Default: conda-forge. Repeatable."
)
@click.option(
    "--merge", multiple=True, type=_FOLDER, help="Pack the variants of the wheels there. Repeatable."
)
@click.option(
    "-j", "--jobs", type=click.IntRange(1), help="Builds at a time. Default: one for two cores, or 2."
)
@click.option("--index-url", metavar="URL", help="The index to install the matrix from.")
@click.option("--find-links", multiple=True, metavar="PLACE", help="Also install it from there. Repeatable.")
@click.option("--no-index", is_flag=True, help="Install it from --find-links only.")
@skip_index_option
@click.option("--no-provision", is_flag=True, help="Do not fetch the matrix of the components with no extra.")
@click.option("--post", type=click.IntRange(0), default=0, help="The lowest .postN of the release.")
@wrappers_option
@click.option("--cuda-home", type=_FOLDER, help="The CUDA toolkit to use.")
@click.option("--nccl-home", type=_FOLDER, help="The NCCL to use.")
@click.option("--list", "only_list", is_flag=True, help="Build nothing, and list the files that would ship.")
@output.common_options
def command(source: str, only_list: bool, only_entries: bool, as_json: bool, **flags: Any) -> int:
    """Build, test and pack the variants of PROJECT, a folder or a git URL."""
    if only_list:
        _list(shipped_files(source, output.note), as_json)
        return 0
    if only_entries:
        _entries(matrix_entries(source, flags["components"], output.note), as_json)
        return 0
    if flags["out"] is None:
        raise click.UsageError("Missing option '--out'.", click.get_current_context())
    options = Options(**flags)
    release = make_release(source, options, output.note)
    if not as_json and (options.matrix or options.entry or options.builder or options.format == "conda"):
        rows = [(r.name, r.entry, ", ".join(r.labels), r.status, f"{r.seconds:.0f}") for r in release.results]
        output.table(("build", "against", "variant", "result", "seconds"), rows)
        output.say()
    if errors := list(
        {str(result.error): result.error for result in release.results if result.error}.values()
    ):
        for other in errors[1:]:
            output.error(other, as_json=False)
        raise errors[0]
    if not options.entry:
        for refusal in refusals_of_pypi(options.out):
            output.note(f"warning: {refusal}")
    if as_json:
        output.emit_json(release.to_json())
    else:
        files = [
            (os.path.basename(artifact.path), artifact.kind, _held(artifact))
            for artifact in release.artifacts
        ]
        output.table(("file", "kind", "variants"), files)
    return 0


def _held(artifact: Artifact) -> str:
    if artifact.variant and artifact.gpu_architectures:
        return f"{artifact.variant} ({', '.join(artifact.gpu_architectures)})"
    return ", ".join(artifact.variants)


def _entries(entries: list[Entry], as_json: bool) -> None:
    if as_json:
        described = [
            {
                "id": entry.id,
                "component": entry.component.name,
                "requires": list(entry.requires),
                "python": entry.python,
                "index_url": entry.index_url,
            }
            for entry in entries
        ]
        output.emit_json({"entries": described})
    else:
        output.table(("entry", "against"), [(entry.id, " ".join(entry.requires)) for entry in entries])


def _list(paths: list[str], as_json: bool) -> None:
    if as_json:
        output.emit_json({"files": paths})
        return
    for path in paths:
        output.say(path)
