"""One run of `abi-pin build`: what was asked for, and which builder gets it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abi_pin.building import wrappers
from abi_pin.building.sdists import project_sdist, source_files
from abi_pin.building.variant_builder import VariantBuilder
from abi_pin.building.wheels import native_files, project_metadata
from abi_pin.commands import environments
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.core.variants.project import Project
from abi_pin.core.variants.table import read_project
from abi_pin.indexes.places import Places
from abi_pin.indexes.source_folders import source_folder
from abi_pin.release import build, wheelhouse
from abi_pin.release.matrix_entries import Entry, on_each_python
from abi_pin.release.tasks import Result
from abi_pin.release.wheelhouse import Artifact

FORMATS = {"rattler-build": "conda", "conda-build": "conda", "cibuildwheel": "wheel"}
"""What each builder makes. With none, abi-pin makes wheels itself."""


class Options(NamedTuple):
    out: Path
    pythons: Sequence[str] = ()
    matrix: bool = False
    components: Sequence[str] = ()
    manylinux: bool = False
    format: str | None = None
    builder: str | None = None
    channels: Sequence[str] = ()
    merge: Sequence[Path] = ()
    jobs: int | None = None
    index_url: str | None = None
    find_links: Sequence[str] = ()
    no_index: bool = False
    skip_index: Sequence[str] = ()
    no_provision: bool = False
    no_wrappers: bool = False
    post: int = 0
    cuda_home: Path | None = None
    nccl_home: Path | None = None
    entry: str | None = None


class Release(NamedTuple):
    results: Sequence[Result]
    artifacts: Sequence[Artifact]

    def to_json(self) -> dict[str, Any]:
        builds = [
            {key: value for key, value in result._asdict().items() if key != "error"}
            for result in self.results
        ]
        return {"artifacts": [artifact._asdict() for artifact in self.artifacts], "builds": builds}


def make_release(source: str, options: Options, progress: Progress) -> Release:
    """A build that fails is among the results, and does not stop the others."""
    if options.format == "conda" and not options.builder:
        options = options._replace(builder="rattler-build")
    _require_consistent(options)
    if options.entry:
        options = options._replace(matrix=True)
    scope, out = _scope(options, progress), options.out
    jobs = options.jobs or max(2, len(os.sched_getaffinity(0)) // 2)
    with source_folder(source, progress) as folder:
        project = read_project(folder, to_ship=True)
        if options.merge:
            return Release([], wheelhouse.merge(project, options.merge, out, options.post))
        project = build.with_version(project, scope, progress)
        # A mistake in the metadata should not wait for the builds.
        project_metadata(project)
        if project.ships_sources and not project.whole:
            project_sdist(project, project.version)
        if options.builder is None:
            return _wheels(project, scope, options, jobs, progress)
        if FORMATS[options.builder] == "wheel":
            from abi_pin.release import cibuildwheel

            return Release(
                *cibuildwheel.build(project, options.components, out, options.post, jobs, progress)
            )
        from abi_pin.release.conda.builders import Channel

        channel = Channel(out, options.builder, options.channels, progress)
        return Release(channel.fill(project, scope, jobs), channel.artifacts)


def matrix_entries(source: str, components: Sequence[str], progress: Progress) -> list[Entry]:
    """Return what `--matrix` would build, as entries that separate jobs can build."""
    with source_folder(source, progress) as folder:
        project = read_project(folder)
    entries = on_each_python(project, project.wanted(components))
    if not any(entry.requires for entry in entries):
        raise InputError(f'{project.name} has no matrix: give a component one, as matrix = ["torch==X.Y.Z"]')
    return entries


def shipped_files(source: str, progress: Progress) -> list[str]:
    """The project's files that some artifact would hold, by their paths from its root."""
    with source_folder(source, progress) as folder:
        project = read_project(folder, to_ship=True)
        project = project._replace(version=project.version or "0")  # Only a build would tell it.
        if project.ships_sources:
            return list(source_files(project))
        if project.whole:
            progress(f"note: only what {project.name}'s backend puts in its wheel ships. It is given these")
            return list(source_files(project))
        return sorted(set(source_files(project)) - {"pyproject.toml", *native_files(project)})


def _require_consistent(options: Options) -> None:
    builder = options.builder
    is_conda = FORMATS.get(builder or "") == "conda"
    if builder and options.format not in (None, FORMATS[builder]):
        raise InputError(f"{builder} cannot make --format {options.format}")
    if is_conda and options.manylinux:
        raise InputError("--manylinux is for wheels")
    if options.channels and not is_conda:
        raise InputError("--channel is for --format conda")
    if builder == "cibuildwheel" and options.pythons:
        raise InputError("cibuildwheel builds the matrix, and takes no --python")
    if options.entry and (builder or options.merge or options.components):
        raise InputError(
            "--entry builds one entry's wheels, so it takes no --builder, --merge or --component"
        )
    if options.merge and (builder or options.pythons or options.matrix or options.components):
        raise InputError("--merge builds nothing, so it stands alone")


def _scope(options: Options, progress: Progress) -> build.Scope:
    homes = {"ABI_PIN_CUDA_HOME": options.cuda_home, "ABI_PIN_NCCL_HOME": options.nccl_home}
    variables = {name: str(place.absolute()) for name, place in homes.items() if place}
    if options.no_wrappers:
        variables[wrappers.SWITCH] = "1"
    pythons: Sequence[str | None] = options.pythons
    if not (options.pythons or options.matrix or options.builder or options.merge):
        pythons = [None]
    return build.Scope(
        environments=[environments.find(python, progress).using(variables) for python in pythons],
        components=options.components,
        matrix=options.matrix,
        provision=not options.no_provision,
        places=Places(options.index_url, (), options.find_links, options.no_index, options.skip_index),
        variables=variables,
        entry=options.entry,
    )


def _wheels(project: Project, scope: build.Scope, options: Options, jobs: int, progress: Progress) -> Release:
    planned = build.plan(project, scope, progress)
    if scope.matrix:
        build.require_solvable(planned)
    toolchain, finish, platform = None, None, None
    if options.manylinux:
        from abi_pin.release import portable

        toolchain, finish, platform = portable.toolchain(progress), portable.repair, portable.platform()
    builder = VariantBuilder(
        project, toolchain=toolchain, finish=finish, places=scope.places, progress=progress
    )
    results = build.carry_out(planned, builder, jobs)
    if any(result.error for result in results):
        return Release(results, [])
    return Release(
        results, wheelhouse.write_release(project, builder.variants, options.out, platform, options.post)
    )
