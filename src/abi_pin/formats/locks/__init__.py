"""Lock files: what each says would be installed on one machine."""

from __future__ import annotations

import sys

from abi_pin.core.errors import InputError
from abi_pin.core.files import read_bytes
from abi_pin.formats.locks.locked import Document, Lock
from abi_pin.formats.locks.poetry import PoetryLock
from abi_pin.formats.locks.pylock import PyLock
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.text import decode

_NAMES = "uv.lock, pylock.toml or poetry.lock"


def read_lock(path: str) -> Lock:
    """Its content tells which kind it is, so it may have any name."""
    document = _parsed(_text(path), path)
    metadata = document.get("metadata")
    if "lock-version" in document:
        return PyLock(path, document)
    if isinstance(metadata, dict) and "content-hash" in metadata:
        return PoetryLock(path, document)
    if "version" in document and "requires-python" in document:
        return UvLock(path, document)
    cause = "it is empty" if not document else "it lacks the keys that begin or end each of those"
    raise InputError(f"{path} is not a {_NAMES}: {cause}")


def _text(path: str) -> str:
    try:
        return decode(read_bytes(path), errors="replace")
    except OSError as error:
        raise InputError(f"cannot read the lock file {path}: {error.strerror}") from error


def _parsed(text: str, path: str) -> Document:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads("\n".join(text.split("\r\n" if "\n" in text else "\r")))
    except (ValueError, RecursionError) as error:
        cause = "it has the marks of an unfinished merge" if "\n<<<<<<< " in text else error
        raise InputError(f"{path} is not a valid {_NAMES}: {cause}") from None
