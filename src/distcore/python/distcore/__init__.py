"""Collective communication for PyTorch, TensorFlow and MXNet.

Import the adapter for your framework, which offers all of this too: ``import distcore.torch as dc``.
"""

from distcore._absent import Adasum, elastic, join, start_timeline, stop_timeline
from distcore._built import ccl_built, cuda_built, ddl_built, gloo_built, mpi_built, nccl_built, rocm_built
from distcore._core import ArgumentError, DistcoreError, ReduceOp
from distcore._job import (
    add_process_set,
    barrier,
    cross_rank,
    cross_size,
    engine,
    gloo_enabled,
    init,
    is_initialized,
    local_rank,
    local_size,
    mpi_enabled,
    mpi_threads_supported,
    rank,
    remove_process_set,
    shutdown,
    size,
)
from distcore._objects import allgather_object, broadcast_object
from distcore._sets import ProcessSet, global_process_set

__version__ = "0.3.0"

HorovodInternalError = DistcoreError

Average = ReduceOp.Average
Sum = ReduceOp.Sum
Min = ReduceOp.Min
Max = ReduceOp.Max
Product = ReduceOp.Product

__all__ = [
    "Adasum",
    "ArgumentError",
    "Average",
    "DistcoreError",
    "HorovodInternalError",
    "Max",
    "Min",
    "ProcessSet",
    "Product",
    "ReduceOp",
    "Sum",
    "add_process_set",
    "allgather_object",
    "barrier",
    "broadcast_object",
    "ccl_built",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "elastic",
    "engine",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "init",
    "is_initialized",
    "join",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "remove_process_set",
    "rocm_built",
    "shutdown",
    "size",
    "start_timeline",
    "stop_timeline",
]
