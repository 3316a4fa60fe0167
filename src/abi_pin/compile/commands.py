"""The compiler's command lines for one variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abi_pin.compile.toolchain import Toolchain
from abi_pin.frameworks import Flags
from abi_pin.variants.project import Component
from abi_pin.variants.table import CXX_SUFFIXES


class Commands(NamedTuple):
    """They run in a copy of the component's files, so that no path of the project reaches the binary."""

    compile: list[list[str]]
    link: list[str]


def has_cxx(sources: Sequence[str]) -> bool:
    return any(source.endswith(CXX_SUFFIXES) for source in sources)


def commands_for(
    component: Component,
    sources: Sequence[str],
    library: str,
    linked: Sequence[str],
    flags: Flags,
    toolchain: Toolchain,
) -> Commands:
    # The framework's headers come first: it bundles abseil, protobuf and pybind11, and any other copy
    # of those gives other symbol names. Its defines come last, so that nothing overrides the ABI flag.
    includes = [f"-I{folder}" for folder in (*flags.include_dirs, *component.include_dirs)]
    anonymous = [f"-ffile-prefix-map={folder}=include" for folder in flags.include_dirs]
    defines = [f"-D{define}" for define in (*component.defines, *flags.defines)]
    objects = [f"{number}.o" for number in range(len(sources))]
    steps = []
    for source, output in zip(sources, objects, strict=True):
        compiler, standard, own = (
            (toolchain.cxx, flags.standard, toolchain.cxxflags)
            if has_cxx([source])
            else (toolchain.cc, "c11", toolchain.cflags)
        )
        options = [*includes, "-O2", "-fPIC", *anonymous, *own, f"-std={standard}", *component.compile_args]
        steps.append([*compiler, *options, *defines, "-c", f"./{source}", "-o", output])
    runtime = toolchain.cxx_runtime if has_cxx(sources) else ()
    linker = toolchain.cxx if has_cxx(sources) and not runtime else toolchain.cc
    shared = ["-shared", f"-Wl,-soname,{library}", "-Wl,--as-needed", "-Wl,--build-id"]
    libraries = [*linked, *runtime, *flags.link, *toolchain.ldflags, *component.link_args, "-lm"]
    return Commands(steps, [*linker, *shared, *objects, *libraries, "-o", library])
