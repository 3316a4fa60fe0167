"""The frameworks that native packages must fit."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache
from importlib import import_module

from ..environment import Environment, normalize
from ..link import Files, Process
from ..platform import of_windows
from .abi import ABI
from .framework import Flags, Framework

__all__ = ["ABI", "NAMES", "Flags", "Framework", "every", "get", "of_distribution", "probe", "process_with"]

LINKABLE = ("torch", "tensorflow", "mxnet", "mpi", "nccl")
"""Those that have libraries, for a component to link."""
NAMES = (*LINKABLE, "jax")
"""Each is a module here that defines `FRAMEWORK`. A package's import pays only for the one that it uses."""


@cache
def get(name: str) -> Framework:
    framework: Framework = import_module(f"{__name__}.{name}").FRAMEWORK
    return framework


def every() -> list[Framework]:
    return [get(name) for name in NAMES]


def every_never_installed() -> list[Framework]:
    return [framework for framework in every() if framework.is_never_installed]


@cache
def of_distribution(name: str) -> Framework | None:
    """The framework that a distribution is, under any of its names."""
    return next((framework for framework in every() if framework.owns_distribution(normalize(name))), None)


def of_conda_package(name: str) -> Framework | None:
    """The framework that it is, or is a part of, unless abi-pin may install that."""
    return next(
        (framework for framework in every_never_installed() if name in framework.conda_packages),
        None,
    )


def never_installed(name: str) -> Framework | None:
    """As `of_distribution`, but only one that `is_never_installed`."""
    framework = of_distribution(name)
    return framework if framework and framework.is_never_installed else None


@cache
def of_library(name: str) -> Framework | None:
    return next((framework for framework in every() if framework.owns_library(name)), None)


def of_libraries(names: Iterable[str]) -> list[Framework]:
    """The frameworks that a binary links, given the libraries that it needs."""
    owners = set(map(of_library, names))
    return [framework for framework in every() if framework in owners]


def included_by(source: str) -> list[Framework]:
    """The framework of each `#include` in C or C++ text that names one of their headers."""
    import re

    tops = re.findall(r'(?m)^[ \t]*#[ \t]*include[ \t]*[<"](\w+)[/.]', source)
    return [framework for top in tops for framework in every() if top in framework.header_folders]


@lru_cache(maxsize=4096)
def of_symbol(symbol: str) -> Framework | None:
    """Among those that are imported. MPI's and NCCL's plain C names are often a package's own."""
    return next(
        (framework for framework in every() if framework.is_imported and framework.owns_symbol(symbol)), None
    )


@lru_cache(maxsize=4096)
def is_a_frameworks(symbol: str) -> bool:
    return any(framework.owns_symbol(symbol) for framework in every())


def probe(environment: Environment) -> list[ABI]:
    return [abi for framework in every() for abi in framework.builds_in(environment)]


def process_with(environment: Environment, abis: Iterable[ABI], files: Files | None = None) -> Process:
    """The model of the environment's interpreter after it has imported each of `abis`."""
    process = Process(files, environment.platform.architecture)
    process.glibc = environment.platform.glibc
    if environment.platform.is_windows:
        process = of_windows("loader").WindowsProcess.of(environment, files)
    elif environment.start_elsewhere:
        environment.start_elsewhere(process)
    else:
        process.start(environment.python)
    for abi in abis:
        get(abi.name).load(abi, process)
    return process
