"""Horovod's ``*_async`` names. Collectives run in program order, so a handle is born finished."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from distcore.torch import _collectives

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True, eq=False)
class Handle(Generic[_R]):
    result: _R


def _with_handle(collective: Callable[_P, _R]) -> Callable[_P, Handle[_R]]:
    def start(*args: _P.args, **kwargs: _P.kwargs) -> Handle[_R]:
        return Handle(collective(*args, **kwargs))

    start.__doc__ = f"Run :func:`{collective.__name__}`; :func:`synchronize` gives the result."
    return start


def poll(handle: Handle[Any]) -> bool:
    """Whether :func:`synchronize` would return at once, which it always does."""
    return True


def synchronize(handle: Handle[_R]) -> _R:
    """The result of an ``*_async`` call."""
    return handle.result


allgather_async = _with_handle(_collectives.allgather)
allreduce_async = _with_handle(_collectives.allreduce)
allreduce_async_ = _with_handle(_collectives.allreduce_)
alltoall_async = _with_handle(_collectives.alltoall)
broadcast_async = _with_handle(_collectives.broadcast)
broadcast_async_ = _with_handle(_collectives.broadcast_)
reducescatter_async = _with_handle(_collectives.reducescatter)
