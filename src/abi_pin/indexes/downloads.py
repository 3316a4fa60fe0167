"""The download cache. A file enters it whole and with the hash that was promised, or not at all."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from abi_pin.core import home
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import list_folder
from abi_pin.indexes.addresses import printable

if TYPE_CHECKING:
    from abi_pin.indexes.transport import Transport

Hashes = Sequence[tuple[str, str]]
"""Pairs of an algorithm and a digest, the best first."""
DAY = 24 * 3600
"""For how long an answer serves that no hash vouches for."""


def download(transport: Transport, url: str, filename: str, hashes: Hashes) -> str:
    """The path of the file at `url` in the cache."""
    key = cache_key(transport, url, hashes)
    if key and (path := cached(key, filename, hashes)):
        return path
    name = key or _digest(url)
    with home.locked(os.path.join(home.folder("locks"), f"download-{name}")):
        if key and (path := cached(key, filename, hashes)):
            return path  # Another process has just fetched it.
        folder = home.folder("downloads", name)
        for leftover in list_folder(folder):
            if leftover.endswith(".part"):  # Its writer was killed, or it would hold the lock.
                os.unlink(os.path.join(folder, leftover))
        try:
            return download_to(transport, url, os.path.join(folder, filename), hashes)
        finally:
            with suppress(OSError):
                os.rmdir(folder)


def download_to(transport: Transport, url: str, path: str, hashes: Hashes) -> str:
    try:
        with home.atomically(path) as scratch, open(scratch, "wb") as file:
            for chunk in verified(transport.stream(url), hashes, printable(url)):
                file.write(chunk)
    except OSError as error:
        raise ExternalError(f"cannot write {path}: {error.strerror}") from error
    return path


def cache_key(transport: Transport, url: str, hashes: Hashes) -> str | None:
    """A name for these very bytes: their hash, else what the server says of them. None if it says nothing."""
    if hashes:
        return key_of(hashes)
    validator = transport.outline(url).validator
    return validator and _digest(f"{url} {validator}")


def key_of(hashes: Hashes) -> str:
    return _digest("=".join(hashes[0]))  # The digest is a server's text, and so no safe folder name.


def cached(key: str, filename: str, hashes: Hashes) -> str | None:
    for folder in home.readable_homes():
        path = os.path.join(folder, "downloads", key, filename)
        with suppress(OSError, ExternalError):
            verify(path, hashes)
            return path
    return None


def verify(path: str, hashes: Hashes) -> None:
    with open(path, "rb") as file:
        if hashes:
            for _ in verified(iter(lambda: file.read(1 << 20), b""), hashes, path):
                pass


def require_one_of(path: str, allowed: Hashes) -> None:
    for pair in allowed:
        with suppress(ExternalError):
            verify(path, [pair])
            return
    raise ExternalError(f"{os.path.basename(path)} has none of the hashes in the requirements file")


def verified(chunks: Iterable[bytes], hashes: Hashes, what: str) -> Iterator[bytes]:
    """Pass `chunks` on, and raise after the last if they are not what was promised."""
    if not hashes:
        yield from chunks
        return
    algorithm, expected = hashes[0]
    digest = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != expected:
        raise ExternalError(
            f"{what} has the wrong hash: its {algorithm} is {digest.hexdigest()}, "
            f"and the index says {expected[:128]}"
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
