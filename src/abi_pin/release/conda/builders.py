"""Building a project's conda packages into a folder, which is then a channel."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from abi_pin import __version__
from abi_pin.building import carried_loader
from abi_pin.building.sdists import as_if_tracked, source_files
from abi_pin.core import home, processes
from abi_pin.core.environment import normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.platform import this_platform
from abi_pin.core.processes import Progress
from abi_pin.core.variants.project import Project
from abi_pin.examine.judge.shipped_variants import variants_of
from abi_pin.formats.opening import open_package
from abi_pin.formats.wheel_writer import unpack
from abi_pin.indexes import extras
from abi_pin.release.build import Scope
from abi_pin.release.conda import abi_pin_package, plan, recipes
from abi_pin.release.conda.plan import Build
from abi_pin.release.conda.solving import DEFAULT_CHANNELS, Solver, UnsolvableError, address
from abi_pin.release.tasks import Done, Result, Task, run_tasks
from abi_pin.release.wheelhouse import Artifact, artifact

_ORDER = (("part",), ("base",), ("variant", "whole"))
"""A package's test installs what it requires."""
_NOT_FETCHED = "Failed to resolve dependencies"
"""All that rattler-build says of a download that broke off. The solve itself has been tried already."""
_NOISE = re.compile(r" \(log: \S*abi-pin-home/[^)]*\)|(\S+ +\[Running build script\] )?abi-pin: error: ")
"""The script's own log is gone, and the builder's has its text."""


class Channel:
    """The output folder."""

    def __init__(self, folder: Path, builder: str, upstream: Sequence[str], progress: Progress) -> None:
        extras.require("building conda packages", "conda", "rattler")
        self.folder = folder.absolute()
        self._tools = (
            self.folder / ".build-tools"
        )  # A channel for the builders alone, which is not published.
        self.artifacts: list[Artifact] = []
        self._builder = builder
        self._program = _program(builder)
        self._upstream = [address(channel) for channel in upstream or DEFAULT_CHANNELS]
        self._progress = progress
        self._lock = threading.Lock()
        self._variables: Mapping[str, str] = {}

    def fill(self, project: Project, scope: Scope, jobs: int) -> list[Result]:
        self._variables = scope.variables
        if self._builder == "conda-build":
            jobs = 1  # Two that download the same package into conda's cache remove each other's file.
        if scope.environments:
            project = plan.for_environments(project, scope.environments, scope.matrix)
        builds = _wanted(project, scope.components)
        solver = Solver(self._upstream)
        self._require_solvable(project, builds, solver)
        self._progress("packing abi-pin for conda")
        abi_pin_package.write_packages(self._tools, solver)
        _index(self._tools)
        _index(self.folder)
        sources, results = as_if_tracked(source_files(project)), list[Result]()
        for roles in _ORDER:
            tasks = [
                Task(build.name, " ".join(build.specs), partial(self._make, project, build, sources))
                for build in builds
                if build.role in roles
            ]
            results += run_tasks(tasks, jobs)
            if any(result.error for result in results):
                break
        self.artifacts.sort()
        return results

    def _require_solvable(self, project: Project, builds: Sequence[Build], solver: Solver) -> None:
        problems = []
        for build in builds:
            self._progress(f"solving {build.id}")
            need = recipes.needs(project, build, this_platform().conda_subdir)
            try:
                solver.solve([spec for spec in need.build if spec != "abi-pin"])
                solver.solve(need.host, cuda=build.needs_cuda)
            except UnsolvableError as error:
                problems.append(f"{build.id}: {error}")
        if problems:
            raise UnsolvableError(f"nothing was built, since not all can be solved. {' '.join(problems)}")

    def _make(self, project: Project, build: Build, sources: dict[str, bytes]) -> Done:
        """Builders put the time in a package, so only one that was kept can be published twice."""
        texts = recipes.files(project, build, self._builder, "../source")
        inputs = {f"recipe/{name}": text.encode() for name, text in texts.items()}
        inputs |= {f"source/{name}": data for name, data in sources.items()}
        inputs[".git"] = b""  # They are chosen already, whatever a checkout around the cache ignores.
        shipped: object = [component.sources_sha256 for component in build.components]
        if build.role in ("base", "whole"):
            shipped = sources, sorted(carried_loader.files(project).items())
        settings = [(component.cuda_archs, component.variables) for component in build.components]
        described = repr([__version__, texts, shipped, self._upstream, settings])
        key = hashlib.sha256(described.encode()).hexdigest()[:16]
        name = f"{build.name}-{project.version}-{build.string(project)}.conda"
        kept = Path(home.folder("conda-builds-v1", key), name)
        with home.locked(f"{kept}.lock"):
            if not (cached := kept.exists()):
                self._progress(f"building {name} with {self._builder}")
                with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
                    unpack(inputs, scratch)
                    self._run(build, scratch)
                    os.replace(Path(scratch, "out", this_platform().conda_subdir, name), kept)
        with open_package(kept) as package:
            variants = variants_of(package)
        label = variants[0].label if len(variants) == 1 and build.role != "base" else None
        with self._lock:
            self.artifacts.append(artifact(self._add(kept), build.role, variants, label))
            _index(self.folder)
        return Done([variant.label for variant in variants], cached)

    def _add(self, package: Path) -> Path:
        path = self.folder / this_platform().conda_subdir / package.name
        path.parent.mkdir(exist_ok=True)
        home.write_atomically(path, package.read_bytes())
        return path

    def _run(self, build: Build, scratch: str) -> None:
        channels = [address(self.folder), address(self._tools), *self._upstream]
        # rattler-build needs patchelf, and does not say so.
        variables = {
            **self._variables,
            "PATH": os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)]),
        }
        # A recipe must give the same GPU code for everybody, so only `cuda-archs` chooses.
        variables |= dict.fromkeys(("TORCH_CUDA_ARCH_LIST", "CUDAARCHS"), "")
        # conda-build solves many times for each package, and may fetch each index again every time.
        variables["CONDA_LOCAL_REPODATA_TTL"] = os.environ.get("CONDA_LOCAL_REPODATA_TTL", "1800")
        if build.needs_cuda:
            variables["CONDA_OVERRIDE_CUDA"] = os.environ.get("CONDA_OVERRIDE_CUDA", "999")
        command = self._program(f"{scratch}/recipe", f"{scratch}/out", channels)

        for last in (False, True):
            try:
                what = f"building {build.id}"
                processes.run_or_fail(
                    what, command, cwd=scratch, variables=variables, progress=self._progress, title=what
                )
                return
            except ExternalError as error:
                message = _NOISE.sub("", str(error))
                if last or _NOT_FETCHED not in message:
                    raise ExternalError(message) from error
                self._progress(f"the packages for {build.id} could not be installed; trying once more")


def _index(channel: Path) -> None:
    from rattler.index import index_fs

    for folder in ("noarch", this_platform().conda_subdir):
        (channel / folder).mkdir(exist_ok=True)
    asyncio.run(index_fs(channel, write_zst=False, write_shards=False, force=True))


def _wanted(project: Project, asked: Sequence[str]) -> list[Build]:
    wanted = {component.name for component in project.wanted(asked)}
    builds = [
        build
        for build in plan.builds(project)
        if build.role in ("base", "part") or any(component.name in wanted for component in build.components)
    ]
    for name in set(asked).difference(component.name for build in builds for component in build.components):
        raise InputError(f"{name} was asked for, but it has no conda build: give it a matrix")
    if not any(build.name == normalize(project.name) for build in builds):
        raise InputError(f"{project.name} has no conda build: give its component a matrix")
    return builds


def _program(builder: str) -> Callable[[str, str, Sequence[str]], list[str]]:
    """The builder's command, from the recipe's folder, the output folder and the channels."""
    if builder == "rattler-build":
        extras.require("--builder rattler-build", "conda", "rattler_build")
        driver = [sys.executable, "-m", f"{__package__}.rattler_driver"]
        return lambda recipe, out, channels: [*driver, f"{recipe}/recipe.yaml", out, *channels]
    if (found := shutil.which("conda-build")) is None:
        raise ExternalError("conda-build is not on PATH", fix="conda install -c conda-forge conda-build")
    options = ["--override-channels", "--no-anaconda-upload", "--package-format", "2"]
    return lambda recipe, out, channels: [
        *(os.path.abspath(found), recipe, "--croot", out, *options),
        *(f"--channel={channel}" for channel in channels),
    ]
