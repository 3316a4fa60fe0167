"""distcore for MXNet: ``import distcore.mxnet as dc``."""

# The adapter is loaded first, so that a missing framework is one clear error.
# ruff: noqa: E402, F403

from distcore import _adapter

_adapter.load(__package__)

import distcore
from distcore import *
from distcore.mxnet._collectives import (
    allgather,
    allreduce,
    allreduce_,
    alltoall,
    broadcast,
    broadcast_,
    grouped_allgather,
    grouped_allreduce,
    grouped_allreduce_,
    grouped_reducescatter,
    reducescatter,
    variant,
)
from distcore.mxnet._training import DistributedTrainer, broadcast_parameters

__all__ = [
    "DistributedTrainer",
    "allgather",
    "allreduce",
    "allreduce_",
    "alltoall",
    "broadcast",
    "broadcast_",
    "broadcast_parameters",
    "grouped_allgather",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_reducescatter",
    "reducescatter",
    "variant",
]
__all__ += distcore.__all__
