"""Collectives on Python objects. They travel pickled, so a job's ranks must trust each other."""

from __future__ import annotations

import ctypes
import itertools
import pickle
from typing import Any

from distcore import _calls, _core
from distcore._calls import Call
from distcore._sets import ProcessSet, global_process_set


def _allgather_bytes(call: Call, payload: bytes) -> list[memoryview]:
    gathered: Any = None

    def allocate(shape: list[int]) -> int:
        nonlocal gathered
        gathered = ctypes.create_string_buffer(shape[0])
        return ctypes.addressof(gathered)

    lengths = (ctypes.c_int64 * call.size())()
    request = _core.Request(
        kind=_core.ALLGATHER,
        set=call.set_id,
        name=call.name.encode(),
        data=ctypes.cast(ctypes.c_char_p(payload), ctypes.c_void_p),
        dtype=_core.DTYPES.index("uint8"),
        ndim=1,
        shape=(ctypes.c_int64 * 1)(len(payload)),
        device=_core.HOST,
        allocate=_core.allocator(allocate),
        received=lengths,
    )
    _core.run(request)
    ends = itertools.accumulate(lengths, initial=0)
    return [memoryview(gathered)[start:end] for start, end in itertools.pairwise(ends)]


def _pickled(call: Call, obj: object) -> bytes:
    try:
        return pickle.dumps(obj)
    except Exception as error:
        call.refuse(f"the object cannot be pickled: {error}")


def allgather_object(
    obj: object, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Any]:
    """Every rank's ``obj``, in rank order."""
    call = _calls.begin(_core.ALLGATHER, name or "allgather_object", process_set)
    return [pickle.loads(part) for part in _allgather_bytes(call, _pickled(call, obj))]


def broadcast_object(
    obj: Any, root_rank: int = 0, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Any:
    """The ``obj`` that ``root_rank`` passed."""
    call = _calls.begin(_core.BROADCAST, name or "broadcast_object", process_set)
    root = _calls.root(call, root_rank)
    if root not in process_set.ranks:
        among = "in the process set" if call.set_id else f"among ranks 0 to {call.size() - 1}"
        call.refuse(f"root_rank {root} is not {among}")
    root_place = process_set.ranks.index(root)
    is_root = call.place() == root_place
    # An allgather to which only the root adds anything also tells the others the length.
    payload = _pickled(call, obj) if is_root else b""
    parts = _allgather_bytes(call.named(f"{call.name} from rank {root}"), payload)
    return obj if is_root else pickle.loads(parts[root_place])
