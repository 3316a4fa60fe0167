"""The collectives on ``mx.nd`` and ``mx.np`` arrays, with Horovod's names. Autograd does not see them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from distcore import _adapter, _core, _fusion, _job
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, ReduceOp

_loaded = _adapter.load(__package__)

Array = Any


def variant() -> str:
    """The label of the adapter variant that was loaded, such as ``mxnet1.9.cxx11abi0.cpu``."""
    return _loaded.label


def _dtype_name(array: Array) -> str:
    dtype = np.dtype(array.dtype)
    # NumPy has no bfloat16, so MXNet makes it a record with one field of that name.
    return str(dtype.names[0] if dtype.names else dtype.name)


def _is_numpy_like(array: Array) -> bool:
    return type(array) is not mx.nd.NDArray and hasattr(array, "as_nd_ndarray")


def _validate(kind: int, array: Array) -> None:
    if not isinstance(array, mx.nd.NDArray):
        _core.refuse(kind, f"expected an MXNet array, not {type(array).__name__}")
    classic = array.as_nd_ndarray() if _is_numpy_like(array) else array
    if classic.stype != "default":
        _core.refuse(kind, f"unsupported storage type {classic.stype}; only dense arrays can be sent")
    if not classic.context.device_type.startswith("cpu"):
        _core.refuse(kind, f"unsupported device {classic.context}; copy the array to mx.cpu() first")
    if _dtype_name(array) not in _core.DTYPES:
        _core.refuse(kind, f"unsupported dtype {_dtype_name(array)}")


def _run(
    kind: int,
    array: Array,
    argument: int,
    name: str | None,
    splits: Sequence[int] = (),
    *,
    in_place: bool = False,
) -> tuple[Array, list[int]]:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    _validate(kind, array)
    results = [array]

    def allocate(shape: list[int]) -> int:
        make = mx.np.empty if _is_numpy_like(array) else mx.nd.empty
        # In MXNet's classic semantics, a dimension of 0 means "unknown".
        with mx.np_shape(True):
            results.append(make(tuple(shape), ctx=mx.cpu(), dtype=array.dtype))
        return int(results[-1].handle.value)

    received = (ctypes.c_int64 * _job.size())()
    request = _core.Request(
        kind=kind,
        argument=argument,
        name=(name or "").encode(),
        data=array.handle,
        dtype=_core.DTYPES.index(_dtype_name(array)),
        ndim=array.ndim,
        shape=(ctypes.c_int64 * array.ndim)(*array.shape),
        device=_core.HOST,
        splits=(ctypes.c_int64 * len(splits))(*splits),
        split_count=len(splits),
        received=received,
    )
    if not in_place:
        request.allocate = _core.allocator(allocate)
    _core.check(_loaded.handle.dc_mxnet_run(ctypes.byref(request)))
    return results[-1], list(received)


def _reduce(kind: int, array: Array, op: ReduceOp, name: str | None, pre: float, post: float) -> Array:
    _validate(kind, array)
    _core.check_scalable(kind, _dtype_name(array), pre, post)
    result = _run(kind, array if pre == 1 else array * pre, op.value, name)[0]
    return result if post == 1 else result * post


def allreduce(
    tensor: Array,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    op: ReduceOp | None = None,
) -> Array:
    """Combine every rank's ``tensor`` by ``op`` (default: Average) into a new array.

    Collectives run in program order, so ``priority`` has no effect, here or below.
    """
    op = _core.reduction(ALLREDUCE, op, average)
    return _reduce(ALLREDUCE, tensor, op, name, prescale_factor, postscale_factor)


def allreduce_(
    tensor: Array,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    op: ReduceOp | None = None,
) -> Array:
    """:func:`allreduce` in place. Returns ``tensor``."""
    op = _core.reduction(ALLREDUCE, op, average)
    if prescale_factor == postscale_factor == 1:
        _run(ALLREDUCE, tensor, op.value, name, in_place=True)
    else:
        _reduce(ALLREDUCE, tensor, op, name, prescale_factor, postscale_factor).copyto(tensor)
    return tensor


def grouped_allreduce_(
    tensors: Sequence[Array], average: bool | None = None, name: str | None = None, **options: Any
) -> list[Array]:
    """:func:`allreduce_` of each array, with the same options, and the small ones fused into few calls."""
    tensors = list(tensors)
    for tensor in tensors:
        _validate(ALLREDUCE, tensor)
    # Views of the same memory, so that one kind of indexing serves both kinds of array.
    arrays = [tensor.as_nd_ndarray() if _is_numpy_like(tensor) else tensor for tensor in tensors]
    members = [
        _fusion.Member(_dtype_name(a), a.shape, math.prod(a.shape) * np.dtype(a.dtype).itemsize or None)
        for a in arrays
    ]
    for label, indices in _fusion.plan(members, name):
        if len(indices) == 1:
            allreduce_(arrays[indices[0]], average, label, **options)
            continue
        flat = [arrays[index].reshape((-1,)) for index in indices]
        fused, start = allreduce_(mx.nd.concat(*flat, dim=0), average, label, **options), 0
        for view in flat:
            fused[start : start + view.size].copyto(view)
            start += view.size
    return tensors


def grouped_allreduce(
    tensors: Sequence[Array], average: bool | None = None, name: str | None = None, **options: Any
) -> list[Array]:
    """:func:`grouped_allreduce_` into new arrays."""
    for tensor in tensors:
        _validate(ALLREDUCE, tensor)
    return grouped_allreduce_([tensor.copy() for tensor in tensors], average, name, **options)


def allgather(tensor: Array, name: str | None = None, priority: int = 0) -> Array:
    """Every rank's ``tensor``, joined along the first dimension, in which they may differ."""
    return _run(ALLGATHER, tensor, 0, name)[0]


def broadcast(tensor: Array, root_rank: int, name: str | None = None, priority: int = 0) -> Array:
    """A new array with the values that ``root_rank`` passed."""
    return _run(BROADCAST, tensor, _core.root(root_rank), name)[0]


def broadcast_(tensor: Array, root_rank: int, name: str | None = None, priority: int = 0) -> Array:
    """:func:`broadcast` in place. Returns ``tensor``."""
    return _run(BROADCAST, tensor, _core.root(root_rank), name, in_place=True)[0]


def reducescatter(
    tensor: Array,
    op: ReduceOp | None = ReduceOp.Average,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Array:
    """This rank's share of the rows of an allreduce. The first ranks get any rows left over."""
    op = _core.reduction(REDUCESCATTER, op)
    return _reduce(REDUCESCATTER, tensor, op, name, prescale_factor, postscale_factor)


def alltoall(tensor: Array, splits: Any = None, name: str | None = None, priority: int = 0) -> Any:
    """Send ``splits[r]`` rows to each rank ``r``, or equal shares, and join the rows that arrive.

    With ``splits``, also returns how many rows came from each rank.
    """
    if splits is None:
        return _run(ALLTOALL, tensor, 0, name)[0]
    sizes = _core.split_sizes(splits.asnumpy() if isinstance(splits, mx.nd.NDArray) else splits)
    result, received = _run(ALLTOALL, tensor, 0, name, sizes)
    return result, (mx.np if _is_numpy_like(tensor) else mx.nd).array(received, ctx=mx.cpu(), dtype="int64")
