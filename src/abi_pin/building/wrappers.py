"""Putting `compiler_wrapper.py` in the place of every compiler that somebody else's build may call."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from abi_pin.building import compiler_wrapper
from abi_pin.building.compiler_wrapper import NVCC, FrameworkRules, Rules
from abi_pin.core import frameworks, home, processes
from abi_pin.core.compile import Toolchain
from abi_pin.core.compile.commands import stand_in_command
from abi_pin.core.compile.compiler_cache import cache_launcher
from abi_pin.core.compile.cuda import Cuda
from abi_pin.core.compile.source_list import unlinkable_libraries
from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks import ABI
from abi_pin.core.target import Target

SWITCH = "ABI_PIN_NO_WRAPPERS"
RECIPE = 1
"""A part of every cache key. Raise it when the wrappers come to give another binary for the same command."""

_NAMED_OUTRIGHT = ("gcc", "g++", "clang", "clang++")
TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR")


class Tools(NamedTuple):
    """What one build is held to."""

    toolchain: Toolchain
    used: Collection[str]
    """The frameworks that the project is known to be built for."""
    cuda: Cuda | None = None


def are_wanted(environment: Environment) -> bool:
    return environment.getenv(SWITCH) in (None, "", "0")


def variables_for(tools: Tools, target: Target, path: str) -> dict[str, str]:
    """Those under which a build, whose PATH would be `path`, finds the wrappers and the chosen toolkit."""
    folder = _written(_rules(tools, target, path), tools)
    programs = os.path.join(folder, "bin")
    variables = {
        "PATH": os.pathsep.join([programs, path]),
        "CC": os.path.join(programs, "cc"),
        "CXX": os.path.join(programs, "c++"),
    }
    if tools.cuda:
        toolkit = os.path.join(folder, "cuda")
        variables |= dict.fromkeys(TOOLKIT_VARIABLES, toolkit)
        variables["CMAKE_LIBRARY_PATH"] = os.pathsep.join(
            filter(None, [os.path.join(toolkit, "lib64"), os.environ.get("CMAKE_LIBRARY_PATH")])
        )
        if tools.cuda.nvcc:
            variables["CUDACXX"] = os.path.join(toolkit, "bin", NVCC)
    return variables


def _rules(tools: Tools, target: Target, path: str) -> Rules:
    compilers = {name: [found] for name in _NAMED_OUTRIGHT if (found := shutil.which(name, path=path))}
    compilers |= {"cc": list(tools.toolchain.cc), "c++": list(tools.toolchain.cxx)}
    if tools.cuda and tools.cuda.nvcc:
        compilers[NVCC] = [tools.cuda.nvcc]
    each_framework = [_framework_rules(abi, abi.name in tools.used) for abi in target.imported_abis]
    launcher = cache_launcher(tools.toolchain, target.environment)
    rules = Rules(compilers, _default_standard(tools.toolchain), each_framework, launcher=launcher)
    if cuda := tools.cuda:
        return rules._replace(cuda_title=f"CUDA {cuda.version}", cuda_include_dirs=cuda.include_dirs)
    return rules


def _framework_rules(abi: ABI, is_used: bool) -> FrameworkRules:
    framework = frameworks.get(abi.name)
    flags = framework.flags(abi)
    folders = [os.path.realpath(folder) for folder in flags.include_dirs]
    packed = [os.path.realpath(path) for path in unlinkable_libraries(abi, flags).values()]
    standard = framework.least_standard(abi).removeprefix("c++")
    headers = framework.header_folders
    return FrameworkRules(abi.title, folders, headers, abi.cxx11_abi, standard, is_used, packed)


def _default_standard(toolchain: Toolchain) -> str:
    macros = processes.run([*toolchain.cxx, "-dM", "-E", "-x", "c++", os.devnull]).output
    year = re.search(r"__cplusplus 20(\d\d)", macros)
    return year[1] if year else "98"


def _written(rules: Rules, tools: Tools) -> str:
    """The folder is in the cache, since a build may keep the compiler's path or make the toolkit an rpath."""
    cuda = tools.cuda
    program = [sys.executable, "-I", "-S", compiler_wrapper.__file__]
    links = _toolkit_links(cuda) if cuda else {}
    key = hashlib.sha256(json.dumps([program, rules, links]).encode()).hexdigest()[:16]
    parent = home.folder("compilers-v1")
    folder = os.path.join(parent, key)
    if cuda:
        rules = rules._replace(cuda_library_dir=os.path.join(folder, "cuda/lib64"))
    start = shlex.join([*program, os.path.join(folder, "rules.json")])
    scripts = {f"bin/{name}": f'#!/bin/sh\nexec {start} {name} "$@"\n' for name in rules.compilers}
    if cuda and cuda.nvcc:
        scripts[f"cuda/bin/{NVCC}"] = scripts[f"bin/{NVCC}"]
    with home.locked(os.path.join(parent, f".{key}.lock")):
        if not os.path.isdir(folder):
            with tempfile.TemporaryDirectory(dir=parent, prefix=".", suffix=".part") as scratch:
                _fill(Path(scratch, key), rules, scripts, links)
                _make_stand_ins(os.path.join(scratch, key), rules, tools.toolchain)
                os.rename(os.path.join(scratch, key), folder)
    return folder


def _fill(folder: Path, rules: Rules, scripts: Mapping[str, str], links: Mapping[str, str]) -> None:
    for name in (*scripts, *links):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / "rules.json").write_text(json.dumps(rules))
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    for name, source in links.items():
        (folder / name).symlink_to(source)


def _make_stand_ins(folder: str, rules: Rules, toolchain: Toolchain) -> None:
    for framework in rules.frameworks:
        for name in map(os.path.basename, framework.packed_libraries):
            command = stand_in_command(toolchain, name)
            processes.run_or_fail(f"making a stand-in for {name}", command, cwd=folder)


def _toolkit_links(cuda: Cuda) -> dict[str, str]:
    """The layout that builds expect of CUDA_HOME. NVIDIA's wheels have no `libcudart.so` for `-lcudart`."""
    headers = next(folder for folder in cuda.include_dirs if os.path.exists(f"{folder}/cuda_runtime_api.h"))
    links = {name: os.path.join(cuda.root, name) for name in list_folder(cuda.root) if name != "bin"}
    links |= {"include": headers, "lib": "lib64"}
    programs = os.path.dirname(cuda.nvcc) if cuda.nvcc else os.path.join(cuda.root, "bin")
    links |= {f"bin/{name}": os.path.join(programs, name) for name in list_folder(programs) if name != NVCC}
    if cuda.library("libcudart.so"):
        links["lib64"] = os.path.dirname(str(cuda.library("libcudart.so")))
    else:
        links.pop("lib64", None)
        for folder in cuda.library_dirs:
            for name in list_folder(folder):
                for alias in (name, re.sub(r"(?<=\.so)[.\d]+$", "", name)):
                    links.setdefault(f"lib64/{alias}", os.path.join(folder, name))
    return {f"cuda/{name}": source for name, source in links.items()}
