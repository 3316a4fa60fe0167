"""The well-known libraries beneath the frameworks, and how to tell their symbols."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from abi_pin.core.link.names import DRIVER_SYMBOLS
from abi_pin.core.problems import Kind


class Family(NamedTuple):
    title: str
    kind: Kind
    """What it usually means when an extension lacks one of its symbols."""
    library: str
    """How the names of its libraries begin."""
    symbols: str
    standard: str | None = None
    """For a standard interface, the names of the libraries that have it, whatever their version."""

    @property
    def is_nvidias(self) -> bool:
        return self.library.startswith(("libcu", "libnv", "libnccl"))


def _cuda_library(title: str, stem: str) -> Family:
    return Family(title, Kind.DEPENDENCY_SKEW, f"lib{stem}", rf"_*{stem}[A-Z_]|_ZN?K?\d+{stem}")


_STD = r"_Z(T[VISTCHW]|G[VR])?N?K?(S[tsaiod]|\d+__(gnu_cxx|cxxabiv1))|_Z[nd][wal]"
_FAMILIES = (
    Family("Python", Kind.PYTHON_ABI, "libpython", r"_?Py[A-Z_]"),
    Family(
        "MPI",
        Kind.MPI_ABI,
        "libmpi",
        r"P?MPI[A-Z]*_|(ompi|opal|orte|pmix|mca|PMIx?2?)_|_Z\w{0,4}3MPI|mpi_\w+_$",
    ),
    Family("the C++ runtime", Kind.SYSTEM_RUNTIME, "libstdc++", rf"{_STD}|__cxa_|__gxx_|_Unwind_|__once_"),
    Family(
        "the C library", Kind.SYSTEM_RUNTIME, "libc.so", r"__(isoc\d|libc_|\w+_(finite|chk)$)|_ZGV[bcde]N"
    ),
    Family("OpenMP", Kind.SYSTEM_RUNTIME, "libgomp", r"GOMP_|omp_|__kmpc_", r"lib[gi]?omp"),
    Family("the CUDA runtime", Kind.CUDA_MISMATCH, "libcudart", r"_*cuda[A-Z]"),
    Family("NVIDIA's driver", Kind.CUDA_MISMATCH, "libcuda.so", DRIVER_SYMBOLS),
    Family("the ROCm runtime", Kind.CUDA_MISMATCH, "libamdhip", r"_*hip[A-Z]"),
    Family("NCCL", Kind.DEPENDENCY_SKEW, "libnccl", r"p?nccl[A-Z]"),
    _cuda_library("cuBLAS", "cublas"),
    _cuda_library("cuDNN", "cudnn"),
    _cuda_library("cuSPARSE", "cusparse"),
    _cuda_library("cuSOLVER", "cusolver"),
    _cuda_library("cuFFT", "cufft"),
    _cuda_library("CUPTI", "cupti"),
    _cuda_library("nvJitLink", "nvJitLink"),
    _cuda_library("NVRTC", "nvrtc"),
    _cuda_library("NVSHMEM", "nvshmem"),
    Family("MKL", Kind.DEPENDENCY_SKEW, "libmkl", r"(mkl|MKL)_|Dfti[A-Z]|iJIT_|__itt_"),
    Family(
        "BLAS",
        Kind.DEPENDENCY_SKEW,
        "libopenblas",
        r"cblas_|LAPACKE_|[sdcz][a-z]{4,5}_$",
        r"lib(c?blas|openblas)\b",
    ),
    Family("abseil", Kind.DEPENDENCY_SKEW, "libabsl", r"_Z\w{0,4}?4absl|AbslInternal"),
    Family("protobuf", Kind.DEPENDENCY_SKEW, "libprotobuf", r"_Z\w{0,4}?6google8protobuf"),
    Family("gRPC", Kind.DEPENDENCY_SKEW, "libgrpc", r"_Z\w{0,4}?\dgrpc|grpc_"),
)


@cache
def of_symbol(symbol: str) -> Family | None:
    return next((family for family in _FAMILIES if re.match(family.symbols, symbol)), None)
