"""The collectives on a list of tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from distcore import _fusion
from distcore._calls import begin, labelled
from distcore._core import ALLREDUCE, Compressor, ReduceOp
from distcore._sets import ProcessSet, global_process_set
from distcore.torch._collectives import allgather, allreduce, allreduce_, reducescatter
from distcore.torch._compression import Compression
from distcore.torch._native import validate


def _plan(name: str | None, *members: Any) -> list[tuple[str, list[int]]]:
    return _fusion.plan([_fusion.Member(*member) for member in members], name)


# What torch.compiler.assume_constant_result does, without the second that importing the compiler takes.
_plan._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _buckets(
    tensors: Sequence[Tensor], name: str | None, process_set: ProcessSet
) -> list[tuple[str, list[int]]]:
    call = begin(ALLREDUCE, name, process_set)
    members = []
    for tensor in tensors:
        validate(call, tensor)
        # index() makes torch.compile fix the sizes, on which the plan depends.
        shape = tuple(map(operator.index, tensor.shape))
        nbytes = operator.index(tensor.numel()) * tensor.element_size()
        members.append(((tensor.dtype, tensor.device), shape, nbytes))
    return _plan(name, *members)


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
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """:func:`allreduce` of each tensor, with the small ones fused into few calls."""
    results = list(tensors)
    for label, indices in _buckets(results, name, process_set):
        bucket = [results[index] for index in indices]
        fused = allreduce(
            _fuse(bucket), average, label, compression, op, prescale_factor, postscale_factor, process_set
        )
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
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """:func:`grouped_allreduce` in place. Returns the tensors."""
    tensors = list(tensors)
    for label, indices in _buckets(tensors, name, process_set):
        bucket = [tensors[index] for index in indices]
        fused = allreduce_(_fuse(bucket), average, label, op, prescale_factor, postscale_factor, process_set)
        if len(bucket) > 1:
            for tensor, part in zip(bucket, _unfuse(fused, bucket), strict=True):
                tensor.copy_(part)
    return tensors


def grouped_allgather(
    tensors: Sequence[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Tensor]:
    """:func:`allgather` of each tensor."""
    return [allgather(tensor, label, process_set) for label, tensor in labelled(tensors, name)]


def grouped_reducescatter(
    tensors: Sequence[Tensor],
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: ReduceOp | None = ReduceOp.Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    """:func:`reducescatter` of each tensor."""
    return [
        reducescatter(tensor, label, compression, op, process_set, prescale_factor, postscale_factor)
        for label, tensor in labelled(tensors, name)
    ]
