"""Fetching the CUDA toolkit of a matrix entry, so that a release does not depend on the machine's."""

from __future__ import annotations

import copy
import os
from contextlib import suppress

from abi_pin.building.compiler_wrapper import names_host_compiler
from abi_pin.core import processes
from abi_pin.core.compile import Toolchain, cuda
from abi_pin.core.compile.commands import nvcc_command
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.frameworks import ABI
from abi_pin.core.processes import Progress
from abi_pin.release.compilers import conda_gcc, host_compiler
from abi_pin.release.provision import Provision, conda_prefix


def with_toolkit(
    environment: Environment, provision: Provision | None, abi: ABI, needs_nvcc: bool, progress: Progress
) -> Environment:
    """Return `environment` with a toolkit for `abi`. Only a `provision` is installed into."""
    if cuda.is_named(environment):
        return environment
    if provision is None:
        with suppress(ExternalError):
            cuda.find_cuda(environment, abi, needs_nvcc=needs_nvcc)
            return environment
    try:
        if provision and cuda.toolkit_wheels(environment, abi, needs_nvcc):
            return provision.add_toolkit(environment, abi, needs_nvcc)
        if packages := cuda.toolkit_conda_packages(abi):
            return _with_variable(environment, "CUDA_HOME", str(conda_prefix(packages, progress)))
    except AbiPinError as error:
        progress(f"note: looking for a CUDA toolkit on this machine, since {error}")
    return environment


def with_host_compiler(
    environment: Environment, abi: ABI, toolchain: Toolchain | None, progress: Progress
) -> Environment:
    """Return `environment` with an older gcc for nvcc alone, if nvcc refuses that of the build."""
    if names_host_compiler({**os.environ, **environment.variables}):
        return environment
    toolkit = cuda.find_cuda(environment, abi, needs_nvcc=True)
    cxx = (toolchain or Toolchain.find(environment)).cxx
    probe = [*nvcc_command(toolkit, cxx), "-E", "-x", "cu", os.devnull]
    if processes.run(probe, variables=environment.variables).status == 0:
        return environment
    # nvcc's own package bounds the version of gcc.
    older = conda_gcc("*", progress, "cuda-nvcc-tools", f"cuda-version={toolkit.version}")
    flags = f"{environment.getenv('NVCC_APPEND_FLAGS') or ''} -ccbin {host_compiler(older.cxx, cxx)}"
    return _with_variable(environment, "NVCC_APPEND_FLAGS", flags.strip())


def _with_variable(environment: Environment, name: str, value: str) -> Environment:
    return copy.copy(environment).using({**environment.variables, name: value})
