"""The collectives on ``mx.nd`` and ``mx.np`` arrays, with Horovod's names. Autograd does not see them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from distcore import _adapter, _calls, _core, _fusion
from distcore._calls import Call, Scaling, begin, labelled
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, ReduceOp
from distcore._sets import ProcessSet, global_process_set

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


def _validate(call: Call, array: Array) -> None:
    if not isinstance(array, mx.nd.NDArray):
        call.refuse(f"expected an MXNet array, not {type(array).__name__}")
    classic = array.as_nd_ndarray() if _is_numpy_like(array) else array
    if classic.stype != "default":
        call.refuse(f"unsupported storage type {classic.stype}; only dense arrays can be sent")
    if not classic.context.device_type.startswith("cpu"):
        call.refuse(f"unsupported device {classic.context}; copy the array to mx.cpu() first")
    if _dtype_name(array) not in _core.DTYPES:
        call.refuse(f"unsupported dtype {_dtype_name(array)}")


def _run(
    call: Call,
    array: Array,
    argument: int,
    splits: Sequence[int] = (),
    *,
    in_place: bool = False,
) -> tuple[Array, list[int]]:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    _validate(call, array)
    results = [array]

    def allocate(shape: list[int]) -> int:
        make = mx.np.empty if _is_numpy_like(array) else mx.nd.empty
        # In MXNet's classic semantics, a dimension of 0 means "unknown".
        with mx.np_shape(True):
            results.append(make(tuple(shape), ctx=mx.cpu(), dtype=array.dtype))
        return int(results[-1].handle.value)

    received = (ctypes.c_int64 * call.size())()
    request = _core.Request(
        kind=call.kind,
        argument=argument,
        set=call.set_id,
        name=call.name.encode(),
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


def _scaled(array: Array, factor: float) -> Array:
    if factor == 1:
        return array
    # MXNet rounds the factor to the array's dtype, which for float16 may give zero or infinity.
    if _dtype_name(array) in ("bfloat16", "float32", "float64"):
        return array * factor
    return (array.astype("float64") * factor).astype(array.dtype)


def _reduce(call: Call, array: Array, scaling: Scaling) -> Array:
    _validate(call, array)
    op, before, after = scaling
    if scaling.sums_in_float64(call, _dtype_name(array)):
        total = _run(call, _scaled(array, before).astype("float64"), ReduceOp.Sum.value)[0]
        return (total * (after / call.size())).astype(array.dtype)
    return _scaled(_run(call, _scaled(array, before), op.value)[0], after)


def allreduce(
    tensor: Array,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    op: ReduceOp | None = None,
    process_set: ProcessSet = global_process_set,
) -> Array:
    """Combine every rank's ``tensor`` by ``op`` (default: Average) into a new array.

    Collectives run in program order, so ``priority`` has no effect, here or below.
    """
    call = begin(ALLREDUCE, name, process_set)
    return _reduce(
        call, tensor, Scaling(_calls.reduction(call, op, average), prescale_factor, postscale_factor)
    )


def allreduce_(
    tensor: Array,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    op: ReduceOp | None = None,
    process_set: ProcessSet = global_process_set,
) -> Array:
    """:func:`allreduce` in place. Returns ``tensor``."""
    call = begin(ALLREDUCE, name, process_set)
    scaling = Scaling(_calls.reduction(call, op, average), prescale_factor, postscale_factor)
    if scaling.is_plain():
        _run(call, tensor, scaling.op.value, in_place=True)
    else:
        _reduce(call, tensor, scaling).copyto(tensor)
    return tensor


def _validate_group(tensors: Sequence[Array], options: dict[str, Any]) -> None:
    call = begin(ALLREDUCE, None, options.get("process_set", global_process_set))
    for tensor in tensors:
        _validate(call, tensor)


def grouped_allreduce_(
    tensors: Sequence[Array], average: bool | None = None, name: str | None = None, **options: Any
) -> list[Array]:
    """:func:`allreduce_` of each array, with the same options, and the small ones fused into few calls."""
    tensors = list(tensors)
    _validate_group(tensors, options)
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
    _validate_group(tensors, options)
    return grouped_allreduce_([tensor.copy() for tensor in tensors], average, name, **options)


def allgather(
    tensor: Array, name: str | None = None, priority: int = 0, process_set: ProcessSet = global_process_set
) -> Array:
    """Every rank's ``tensor``, joined along the first dimension, in which they may differ."""
    return _run(begin(ALLGATHER, name, process_set), tensor, 0)[0]


def grouped_allgather(tensors: Sequence[Array], name: str | None = None, **options: Any) -> list[Array]:
    """:func:`allgather` of each array, with the same options."""
    return [allgather(tensor, label, **options) for label, tensor in labelled(tensors, name)]


def broadcast(
    tensor: Array,
    root_rank: int,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> Array:
    """A new array with the values that ``root_rank``, a rank of the job, passed."""
    call = begin(BROADCAST, name, process_set)
    return _run(call, tensor, _calls.root(call, root_rank))[0]


def broadcast_(
    tensor: Array,
    root_rank: int,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> Array:
    """:func:`broadcast` in place. Returns ``tensor``."""
    call = begin(BROADCAST, name, process_set)
    return _run(call, tensor, _calls.root(call, root_rank), in_place=True)[0]


def reducescatter(
    tensor: Array,
    op: ReduceOp | None = ReduceOp.Average,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    *,
    process_set: ProcessSet = global_process_set,
) -> Array:
    """This rank's share of the rows of an allreduce. The first ranks get any rows left over."""
    call = begin(REDUCESCATTER, name, process_set)
    return _reduce(call, tensor, Scaling(_calls.reduction(call, op), prescale_factor, postscale_factor))


def grouped_reducescatter(
    tensors: Sequence[Array], op: ReduceOp | None = ReduceOp.Average, name: str | None = None, **options: Any
) -> list[Array]:
    """:func:`reducescatter` of each array, with the same options."""
    return [reducescatter(tensor, op, label, **options) for label, tensor in labelled(tensors, name)]


def alltoall(
    tensor: Array,
    splits: Any = None,
    name: str | None = None,
    priority: int = 0,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Send ``splits[r]`` rows to each rank ``r``, or equal shares, and join the rows that arrive.

    With ``splits``, also returns how many rows came from each rank.
    """
    call = begin(ALLTOALL, name, process_set)
    if splits is None:
        return _run(call, tensor, 0)[0]
    sizes = _calls.split_sizes(call, splits.asnumpy() if isinstance(splits, mx.nd.NDArray) else splits)
    result, received = _run(call, tensor, 0, sizes)
    return result, (mx.np if _is_numpy_like(tensor) else mx.nd).array(received, ctx=mx.cpu(), dtype="int64")
