"""distcore for PyTorch: ``import distcore.torch as dc``."""

# The adapter is loaded first, so that a missing framework is one clear error.
# ruff: noqa: E402, F403

from distcore import _adapter

_adapter.load(__package__)

import distcore
from distcore import *
from distcore.torch._batch_norm import SyncBatchNorm
from distcore.torch._collectives import (
    allgather,
    allreduce,
    allreduce_,
    alltoall,
    barrier,  # noqa: F401 (in distcore.__all__; this one can be compiled)
    broadcast,
    broadcast_,
    reducescatter,
)
from distcore.torch._compression import Compression
from distcore.torch._grouped import (
    grouped_allgather,
    grouped_allreduce,
    grouped_allreduce_,
    grouped_reducescatter,
)
from distcore.torch._handles import (
    allgather_async,
    allreduce_async,
    allreduce_async_,
    alltoall_async,
    broadcast_async,
    broadcast_async_,
    grouped_allgather_async,
    grouped_allreduce_async,
    grouped_allreduce_async_,
    grouped_reducescatter_async,
    poll,
    reducescatter_async,
    sparse_allreduce_async,
    synchronize,
)
from distcore.torch._native import variant
from distcore.torch._optimizer import DistributedOptimizer
from distcore.torch._state import broadcast_optimizer_state, broadcast_parameters

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "SyncBatchNorm",
    "allgather",
    "allgather_async",
    "allreduce",
    "allreduce_",
    "allreduce_async",
    "allreduce_async_",
    "alltoall",
    "alltoall_async",
    "broadcast",
    "broadcast_",
    "broadcast_async",
    "broadcast_async_",
    "broadcast_optimizer_state",
    "broadcast_parameters",
    "grouped_allgather",
    "grouped_allgather_async",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_allreduce_async",
    "grouped_allreduce_async_",
    "grouped_reducescatter",
    "grouped_reducescatter_async",
    "poll",
    "reducescatter",
    "reducescatter_async",
    "sparse_allreduce_async",
    "synchronize",
    "variant",
]
__all__ += distcore.__all__

# Last, since it copies the names above.
from distcore.torch import mpi_ops as mpi_ops
