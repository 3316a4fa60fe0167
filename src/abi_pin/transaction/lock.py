"""One change to an environment at a time. The lock is on a folder of its own, so it leaves no file."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from abi_pin.core.environment import Environment
from abi_pin.core.processes import Progress

if sys.platform != "win32":
    import fcntl

_held: dict[tuple[int, str], int] = {}


@contextmanager
def exclusively(environment: Environment, progress: Progress) -> Iterator[int]:
    """Yields a descriptor. An installer must inherit it, since that may outlive this process."""
    key = _key(environment)
    if key in _held or environment.platform.is_windows:  # abi-pin installs nothing there.
        yield _held.get(key, -1)
        return
    with _opened(environment) as descriptor:
        if not _try(descriptor):
            progress(f"waiting for another install into {environment.prefix}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held[key] = descriptor
        try:
            yield descriptor
        finally:
            del _held[key]


def is_busy(environment: Environment) -> bool:
    """Whether somebody else holds the lock."""
    if environment.platform.is_windows:
        return False
    with _opened(environment) as descriptor:
        return _key(environment) not in _held and not _try(descriptor)


def _key(environment: Environment) -> tuple[int, str]:
    return threading.get_ident(), os.path.realpath(environment.prefix)


@contextmanager
def _opened(environment: Environment) -> Iterator[int]:
    descriptor = os.open(environment.prefix, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
