"""Which GPUs a build compiles its kernels for, and how compilers and `setup.py` files are told."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from .. import gpu_code, processes
from ..environment import Environment
from ..errors import ExternalError, InputError
from ..frameworks import ABI
from .cuda import Cuda

_TORCH_VARIABLE, _CMAKE_VARIABLE = "TORCH_CUDA_ARCH_LIST", "CUDAARCHS"
# `_get_cuda_arch_flags` in torch's `utils/cpp_extension.py` takes these names too.
_FAMILIES = {
    "Maxwell": "5.0 5.2+PTX",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
}


class Architecture(NamedTuple):
    capability: int
    """89 for 8.9."""
    suffix: str = ""
    ptx: bool = False
    """Whether it also gets PTX, which a driver can compile for later GPUs."""

    @property
    def number(self) -> str:
        return f"{self.capability}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.capability // 10}.{self.capability % 10}{self.suffix}{'+PTX' * self.ptx}"


class Architectures(NamedTuple):
    wanted: tuple[Architecture, ...]
    source: str
    """What chose them, such as `cuda-archs`."""

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.wanted))} (from {self.source})"

    @property
    def variables(self) -> dict[str, str]:
        """What `setup.py` and CMake files look for. Without them, most ask for a GPU and find none."""
        for_cmake = (
            architecture.number if architecture.ptx else f"{architecture.number}-real"
            for architecture in self.wanted
        )
        capabilities = (
            f"{'compute' if architecture.ptx else 'sm'}_{architecture.number}" for architecture in self.wanted
        )
        return {
            "FORCE_CUDA": "1",
            _TORCH_VARIABLE: ";".join(map(str, self.wanted)),
            _CMAKE_VARIABLE: ";".join(for_cmake),
            "TF_CUDA_COMPUTE_CAPABILITIES": ",".join(capabilities),
        }

    @property
    def nvcc_flags(self) -> list[str]:
        flags = []
        for architecture in self.wanted:
            code = (
                f"[sm_{architecture.number},compute_{architecture.number}]"
                if architecture.ptx
                else f"sm_{architecture.number}"
            )
            flags.append(f"-gencode=arch=compute_{architecture.number},code={code}")
        return flags


def gpu_architectures(
    environment: Environment, abi: ABI, cuda: Cuda, stated: Sequence[str] = ()
) -> Architectures:
    """`stated`, which is `cuda-archs`, else a variable, else the machine's GPUs, else the framework's."""
    known = _known_to(cuda.nvcc) if cuda.nvcc else ()
    if asked := _asked(environment, stated):
        for architecture in asked.wanted:
            if known and architecture.capability not in known:
                choices = ", ".join(str(Architecture(capability)) for capability in known)
                raise InputError(
                    f"{asked.source} asks for {architecture}, "
                    f"but CUDA {cuda.version} compiles only for {choices}"
                )
        return asked
    if gpus := environment.platform.gpus:
        return Architectures(_with_ptx(_nearest(gpu, known, cuda) for gpu in gpus), "the machine's GPUs")
    if shared := [capability for capability in _of_framework(abi) if capability in known or not known]:
        return Architectures(_with_ptx(shared), abi.title)
    if not known:
        raise ExternalError(
            f"cannot tell which GPUs CUDA {cuda.version} in {cuda.root} compiles for",
            fix=f'export {_TORCH_VARIABLE}="8.0;9.0+PTX"',
        )
    each_major = [known[0], *(capability for capability in known if capability % 10 == 0)]
    return Architectures(_with_ptx(each_major), f"CUDA {cuda.version}")


def parse_architectures(words: Iterable[str], source: str) -> tuple[Architecture, ...]:
    """Each is written as torch does (`8.9`, `9.0a`, `12.0+PTX`), or as nvcc does (`sm_89`, `compute_89`)."""
    has_ptx: dict[tuple[int, str], bool] = {}
    for word in (part for given in words for part in _FAMILIES.get(given, given).split()):
        match = re.fullmatch(r"(sm_|compute_)?([1-9]\d?)\.?(\d)([af]?)(\+PTX|-real|-virtual)?", word)
        if not match:
            raise InputError(f"{source} must list GPU architectures, such as 8.0 and 9.0+PTX, not {word!r}")
        ptx = match[1] == "compute_" or match[5] in ("+PTX", "-virtual")
        if source == _CMAKE_VARIABLE and not match[5]:
            ptx = True
        key = (int(match[2] + match[3]), match[4])
        has_ptx[key] = ptx or has_ptx.get(key, False)
    return tuple(Architecture(*key, ptx) for key, ptx in sorted(has_ptx.items()))


def _asked(environment: Environment, stated: Sequence[str]) -> Architectures | None:
    lists = {"cuda-archs": stated}
    for name in (_TORCH_VARIABLE, _CMAKE_VARIABLE):
        value = environment.getenv(name) or ""
        if value not in ("native", "all", "all-major"):
            lists[name] = re.findall(r"[^;,\s]+", value)
    for source, words in lists.items():
        if words:
            return Architectures(parse_architectures(words, source), source)
    return None


def _with_ptx(capabilities: Iterable[int]) -> tuple[Architecture, ...]:
    ordered = sorted(set(capabilities))
    return tuple(Architecture(capability, ptx=capability == ordered[-1]) for capability in ordered)


def _nearest(gpu: str, known: Sequence[int], cuda: Cuda) -> int:
    """A GPU that is newer than the toolkit runs the PTX of an older one."""
    capability = int(gpu.removeprefix("sm_"))
    usable = [older for older in known or [capability] if older <= capability]
    if not usable:
        raise InputError(f"CUDA {cuda.version} cannot compile for {gpu}: its oldest GPU is sm_{known[0]}")
    return usable[-1]


@cache
def _known_to(nvcc: str) -> tuple[int, ...]:
    listing = processes.run([nvcc, "--list-gpu-code"], timeout=60).output
    return tuple(sorted({int(number) for number in re.findall(r"(?m)^sm_(\d+)$", listing)}))


def _of_framework(abi: ABI) -> list[int]:
    """Those that most of its kernels have. A single source with a GPU of its own adds none."""
    counts: Counter[int] = Counter()
    for code in gpu_code.of_framework(abi).values():
        for codes, count in code.units:
            counts.update(dict.fromkeys({code.capability for code in codes}, count))
    most = max(counts.values(), default=0)
    return [capability for capability, count in counts.items() if 2 * count >= most]
