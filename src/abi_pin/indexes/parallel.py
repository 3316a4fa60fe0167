"""Asking servers for several things at once."""

from __future__ import annotations

import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

_T = TypeVar("_T")
WIDTH = 8
"""`requests` keeps ten connections to a server."""


def each(work: Callable[[_T], object], items: Iterable[_T]) -> None:
    """Returns when all is done, and raises as soon as any of it fails.

    `concurrent.futures` would hold an error, or Ctrl-C, back until every stalled transfer had timed out.
    """
    pending = deque(items)
    if len(pending) < 2:
        for item in pending:
            work(item)
        return
    failures: list[BaseException] = []
    ended = threading.Semaphore(0)

    def serve() -> None:
        try:
            while (item := _take(pending)) is not None:
                work(item)
        except BaseException as failure:
            failures.append(failure)
        ended.release()

    count = min(WIDTH, len(pending))
    # The filters are global. Threads that each set and restore them would undo each other's.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
        try:
            for _ in range(count):
                threading.Thread(target=serve, daemon=True).start()
            for _ in range(count):
                ended.acquire()
                if failures:
                    raise failures[0]
        finally:
            pending.clear()


def return_memory() -> None:
    """glibc keeps what a thread has freed for that thread, which after some large wheels is 50 MB."""
    import ctypes

    with suppress(AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def _take(pending: deque[_T]) -> _T | None:
    try:
        return pending.popleft()
    except IndexError:
        return None
