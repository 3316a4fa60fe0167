"""Compilers whose output can leave this machine.

They are scripts around the real ones, since a project's own backend takes `CC` and `CXX` and little else.
"""

from __future__ import annotations

import hashlib
import os
import shlex
from collections.abc import Sequence

from abi_pin.core import home, processes
from abi_pin.core.compile import Toolchain
from abi_pin.core.platform import this_platform
from abi_pin.core.processes import Progress
from abi_pin.release.provision import conda_prefix

_SCRIPT = """#!/bin/sh
# Runs the compiler without debugging data, and without any RPATH that names a folder of this machine.
unset LD_RUN_PATH
# CMake runs some of its probes, which find their libraries by the RPATH.
case " $* " in *" -o cmTC_"*) is_probe=yes ;; *) is_probe= ;; esac
pending={has_runtime}
for word; do
    case $word in -c | -E | -S | -M | -MM | -v | --version | -dump* | -print*) pending= ;; esac
done
links=$pending previous=
for word; do
    shift
    case $previous:$word in
        *:-Wl,-rpath[,=]/* | *:-Wl,-R/*) [ "$is_probe" ] || continue ;;
        # conda's Python would bring a linker of its own, which does not know this compiler's sysroot.
        *:-B) previous=-B; continue ;;
        -B:*compiler_compat) previous=; continue ;;
        -B:*) word=-B$word ;;
        -o:* | *:-W*) ;;
        *:-l* | *.so | *.so.[0-9]*)
            if [ "$pending" ]; then set -- "$@" {runtime}; pending=; fi ;;
    esac
    set -- "$@" "$word"
    previous=$word
done
if [ "$links" ]; then exec {linker} "$@" {runtime} -shared-libgcc -lm {options}; fi
exec {compiler} "$@" {options} ${{ABI_PIN_PREFIX_MAPS:+"@$ABI_PIN_PREFIX_MAPS"}}
"""
_TWO_COMPILERS = """#!/bin/sh
for word; do
    case $word in -c | -E | -S | -M | -MM) exec {compiler} "$@" ;; esac
done
exec {linker} "$@"
"""


def conda_gcc(version: str, progress: Progress, *beside: str) -> Toolchain:
    """Return conda-forge's gcc on glibc 2.28, wrapped. It is solved together with the packages `beside`.

    As in manylinux images, the libstdc++ of gcc 8 is linked dynamically, and only what it lacks statically.
    """
    platform = this_platform()
    specs = [
        f"gxx_impl_{platform.conda_subdir} {version}",
        f"sysroot_{platform.conda_subdir} 2.28.*",
        *beside,
    ]
    prefix = conda_prefix(specs, progress)
    old = conda_prefix(["libstdcxx-ng 8.5.*"], progress) / "lib" / "libstdc++.so.6"
    cc, cxx = (f"{prefix}/bin/{platform.architecture}-conda-linux-gnu-{name}" for name in ("gcc", "g++"))
    static = processes.run_or_fail("finding libstdc++", [cxx, "-print-file-name=libstdc++.a"]).strip()
    title = processes.run_or_fail("running g++", [cxx, "--version"]).partition("\n")[0]
    runtime = [str(old), static, "-Wl,--exclude-libs,libstdc++.a"]
    return wrapped(Toolchain((cc,), (cxx,), title), runtime, [f"-ffile-prefix-map={prefix}=toolchain"])


def wrapped(toolchain: Toolchain, runtime: Sequence[str] = (), options: Sequence[str] = ()) -> Toolchain:
    """`runtime` replaces the compiler's own libstdc++.

    It goes before every other library, or `std::` symbols would be bound to a framework that exports them.
    """
    options = [*options, "-g0"]
    # conda's gcc adds its own folder to every RPATH, and keeps the unchanged rules in this file.
    if os.path.isabs(processes.run([*toolchain.cc, "-print-file-name=builtin.specs"]).last_line):
        options.append("-specs=builtin.specs")

    def script(name: str, compiler: Sequence[str], own_runtime: Sequence[str]) -> tuple[str, ...]:
        text = _SCRIPT.format(
            has_runtime="yes" if own_runtime else "",
            runtime=shlex.join(own_runtime),
            linker=shlex.join(toolchain.cc),
            compiler=shlex.join(compiler),
            options=shlex.join(options),
        )
        return (_saved(name, text),)

    cxx = script("g++", toolchain.cxx, runtime) if toolchain.cxx else ()
    return toolchain._replace(cc=script("gcc", toolchain.cc, ()), cxx=cxx)


def host_compiler(compiler: Sequence[str], linker: Sequence[str]) -> str:
    """Return a program for nvcc's `-ccbin`, which compiles with one compiler and links with the other.

    CMake watches nvcc link, and then adds the folders that it saw to the project's own links.
    """
    return _saved("g++", _TWO_COMPILERS.format(compiler=shlex.join(compiler), linker=shlex.join(linker)))


def _saved(name: str, script: str) -> str:
    text = script.encode()
    path = os.path.join(home.folder("compilers-v1", hashlib.sha256(text).hexdigest()[:16]), name)
    if not os.path.exists(path):
        with home.atomically(path) as scratch, open(scratch, "wb") as file:
            file.write(text)
            os.fchmod(file.fileno(), 0o755)
    return path
