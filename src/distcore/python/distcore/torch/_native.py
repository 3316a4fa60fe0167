"""The adapter's two operators, behind the checks that make a tensor safe to hand to C."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from distcore import _adapter, _core, _engines
from distcore._calls import Call
from distcore._loader import runtime

_loaded = _adapter.load(__package__)
# Naming the overload saves resolving it in every call.
_collective = torch.ops.distcore.collective.default
_collective_ = torch.ops.distcore.collective_.default
_DTYPES = {getattr(torch, name): code for code, name in enumerate(_core.DTYPES) if hasattr(torch, name)}


def variant() -> str:
    """The label of the adapter variant that was loaded, such as ``torch2.13.cxx11abi1.cpu``."""
    return _loaded.label


def validate(call: Call, tensor: object) -> None:
    """Refuse, on every rank, whatever the core cannot read."""
    if not isinstance(tensor, Tensor):
        call.refuse(f"expected a torch.Tensor, not {type(tensor).__name__}")
    if tensor.dtype not in _DTYPES:
        call.refuse(f"unsupported dtype {tensor.dtype}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else tensor.layout
        call.refuse(f"unsupported layout {layout}; only dense tensors can be sent")
    if not (tensor.is_cpu or tensor.is_cuda):
        call.refuse(f"unsupported device {tensor.device}; use a CPU or CUDA tensor")


def _attach_nccl(call: Call) -> None:
    try:
        _engines.attach_nccl()
    except runtime.LoadError as error:
        call.refuse(f"CUDA tensors need the NCCL engine. {error}")


def _is_plain(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _plain(tensor: Tensor) -> Tensor:
    return tensor.resolve_conj().resolve_neg().contiguous()


def _translated(error: RuntimeError) -> RuntimeError:
    """An error of the core's as a DistcoreError; torch's own, such as out of memory, as it is."""
    ours = _core.last_error()
    return ours if str(ours) and str(ours) in str(error) else error


def _invoke(operator: Any, call: Call, tensor: Tensor, argument: int, *splits: Tensor | None) -> Any:
    kind, name, set_id = call
    dtype = _DTYPES[tensor.dtype]
    try:
        if tensor.is_cpu:
            return operator(tensor, kind, argument, set_id, dtype, name, 0, *splits)
        if call.size() > 1:
            _attach_nccl(call)
        with torch.cuda.device(tensor.device):
            stream = torch.cuda.current_stream().cuda_stream
            return operator(tensor, kind, argument, set_id, dtype, name, stream, *splits)
    except RuntimeError as error:
        raise _translated(error) from None


def run(call: Call, tensor: Tensor, argument: int, splits: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    dense = tensor if _is_plain(tensor) else _plain(tensor)
    output, received = _invoke(_collective, call, dense, argument, splits)
    if tensor.is_cuda and call.size() == 1:
        # The core leaves this to us, so that one process needs no NCCL.
        output.copy_(dense)
    return output, received


def run_in_place(call: Call, tensor: Tensor, argument: int) -> None:
    versioned = not tensor.is_inference()
    if not versioned and not torch.is_inference_mode_enabled():
        call.refuse("an inference tensor cannot be changed in place outside inference mode")
    if not _is_plain(tensor):
        tensor.copy_(run(call, tensor, argument)[0])
        return
    _invoke(_collective_, call, tensor, argument)
    # Otherwise a backward pass that saved this tensor would silently use the new values.
    if versioned:
        increment_version(tensor)
