"""Keeping every CUDA toolkit out of a build that is to have no kernels. Most take any that they find."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from abi_pin.building import hidden_toolkit
from abi_pin.building.compiler_wrapper import NVCC
from abi_pin.building.wrappers import TOOLKIT_VARIABLES
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder
from abi_pin.core.target import Target

# CMake looks in /usr/local/cuda, whatever PATH is.
_NO_TOOLKIT = """set(CMAKE_CUDA_COMPILER NOTFOUND)
set(CMAKE_DISABLE_FIND_PACKAGE_CUDA ON)
set(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit ON)
"""


def hide_toolkits(target: Target, overlay: Environment, path: str) -> dict[str, str | None]:
    """Hide them from the Python of `overlay`, and return the variables that hide them from all else."""
    _hide_from_frameworks(target, overlay)
    folders = [_without_nvcc(folder, overlay.prefix) for folder in path.split(os.pathsep)]
    return {
        **dict.fromkeys((*TOOLKIT_VARIABLES, "CUDACXX")),  # None unsets a variable.
        "PATH": os.pathsep.join(folders),
        **hide_from_cmake(target, overlay),
    }


def _hide_from_frameworks(target: Target, overlay: Environment) -> None:
    name = "_abi_pin_hidden_toolkit"
    shutil.copyfile(hidden_toolkit.__file__, os.path.join(overlay.site, f"{name}.py"))
    with open(os.path.join(overlay.site, f"{name}.pth"), "w") as file:
        for abi in target.imported_abis:
            if setting := frameworks.get(abi.name).toolkit_setting:
                file.write(f"import {name}; {name}.hide{setting!r}\n")


def _without_nvcc(folder: str, scratch: str) -> str:
    """Return a folder with every other program of `folder`."""
    if not shutil.which(NVCC, path=folder):
        return folder
    other = tempfile.mkdtemp(dir=scratch)
    for name in list_folder(folder):
        # Not a link, since a script may look for its own files beside the path that it was called by.
        if name != NVCC and (program := shutil.which(os.path.abspath(os.path.join(folder, name)))):
            Path(other, name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n'))
            Path(other, name).chmod(0o755)
    return other


def hide_from_cmake(target: Target, overlay: Environment) -> dict[str, str]:
    """Write the one file that CMake reads first, whoever starts it, and return the variable that names it."""
    folder = Path(overlay.prefix)
    own_file = target.environment.getenv("CMAKE_TOOLCHAIN_FILE")
    text = f"include([[{own_file}]])\n" if own_file else ""
    text += _NO_TOOLKIT
    for abi in target.imported_abis:
        for package, config in frameworks.get(abi.name).cmake_without_cuda(abi).items():
            (folder / f"{package}Config.cmake").write_text(config)
            text += f"set({package}_DIR [[{folder}]])\n"
    path = folder / "without-cuda.cmake"
    path.write_text(text)
    return {"CMAKE_TOOLCHAIN_FILE": str(path)}
