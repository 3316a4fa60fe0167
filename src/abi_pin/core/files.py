"""Reading what may well be absent, or far too large."""

from __future__ import annotations

import os

from .errors import InputError

LARGEST_TEXT = 64 << 20
"""For what lists packages or files, such as a lock or a RECORD. Real ones reach about 10 MiB."""
LARGEST_SETTINGS = 4 << 20
"""For what a person writes, such as a `pyproject.toml` or a `pip.conf`."""


def read_bytes(path: str | os.PathLike[str], limit: int = LARGEST_TEXT) -> bytes:
    """Return the content of a file. It may be a pipe or a device, whose size shows only on reading."""
    with open(path, "rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"{path} is refused: it is larger than {limit >> 20} MiB")
    return content


def read_text(path: str, limit: int = LARGEST_TEXT) -> str:
    """The text of a file that may well be absent, in which case it is empty."""
    try:
        return read_bytes(path, limit).decode(errors="replace")
    except OSError:
        return ""


def list_folder(path: str) -> list[str]:
    """The sorted names in a folder that may well be absent."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def require_place_for_file(path: str) -> None:
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise InputError(f"cannot write {path}: it is a folder, or is in one that does not exist")
