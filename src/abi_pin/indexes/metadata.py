"""The core metadata of a file on a server, without the file. Only what a hash vouches for is kept.

https://peps.python.org/pep-0658/
"""

from __future__ import annotations

import os
import re
from contextlib import suppress

from abi_pin.core import home
from abi_pin.core.environment import normalize
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import read_text
from abi_pin.formats.archives import LARGEST_METADATA
from abi_pin.indexes import downloads
from abi_pin.indexes.addresses import with_suffix
from abi_pin.indexes.listing import IndexFile
from abi_pin.indexes.transport import Transport


def kept(file: IndexFile) -> str | None:
    for hashes in filter(None, (file.metadata_hashes, file.hashes)):
        for folder in home.readable_homes():
            text = read_text(os.path.join(folder, "metadata", _name(hashes)))
            if _describes(text, file):
                return text
    return None


def keep(hashes: downloads.Hashes, text: str) -> None:
    """`hashes` are those that the text, or the file that holds it, was checked against."""
    if hashes:
        with suppress(OSError):  # A full disk costs only the next run a request.
            home.write_atomically(os.path.join(home.folder("metadata"), _name(hashes)), text.encode())


def from_side_file(transport: Transport, file: IndexFile) -> str | None:
    """Tried even when the page does not advertise one, since mirrors serve them without saying so."""
    try:
        content = transport.page(with_suffix(file.url, ".metadata"), LARGEST_METADATA).content
    except ExternalError:
        return None
    what = f"{file.address}.metadata"
    text = b"".join(downloads.verified([content], file.metadata_hashes, what)).decode(errors="replace")
    if not _describes(text, file):
        return None
    keep(file.metadata_hashes, text)
    return text


def _name(hashes: downloads.Hashes) -> str:
    return f"{downloads.key_of(hashes)}.checked"


def _describes(text: str, file: IndexFile) -> bool:
    name = re.search(r"(?im)^Name:[ \t]*(\S+)", text)
    return name is not None and normalize(name[1]) == file.name
