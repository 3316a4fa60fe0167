"""The collectives on one tensor, with Horovod's signatures."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from distcore import _calls, _job
from distcore._calls import Call, Scaling, begin
from distcore._core import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    BARRIER,
    BROADCAST,
    REDUCESCATTER,
    Compressor,
    ReduceOp,
)
from distcore._sets import ProcessSet, global_process_set
from distcore.torch import _traced
from distcore.torch._autograd import apply, apply_in_place
from distcore.torch._compression import Compression
from distcore.torch._native import validate

_INDEX_DTYPES = (torch.int32, torch.int64)


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return tensor
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor * factor
    return (tensor.double() * factor).to(tensor.dtype)


def _reduce(call: Call, tensor: Tensor, scaling: Scaling, compression: Compressor) -> Tensor:
    validate(call, tensor)
    op, before, after = scaling
    if scaling.sums_in_float64(call, str(tensor.dtype)):
        total = apply(call, _scaled(tensor, before).double(), ReduceOp.Sum.value)[0]
        return (total * (after / call.size())).to(tensor.dtype)
    packed, context = compression.compress(_scaled(tensor, before))
    return _scaled(compression.decompress(apply(call, packed, op.value)[0], context), after)


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Combine every rank's ``tensor`` by ``op`` (default: Average) into a new tensor."""
    call = begin(ALLREDUCE, name, process_set)
    scaling = Scaling(_calls.reduction(call, op, average), prescale_factor, postscale_factor)
    return _reduce(call, tensor, scaling, compression)


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """:func:`allreduce` in place. Returns ``tensor``."""
    call = begin(ALLREDUCE, name, process_set)
    op = _calls.reduction(call, op, average)
    validate(call, tensor)
    if prescale_factor != 1 or postscale_factor != 1:
        # Through a copy, so that a refused call leaves the tensor as it was.
        scaling = Scaling(op, prescale_factor, postscale_factor)
        return tensor.copy_(_reduce(call, tensor, scaling, Compression.none))
    apply_in_place(call, tensor, op.value)
    return tensor


def allgather(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """Every rank's ``tensor``, joined along the first dimension, in which they may differ."""
    call = begin(ALLGATHER, name, process_set)
    validate(call, tensor)
    return apply(call, tensor, 0)[0]


def broadcast(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """A new tensor with the values that ``root_rank``, a rank of the job, passed."""
    call = begin(BROADCAST, name, process_set)
    validate(call, tensor)
    return apply(call, tensor, _calls.root(call, root_rank))[0]


def broadcast_(
    tensor: Tensor, root_rank: int, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """:func:`broadcast` in place. Returns ``tensor``."""
    call = begin(BROADCAST, name, process_set)
    validate(call, tensor)
    apply_in_place(call, tensor, _calls.root(call, root_rank))
    return tensor


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """This rank's share of the rows of an allreduce. The first ranks get any rows left over."""
    call = begin(REDUCESCATTER, name, process_set)
    scaling = Scaling(_calls.reduction(call, op), prescale_factor, postscale_factor)
    return _reduce(call, tensor, scaling, compression)


def _split_sizes(call: Call, splits: Tensor | Sequence[int]) -> Tensor:
    if isinstance(splits, Tensor) and splits.dtype in _INDEX_DTYPES and splits.shape == (call.size(),):
        # Its values are left for the core to read, since torch.compile cannot.
        return splits.to("cpu", torch.int64).contiguous()
    return torch.tensor(_calls.split_sizes(call, splits), dtype=torch.int64, device="cpu")


def alltoall(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor | tuple[Tensor, Tensor]:
    """Send ``splits[r]`` rows to each rank ``r``, or equal shares, and join the rows that arrive.

    With ``splits``, also returns how many rows came from each rank.
    """
    call = begin(ALLTOALL, name, process_set)
    validate(call, tensor)
    if splits is None:
        return apply(call, tensor, 0)[0]
    return apply(call, tensor, 0, _split_sizes(call, splits))


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Wait until every rank has called it."""
    if _traced.SUPPORTED and torch.compiler.is_compiling():
        apply(begin(BARRIER, None, process_set), torch.empty(0, device="cpu"), 0)
    else:
        _job.barrier(process_set)


def sparse_allreduce(
    tensor: Tensor, name: str | None, op: ReduceOp | None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """The Sum or Average of every rank's sparse COO ``tensor``, not coalesced."""
    call = begin(ALLREDUCE, name, process_set)
    op = _calls.reduction(call, op)
    if not isinstance(tensor, Tensor) or not tensor.is_sparse:
        call.refuse("expected a sparse COO tensor")
    if op not in (ReduceOp.Sum, ReduceOp.Average):
        call.refuse(f"op={op.name} is not supported for sparse tensors")
    tensor = tensor.coalesce()
    # A gather shows the core neither the whole shape nor the op, so the names carry them.
    label = f"{name or 'sparse'} ({op.name} of {list(tensor.shape)})"
    indices = allgather(tensor.indices().T, f"indices of {label}", process_set).T
    values = allgather(tensor.values(), f"values of {label}", process_set)
    if op is ReduceOp.Average:
        values = values / call.size()
    return torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
