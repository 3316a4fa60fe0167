"""Finding the one CUDA toolkit that a build takes every header, library and tool from."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import frameworks, processes
from ..commands import Commands
from ..environment import Environment
from ..errors import ExternalError, InputError
from ..files import read_text
from ..frameworks import ABI
from ..platform import this_platform

_SETTINGS = ("ABI_PIN_CUDA_HOME", "CUDA_HOME", "CUDA_PATH")
# Up to CUDA 12 each wheel has a folder of its own; from 13 they share `nvidia/cu13`.
_SPLIT_WHEELS = ("cuda_runtime", "cuda_nvcc", "cuda_cccl")
_ARCHIVE = "https://developer.nvidia.com/cuda-toolkit-archive"
SYSTEM_TOOLKITS = "/usr/local/cuda*"


class Cuda(NamedTuple):
    root: str
    source: str
    """What led to it, such as `CUDA_HOME`."""
    version: str
    """major.minor, or empty if there are no CUDA headers."""
    include_dirs: tuple[str, ...]
    library_dirs: tuple[str, ...]
    nvcc: str | None

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]

    @property
    def soname(self) -> str:
        return "libcudart.so." + ("11.0" if self.major == "11" else self.major)

    def library(self, name: str) -> str | None:
        return _first(self.library_dirs, name)


def find_cuda(environment: Environment, abi: ABI, *, needs_nvcc: bool = False) -> Cuda:
    """The toolkit for building against `abi`: the one named by a setting, else the first that fits.

    A setting that names an unfit toolkit is an error: going on to another would build what nobody asked for.
    """
    for setting in _SETTINGS:
        if stated := environment.getenv(setting):
            cuda = _read([os.path.abspath(stated)], setting)
            if problem := _problem(cuda, abi, needs_nvcc):
                raise InputError(f"{setting} is {stated}, which {problem}", fix=f"unset {setting}")
            return cuda
    passed_over = []
    for cuda in _discover(environment):
        if (problem := _problem(cuda, abi, needs_nvcc)) is None:
            return cuda
        passed_over.append(f"{cuda.root} ({cuda.source}) {problem}")
    major = abi.runtime.removeprefix("cuda")
    reasons = (
        "; ".join(passed_over) or "CUDA_HOME is not set, the environment has none, and nvcc is not on PATH"
    )
    problem = f"{abi.title} needs a CUDA {major} toolkit to build against, but {reasons}"
    if (fix := _install_command(environment, abi, needs_nvcc)) is None:
        problem += f". Install CUDA {abi.accelerator[4:]} from {_ARCHIVE}, and set CUDA_HOME to its folder"
    raise ExternalError(problem, fix)


def _from_wheels(environment: Environment) -> Iterator[Cuda]:
    for site in environment.path:
        nvidia = os.path.join(site, "nvidia")
        for root in sorted(glob.glob(os.path.join(glob.escape(nvidia), "cu[0-9]*")), reverse=True):
            yield _read([root], "NVIDIA's wheels")
        if os.path.isdir(os.path.join(nvidia, _SPLIT_WHEELS[0])):
            others = sorted(glob.glob(os.path.join(glob.escape(nvidia), "*")))
            roots = [*(os.path.join(nvidia, name) for name in _SPLIT_WHEELS), *others]
            yield _read([root for root in roots if not re.search(r"/cu\d+$", root)], "NVIDIA's wheels")


def _discover(environment: Environment) -> Iterator[Cuda]:
    yield from _from_wheels(environment)
    if environment.is_conda and (cuda := _read([environment.prefix], "conda's packages")).version:
        yield cuda
    if nvcc := shutil.which("nvcc"):
        cuda = _read([os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))], "nvcc on PATH")
        # It may be a script that runs the real one, which knows its own home.
        if not cuda.version and (here := re.search(r"_HERE_=(.+)", _dry_run(nvcc))):
            cuda = _read([os.path.dirname(os.path.realpath(here[1]))], cuda.source)
        yield cuda


def _dry_run(nvcc: str) -> str:
    return processes.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], timeout=60).output


def _read(roots: Sequence[str], source: str) -> Cuda:
    machine = this_platform().architecture
    targets = (f"targets/{'sbsa' if machine == 'aarch64' else machine}-linux", f"targets/{machine}-linux", "")

    def folders(*names: str) -> tuple[str, ...]:
        paths = (os.path.join(root, target, name) for root in roots for target in targets for name in names)
        return tuple(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isdir(path)))

    includes = folders("include", "include/cccl")
    header = _first(includes, "cuda_runtime_api.h")
    number = re.search(r"#\s*define\s+CUDART_VERSION\s+(\d+)", read_text(header) if header else "")
    return Cuda(
        root=roots[0],
        source=source,
        version=f"{int(number[1]) // 1000}.{int(number[1]) % 1000 // 10}" if number else "",
        include_dirs=includes,
        library_dirs=folders("lib64", "lib", f"lib/{machine}-linux-gnu"),
        nvcc=_first([os.path.join(root, "bin") for root in roots], "nvcc"),
    )


def _first(folders: Sequence[str], name: str) -> str | None:
    return next((path for folder in folders if os.path.exists(path := os.path.join(folder, name))), None)


def _problem(cuda: Cuda, abi: ABI, needs_nvcc: bool) -> str | None:
    """A part that is missing would be taken, unnoticed, from whatever CUDA the system has."""
    if not os.path.isdir(cuda.root):
        return "is not a folder"
    if not cuda.version:
        return "is no CUDA toolkit: it has no include/cuda_runtime_api.h"
    if f"cuda{cuda.major}" != abi.runtime:
        return f"is CUDA {cuda.version}, but {abi.title} was built with CUDA {abi.accelerator[4:]}"
    for header in ("crt/host_config.h", *(["nv/target"] if int(cuda.major) >= 12 else [])):
        if not _first(cuda.include_dirs, header):
            return f"lacks include/{header}"
    if not (cuda.library(cuda.soname) or cuda.library("libcudart_static.a")):
        return f"lacks lib/{cuda.soname}"
    return "lacks bin/nvcc" if needs_nvcc and not cuda.nvcc else None


def is_named(environment: Environment) -> bool:
    """Whether a setting says which toolkit to use."""
    return any(map(environment.getenv, _SETTINGS))


def toolkit_wheels(environment: Environment, abi: ABI, needs_nvcc: bool) -> list[str]:
    """The requirements that make a toolkit for `abi`. None do, if nvcc is needed before CUDA 13."""
    major = abi.runtime.removeprefix("cuda")
    if major.isdecimal() and int(major) >= 13:
        # The parts must be of one release, and a runtime that is installed is the framework's to pin.
        runtime = environment.distributions.get("nvidia-cuda-runtime")
        series = ".".join(runtime.version.split(".")[:2]) if runtime else major
        parts = ("cuda-runtime", "cuda-crt", "cuda-cccl", *(["cuda-nvcc", "nvvm"] if needs_nvcc else []))
        return [f"nvidia-{part}=={series}.*" for part in parts]
    if needs_nvcc:  # The older wheels have only its headers.
        return []
    return [f"nvidia-cuda-{part}-cu{major}" for part in ("runtime", "nvcc", "cccl")]


def toolkit_conda_packages(abi: ABI) -> list[str]:
    """Return conda-forge's packages that make a toolkit for `abi`. It has none before CUDA 12."""
    major = abi.runtime.removeprefix("cuda")
    if not major.isdecimal() or int(major) < 12:
        return []
    # torch's headers include those of cuBLAS and cuSPARSE, and its CMake files ask for NVTX.
    parts = ["cuda-nvcc-impl", "cuda-libraries-dev", "cuda-nvtx-dev"]
    # A mirror may lack one minor version. What an older one builds runs on the framework's runtime too.
    return [*parts, f"cuda-version>={major},<={abi.accelerator[4:]}"]


def has_toolkit_wheels(environment: Environment, abi: ABI, needs_nvcc: bool) -> bool:
    return any(not _problem(cuda, abi, needs_nvcc) for cuda in _from_wheels(environment))


def _install_command(environment: Environment, abi: ABI, needs_nvcc: bool) -> str | None:
    major = abi.runtime.removeprefix("cuda")
    commands = Commands(environment)
    packages = toolkit_conda_packages(abi)
    headers = frameworks.get(abi.name).conda_cuda_headers
    if environment.is_conda and packages:
        return commands.install(
            "cuda-nvcc", "cuda-cudart-dev", *headers, f"cuda-version={major}", by_conda=True
        )
    if wheels := toolkit_wheels(environment, abi, needs_nvcc):
        return commands.install(*wheels)
    for system in sorted(glob.glob(SYSTEM_TOOLKITS), reverse=True):
        if not _problem(_read([system], system), abi, needs_nvcc):
            return f"export CUDA_HOME={shlex.quote(system)}"
    if not packages:
        return None
    own = os.path.join(environment.prefix, f"cuda-{major}")
    return commands.conda("create", *packages, prefix=own) + f" && export CUDA_HOME={shlex.quote(own)}"
