"""The gradient of each collective.

It is that of the sum of all ranks' losses, so each backward pass is the adjoint collective. It is made of
differentiable collectives, and reads no tensor's values, so it can be differentiated again and compiled.
"""

from __future__ import annotations

from typing import Any, Protocol

import torch
from torch import Tensor

from distcore import _gradients, _job
from distcore._calls import Call
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, ReduceOp

_SUM, _AVERAGE, _PRODUCT = ReduceOp.Sum.value, ReduceOp.Average.value, ReduceOp.Product.value


class Apply(Protocol):
    """Runs a differentiable collective. ``rows`` is the result's length, which a compiler cannot work out."""

    def __call__(
        self, call: Call, tensor: Tensor, argument: int, splits: Tensor | None = None, rows: int | None = None
    ) -> tuple[Tensor, Tensor]: ...


def needs_input(kind: int, argument: int) -> bool:
    return kind in (ALLREDUCE, REDUCESCATTER) and argument not in (_SUM, _AVERAGE)


def save(ctx: Any, call: Call, tensor: Tensor, argument: int, received: Tensor) -> None:
    name = f"{_gradients.label()} of {call.name}" if call.name else _gradients.label()
    ctx.call, ctx.argument, ctx.shape = call.named(name), argument, tensor.shape
    ctx.received = received.clone()
    if needs_input(call.kind, argument):
        ctx.save_for_backward(tensor)


def _slope(apply: Apply, call: Call, mine: Tensor, op: int) -> Tensor:
    """The derivative of a Min, Max or Product with respect to this rank's operand."""
    if op == _PRODUCT:
        everyone = apply(call.of_kind(ALLGATHER), mine.unsqueeze(0), 0, rows=call.size())[0]
        return torch.cat([everyone[: call.place()], everyone[call.place() + 1 :]]).prod(0)
    mine, call = mine.detach(), call.of_kind(ALLREDUCE)
    wins = (mine == apply(call, mine, op)[0]).to(mine.dtype)
    return wins / apply(call, wins, _SUM)[0]


def _own_rows(gradient: Tensor, received: Tensor, place: int, shape: torch.Size) -> Tensor:
    rows = torch.arange(shape[0] if shape else 1, device=gradient.device) + received[:place].sum()
    return gradient.index_select(0, rows).reshape(shape)


def backward(apply: Apply, ctx: Any, gradient: Tensor) -> Tensor:
    call, argument, shape = ctx.call, ctx.argument, ctx.shape
    kind = call.kind
    if _gradients.repeats_reduction(kind):
        return apply(call, gradient, argument)[0]
    if kind == ALLTOALL:
        return apply(call, gradient, 0, ctx.received, rows=shape[0])[0]
    if kind == REDUCESCATTER:
        gradient = apply(call.of_kind(ALLGATHER), gradient, 0, rows=shape[0])[0]
    else:
        gradient = apply(call.of_kind(ALLREDUCE), gradient, _SUM)[0]

    if kind == ALLGATHER:
        gradient = _own_rows(gradient, ctx.received, call.place(), shape)
    elif kind == BROADCAST and _job.rank() != argument:
        # Not zeros_like: every rank's second derivative must pass through the same allreduce.
        gradient = gradient.masked_fill(gradient.new_ones((), dtype=torch.bool), 0)
    elif needs_input(kind, argument):
        gradient = gradient * _slope(apply, call, ctx.saved_tensors[0], argument)
    elif kind != BROADCAST and argument == _AVERAGE:
        gradient = gradient / call.size()
    factor = _gradients.factor(kind, call.size())
    return gradient if factor == 1 else gradient * factor
