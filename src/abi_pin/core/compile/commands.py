"""The compiler's command lines for one variant."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from ..frameworks import Flags
from ..variants.project import CXX_SUFFIXES, Component
from .cuda import Cuda
from .toolchain import Toolchain


class Commands(NamedTuple):
    """They run in a copy of the component's files, so that no path of the project reaches the binary."""

    compile: list[list[str]]
    link: list[str]


def has_cuda(sources: Sequence[str]) -> bool:
    return any(source.endswith(".cu") for source in sources)


def has_cxx(sources: Sequence[str]) -> bool:
    return has_cuda(sources) or any(source.endswith(CXX_SUFFIXES) for source in sources)


def commands_for(
    component: Component,
    sources: Sequence[str],
    library: str,
    linked: Sequence[str],
    flags: Flags,
    toolchain: Toolchain,
    *,
    cuda: Cuda | None = None,
    gpu_flags: Sequence[str] = (),
    shares_cudart: bool = False,
    unlinkable: Sequence[str] = (),
) -> Commands:
    """`shares_cudart`: the framework loads CUDA's runtime. `unlinkable` names libraries that `ld` rejects."""
    # The framework's headers come first: it bundles abseil, protobuf and pybind11, and any other copy
    # of those gives other symbol names. Its defines come last, so that nothing overrides the ABI flag.
    folders = _with_cuda_headers(flags.include_dirs, cuda) if cuda else flags.include_dirs
    includes = [f"-I{folder}" for folder in (*folders, *component.include_dirs)]
    anonymous = [f"-ffile-prefix-map={folder}=include" for folder in folders]
    defines = _defines(component, sources, flags)
    objects = [f"{number}.o" for number in range(len(sources))]
    steps = []
    for source, output in zip(sources, objects, strict=True):
        if has_cxx([source]):
            compiler, standard, own = toolchain.cxx, flags.standard, toolchain.cxxflags
        else:
            compiler, standard, own = toolchain.cc, "c11", toolchain.cflags
        if cuda and has_cuda([source]):
            command = [*nvcc_command(cuda, compiler), *gpu_flags, *includes, "-O2", f"-std={standard}"]
            command += _through_nvcc(["-fPIC", *anonymous, *own, *component.compile_args])
        else:
            command = [*compiler, *includes, "-O2", "-fPIC", *anonymous, *own, f"-std={standard}"]
            command += component.compile_args
        steps.append([*command, *defines, "-c", f"./{source}", "-o", output])

    steps += [stand_in_command(toolchain, name) for name in unlinkable]

    linker = toolchain.cxx if has_cxx(sources) else toolchain.cc
    shared = ["-shared", f"-Wl,-soname,{library}", "-Wl,--as-needed", "-Wl,--build-id"]
    search = [f"-L{folder}" for folder in cuda.library_dirs] if cuda else []
    libraries = [*linked, *_with_stand_ins(flags.link, unlinkable), *toolchain.ldflags, *component.link_args]
    if cuda:
        libraries += _cudart(cuda, shares_cudart)
    return Commands(steps, [*linker, *shared, *search, *objects, *libraries, "-lm", "-o", library])


def _defines(component: Component, sources: Sequence[str], flags: Flags) -> list[str]:
    defines = [*component.defines, *flags.defines]
    if has_cuda(sources) and not any(define.partition("=")[0] == "WITH_CUDA" for define in defines):
        defines.insert(0, "WITH_CUDA")  # The other sources are also compiled without the `.cu` files.
    return [f"-D{define}" for define in defines]


def _with_stand_ins(arguments: Sequence[str], unlinkable: Sequence[str]) -> list[str]:
    """Return the linker's arguments, with an empty library in place of each that it rejects."""
    stand_ins = {
        f"-l{name[3:-3]}": ["-Wl,--no-as-needed", f"./{name}", "-Wl,--as-needed"] for name in unlinkable
    }
    return [word for argument in arguments for word in stand_ins.get(argument, [argument])]


def stand_in_command(toolchain: Toolchain, name: str) -> list[str]:
    """Return the command that makes an empty library of this name, to link in place of a packed one.

    It gets the dependency recorded, and the link check finds the symbols in the real library.
    """
    return [*toolchain.cc, "-shared", "-nostdlib", "-x", "c", os.devnull, f"-Wl,-soname,{name}", "-o", name]


def _with_cuda_headers(framework: Sequence[str], cuda: Cuda) -> list[str]:
    """A conda prefix may hold the framework's headers and another CUDA's, and must then come after."""
    rivals = [folder for folder in framework if os.path.exists(os.path.join(folder, "cuda_runtime_api.h"))]
    ahead = [folder for folder in framework if folder not in rivals]
    return list(dict.fromkeys([*ahead, *cuda.include_dirs, *rivals]))


def nvcc_command(cuda: Cuda, cxx: Sequence[str]) -> list[str]:
    # CXX may be "ccache g++" or "g++ -m64", and nvcc takes one program.
    host = next(word for word in reversed(cxx) if shutil.which(word))
    return [str(cuda.nvcc), "-ccbin", host, "--expt-relaxed-constexpr"]


def _through_nvcc(arguments: Sequence[str]) -> list[str]:
    """nvcc splits each at commas, and then gives it to a shell."""
    return ["-Xcompiler=" + re.sub(r"([\\,\"])", r"\\\1", shlex.quote(argument)) for argument in arguments]


def _cudart(cuda: Cuda, shared: bool) -> list[str]:
    """A variant has no rpath, so it can use the shared runtime only where its framework loads that."""
    dynamic, static = cuda.library(cuda.soname), cuda.library("libcudart_static.a")
    if dynamic and (shared or not static):
        return [dynamic]
    return [str(static), "-Wl,--exclude-libs,libcudart_static.a", "-ldl", "-lrt", "-lpthread"]
