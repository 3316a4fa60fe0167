"""A listed file's core metadata, with as little of the file as can be.

https://peps.python.org/pep-0658/
"""

from __future__ import annotations

import os
import re
import zlib
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from abi_pin import home
from abi_pin.environment import normalize, read_text
from abi_pin.errors import ExternalError, InputError

if TYPE_CHECKING:
    from abi_pin.sources.index import Index, IndexFile

_LARGEST = 16 << 20


def read_metadata(index: Index, file: IndexFile) -> str:
    if file.path:
        return _from_archive(index, file)
    from abi_pin.sources import downloads

    key = downloads.cache_key(index.transport, file.url, file.hashes)
    for folder in home.readable_homes() if key else ():
        if _describes(text := read_text(os.path.join(folder, "metadata", f"{key}.txt")), file):
            return text
    text = _from_side_file(index, file) or _from_archive(index, file)
    if key:
        with suppress(OSError):  # A full disk costs only the next run a request.
            home.write_atomically(os.path.join(home.folder("metadata"), f"{key}.txt"), text.encode())
    return text


def _from_side_file(index: Index, file: IndexFile) -> str | None:
    """Tried even when the page does not advertise one, since mirrors serve them without saying so."""
    from abi_pin.sources import downloads
    from abi_pin.sources.addresses import with_suffix

    try:
        content = index.transport.page(with_suffix(file.url, ".metadata"), _LARGEST).content
    except ExternalError:
        return None
    what = f"{file.address}.metadata"
    text = b"".join(downloads.verified([content], file.metadata_hashes, what)).decode(errors="replace")
    return text if _describes(text, file) else None


def _from_archive(index: Index, file: IndexFile) -> str:
    reader = _from_tar if file.filename.endswith(".tar.gz") else _from_zip
    with open(index.download(file), "rb") if reader is _from_tar else index.open(file) as archive:
        try:
            content = reader(archive, file)
        except (ValueError, EOFError, RuntimeError, NotImplementedError, OSError, zlib.error) as error:
            raise InputError(f"{file.address} is damaged: {error}") from error
    if content is None or len(content) > _LARGEST:
        raise InputError(f"{file.address} has no metadata, or more than {_LARGEST:,} bytes of it")
    return content.decode(errors="replace")


def _from_zip(archive: IO[bytes], file: IndexFile) -> bytes | None:
    import zipfile

    pattern = r"[^/]+\.dist-info/METADATA" if file.is_wheel else r"[^/]+/PKG-INFO"
    try:
        with zipfile.ZipFile(archive) as members:
            names = [name for name in members.namelist() if re.fullmatch(pattern, name)]
            own = [name for name in names if normalize(name).startswith(f"{file.name}-")]
            for name in own or names:
                with members.open(name) as member:
                    return member.read(_LARGEST + 1)
    except zipfile.BadZipFile as error:
        raise ValueError(error) from error
    return None


def _from_tar(archive: IO[bytes], file: IndexFile) -> bytes | None:
    import tarfile

    try:
        with tarfile.open(fileobj=archive, mode="r|gz") as members:
            for entry in members:
                is_wanted = entry.isfile() and re.fullmatch(r"(\./)?[^/]+/PKG-INFO", entry.name)
                if is_wanted and (member := members.extractfile(entry)):
                    return member.read(_LARGEST + 1)
    except tarfile.TarError as error:
        raise ValueError(error) from error
    return None


def _describes(text: str, file: IndexFile) -> bool:
    name = re.search(r"(?im)^Name:[ \t]*(\S+)", text)
    return name is not None and normalize(name[1]) == file.name
