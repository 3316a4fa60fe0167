"""What a variant's libraries show of CUDA, and whether its label agrees. `build` and `publish` ask here."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from .. import frameworks
from ..elf import File
from ..gpu_code import GpuCode
from ..link.names import accelerator_of, is_vendored

# A static CUDA runtime leaves no other trace than the name of the driver that it opens.
_TRACES = (b"libcuda.so", b"libnccl.so", b"libnvidia-ml.so")


class CudaUse(NamedTuple):
    architectures: tuple[str, ...]
    need: str
    """Why it cannot do without CUDA. Empty if it can."""
    has_trace: bool
    """Whether it may use CUDA, as a library does that opens the driver only where there is one."""
    runtimes: frozenset[str]
    """Such as `cuda12`, for each shared CUDA runtime that it links."""

    @classmethod
    def of(cls, libraries: Mapping[str, File]) -> CudaUse:
        """`libraries` are by their names in the variant. Raises `ElfError` for damaged GPU code."""
        architectures: set[str] = set()
        kernels, links, runtimes, has_trace = [], [], set(), False
        for name, library in sorted(libraries.items()):
            has_trace = has_trace or any(library.data.find(trace, 0) >= 0 for trace in _TRACES)
            if is_vendored(name):
                continue
            if own := GpuCode.read(library).architectures:
                architectures.update(own)
                kernels.append(f"{name} has GPU code for {', '.join(own)}")
            for needed in filter(_is_of_cuda, library.needed):
                links.append(f"{name} links {needed}")
                if runtime := re.match(r"libcudart\.so\.(\d+)", needed):
                    runtimes.add(f"cuda{runtime[1]}")
        need = next(iter(kernels + links), "")
        return cls(tuple(sorted(architectures)), need, has_trace or bool(need), frozenset(runtimes))

    def contradiction(self, accelerator: str) -> str | None:
        """Of a label that ends in `accelerator`."""
        if not accelerator.startswith("cuda"):
            return self.need or None
        if not self.has_trace:
            return "it has no GPU code, and links no CUDA library"
        if others := self.runtimes - {accelerator}:
            return f"it links the runtime of {min(others)}"
        return None


def _is_of_cuda(name: str) -> bool:
    return accelerator_of(name) == "cuda" or ("_cuda" in name and frameworks.of_library(name) is not None)
