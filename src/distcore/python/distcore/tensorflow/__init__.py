"""distcore for TensorFlow: ``import distcore.tensorflow as dc``."""

# The adapter is loaded first, so that a missing framework is one clear error.
# ruff: noqa: E402, F403

import sys

from distcore import _adapter

_adapter.load(__package__, opener=lambda path: sys.modules["tensorflow"].load_op_library(path))

import distcore
from distcore import *
from distcore.tensorflow._collectives import (
    Compression,
    allgather,
    allreduce,
    alltoall,
    broadcast,
    broadcast_variables,
    grouped_allgather,
    grouped_allreduce,
    grouped_reducescatter,
    reducescatter,
)
from distcore.tensorflow._native import variant
from distcore.tensorflow._place import local_rank_op, local_size_op, rank_op, size_op
from distcore.tensorflow._training import DistributedGradientTape, DistributedOptimizer

__all__ = [
    "Compression",
    "DistributedGradientTape",
    "DistributedOptimizer",
    "allgather",
    "allreduce",
    "alltoall",
    "broadcast",
    "broadcast_variables",
    "grouped_allgather",
    "grouped_allreduce",
    "grouped_reducescatter",
    "local_rank_op",
    "local_size_op",
    "rank_op",
    "reducescatter",
    "size_op",
    "variant",
]
__all__ += distcore.__all__
