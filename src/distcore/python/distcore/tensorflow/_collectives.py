"""The collectives on tensors, with Horovod's names. They work eagerly and in a graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from distcore import _calls, _fusion
from distcore._calls import Call, Scaling, begin, labelled
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, Compressor, ReduceOp
from distcore._sets import ProcessSet, global_process_set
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


def _scaled(tensor: tf.Tensor, factor: float) -> tf.Tensor:
    if factor == 1:
        return tensor
    if tensor.dtype.is_integer:
        return tf.cast(tf.cast(tensor, tf.float64) * factor, tensor.dtype)
    if tensor.dtype in (tf.float16, tf.bfloat16):
        # TensorFlow would round the factor itself to 16 bits, perhaps to zero or infinity.
        return tf.cast(tf.cast(tensor, tf.float32) * factor, tensor.dtype)
    return tensor * factor


def _reduce(call: Call, value: Any, scaling: Scaling, compression: Compressor) -> tf.Tensor:
    tensor = as_tensor(call, value)
    op, before, after = scaling
    if scaling.sums_in_float64(call, tensor.dtype.name):
        total = run(call, tf.cast(_scaled(tensor, before), tf.float64), ReduceOp.Sum.value)[0]
        return tf.cast(total * (after / call.size()), tensor.dtype)
    packed, context = compression.compress(_scaled(tensor, before))
    return _scaled(compression.decompress(run(call, packed, op.value)[0], context), after)


def allreduce(
    tensor: Any,
    average: bool | None = None,
    *,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Combine every rank's ``tensor`` by ``op`` (default: Average). ``tf.IndexedSlices`` stay sparse."""
    call = begin(ALLREDUCE, name, process_set)
    op = _calls.reduction(call, op, average)
    if not isinstance(tensor, tf.IndexedSlices):
        return _reduce(call, tensor, Scaling(op, prescale_factor, postscale_factor), compression)
    if op not in (ReduceOp.Sum, ReduceOp.Average):
        call.refuse(f"op={op.name} is not supported for tf.IndexedSlices")
    scale = prescale_factor * postscale_factor / (call.size() if op is ReduceOp.Average else 1)
    if scale != 1 and not (tensor.dtype.is_floating or tensor.dtype.is_complex):
        call.refuse(f"tf.IndexedSlices of {tensor.dtype.name} can be neither averaged nor scaled")
    values = allgather(tensor.values, name, process_set=process_set)
    indices = allgather(tensor.indices, name, process_set=process_set)
    return tf.IndexedSlices(_scaled(values, scale), indices, tensor.dense_shape)


def _member(tensor: Any) -> _fusion.Member:
    if isinstance(tensor, tf.IndexedSlices) or not tensor.shape.is_fully_defined():
        return _fusion.Member(tensor.dtype, (None,), None)
    return _fusion.Member(tensor.dtype, tuple(tensor.shape), tensor.shape.num_elements() * tensor.dtype.size)


def grouped_allreduce(
    tensors: Sequence[Any], average: bool | None = None, *, name: str | None = None, **options: Any
) -> list[Any]:
    """:func:`allreduce` of each tensor, with the same options, and the small ones fused into few calls."""
    call = begin(ALLREDUCE, name, options.get("process_set", global_process_set))
    results = [t if isinstance(t, tf.IndexedSlices) else as_tensor(call, t) for t in tensors]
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


def allgather(
    tensor: Any, name: str | None = None, *, process_set: ProcessSet = global_process_set
) -> tf.Tensor:
    """Every rank's ``tensor``, joined along the first dimension, in which they may differ."""
    call = begin(ALLGATHER, name, process_set)
    return run(call, as_tensor(call, tensor), 0)[0]


def grouped_allgather(tensors: Sequence[Any], name: str | None = None, **options: Any) -> list[tf.Tensor]:
    """:func:`allgather` of each tensor, with the same options."""
    return [allgather(tensor, label, **options) for label, tensor in labelled(tensors, name)]


def broadcast(
    tensor: Any, root_rank: int, name: str | None = None, *, process_set: ProcessSet = global_process_set
) -> tf.Tensor:
    """A tensor with the values that ``root_rank``, a rank of the job, passed."""
    call = begin(BROADCAST, name, process_set)
    return run(call, as_tensor(call, tensor), _calls.root(call, root_rank))[0]


def broadcast_variables(
    variables: Iterable[Any], root_rank: int = 0, process_set: ProcessSet = global_process_set
) -> None:
    """Assign to each variable the value that it has on ``root_rank``."""
    for index, variable in enumerate(variables):
        variable.assign(broadcast(variable, root_rank, f"variable {index}", process_set=process_set))


def reducescatter(
    tensor: Any,
    *,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = ReduceOp.Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> tf.Tensor:
    """This rank's share of the rows of an allreduce. The first ranks get any rows left over."""
    call = begin(REDUCESCATTER, name, process_set)
    scaling = Scaling(_calls.reduction(call, op), prescale_factor, postscale_factor)
    return _reduce(call, tensor, scaling, compression)


def grouped_reducescatter(
    tensors: Sequence[Any], *, name: str | None = None, **options: Any
) -> list[tf.Tensor]:
    """:func:`reducescatter` of each tensor, with the same options."""
    return [reducescatter(tensor, name=label, **options) for label, tensor in labelled(tensors, name)]


def alltoall(
    tensor: Any, splits: Any = None, name: str | None = None, *, process_set: ProcessSet = global_process_set
) -> Any:
    """Send ``splits[r]`` rows to each rank ``r``, or equal shares, and join the rows that arrive.

    With ``splits``, also returns how many rows came from each rank.
    """
    call = begin(ALLTOALL, name, process_set)
    tensor = as_tensor(call, tensor)
    if splits is None:
        return run(call, tensor, 0)[0]
    if any(map(tf.is_tensor, tf.nest.flatten(splits))):
        sizes = tf.convert_to_tensor(splits)
        if not sizes.dtype.is_integer:
            call.refuse(f"splits must be integers, not {sizes.dtype.name}")
    else:
        sizes = tf.constant(_calls.split_sizes(call, splits), tf.int64)
    return tuple(run(call, tensor, 0, tf.cast(sizes, tf.int64)))
