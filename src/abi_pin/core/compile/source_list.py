"""Compiling a list of sources into a variant."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from .. import frameworks, processes
from ..environment import Environment
from ..errors import InputError
from ..frameworks import ABI, Flags
from ..processes import Progress
from ..target import Target
from ..variants import stamp
from ..variants.chooser import Chooser
from ..variants.manifest import Variant
from ..variants.project import AUTO, Component, Project
from .architectures import gpu_architectures
from .cached import build_once, plan_variant, possible_runtimes
from .commands import Commands, commands_for, has_cuda, has_cxx
from .compiler_cache import cache_launcher
from .cuda import Cuda, find_cuda
from .toolchain import Toolchain

# Raise it when the same commands come to give another file, so that older results are not reused.
_RECIPE = 3
# What compilers read from the environment by themselves.
_AMBIENT = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def build_variant(
    project: Project,
    component: Component,
    abi: ABI | None,
    target: Target,
    linked: Sequence[Variant] = (),
    *,
    stable: bool = False,
    toolchain: Toolchain | None = None,
    progress: Progress = processes.silent,
    announce: Progress | None = None,
) -> Variant:
    """The variant of `component` for `abi`. `linked` has one of each component that it links, in order.

    `announce`, or else `progress`, is told when a build really starts.
    """
    environment, runtimes = target.environment, possible_runtimes(project, component, abi)
    if component.accelerator == AUTO and component.runtime_on(abi) == "cpu":
        component = component.needing("cpu")
    sources = component.stable_sources if stable else component.sources
    if not sources and project.can_be_built:
        raise InputError(f"the {component.name} component has only .cu sources, so it has no CPU variant")
    if toolchain:  # It was chosen for the whole release, and knows nothing of this entry's variables.
        toolchain = toolchain.with_flags(environment, [pair[0] for pair in component.variables])
    else:
        toolchain = Toolchain.find(environment, needs_cxx=has_cxx(sources))
    planned = plan_variant(project, component, abi, target, toolchain.version, stable)
    chooser = Chooser(target, abi).after(linked)
    flags = Flags()
    if abi:
        flags = frameworks.get(abi.name).flags(abi, component.stable_since if stable else None)
    using, gpu_flags = "", []
    if cuda := _cuda_for(component, sources, abi, target):
        planned = planned._replace(compiler=f"{planned.compiler}; CUDA {cuda.version}")
        using = f" with CUDA {cuda.version} in {cuda.root} (from {cuda.source})"
    if cuda and abi and has_cuda(sources):
        architectures = gpu_architectures(environment, abi, cuda, component.cuda_archs)
        using, gpu_flags = f"{using}, for {architectures}", architectures.nvcc_flags
    commands = commands_for(
        component,
        sources,
        planned.library,
        [variant.path for variant in linked],
        flags,
        toolchain,
        cuda=cuda,
        gpu_flags=gpu_flags,
        shares_cudart=bool(cuda and chooser.process.named(cuda.soname)),
        unlinkable=list(unlinkable_libraries(abi, flags)) if abi else (),
    )

    def make(work: str, out: str) -> Variant:
        (announce or progress)(f"building {planned.title}{using}")
        _copy_inputs(project, component, work)
        launcher = cache_launcher(toolchain, environment)
        cached = commands._replace(compile=[[*launcher, *command] for command in commands.compile])
        _run(cached, f"building {planned.title}", work, environment.variables, progress)
        folder = os.path.join(out, planned.folder_name)
        os.makedirs(folder)
        stamp.write(shutil.move(os.path.join(work, planned.library), folder), planned.label)
        return planned._replace(folder=folder)

    return build_once(planned, _inputs(planned, commands, abi, linked, environment), chooser, make, runtimes)


def _cuda_for(component: Component, sources: Sequence[str], abi: ABI | None, target: Target) -> Cuda | None:
    if abi is None or component.runtime_on(abi) == "cpu":
        if has_cuda(sources):
            raise InputError(
                f'the {component.name} component has .cu sources, so it needs accelerator = "auto" or "cuda"'
            )
        return None
    if not frameworks.get(abi.name).is_imported:
        # A library such as NCCL gets its tensors and streams from a framework, and must share its CUDA.
        users = [build for build in target.imported_abis if build.runtime.startswith("cuda")]
        if users and all(user.runtime != abi.runtime for user in users):
            raise InputError(
                f"{abi.title} in {abi.location} is a {abi.runtime} build, "
                f"but {users[0].title} is a {users[0].runtime} build"
            )
    return find_cuda(target.environment, abi, needs_nvcc=has_cuda(sources))


def unlinkable_libraries(abi: ABI, flags: Flags) -> dict[str, str]:
    """Return the path of each library that has no soname. Packed ones are such, and `ld` cannot read them."""
    linked = {os.path.basename(path): path for path in abi.libraries}
    open_library = frameworks.get(abi.name).open_library
    return {
        name: path
        for name, path in linked.items()
        if f"-l{name[3:-3]}" in flags.link and not open_library(path).soname
    }


def _inputs(
    planned: Variant, commands: Commands, abi: ABI | None, linked: Sequence[Variant], environment: Environment
) -> str:
    """The sources, the build, the compiler and its flags. Not where things lie, so environments can share."""
    text = json.dumps(
        [_RECIPE, planned.to_json(), commands, [*map(environment.getenv, _AMBIENT)]], sort_keys=True
    )
    for place in (*(variant.folder for variant in linked), *([abi.location] if abi else [])):
        text = text.replace(json.dumps(place)[1:-1], "")
    return text


def _copy_inputs(project: Project, component: Component, work: str) -> None:
    """A header that was not declared is not copied, so the key cannot miss an input."""
    for path in component.files:
        os.makedirs(os.path.dirname(os.path.join(work, path)), exist_ok=True)
        shutil.copyfile(os.path.join(project.root, path), os.path.join(work, path))


def _run(commands: Commands, what: str, work: str, variables: Mapping[str, str], progress: Progress) -> None:
    def step(command: list[str]) -> None:
        # The C locale keeps "error:" in the compiler's messages.
        processes.run_or_fail(
            what, command, cwd=work, variables={**variables, "LC_ALL": "C"}, progress=progress
        )

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(step, commands.compile))
    step(commands.link)
