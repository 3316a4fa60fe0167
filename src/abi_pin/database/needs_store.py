"""Where the records of wheels' needs are kept: one file for each, named by the wheel's sha256.

What was not checked against that hash is named by an alias, which only the same place leads to.
"""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from abi_pin.core import home
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder, read_text
from abi_pin.database import extensions
from abi_pin.formats import needs_record

FOLDER = "needs-v1"
_SHA256 = re.compile(r"[0-9a-f]{64}")


def find(sha256: str) -> dict[str, Any] | None:
    """One that is damaged is as good as absent: the wheel is read again."""
    if not _SHA256.fullmatch(sha256):
        return None
    for folder in reversed(home.readable_homes(FOLDER, "")):
        path = os.path.join(folder, FOLDER, sha256 + needs_record.SUFFIX)
        with suppress(OSError, InputError), open(path, "rb") as file:
            stored = needs_record.parse(file.read(), path)
            if stored["sha256"] == sha256:
                return stored
    return None


def of_wheel(filename: str, sha256: str | None) -> dict[str, Any] | None:
    """Return the record that ships, or else one that was made here."""
    if shipped := extensions.of_wheel(filename, sha256):
        return shipped[0].record(shipped[1])
    return find(sha256) if sha256 else None


def has(filename: str, sha256: str | None) -> bool:
    """Whether the wheel has a record, sound or not."""
    if extensions.of_wheel(filename, sha256):
        return True
    folders = home.readable_homes(FOLDER, "") if sha256 else ()
    return any(
        os.path.exists(os.path.join(folder, FOLDER, f"{sha256}{needs_record.SUFFIX}")) for folder in folders
    )


def alias(*origin: object) -> str:
    return hashlib.sha256(repr(origin).encode(errors="replace")).hexdigest()


def age(key: str) -> float:
    """Return the seconds since the newest record of this name was kept."""
    paths = (
        os.path.join(folder, FOLDER, key + needs_record.SUFFIX) for folder in home.readable_homes(FOLDER, "")
    )
    return time.time() - max(map(os.path.getmtime, filter(os.path.exists, paths)), default=0)


def keep(sha256: str, content: bytes) -> None:
    home.write_atomically(
        os.path.join(home.folder(FOLDER), sha256 + needs_record.SUFFIX), content, sync=False
    )


def every() -> Iterator[tuple[str, bytes]]:
    """The sha256 and the content of each sound record."""
    for folder in home.readable_homes(FOLDER, ""):
        for name in list_folder(os.path.join(folder, FOLDER)):
            if not name.endswith(needs_record.SUFFIX):
                continue
            with suppress(OSError, InputError), open(os.path.join(folder, FOLDER, name), "rb") as file:
                content = file.read()
                yield needs_record.parse(content, name)["sha256"], content


def add(records: Mapping[str, bytes]) -> int:
    """Take in checked records, by their sha256. Returns how many were new. What was read here stays."""
    added = 0
    for sha256, content in records.items():
        known = find(sha256)
        if known is None or needs_record.fullness(known) < needs_record.fullness(
            needs_record.parse(content, sha256)
        ):
            keep(sha256, content)
            added += 1
    return added


def sha256_of(key: str) -> str | None:
    """For a wheel whose index states none. `key` is its name in the download cache."""
    found = (
        read_text(os.path.join(folder, FOLDER, f"{key}.txt")) for folder in home.readable_homes(FOLDER, "")
    )
    return next(filter(_SHA256.fullmatch, found), None)


def keep_sha256(key: str, sha256: str) -> None:
    home.write_atomically(os.path.join(home.folder(FOLDER), f"{key}.txt"), sha256.encode())
