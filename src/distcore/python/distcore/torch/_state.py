"""Making every rank start from one rank's model and optimizer."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from distcore import _calls, _core, _job
from distcore._objects import broadcast_object
from distcore._sets import ProcessSet, global_process_set
from distcore.torch._collectives import broadcast_


def broadcast_parameters(
    params: Mapping[str, Any] | Iterable[Any],
    root_rank: int = 0,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Overwrite a ``state_dict()``, ``named_parameters()`` or ``parameters()`` with the root's."""
    if not isinstance(params, Iterable):
        call = _calls.begin(_core.BROADCAST, None, process_set)
        call.refuse(f"expected a state_dict() or parameters, not {type(params).__name__}")
    entries = sorted(params.items()) if isinstance(params, Mapping) else params
    with torch.no_grad():
        for index, entry in enumerate(entries):
            name, tensor = entry if isinstance(entry, tuple) else (f"parameter {index}", entry)
            broadcast_(tensor, root_rank, name, process_set)


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer,
    root_rank: int = 0,
    model: object = None,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Give ``optimizer`` the root's state and options, even where it has taken no step yet.

    ``model`` is accepted for Horovod programs, and is not needed.
    """

    # Tensors travel apart from the pickle, which would put them on the root's device.
    class Packer(pickle.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            if not isinstance(obj, Tensor) or obj.layout is not torch.strided:
                return None
            tensors.append(obj.detach().cpu())
            return obj.shape, obj.dtype

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Tensor:
            tensors.append(torch.empty(pid[0], dtype=pid[1], device="cpu"))
            return tensors[-1]

    tensors: list[Tensor] = []
    is_root = _job.rank() == _calls.root(_calls.begin(_core.BROADCAST, None, process_set), root_rank)
    outline = io.BytesIO()
    if is_root:
        Packer(outline).dump(optimizer.state_dict())
    received = broadcast_object(outline.getvalue(), root_rank, "optimizer state", process_set)
    state = None if is_root else Unpacker(io.BytesIO(received)).load()
    for tensor in tensors:
        broadcast_(tensor, root_rank, "optimizer state", process_set)
    if state is not None:
        optimizer.load_state_dict(state)
