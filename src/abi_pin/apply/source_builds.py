"""Building somebody's sdist or folder against the installed framework."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from abi_pin.building.build_log import BuildError, BuildLog
from abi_pin.building.build_setup import set_up
from abi_pin.building.pep517 import build_wheel
from abi_pin.building.smoke import record
from abi_pin.building.source_survey import Survey, survey
from abi_pin.core import home
from abi_pin.core.elf import ElfError
from abi_pin.core.environment import normalize
from abi_pin.examine.judge import INCOMPATIBLE, Verdict, judge
from abi_pin.explain.failed_build import explaining
from abi_pin.formats.opening import Package, open_package
from abi_pin.formats.sdist import unpack_sdist
from abi_pin.formats.wheel import WheelArchive
from abi_pin.indexes.source_folders import source_folder
from abi_pin.model.member import Member
from abi_pin.model.world import World
from abi_pin.solve import built_wheels
from abi_pin.solve.sources import Sources


def build(member: Member, world: World, sources: Sources) -> str:
    """Build it into the cache, where the next solve finds it. Return the name of its project."""
    if member.source:
        with source_folder(member.source, sources.progress, sources.index) as folder:
            wheel = _build(member.name, _copy(folder, sources), folder, world, sources)
        sources.built[member.source] = built_wheels.keep(wheel)
        return normalize(os.path.basename(wheel).partition("-")[0])
    index, sdist = sources.index_for(member.name), member.file
    assert sdist is not None
    anywhere, only_here, *_ = built_wheels.keys(index, sdist, world.target)
    with home.locked(os.path.join(home.folder(built_wheels.FOLDER), f".{anywhere}.lock")):
        if built_wheels.cached(index, sdist, world) is None:
            folder = unpack_sdist(index.download(sdist), sources.scratch())
            wheel = _build(member.name, folder, sdist.filename, world, sources)
            built_wheels.keep(wheel, only_here if _names_the_environment(wheel, world) else anywhere)
    return member.name


def _copy(folder: str, sources: Sources) -> str:
    """In the project itself, setuptools would reuse objects that were compiled for another ABI."""

    def leftovers(parent: str, names: list[str]) -> list[str]:
        if parent != folder:
            return []
        return [
            name
            for name in names
            if name == "build" or os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
        ]

    return shutil.copytree(
        folder, os.path.join(sources.scratch(), os.path.basename(folder)), symlinks=True, ignore=leftovers
    )


def _build(name: str, source: str, title: str, world: World, sources: Sources) -> str:

    target, project = world.target, survey(source)
    setup = set_up(project, target)
    if setup.obstacle:
        raise setup.obstacle
    against = "".join(f" against {abi.title}" for abi in target.imported_abis[:1])
    sources.progress(f"building {title}{against}")
    if setup.summary:
        sources.progress(f"  using {setup.summary}")
    log = BuildLog(os.path.basename(source), sources.progress)
    with explaining(target):
        config, variables = sources.settings.policy.build_of(name)
        wheel = build_wheel(
            source,
            target,
            sources.scratch(),
            setup,
            log,
            places=sources.places,
            variables=variables,
            config=config,
        )
        with open_package(wheel) as package:
            verdict = judge(package, world)
            if verdict.verdict == INCOMPATIBLE:
                raise BuildError(f"{title} was built, but would not load: {verdict.summary}", log.path, ())
            _require_extension(wheel, project, verdict, title, log, world, sources)
            _record(package, verdict, world, sources)
    return wheel


def _require_extension(
    wheel: str, project: Survey, verdict: Verdict, title: str, log: BuildLog, world: World, sources: Sources
) -> None:
    """Some builds swallow the compiler's errors and report success. Others ship sources to compile later.

    One for several frameworks may have been told to leave one out.
    """
    with WheelArchive(wheel) as archive:
        shipped = {name.rpartition("/")[2] for name in archive.members}
    lacks_kernels = not any(row.has_kernels for row in verdict.binaries) and not any(
        name.endswith(".cu") for name in shipped
    )
    is_for_cuda = any(
        abi.runtime.startswith("cuda") for abi in world.target.imported_abis if abi.name in verdict.frameworks
    )
    if project.has_kernels and lacks_kernels and is_for_cuda and world.platform.gpus:
        raise log.failure(
            f"{title} reported success, but compiled no CUDA kernels. To do without, add --gpu none"
        )
    serves_one = not project.frameworks.isdisjoint(verdict.frameworks)
    for name, files in project.framework_sources.items():
        if not world.target.abi(name) or name in verdict.frameworks or not shipped.isdisjoint(files):
            continue
        lack = f"built nothing that links {name}, though it has sources for it, such as {files[0]}"
        error = log.failure(f"{title} reported success, but {lack}")
        if error.excerpt or not serves_one:
            raise error
        sources.progress(f"Warning: {title} {lack}")


def _names_the_environment(wheel: str, world: World) -> bool:
    """CMake gives a binary the folder of each library that it links, such as this environment's MPI."""
    inside = os.path.join(world.environment.prefix, "")
    with open_package(wheel) as package:
        for binary in package.binaries:
            with suppress(ElfError):
                if inside in f"{binary.open().rpath}:{binary.open().runpath}":
                    return True
    return False


def _record(package: Package, verdict: Verdict, world: World, sources: Sources) -> None:

    linking = {row.path: row.frameworks for row in verdict.binaries}
    for binary in package.binaries:
        for abi in filter(None, map(world.target.abi, linking.get(binary.path, ()))):
            record("build", package.name, abi.label, binary.sha256, abi, None, sources.progress)
