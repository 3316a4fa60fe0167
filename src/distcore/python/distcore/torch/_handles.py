"""Horovod's ``*_async`` names. Collectives run in program order, so a handle is born finished."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from distcore._core import DistcoreError
from distcore.torch import _collectives, _grouped
from distcore.torch._compression import Compression

_R = TypeVar("_R")
_NO_OVERLAP = "if they started their calls in different orders: distcore does not support background overlap"


class Handle(Generic[_R]):
    def __init__(self, result: _R) -> None:
        self.result = result

    def __call__(self) -> _R:
        """Horovod's sparse_allreduce_async gives a function instead of a handle."""
        return self.result


def _with_handle(
    collective: Callable[..., _R], compression_at: int | None = None
) -> Callable[..., Handle[_R]]:
    """Horovod's async forms lack ``compression``, so their later arguments come one place early."""

    def start(*args: Any, **kwargs: Any) -> Handle[_R]:
        at = compression_at
        if at is not None and len(args) > at and not hasattr(args[at], "compress"):
            args = (*args[:at], Compression.none, *args[at:])
        try:
            return Handle(collective(*args, **kwargs))
        except DistcoreError as error:
            if not re.match("the ranks disagree: .* called .*, but rank .* called ", str(error)):
                raise
            raise DistcoreError(f"{error} ({_NO_OVERLAP})") from None

    start.__doc__ = f"Run :func:`{collective.__name__}`; :func:`synchronize` gives the result."
    return start


def poll(handle: Handle[Any]) -> bool:
    """Whether :func:`synchronize` would return at once, which it always does."""
    return True


def synchronize(handle: Handle[_R]) -> _R:
    """The result of an ``*_async`` call."""
    return handle.result


allgather_async = _with_handle(_collectives.allgather)
allreduce_async = _with_handle(_collectives.allreduce, compression_at=3)
allreduce_async_ = _with_handle(_collectives.allreduce_)
alltoall_async = _with_handle(_collectives.alltoall)
broadcast_async = _with_handle(_collectives.broadcast)
broadcast_async_ = _with_handle(_collectives.broadcast_)
grouped_allgather_async = _with_handle(_grouped.grouped_allgather)
grouped_allreduce_async = _with_handle(_grouped.grouped_allreduce, compression_at=3)
grouped_allreduce_async_ = _with_handle(_grouped.grouped_allreduce_)
grouped_reducescatter_async = _with_handle(_grouped.grouped_reducescatter, compression_at=2)
reducescatter_async = _with_handle(_collectives.reducescatter, compression_at=2)
sparse_allreduce_async = _with_handle(_collectives.sparse_allreduce)
