"""Collectives on Python objects. They travel pickled, so a job's ranks must trust each other."""

from __future__ import annotations

import ctypes
import itertools
import pickle
from typing import Any

from distcore import _core, _job


def _allgather_bytes(payload: bytes, name: str) -> list[memoryview]:
    gathered: Any = None

    def allocate(shape: list[int]) -> int:
        nonlocal gathered
        gathered = ctypes.create_string_buffer(shape[0])
        return ctypes.addressof(gathered)

    lengths = (ctypes.c_int64 * _job.size())()
    request = _core.Request(
        kind=_core.ALLGATHER,
        name=name.encode(),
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


def _pickled(kind: int, obj: object) -> bytes:
    try:
        return pickle.dumps(obj)
    except Exception as error:
        _core.refuse(kind, f"the object cannot be pickled: {error}")


def allgather_object(obj: object, name: str | None = None) -> list[Any]:
    """Every rank's ``obj``, in rank order."""
    parts = _allgather_bytes(_pickled(_core.ALLGATHER, obj), name or "allgather_object")
    return [pickle.loads(part) for part in parts]


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    """The ``obj`` that ``root_rank`` passed."""
    root = _core.root(root_rank)
    if not 0 <= root < _job.size():
        _core.refuse(_core.BROADCAST, f"root_rank {root} is not among ranks 0 to {_job.size() - 1}")
    is_root = _job.rank() == root
    # An allgather to which only the root adds anything also tells the others the length.
    payload = _pickled(_core.BROADCAST, obj) if is_root else b""
    parts = _allgather_bytes(payload, f"{name or 'broadcast_object'} from rank {root}")
    return obj if is_root else pickle.loads(parts[root])
