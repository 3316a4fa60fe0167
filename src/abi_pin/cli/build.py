"""`abi-pin build`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import click

from abi_pin.cli import output
from abi_pin.environment import Environment
from abi_pin.errors import InputError
from abi_pin.installer import Places
from abi_pin.packing.wheels import project_metadata
from abi_pin.packing.workshop import Workshop
from abi_pin.release import build, wheelhouse
from abi_pin.release.tasks import Result
from abi_pin.release.wheelhouse import Artifact
from abi_pin.sources.checkout import source_folder
from abi_pin.variants.project import Project
from abi_pin.variants.table import read_project

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FORMATS = {"rattler-build": "conda", "conda-build": "conda", "cibuildwheel": "wheel"}


@click.command("build")
@click.argument("source", metavar="[PROJECT]", default=".")
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The folder to fill."
)
@click.option(
    "--python", "pythons", multiple=True, metavar="PATH", help="Build for this environment. Repeatable."
)
@click.option("--matrix", is_flag=True, help="Build for the declared matrix, installing each framework.")
@click.option("--component", "components", multiple=True, metavar="NAME", help="Build this one. Repeatable.")
@click.option("--manylinux", is_flag=True, help="Make portable manylinux_2_28 wheels, with no container.")
@click.option("--format", "kind", type=click.Choice(["wheel", "conda"]), help="Default: wheel.")
@click.option("--builder", type=click.Choice(list(_FORMATS)), help="Default for conda: rattler-build.")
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
@click.option("--no-provision", is_flag=True, help="Do not fetch the matrix of the base wheel's components.")
@click.option(
    "--post", type=click.IntRange(0), default=0, help="The lowest .postN for an all-variants wheel."
)
@click.option("--cuda-home", type=_FOLDER, help="The CUDA toolkit to use.")
@click.option("--nccl-home", type=_FOLDER, help="The NCCL to use.")
@output.common_options
def command(
    source: str,
    out: Path,
    pythons: tuple[str, ...],
    matrix: bool,
    components: tuple[str, ...],
    manylinux: bool,
    kind: str | None,
    builder: str | None,
    channels: tuple[str, ...],
    merge: tuple[Path, ...],
    jobs: int | None,
    index_url: str | None,
    find_links: tuple[str, ...],
    no_index: bool,
    no_provision: bool,
    post: int,
    cuda_home: Path | None,
    nccl_home: Path | None,
    as_json: bool,
) -> int:
    """Build, test and pack the variants of PROJECT, a folder or a git URL."""
    builder = builder or ("rattler-build" if kind == "conda" else None)
    is_conda = _FORMATS.get(builder or "") == "conda"
    for wrong, problem in (
        (builder and kind not in (None, _FORMATS[builder]), f"{builder} cannot make --format {kind}"),
        (is_conda and manylinux, "--manylinux is for wheels"),
        (channels and not is_conda, "--channel is for --format conda"),
        (builder == "cibuildwheel" and pythons, "cibuildwheel builds the matrix, and takes no --python"),
        (
            merge and (builder or pythons or matrix or components),
            "--merge builds nothing, so it stands alone",
        ),
    ):
        if wrong:
            raise InputError(problem)
    for name, place in (("ABI_PIN_CUDA_HOME", cuda_home), ("ABI_PIN_NCCL_HOME", nccl_home)):
        if place:
            os.environ[name] = str(place.absolute())
    given = pythons if pythons or matrix or builder or merge else [None]
    places = Places(index_url, (), find_links, no_index)
    scope = build.Scope(
        [Environment.locate(each) for each in given], components, matrix, not no_provision, places
    )
    jobs = jobs or max(2, len(os.sched_getaffinity(0)) // 2)
    with source_folder(source, output.note) as folder:
        project = read_project(folder)
        project_metadata(project)  # A mistake there should not wait for the builds.
        if merge:
            results, artifacts = list[Result](), wheelhouse.merge(project, merge, out, post)
        elif builder and is_conda:
            from abi_pin.release.conda.builders import Channel

            channel = Channel(out, builder, channels, output.note)
            results, artifacts = channel.fill(project, scope, jobs), channel.artifacts
        elif builder:
            from abi_pin.release import cibuildwheel

            results, artifacts = cibuildwheel.build(project, components, out, post, jobs, output.note)
        else:
            results, artifacts = _wheels(project, scope, manylinux, out, post, jobs)
    _report(results, artifacts, as_json, with_table=matrix or bool(builder))
    return 0


def _wheels(
    project: Project, scope: build.Scope, manylinux: bool, out: Path, post: int, jobs: int
) -> tuple[list[Result], list[Artifact]]:
    planned = build.plan(project, scope, output.note)
    if scope.matrix:
        build.require_solvable(planned)
    toolchain, finish, platform = None, None, None
    if manylinux:
        from abi_pin.release import portable

        toolchain, finish, platform = portable.toolchain(output.note), portable.repair, portable.platform()
    workshop = Workshop(
        project, toolchain=toolchain, finish=finish, places=scope.places, progress=output.note
    )
    results = build.carry_out(planned, workshop, jobs)
    failed = any(result.error for result in results)
    return results, [] if failed else wheelhouse.write_release(
        project, workshop.variants, out, platform, post
    )


def _report(
    results: Sequence[Result], artifacts: Sequence[Artifact], as_json: bool, with_table: bool
) -> None:
    if with_table and not as_json:
        rows = [(r.name, r.entry, ", ".join(r.labels), r.status, f"{r.seconds:.0f}") for r in results]
        output.table(("build", "against", "variant", "result", "seconds"), rows)
        output.say()
    if errors := list({str(each.error): each.error for each in results if each.error}.values()):
        for other in errors[1:]:
            output.error(other, as_json=False)
        raise errors[0]
    if as_json:
        builds = [{key: value for key, value in each._asdict().items() if key != "error"} for each in results]
        output.emit_json({"artifacts": [artifact._asdict() for artifact in artifacts], "builds": builds})
    else:
        files = [(os.path.basename(each.path), each.kind, ", ".join(each.variants)) for each in artifacts]
        output.table(("file", "kind", "variants"), files)
