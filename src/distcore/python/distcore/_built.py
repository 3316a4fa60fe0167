"""Which parts of distcore have a variant that fits this environment. Nothing is loaded or built."""

from __future__ import annotations

from distcore._core import PACKAGE
from distcore._loader import runtime


def _has_variant(component: str) -> bool:
    return runtime.select(PACKAGE, component).chosen is not None


def mpi_built() -> bool:
    """Whether an MPI library is present, with a variant of the MPI engine that fits it."""
    return _has_variant("mpi")


def nccl_built() -> bool:
    """Whether NCCL is present, with a variant of the NCCL engine that fits it."""
    return _has_variant("nccl")


def cuda_built() -> bool:
    """Whether collectives can take CUDA tensors. All of distcore's CUDA code is the NCCL engine."""
    return nccl_built()


def ccl_built() -> bool:
    """Always False; Horovod programs ask."""
    return False


def ddl_built() -> bool:
    """Always False; Horovod programs ask."""
    return False


def gloo_built() -> bool:
    """Always False: the Gloo that serves torchrun is torch's. See ``gloo_enabled``."""
    return False


def rocm_built() -> bool:
    """Always False; Horovod programs ask."""
    return False
