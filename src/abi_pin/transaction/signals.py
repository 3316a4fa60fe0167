"""Ctrl-C and SIGTERM while an environment is being changed."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from abi_pin.core import processes

_STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def interrupt(number: int, _frame: FrameType | None) -> None:
    for stop in _STOPS:  # A second one must not cut the restore short.
        signal.signal(stop, signal.SIG_IGN)
    processes.stop_all()
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def on_stop(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> Iterator[None]:
    """Only the main thread gets signals. One that is ignored, as under nohup, stays so."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        before = {stop: signal.getsignal(stop) for stop in _STOPS}
    for number, earlier in before.items():
        if earlier is not signal.SIG_IGN:
            signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def postponed() -> Iterator[None]:
    """A stop takes effect when the block ends. A child still gets a terminal's Ctrl-C at once."""
    arrived: list[int] = []
    try:
        with on_stop(lambda number, _frame: arrived.append(number)):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])
