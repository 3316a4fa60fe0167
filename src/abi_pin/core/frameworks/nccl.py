"""NVIDIA's collective library. Its ABI is its soname, and the CUDA that it was built with."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from ..elf import ElfError, ElfFile
from ..environment import Environment
from ..errors import InputError
from ..link.search import system_places
from ..problems import Kind
from .abi import ABI
from .framework import Flags, Framework

_SONAME = "libnccl.so.2"
_SETTING = "ABI_PIN_NCCL_HOME"
_HINTS = ("NCCL_HOME", "ABI_PIN_CUDA_HOME", "CUDA_HOME", "CUDA_PATH")


class Nccl(Framework):
    name = "nccl"
    distributions = ("nvidia-nccl-cu13", "nvidia-nccl-cu12", "nvidia-nccl-cu11")
    conda_packages = ("nccl",)
    library_prefixes = ("libnccl.so",)
    header_folders = ("nccl",)
    symbol_prefixes = ("nccl", "pnccl")
    mismatch_kind = Kind.CUDA_MISMATCH

    def probe(self, environment: Environment) -> list[ABI]:
        """The first NCCL found. A process can hold only one, so there is nothing to choose among."""
        stated = environment.getenv(_SETTING)
        for path in _inside(stated, environment) if stated else _places(environment):
            with suppress(OSError, ElfError):
                if abi := self._describe(path, ElfFile.open(path), environment):
                    return [abi]
        if stated:
            raise InputError(
                f"{_SETTING} is {stated}, which has no usable lib/{_SONAME}", fix=f"unset {_SETTING}"
            )
        return []

    def _describe(self, path: str, library: ElfFile, environment: Environment) -> ABI | None:
        # The banner that NCCL logs, such as "2.30.7+cuda13.3", lies in the file's first megabytes.
        at = library.data.find(b"+cuda")
        around = library.data[max(at - 16, 0) : at + 16] if at >= 0 else b""
        banner = re.search(rb"(\d+\.\d+\.\d+)\+(cuda\d+\.\d+)", around)
        if banner is None or library.machine != environment.platform.architecture:
            return None
        version, accelerator = banner[1].decode(), banner[2].decode()
        root = os.path.dirname(os.path.dirname(path))
        if root.endswith("/nvidia/nccl"):
            origin, distribution = "pip", f"nvidia-nccl-cu{accelerator[4:].partition('.')[0]}"
        else:
            by_conda = root == environment.prefix and "nccl" in environment.conda_packages
            origin, distribution = "conda" if by_conda else "system", self.name
        return ABI(
            self.name, version, "2", None, accelerator, library.machine, origin, distribution, root, (path,)
        )

    def flags(self, abi: ABI, stable_since: str | None = None) -> Flags:
        # The second is for /usr/lib/x86_64-linux-gnu.
        folders = (os.path.join(root, "include") for root in (abi.location, os.path.dirname(abi.location)))
        found = [folder for folder in folders if os.path.exists(os.path.join(folder, "nccl.h"))]
        # By path: the wheels have no libnccl.so.
        return Flags(include_dirs=found[:1], link=abi.libraries)

    def activate(self, abi: ABI) -> None:
        import ctypes

        try:
            # torch may have loaded its own, and the variant will then be bound to that one.
            ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
        except OSError:
            ctypes.CDLL(abi.libraries[0])

    def extras(self, abi: ABI) -> dict[str, str | None]:
        return {"soname": _SONAME}

    def requirement(self, series: str) -> str:
        return self.distributions[0]


def _inside(root: str, environment: Environment) -> list[str]:
    folders = ("lib", "lib64", f"lib/{environment.platform.architecture}-linux-gnu")
    return [os.path.join(os.path.abspath(root), folder, _SONAME) for folder in folders]


def _places(environment: Environment) -> Iterator[str]:
    for root in filter(None, map(environment.getenv, _HINTS)):
        yield from _inside(root, environment)
    for site in environment.path:
        yield os.path.join(site, "nvidia", "nccl", "lib", _SONAME)
    yield os.path.join(environment.prefix, "lib", _SONAME)
    for folder in filter(None, os.environ.get("PATH", "").split(":")):
        if os.path.exists(nvcc := os.path.join(folder, "nvcc")):
            yield from _inside(os.path.dirname(os.path.dirname(os.path.realpath(nvcc))), environment)
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        yield os.path.join(os.path.abspath(folder), _SONAME)
    yield from system_places(_SONAME, environment.platform.architecture)


FRAMEWORK = Nccl()
