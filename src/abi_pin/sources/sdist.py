"""Unpacking a source archive, within the limits that hold for every archive."""

from __future__ import annotations

import os
import shutil
import tarfile

from abi_pin.environment import list_folder
from abi_pin.errors import InputError
from abi_pin.sources.archives import Census, open_zip, reading


def unpack_sdist(path: str, folder: str) -> str:
    """Unpack into the empty `folder`, and return the project's root."""
    if path.endswith(".zip"):
        with open_zip(path) as archive, reading(path):
            archive.extractall(folder)
    else:
        _unpack_tar(path, folder)
    entries = list_folder(folder)
    if len(entries) != 1 or not os.path.isdir(root := os.path.join(folder, entries[0])):
        raise InputError(f"{path} is not an sdist: it must hold exactly one folder")
    return root


def _unpack_tar(path: str, folder: str) -> None:
    census, links = Census(path, os.path.getsize(path)), []
    with reading(path), tarfile.open(path, "r|*") as archive:
        for member in archive:
            target = os.path.join(folder, census.admit(member.name, member.size, folder=member.isdir()))
            os.makedirs(target if member.isdir() else os.path.dirname(target), exist_ok=True)
            if member.issym() or member.islnk():
                start = os.path.dirname(target) if member.issym() else folder
                links.append((os.path.join(start, member.linkname), target))
            elif member.isreg() and (content := archive.extractfile(member)):
                with open(target, "wb") as file:
                    shutil.copyfileobj(content, file)
                os.chmod(target, 0o755 if member.mode & 0o100 else 0o644)
    # Links come last, so that no member is ever written through one.
    for source, target in links:
        if not os.path.normpath(source).startswith(folder + os.sep) or os.path.lexists(target):
            raise census.refusal(
                f"the link {os.path.relpath(target, folder)!r} leads out of it, or replaces a member"
            )
        os.symlink(os.path.normpath(source), target)
