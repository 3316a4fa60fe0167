"""Where glibc looks for a library, in its order.

https://man7.org/linux/man-pages/man8/ld.so.8.html
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from functools import cache

from ..elf import Tables
from .files import Mapped

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"


def places(
    name: str, requester: Mapped, program: Mapped | None, library_path: str, system: bool = True
) -> Iterator[tuple[str, str]]:
    """Each path that the loader tries for `name`, with the rule that leads there."""
    if "/" in name:
        yield _expand(name, requester), "its path"
        return
    if requester.library.runpath is None:
        for owner in (*requester.lineage(), *([program] if program else [])):
            if owner.library.rpath and owner.library.runpath is None:
                yield from _along(owner.library.rpath, name, owner, f"the RPATH of {owner.name}")
    if library_path:
        yield from _along(library_path.replace(";", ":"), name, program or requester, "LD_LIBRARY_PATH")
    if requester.library.runpath:
        yield from _along(requester.library.runpath, name, requester, f"the RUNPATH of {requester.name}")
    if not system:
        return
    library = requester.library
    skips_defaults = isinstance(library, Tables) and library.skips_default_folders
    skipped = _default_folders(library.machine) if skips_defaults else ()
    for path in system_places(name, library.machine):
        if not path.startswith(skipped):  # The cache's other entries still count.
            yield path, "the system's library path"


def system_places(name: str, machine: str) -> Iterator[str]:
    yield from loader_cache().get(name, ())
    for folder in _default_folders(machine):
        yield folder + name


def _default_folders(machine: str) -> tuple[str, ...]:
    triplet = f"{machine}-linux-gnu"
    return f"/lib/{triplet}/", f"/usr/lib/{triplet}/", "/lib64/", "/usr/lib64/", "/lib/", "/usr/lib/"


def _along(folders: str, name: str, owner: Mapped, rule: str) -> Iterator[tuple[str, str]]:
    for folder in dict.fromkeys(folders.split(":")):
        yield os.path.join(_expand(folder, owner) or ".", name), rule


def _expand(path: str, owner: Mapped) -> str:
    if "$" not in path:
        return path
    machine = owner.library.machine
    multiarch = f"lib/{machine}-linux-gnu"
    for token, value in (
        ("ORIGIN", os.path.dirname(owner.path)),
        ("PLATFORM", machine),
        ("LIB", multiarch if "LIB" in path and os.path.isdir(f"/{multiarch}") else "lib64"),
    ):
        path = path.replace(f"${{{token}}}", value).replace(f"${token}", value)
    # The kernel cannot follow ".." out of a folder that exists only in an overlay.
    return os.path.normpath(path) if owner.overlaid else path


@cache
def loader_cache() -> dict[str, list[str]]:
    """The paths that ldconfig has listed for each name."""
    listed: dict[str, list[str]] = {}
    try:
        with open("/etc/ld.so.cache", "rb") as file:
            data = file.read()
        data = data[data.index(_CACHE_MAGIC) :]  # Before glibc 2.32 an older table comes first.
        (count,) = struct.unpack_from("<I", data, len(_CACHE_MAGIC))
        for offsets in struct.iter_unpack("<4xII12x", data[48 : 48 + 24 * count]):
            name, path = (os.fsdecode(data[at : data.index(b"\0", at)]) for at in offsets)
            listed.setdefault(name, []).append(path)
    except (OSError, ValueError, struct.error):
        pass  # The loader too goes on to the default folders.
    return listed
