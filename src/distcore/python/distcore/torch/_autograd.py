"""Running a collective in the way that suits the moment: plainly, under autograd, or into a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from distcore._calls import Call
from distcore.torch import _adjoint, _native, _traced


def apply(
    call: Call, tensor: Tensor, argument: int, splits: Tensor | None = None, rows: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    if not is_compiling():
        return _eagerly(call, tensor, argument, splits)
    if _traced.SUPPORTED:
        return _traced.apply(call, tensor, argument, splits, rows)
    return _between_graphs(call, tensor, argument, splits)


def _eagerly(call: Call, tensor: Tensor, argument: int, splits: Tensor | None) -> tuple[Tensor, Tensor]:
    if tensor.requires_grad and torch.is_grad_enabled():
        result: tuple[Tensor, Tensor] = _Collective.apply(tensor, call, argument, splits)
        return result
    return _native.run(call, tensor, argument, splits)


# Unlike torch.compiler.disable, this does not import the compiler until it is called.
_between_graphs: Callable[..., tuple[Tensor, Tensor]] = torch._disable_dynamo(_eagerly)


def apply_in_place(call: Call, tensor: Tensor, argument: int) -> None:
    if is_compiling():
        tensor.copy_(apply(call, tensor.clone(), argument)[0])
    elif not (tensor.requires_grad and torch.is_grad_enabled()):
        _native.run_in_place(call, tensor, argument)
    elif (tensor if tensor._base is None else tensor._base).is_leaf:
        call.refuse(
            "a leaf tensor that requires grad cannot be changed in place; "
            "use torch.no_grad() or the out-of-place form"
        )
    else:
        # The backward pass of Min, Max and Product needs the values that are being overwritten.
        source = tensor.clone() if _adjoint.needs_input(call.kind, argument) else tensor
        tensor.copy_(apply(call, source, argument)[0])


class _Collective(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, tensor: Tensor, call: Call, argument: int, splits: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        output, received = _native.run(call, tensor, argument, splits)
        _adjoint.save(ctx, call, tensor, argument, received)
        ctx.mark_non_differentiable(received)
        return output, received

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return _adjoint.backward(apply, ctx, gradient), None, None, None
