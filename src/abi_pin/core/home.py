"""Where abi-pin keeps its caches, logs and local database, and how files appear there."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache

from .files import list_folder


def home() -> str:
    """The configured folder, which may be missing or read-only."""
    if explicit := os.environ.get("ABI_PIN_HOME"):
        return os.path.abspath(os.path.expanduser(explicit))
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return os.path.join(os.environ.get(variable) or os.path.expanduser("~/.cache"), "abi-pin")


def readable_homes(*parts: str) -> list[str]:
    """Each folder that may hold results: the home, then its stand-in while the home cannot take them.

    `parts` are the path of the results inside a home. With none, they may be in any of its folders.
    """
    if not _is_private(_stand_in()):
        return [home()]
    places = [parts] if parts else [(), *((name,) for name in list_folder(home()))]
    if all(_takes(*place) for place in places):
        return [home()]
    return [home(), _stand_in()]


def writable_home(*parts: str) -> str:
    """The home, or a private temporary folder when the home, or this path inside it, cannot be written."""
    with suppress(OSError):
        os.makedirs(home(), exist_ok=True)
    if os.path.isdir(home()) and _takes(*parts):
        return home()
    with suppress(OSError):
        os.mkdir(_stand_in(), 0o700)
    return _stand_in() if _is_private(_stand_in()) else _throwaway()


def folder(*parts: str) -> str:
    """A folder inside the writable home, created if need be."""
    path = os.path.join(writable_home(*parts, ""), *parts)
    os.makedirs(path, exist_ok=True)
    return path


@contextmanager
def locked(path: str, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`. The kernel releases it when its holder dies.

    Without `wait`, it raises `BlockingIOError` if somebody else has it.
    """
    if sys.platform == "win32":  # Nothing is built there, and a file that is in use cannot be deleted.
        yield
        return
    import fcntl

    # Only NFS needs it open for writing, and one that `sudo` has left can only be read.
    is_anothers = os.path.exists(path) and not os.access(path, os.W_OK)
    with open(path, "r" if is_anothers else "a+") as file:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield


def in_use(*, alone: bool = False) -> AbstractContextManager[None]:
    """Hold this while a job needs what it has put in the cache. Pruning holds it `alone`, or not at all."""
    return locked(os.path.join(folder("locks"), "in-use"), shared=not alone, wait=not alone)


@contextmanager
def atomically(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a scratch name to write to; it becomes `path` whole, or not at all."""
    parent, name = os.path.split(os.path.abspath(path))
    scratch = os.path.join(parent, f".{name[:100]}.{os.urandom(6).hex()}.part")
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(scratch)


def write_atomically(path: str | os.PathLike[str], content: bytes, *, sync: bool = True) -> None:
    """It need not `sync` a file of the cache whose checksum would show what a power cut did to it."""
    with atomically(path) as scratch, open(scratch, "wb") as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def _takes(*parts: str) -> bool:
    """Whether the home can be written, and this path inside it too. An empty last part means a folder."""
    return _can_write(os.path.join(home(), "")) and _can_write(os.path.join(home(), *parts))


def _can_write(path: str) -> bool:
    """What does not exist yet can be written if it can be made."""
    if os.path.isdir(path):
        return os.access(path, os.W_OK | os.X_OK)
    bare = path.rstrip(os.sep)
    if os.path.lexists(bare):
        return path == bare and os.access(path, os.W_OK)
    return bool(bare) and _can_write(os.path.join(os.path.dirname(os.path.abspath(bare)), ""))


def _stand_in() -> str:
    if sys.platform == "win32":
        return os.path.join(os.environ.get("TEMP", ""), "abi-pin")
    # A fixed name, so that the ranks of one job still share one build.
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"abi-pin-{os.getuid()}")


def _is_private(path: str) -> bool:
    """Libraries are loaded from the stand-in, so nobody else may have been able to put one there."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    if sys.platform == "win32":  # Each user has a folder for temporary files.
        return stat.S_ISDIR(status.st_mode)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


@cache
def _throwaway() -> str:
    import tempfile

    return tempfile.mkdtemp(prefix="abi-pin-")
