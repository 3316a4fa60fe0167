"""The collectives on tensors, with Horovod's signatures."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from distcore import _core, _fusion
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, Compressor, ReduceOp
from distcore.torch._autograd import apply, apply_in_place
from distcore.torch._compression import Compression
from distcore.torch._native import validate


def _reduce(
    kind: int,
    tensor: Tensor,
    op: ReduceOp,
    name: str | None,
    compression: Compressor,
    prescale: float,
    postscale: float,
) -> Tensor:
    validate(kind, tensor)
    if prescale != 1 or postscale != 1:
        _core.check_scalable(kind, str(tensor.dtype), prescale, postscale)
    packed, context = compression.compress(tensor if prescale == 1 else tensor * prescale)
    result = compression.decompress(apply(kind, packed, op.value, name or "")[0], context)
    return result if postscale == 1 else result * postscale


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """Combine every rank's ``tensor`` by ``op`` (default: Average) into a new tensor."""
    op = _core.reduction(ALLREDUCE, op, average)
    return _reduce(ALLREDUCE, tensor, op, name, compression, prescale_factor, postscale_factor)


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """:func:`allreduce` in place. Returns ``tensor``."""
    op = _core.reduction(ALLREDUCE, op, average)
    validate(ALLREDUCE, tensor)
    if prescale_factor != 1 or postscale_factor != 1:
        # Through a copy, so that a refused call leaves the tensor as it was.
        scales = prescale_factor, postscale_factor
        return tensor.copy_(_reduce(ALLREDUCE, tensor, op, name, Compression.none, *scales))
    apply_in_place(ALLREDUCE, tensor, op._value_, name or "")
    return tensor


def _buckets(tensors: Sequence[Tensor], name: str | None) -> list[tuple[str, list[int]]]:
    for tensor in tensors:
        validate(ALLREDUCE, tensor)
    members = [
        _fusion.Member((t.dtype, t.device), tuple(t.shape), t.numel() * t.element_size()) for t in tensors
    ]
    return _fusion.plan(members, name)


def _fuse(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat([t.reshape(-1) for t in tensors])


def _unfuse(fused: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = fused.reshape(-1).split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]


def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    """:func:`allreduce` of each tensor, with the small ones fused into few calls."""
    results = list(tensors)
    for label, indices in _buckets(results, name):
        bucket = [results[index] for index in indices]
        fused = allreduce(_fuse(bucket), average, label, compression, op, prescale_factor, postscale_factor)
        for index, part in zip(indices, _unfuse(fused, bucket), strict=True):
            results[index] = part
    return results


def grouped_allreduce_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    """:func:`grouped_allreduce` in place. Returns the tensors."""
    tensors = list(tensors)
    for label, indices in _buckets(tensors, name):
        bucket = [tensors[index] for index in indices]
        fused = allreduce_(_fuse(bucket), average, label, op, prescale_factor, postscale_factor)
        if len(bucket) > 1:
            for tensor, part in zip(bucket, _unfuse(fused, bucket), strict=True):
                tensor.copy_(part)
    return tensors


def allgather(tensor: Tensor, name: str | None = None) -> Tensor:
    """Every rank's ``tensor``, joined along the first dimension, in which they may differ."""
    validate(ALLGATHER, tensor)
    return apply(ALLGATHER, tensor, 0, name or "")[0]


def broadcast(tensor: Tensor, root_rank: int, name: str | None = None) -> Tensor:
    """A new tensor with the values that ``root_rank`` passed."""
    validate(BROADCAST, tensor)
    return apply(BROADCAST, tensor, _core.root(root_rank), name or "")[0]


def broadcast_(tensor: Tensor, root_rank: int, name: str | None = None) -> Tensor:
    """:func:`broadcast` in place. Returns ``tensor``."""
    validate(BROADCAST, tensor)
    apply_in_place(BROADCAST, tensor, _core.root(root_rank), name or "")
    return tensor


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = ReduceOp.Average,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """This rank's share of the rows of an allreduce. The first ranks get any rows left over."""
    op = _core.reduction(REDUCESCATTER, op)
    return _reduce(REDUCESCATTER, tensor, op, name, compression, prescale_factor, postscale_factor)


def alltoall(
    tensor: Tensor, splits: Tensor | Sequence[int] | None = None, name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]:
    """Send ``splits[r]`` rows to each rank ``r``, or equal shares, and join the rows that arrive.

    With ``splits``, also returns how many rows came from each rank.
    """
    validate(ALLTOALL, tensor)
    if splits is None:
        return apply(ALLTOALL, tensor, 0, name or "")[0]
    sizes = torch.tensor(_core.split_sizes(splits), dtype=torch.int64, device="cpu")
    return apply(ALLTOALL, tensor, 0, name or "", sizes)
