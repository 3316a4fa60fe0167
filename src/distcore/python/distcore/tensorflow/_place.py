"""A rank's place in the job as tensors, which a graph reads when it runs and not when it is traced."""

from __future__ import annotations

import tensorflow as tf

from distcore import _sets
from distcore.tensorflow._native import place


def rank_op(name: str | None = None) -> tf.Tensor:
    """Return ``rank()`` as an int32 tensor."""
    return place("rank", name)


def size_op(process_set_id: int = 0, name: str | None = None) -> tf.Tensor:
    """Return the size of the job, or of a process set, as an int32 tensor."""
    if process_set_id:  # A set's ranks never change, and its id is never used again.
        return tf.constant(len(_sets.with_id(process_set_id).ranks), name=name)
    return place("size", name)


def local_rank_op(name: str | None = None) -> tf.Tensor:
    """Return ``local_rank()`` as an int32 tensor."""
    return place("local_rank", name)


def local_size_op(name: str | None = None) -> tf.Tensor:
    """Return ``local_size()`` as an int32 tensor."""
    return place("local_size", name)
