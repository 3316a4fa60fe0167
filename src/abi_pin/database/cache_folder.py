"""What the cache holds, and deleting the parts of it that can be had again."""

from __future__ import annotations

import os
import shutil
from contextlib import nullcontext
from typing import NamedTuple

from abi_pin.core import home
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import list_folder
from abi_pin.core.problems import Word
from abi_pin.core.variants import store
from abi_pin.database import local, needs_store


class Part(Word):
    DOWNLOADS = "downloads"
    BUILDS = "builds"
    WHEELS = "wheels"
    """Those that `resolve` built. A pin file names their folder, and nothing else has them."""
    RECORDS = "records"
    OTHER = "other"


_FOLDERS = {
    Part.DOWNLOADS: ("downloads", "repodata", "pages-v1"),
    Part.BUILDS: (
        *(store.CACHE, "portable-v1", "environments-v1"),
        *("conda-builds-v1", "cibuildwheel-v1", "compilers-v1", "work-v1"),
    ),
    Part.WHEELS: ("wheels-v1",),
    Part.RECORDS: (local.FILE, needs_store.FOLDER, "metadata", "choices-v1"),
}


class Usage(NamedTuple):
    homes: list[str]
    sizes: dict[Part, int]
    """In bytes."""


def usage() -> Usage:
    sizes = dict.fromkeys(Part, 0)
    seen: set[tuple[int, int]] = set()
    for part, path in _entries():
        sizes[part] += _size(path, seen)
    return Usage(home.readable_homes(), sizes)


def prune(*parts: Part) -> int:
    """Delete these parts. Returns the bytes that they took."""
    folders = [folder for part, folder in _entries() if part in parts]
    paths = [os.path.join(folder, name) for folder in folders for name in list_folder(folder)]
    freed = 0
    seen: set[tuple[int, int]] = set()
    try:
        with home.in_use(alone=True) if os.path.isdir(home.home()) or paths else nullcontext():
            # Whoever holds a lock would share the work with the next to come.
            for path in (path for path in paths if not path.endswith(".lock")):
                freed += _size(path, seen)
                _delete(path)
    except BlockingIOError:
        raise ExternalError("nothing was deleted, since another abi-pin is using the cache") from None
    return freed


def _entries() -> list[tuple[Part, str]]:
    return [
        (_part_of(name), os.path.join(folder, name))
        for folder in home.readable_homes()
        for name in list_folder(folder)
    ]


def _part_of(name: str) -> Part:
    return next((part for part, names in _FOLDERS.items() if name in names), Part.OTHER)


def _size(path: str, seen: set[tuple[int, int]]) -> int:
    """A file with several names counts once."""
    total = 0
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in inside if os.path.isdir(path) and not os.path.islink(path) else [path]:
        try:
            status = os.lstat(file)
        except FileNotFoundError:
            continue  # Another process has just removed it.
        if (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            total += status.st_size
    return total


def _delete(path: str) -> None:
    """A folder is first renamed, since one that is half deleted could pass for whole."""
    if os.path.islink(path) or os.path.isfile(path):
        os.unlink(path)
    elif os.path.isdir(path):
        aside = os.path.join(os.path.dirname(path), f".pruned-{os.urandom(6).hex()}")
        os.rename(path, aside)
        shutil.rmtree(aside)
