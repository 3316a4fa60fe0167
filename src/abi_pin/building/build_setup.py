"""What a build will be given, and what it lacks. It is known before anything is compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from abi_pin.building import wrappers
from abi_pin.building.source_survey import Survey, survey
from abi_pin.core.compile import Toolchain
from abi_pin.core.compile.architectures import Architectures, gpu_architectures
from abi_pin.core.compile.commands import has_cuda, has_cxx
from abi_pin.core.compile.cuda import Cuda, find_cuda
from abi_pin.core.compile.toolchain import NoCompilerError
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.frameworks import ABI
from abi_pin.core.target import Target
from abi_pin.core.variants.project import Component, Project

_FLAGS = (
    *("CC", "CXX", "CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
    *("NVCC_CCBIN", "CUDAHOSTCXX", "CUDAFLAGS", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_DEFINE"),
)
# Build scripts read these too, but they say only where or how fast to work.
_IDLE = ("PATH", "HOME", "PWD", "USER", "TMPDIR", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME")
_PACE = ("MAX_JOBS", "MAKEFLAGS", "NVCC_THREADS", "CMAKE_BUILD_PARALLEL_LEVEL", "VERBOSE")


class Setup(NamedTuple):
    project: Survey
    toolchain: Toolchain | None = None
    cuda: Cuda | None = None
    architectures: Architectures | None = None
    no_cuda: AbiPinError | None = None
    """Why it must do without CUDA. Every toolkit is then hidden from it."""
    obstacle: AbiPinError | None = None
    """What it lacks, and cannot do without."""
    hides_gpus: bool = False

    @property
    def tools(self) -> wrappers.Tools | None:
        if self.toolchain is None:
            return None
        return wrappers.Tools(self.toolchain, self.project.frameworks, self.cuda)

    @property
    def variables(self) -> dict[str, str]:
        """The toolkit and the GPUs. They hold even where the wrappers are turned off."""
        if self.hides_gpus:  # Many a `setup.py` compiles its kernels if it sees one.
            return {"CUDA_VISIBLE_DEVICES": ""}
        found = {"CUDA_HOME": self.cuda.root} if self.cuda else {}
        return found | (self.architectures.variables if self.architectures else {})

    @property
    def summary(self) -> str:
        """Empty for a project with nothing to compile."""
        if not (self.toolchain and self.project.has_native_sources):
            return ""
        parts = [self.toolchain.version]
        if cuda := self.cuda:
            parts.append(f"CUDA {cuda.version} in {cuda.root} (from {cuda.source})")
        if self.architectures:
            parts.append(f"for GPU architectures {self.architectures}")
        if self.hides_gpus:
            parts.append(f"and no CUDA, since {self.no_cuda}")
        return ", ".join(parts)

    def key(self, environment: Environment) -> list[Any]:
        """What changes the binary, beside the sources and the frameworks. A cached one needs no compiler."""
        names = {*_FLAGS, *self.project.variables}.difference(_IDLE, _PACE)
        return [
            wrappers.RECIPE if wrappers.are_wanted(environment) else None,
            self.cuda.version if self.cuda else None,
            list(map(str, self.architectures.wanted)) if self.architectures else None,
            {name: value for name in sorted(names) if (value := environment.getenv(name))},
        ]


def set_up(project: Survey, target: Target) -> Setup:
    """For somebody else's project. Unless it is for an installed framework, its C may well be optional."""
    environment = target.environment
    abis = [abi for abi in target.imported_abis if abi.name in project.frameworks]
    setup = _with_compiler(Setup(project), environment)
    if not any(abi.name in project.framework_sources for abi in abis):
        setup = setup._replace(obstacle=None)
    is_for_cpu = bool(abis) and all(abi.runtime == "cpu" for abi in abis)
    if project.has_kernels and not project.requires_cuda and environment.platform.gpus == ():
        setup = _without_cuda(setup, "the machine is said to have no GPU")
    elif abi := next((build for build in abis if build.runtime.startswith("cuda")), None):
        setup = _with_cuda(setup, environment, abi)
    elif is_for_cpu and project.requires_cuda:
        problem = f"its setup declares only CUDA code, and {abis[0].title} is a CPU build"
        setup = setup._replace(obstacle=ExternalError(problem))
    elif is_for_cpu and project.has_kernels:
        setup = _without_cuda(setup, f"{abis[0].title} is a CPU build")
    # The survey can be wrong, and turning the wrappers off leaves everything to the project.
    return setup if wrappers.are_wanted(environment) else setup._replace(obstacle=None)


def set_up_variant(
    project: Project,
    component: Component,
    abi: ABI | None,
    target: Target,
    toolchain: Toolchain | None = None,
) -> Setup:
    """For an abi-pin package, whose table says what it needs."""
    environment, is_cuda = target.environment, component.runtime_on(abi) != "cpu"
    if component.builder:
        found = survey(project.root, component.files)
    else:
        found = Survey(has_native_sources=True, has_kernels=has_cuda(component.sources))
    found = found._replace(
        frameworks=frozenset([abi.name] if abi else ()),
        has_kernels=found.has_kernels and is_cuda,
        requires_cuda=is_cuda,
    )
    setup = Setup(found, toolchain)
    if toolchain is None:
        needs_cxx = bool(component.builder) or has_cxx(component.sources)
        setup = _with_compiler(setup, environment, needs_cxx=needs_cxx)
    if component.accelerator == "cpu" != project.component(component.name).accelerator:
        return _without_cuda(setup, "this is the matrix's CPU variant")
    if abi and component.builder and not is_cuda:
        return _without_cuda(setup, "this is a CPU variant")
    if abi and abi.runtime.startswith("cuda") and is_cuda:
        return _with_cuda(setup, environment, abi, component.cuda_archs)
    return setup


def _without_cuda(setup: Setup, reason: str) -> Setup:
    project = setup.project._replace(has_kernels=False)
    return setup._replace(project=project, no_cuda=ExternalError(reason), hides_gpus=True)


def _with_compiler(setup: Setup, environment: Environment, *, needs_cxx: bool = True) -> Setup:
    try:
        return setup._replace(toolchain=Toolchain.find(environment, needs_cxx=needs_cxx))
    except NoCompilerError as error:
        return setup._replace(obstacle=error)


def _with_cuda(setup: Setup, environment: Environment, abi: ABI, archs: Sequence[str] = ()) -> Setup:
    project = setup.project
    try:
        cuda = find_cuda(environment, abi, needs_nvcc=project.has_kernels)
    except AbiPinError as error:
        is_named = not isinstance(error, ExternalError)  # By the user, who therefore wants it to be used.
        if project.requires_cuda or (is_named and project.has_kernels):
            setup = setup._replace(obstacle=setup.obstacle or error)
        elif project.has_kernels and environment.platform.gpus:
            problem = f"it would have no kernels for the GPU, since {error}. To do without, add --gpu none"
            setup = setup._replace(obstacle=setup.obstacle or ExternalError(problem, error.fix))
        return setup._replace(no_cuda=error)
    if not project.has_kernels:
        return setup._replace(cuda=cuda)
    return setup._replace(cuda=cuda, architectures=gpu_architectures(environment, abi, cuda, archs))
