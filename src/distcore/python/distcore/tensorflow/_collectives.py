"""The collectives on tensors, with Horovod's names. They work eagerly and in a ``tf.function``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from distcore import _core, _fusion, _job
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, Compressor, ReduceOp
from distcore.tensorflow._native import as_tensor, run


class _Cast:
    def __init__(self, dtype: tf.DType | None) -> None:
        self._dtype = dtype

    def compress(self, tensor: tf.Tensor) -> tuple[tf.Tensor, tf.DType]:
        narrow = self._dtype is not None and tensor.dtype.is_floating
        return tf.cast(tensor, self._dtype) if narrow else tensor, tensor.dtype

    def decompress(self, tensor: tf.Tensor, context: tf.DType) -> tf.Tensor:
        return tensor if tensor.dtype == context else tf.cast(tensor, context)


class Compression:
    """Values for a ``compression`` argument."""

    none: Compressor = _Cast(None)
    fp16: Compressor = _Cast(tf.float16)
    bf16: Compressor = _Cast(tf.bfloat16)


def _reduce(
    kind: int, value: Any, op: ReduceOp, name: str | None, compression: Compressor, pre: float, post: float
) -> tf.Tensor:
    tensor = as_tensor(kind, value)
    _core.check_scalable(kind, tensor.dtype.name, pre, post)
    packed, context = compression.compress(tensor if pre == 1 else tensor * pre)
    result = compression.decompress(run(kind, packed, op.value, name or "")[0], context)
    return result if post == 1 else result * post


def allreduce(
    tensor: Any,
    average: bool | None = None,
    *,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Any:
    """Combine every rank's ``tensor`` by ``op`` (default: Average). ``tf.IndexedSlices`` stay sparse."""
    op = _core.reduction(ALLREDUCE, op, average)
    if not isinstance(tensor, tf.IndexedSlices):
        return _reduce(ALLREDUCE, tensor, op, name, compression, prescale_factor, postscale_factor)
    if op not in (ReduceOp.Sum, ReduceOp.Average):
        _core.refuse(ALLREDUCE, f"op={op.name} is not supported for tf.IndexedSlices")
    scale = prescale_factor * postscale_factor / (_job.size() if op is ReduceOp.Average else 1)
    _core.check_scalable(ALLREDUCE, tensor.dtype.name, scale)
    values, indices = allgather(tensor.values, name), allgather(tensor.indices, name)
    return tf.IndexedSlices(values if scale == 1 else values * scale, indices, tensor.dense_shape)


def _member(tensor: Any) -> _fusion.Member:
    if isinstance(tensor, tf.IndexedSlices) or not tensor.shape.is_fully_defined():
        return _fusion.Member(tensor.dtype, (None,), None)
    return _fusion.Member(tensor.dtype, tuple(tensor.shape), tensor.shape.num_elements() * tensor.dtype.size)


def grouped_allreduce(
    tensors: Sequence[Any], average: bool | None = None, *, name: str | None = None, **options: Any
) -> list[Any]:
    """:func:`allreduce` of each tensor, with the same options, and the small ones fused into few calls."""
    results = [t if isinstance(t, tf.IndexedSlices) else as_tensor(ALLREDUCE, t) for t in tensors]
    for label, indices in _fusion.plan([*map(_member, results)], name):
        bucket = [results[index] for index in indices]
        if len(bucket) == 1:
            results[indices[0]] = allreduce(bucket[0], average, name=label, **options)
            continue
        fused = allreduce(tf.concat([tf.reshape(t, [-1]) for t in bucket], 0), average, name=label, **options)
        parts = tf.split(fused, [tensor.shape.num_elements() for tensor in bucket])
        for index, part, tensor in zip(indices, parts, bucket, strict=True):
            results[index] = tf.reshape(part, tensor.shape)
    return results


def allgather(tensor: Any, name: str | None = None) -> tf.Tensor:
    """Every rank's ``tensor``, joined along the first dimension, in which they may differ."""
    return run(ALLGATHER, as_tensor(ALLGATHER, tensor), 0, name or "")[0]


def broadcast(tensor: Any, root_rank: int, name: str | None = None) -> tf.Tensor:
    """A tensor with the values that ``root_rank`` passed."""
    return run(BROADCAST, as_tensor(BROADCAST, tensor), _core.root(root_rank), name or "")[0]


def broadcast_variables(variables: Iterable[Any], root_rank: int = 0) -> None:
    """Assign to each variable the value that it has on ``root_rank``."""
    for index, variable in enumerate(variables):
        variable.assign(broadcast(variable, root_rank, f"variable {index}"))


def reducescatter(
    tensor: Any,
    *,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = ReduceOp.Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> tf.Tensor:
    """This rank's share of the rows of an allreduce. The first ranks get any rows left over."""
    op = _core.reduction(REDUCESCATTER, op)
    return _reduce(REDUCESCATTER, tensor, op, name, compression, prescale_factor, postscale_factor)


def alltoall(tensor: Any, splits: Any = None, name: str | None = None) -> Any:
    """Send ``splits[r]`` rows to each rank ``r``, or equal shares, and join the rows that arrive.

    With ``splits``, also returns how many rows came from each rank.
    """
    tensor = as_tensor(ALLTOALL, tensor)
    if splits is None:
        return run(ALLTOALL, tensor, 0, name or "")[0]
    if any(map(tf.is_tensor, tf.nest.flatten(splits))):
        sizes = tf.convert_to_tensor(splits)
        if not sizes.dtype.is_integer:
            _core.refuse(ALLTOALL, f"splits must be integers, not {sizes.dtype.name}")
    else:
        sizes = tf.constant(_core.split_sizes(splits), tf.int64)
    return tuple(run(ALLTOALL, tensor, 0, name or "", tf.cast(sizes, tf.int64)))
