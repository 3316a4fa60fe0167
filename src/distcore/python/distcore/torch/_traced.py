"""A collective as an operator that torch.compile can put in a graph."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops import effects

from distcore import _gradients, _job, _sets
from distcore._calls import Call
from distcore._core import ALLREDUCE, BARRIER, BROADCAST, REDUCESCATTER
from distcore.torch import _adjoint, _native

# The Inductor of earlier releases fails on the operator, or is not known to keep it in order.
SUPPORTED = torch.__version__ >= (2, 13)

_library = torch.library.Library("distcore_traced", "DEF")
# One list and not a pair: where an ordered operator's result has an unknown length, Inductor allows only one.
_library.define(
    "collective(Tensor input, int kind, str name, int set, int argument, Tensor? splits, SymInt? rows, "
    "str assumptions) -> Tensor[]"
)
_operator = torch.ops.distcore_traced.collective.default


def apply(
    call: Call, tensor: Tensor, argument: int, splits: Tensor | None = None, rows: int | None = None
) -> tuple[Tensor, Tensor]:
    # Only now, since importing Inductor takes seconds.
    import distcore.torch._inductor  # noqa: F401

    # Shapes and gradients are traced for one rank of one job, but all ranks and jobs share torch's cache
    # on disk. As an argument, what they depend on becomes part of its key.
    assumptions = f"rank {_job.rank()}, {call.place()} of {call.size()}, {_gradients.label()}"
    output, received = _operator(tensor, *call, argument, splits, rows, assumptions)
    return output, received


def _run(
    tensor: Tensor, kind: int, name: str, set_id: int, argument: int, splits: Tensor | None, *_: object
) -> list[Tensor]:
    call = Call(kind, name, set_id)
    if kind != BARRIER:
        return list(_native.run(call, tensor, argument, splits))
    _job.barrier(_sets.with_id(set_id))
    return [tensor.clone(), torch.zeros(call.size(), dtype=torch.int64, device="cpu")]


def _shapes(
    tensor: Tensor, kind: int, name: str, set_id: int, argument: int, splits: object, rows: int | None, _: str
) -> list[Tensor]:
    call = Call(kind, name, set_id)
    received = torch.empty(call.size(), dtype=torch.int64, device="cpu")
    if kind in (ALLREDUCE, BROADCAST, BARRIER):
        return [tensor.new_empty(tensor.shape), received]
    if kind == REDUCESCATTER and tensor.dim():
        rows = (tensor.shape[0] + call.size() - 1 - call.place()) // call.size()
    elif rows is None:
        rows = torch.library.get_ctx().new_dynamic_size()
    return [tensor.new_empty((rows, *tensor.shape[1:])), received]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensor, kind, name, set_id, argument, *_ = inputs
    _adjoint.save(ctx, Call(kind, name, set_id), tensor, argument, output[1])


def _backward(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    return _adjoint.backward(apply, ctx, gradients[0]), *[None] * 7


_library.impl("collective", _run, "CompositeExplicitAutograd")
torch.library.register_fake(_operator, _shapes, lib=_library)
torch.library.register_autograd(_operator, _backward, setup_context=_save, lib=_library)
# Otherwise the compiler would reorder, merge or drop collectives, and differently on each rank.
effects._register_effectful_op(_operator, effects._EffectType.ORDERED)
