"""The host engine under torchrun: the table of native/include/distcore_engine.h, on torch.distributed.

It has process groups of its own, so the program is free to call ``init_process_group`` as well.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import socket
import time
from collections.abc import Callable
from ctypes import POINTER, c_int, c_int32, c_int64, c_void_p
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from distcore import _core
from distcore._core import ReduceOp

_ENGINE_VERSION = 2
# As under MPI, a collective waits for a slow rank. torch's default would end it after half an hour.
_NO_LIMIT = timedelta(days=365)
_OPS = {
    ReduceOp.Sum.value: dist.ReduceOp.SUM,
    ReduceOp.Min.value: dist.ReduceOp.MIN,
    ReduceOp.Max.value: dist.ReduceOp.MAX,
    ReduceOp.Product.value: dist.ReduceOp.PRODUCT,
}

_store: Any = None
# By the number that the core holds as a group. Every rank draws the same numbers, member or not.
_groups: dict[int, Any] = {}
_numbers = itertools.count(1)
# A group's threads must end before Python does.
atexit.register(_groups.clear)


def _abandon_groups() -> None:
    """A forked child has none of a group's threads, and would wait for them when it frees the group."""
    for group in _groups.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))


os.register_at_fork(after_in_child=_abandon_groups)


class _World(ctypes.Structure):
    _fields_ = (("rank", c_int), ("size", c_int), ("local_rank", c_int), ("local_size", c_int))


class _Place(ctypes.Structure):
    _fields_ = (("group", c_void_p), ("device", c_int32), ("stream", c_void_p))


class _Pieces(ctypes.Structure):
    _fields_ = (("offsets", POINTER(c_int64)), ("sizes", POINTER(c_int64)))


def _view(address: int, size: int) -> torch.Tensor:
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)


def _copy(source: int, target: int, size: int) -> None:
    if size and source != target:
        ctypes.memmove(target, source, size)


def _make_group(rank: int, size: int, made: Any) -> None:
    number = next(_numbers)
    if rank < 0:
        return
    _groups[number] = dist.ProcessGroupGloo(dist.PrefixStore(str(number), _store), rank, size, _NO_LIMIT)
    made[0] = number


def _unused_part(store: Any, rank: int, size: int) -> Any:
    """torchrun's store keeps the addresses of earlier ranks, and its machines count restarts differently.

    So each rank draws a ticket, and rank 0 answers every ticket with its own, which names the part.
    """
    ticket = store.add("tickets", 1)
    part = ticket if rank == 0 else int(store.get(f"answer/{ticket}"))
    store.add(f"arrived/{part}", 1)
    answered = 0
    while rank == 0 and store.add(f"arrived/{part}", 0) < size:
        drawn = store.add("tickets", 0)
        for other in range(answered + 1, drawn + 1):
            store.set(f"answer/{other}", str(part))
        answered = drawn
        time.sleep(0.01)
    return dist.PrefixStore(str(part), store)


def _open(world: Any, made: Any) -> None:
    global _store
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if _store is None:
        shared = next(dist.rendezvous("env://"))[0]
        _store = _unused_part(dist.PrefixStore("distcore", shared), rank, size)
    _make_group(rank, size, made)
    world[0] = _World(rank, size, *_place_on_machine(_groups[made[0]]))


def _place_on_machine(group: Any) -> tuple[int, int]:
    if "LOCAL_RANK" in os.environ and "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    mine = torch.frombuffer(bytearray(socket.gethostname().encode().ljust(256)), dtype=torch.uint8)
    names = [torch.empty_like(mine) for _ in range(group.size())]
    group.allgather([names], [mine]).wait()
    is_here = [torch.equal(name, mine) for name in names]
    return sum(is_here[: group.rank()]), sum(is_here)


def _split(members: Any, size: int, rank: int, made: Any) -> None:
    _make_group(rank, size, made)


def _close(group: int, together: int) -> None:
    _groups.pop(group, None)


def _wait_for_all(works: list[Any]) -> None:
    """Even after one has failed, since the others still use memory that the core is about to free."""
    failure = None
    for work in works:
        try:
            work.wait()
        except RuntimeError as error:
            failure = failure or str(error)
    if failure:
        raise RuntimeError(f"another rank has shut down or exited, or cannot be reached ({failure})")


def _start_allreduce(group: int, tensor: torch.Tensor, op: int) -> Any:
    options = dist.AllreduceOptions()
    options.reduceOp = _OPS[op]
    return _groups[group].allreduce([tensor], options)


def _compare(pairs: int, groups: Any, count: int) -> None:
    rows = _view(pairs, 16 * count).view(torch.int64).view(count, 2)
    _wait_for_all([_start_allreduce(groups[i], rows[i], ReduceOp.Max.value) for i in range(count)])


def _allreduce(source: int, target: int, count: int, dtype: int, op: int, place: _Place) -> None:
    element = getattr(torch, _core.DTYPES[dtype])
    size = count * element.itemsize
    _copy(source, target, size)
    _wait_for_all([_start_allreduce(place.group, _view(target, size).view(element), op)])


def _broadcast(source: int, target: int, size: int, root: int, place: _Place) -> None:
    group = _groups[place.group]
    if group.rank() == root:
        _copy(source, target, size)
    options = dist.BroadcastOptions()
    options.rootRank = root
    _wait_for_all([group.broadcast([_view(target, size)], options)])


def _exchange(group: Any, sent: list[tuple[int, int]], received: list[tuple[int, int]]) -> None:
    """Each list has an address and a size for each rank. Gloo's own collectives need one unbroken buffer."""
    works = []
    for peer in range(group.size()):
        if peer == group.rank():
            continue
        if received[peer][1]:
            works.append(group.recv([_view(*received[peer])], peer, 0))
        if sent[peer][1]:
            works.append(group.send([_view(*sent[peer])], peer, 0))
    _copy(sent[group.rank()][0], *received[group.rank()])
    _wait_for_all(works)


def _spans(address: int | None, pieces: _Pieces, count: int) -> list[tuple[int, int]]:
    # ctypes gives None for the null address of an empty tensor.
    return [((address or 0) + pieces.offsets[peer], pieces.sizes[peer]) for peer in range(count)]


def _allgather(source: int, target: int, pieces: _Pieces, place: _Place) -> None:
    group = _groups[place.group]
    mine = source, pieces.sizes[group.rank()]
    _exchange(group, [mine] * group.size(), _spans(target, pieces, group.size()))


def _alltoall(source: int, sent: _Pieces, target: int, received: _Pieces, place: _Place) -> None:
    group = _groups[place.group]
    _exchange(group, _spans(source, sent, group.size()), _spans(target, received, group.size()))


def _entry(function: Callable[..., None], *parameters: Any) -> Any:
    def guarded(*arguments: Any) -> int:
        try:
            function(*arguments)
        except BaseException as error:
            # ctypes would print it, and let the core go on as if nothing had happened.
            message = str(error) or type(error).__name__
            return int(_core.library().dc_fail(b"torch.distributed: %s", message.encode(errors="replace")))
        return 0

    return ctypes.CFUNCTYPE(c_int, *parameters)(guarded)


_ENTRIES = {
    "close": ctypes.CFUNCTYPE(None, c_void_p, c_int)(_close),
    "allreduce": _entry(_allreduce, c_void_p, c_void_p, c_int64, c_int, c_int, _Place),
    "broadcast": _entry(_broadcast, c_void_p, c_void_p, c_int64, c_int, _Place),
    "allgather": _entry(_allgather, c_void_p, c_void_p, _Pieces, _Place),
    "alltoall": _entry(_alltoall, c_void_p, _Pieces, c_void_p, _Pieces, _Place),
    "open": _entry(_open, POINTER(_World), POINTER(c_void_p)),
    "split": _entry(_split, c_void_p, c_int32, c_int32, POINTER(c_void_p)),
    "compare": _entry(_compare, c_void_p, POINTER(c_void_p), c_int32),
    "leave": c_void_p(),
    "connect": c_void_p(),
    "reducescatter": c_void_p(),
}


class _Table(ctypes.Structure):
    _fields_ = (("version", c_int), *((name, type(entry)) for name, entry in _ENTRIES.items()))


table = _Table(_ENGINE_VERSION, *_ENTRIES.values())
# The core reads it as the process exits, when Python has freed all else.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
