"""Index pages, kept by their `ETag`. The server is always asked, and sends only one that has changed.

https://www.rfc-editor.org/rfc/rfc9110#name-if-none-match
"""

from __future__ import annotations

import json
import os
import zlib
from contextlib import suppress

from abi_pin.core import home
from abi_pin.core.files import read_bytes
from abi_pin.indexes.downloads import key_of
from abi_pin.indexes.listing import ACCEPT
from abi_pin.indexes.transport import Page, Transport

FOLDER = "pages-v1"


def fetch(transport: Transport, url: str, limit: int) -> Page:
    name = key_of([("page", url)])
    kept = _find(name)
    page = transport.page(url, limit, ACCEPT, kept)
    if page.etag and page is not kept:
        from isal import isal_zlib

        head = json.dumps([page.url, page.content_type, page.etag]).encode()
        with suppress(OSError):  # A full disk costs only the next run the page.
            path = os.path.join(home.folder(FOLDER), name)
            home.write_atomically(path, isal_zlib.compress(head + b"\n" + page.content, 1), sync=False)
    return page


def _find(name: str) -> Page | None:
    """The checksum of the compression shows a damaged one, which is as good as absent."""
    for folder in reversed(home.readable_homes(FOLDER, "")):
        with suppress(OSError, ValueError, zlib.error):
            stored = zlib.decompress(read_bytes(os.path.join(folder, FOLDER, name)))
            head, _, content = stored.partition(b"\n")
            url, content_type, etag = json.loads(head)
            return Page(url, content_type, content, etag)
    return None
