"""A place as it would be after a publication, and an address at which installers read it."""

from __future__ import annotations

import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from abi_pin.core.errors import AbiPinError
from abi_pin.core.variants.manifest import is_inside
from abi_pin.publish.stores import Folder, Store, Stored, content_type

_HOST = "127.0.0.1"


class Stage(Store):
    """It reads through to the real place, and keeps what is written in a folder of its own."""

    def __init__(self, real: Store | None, scratch: str) -> None:
        self._changes = Folder(scratch)
        self._real = real or self._changes
        self._changed: set[str] = set()
        self.address, self.serves_folders = self._real.address, self._real.serves_folders

    def read(self, key: str) -> Stored | None:
        return self._holder(key).read(key)

    def has(self, key: str) -> bool:
        return self._holder(key).has(key)

    def sha256(self, key: str) -> str | None:
        return self._holder(key).sha256(key)

    def write(self, key: str, content: bytes, state: str | None) -> bool:
        if not key.endswith("/"):  # A bucket's copy of `index.html`.
            self.delete(key)
            self._changes.write(key, content, None)
        return True

    def delete(self, key: str) -> None:
        self._changed.add(key)
        self._changes.delete(key)

    def _holder(self, key: str) -> Store:
        return self._changes if key in self._changed else self._real


@contextmanager
def staged(real: Store | None) -> Iterator[tuple[Stage, str]]:
    """Yield a stage over `real`, and its address, which needs no credentials."""
    root = f"/{secrets.token_hex(16)}/"  # The place may be private, and the machine shared.

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> bytes:
            key = unquote(self.path.removeprefix(root))
            if key.endswith("/"):
                key += "index.html"
            try:
                content = stage.content(key) if self.path.startswith(root) and is_inside(key) else None
            except (AbiPinError, OSError):
                self.send_error(HTTPStatus.BAD_GATEWAY)
                return b""
            if content is None:
                self.send_error(HTTPStatus.NOT_FOUND)
                return b""
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", content_type(key) or "application/octet-stream")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self) -> None:
            with suppress(ConnectionError):  # uv hangs up once it has read a wheel's metadata.
                self.wfile.write(self.do_HEAD())

        def log_message(self, *_: object) -> None:
            pass

    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, (direct, _HOST)))
    with (
        tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch,
        ThreadingHTTPServer((_HOST, 0), Handler) as server,
    ):
        stage = Stage(real, scratch)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield stage, f"http://{_HOST}:{server.server_port}{root}".rstrip("/")
        finally:
            server.shutdown()
