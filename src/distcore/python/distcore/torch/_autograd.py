"""Running a collective under autograd.

A gradient is that of the sum of all ranks' losses, so each backward pass is the adjoint collective.
It is made of differentiable collectives, and can be differentiated again.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from distcore import _core, _job
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, ReduceOp
from distcore.torch import _native

_SUM, _AVERAGE = ReduceOp.Sum.value, ReduceOp.Average.value


def apply(
    kind: int, tensor: Tensor, argument: int, name: str, splits: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    if tensor.requires_grad and torch.is_grad_enabled():
        result: tuple[Tensor, Tensor] = _Collective.apply(tensor, kind, argument, name, splits)
        return result
    return _native.run(kind, tensor, argument, name, splits)


def apply_in_place(kind: int, tensor: Tensor, argument: int, name: str) -> None:
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        _native.run_in_place(kind, tensor, argument, name)
    elif (tensor if tensor._base is None else tensor._base).is_leaf:
        _core.refuse(
            kind,
            "a leaf tensor that requires grad cannot be changed in place; "
            "use torch.no_grad() or the out-of-place form",
        )
    else:
        # The backward pass of Min, Max and Product needs the values that are being overwritten.
        source = tensor.clone() if _needs_input(kind, argument) else tensor
        tensor.copy_(apply(kind, source, argument, name)[0])


def _needs_input(kind: int, argument: int) -> bool:
    return kind in (ALLREDUCE, REDUCESCATTER) and argument not in (_SUM, _AVERAGE)


def _slope(mine: Tensor, op: int, name: str) -> Tensor:
    """The derivative of a Min, Max or Product with respect to this rank's operand."""
    if op == ReduceOp.Product.value:
        everyone = apply(ALLGATHER, mine.unsqueeze(0), 0, name)[0]
        return torch.cat([everyone[: _job.rank()], everyone[_job.rank() + 1 :]]).prod(0)
    mine = mine.detach()
    wins = (mine == apply(ALLREDUCE, mine, op, name)[0]).to(mine.dtype)
    return wins / apply(ALLREDUCE, wins, _SUM, name)[0]


class _Collective(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, tensor: Tensor, kind: int, argument: int, name: str, splits: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        output, received = _native.run(kind, tensor, argument, name, splits)
        ctx.call = kind, argument, f"gradient of {name}" if name else "gradient", tensor.shape
        ctx.received = received.clone()
        ctx.mark_non_differentiable(received)
        if _needs_input(kind, argument):
            ctx.save_for_backward(tensor)
        return output, received

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        kind, argument, name, shape = ctx.call
        gradient = gradients[0]
        if kind == ALLTOALL:
            gradient = apply(ALLTOALL, gradient, 0, name, ctx.received)[0]
        elif kind == REDUCESCATTER:
            gradient = apply(ALLGATHER, gradient, 0, name)[0]
        else:
            gradient = apply(ALLREDUCE, gradient, _SUM, name)[0]

        if kind == ALLGATHER:
            rows, rank = ctx.received.tolist(), _job.rank()
            gradient = gradient.narrow(0, sum(rows[:rank]), rows[rank]).reshape(shape)
        elif kind == BROADCAST and _job.rank() != argument:
            # Not zeros_like: every rank's second derivative must pass through the same allreduce.
            gradient = gradient.masked_fill(gradient.new_ones((), dtype=torch.bool), 0)
        elif _needs_input(kind, argument):
            gradient = gradient * _slope(ctx.saved_tensors[0], argument, name)
        elif kind in (ALLREDUCE, REDUCESCATTER) and argument == _AVERAGE:
            gradient = gradient / _job.size()
        return gradient, None, None, None, None
