"""An address at which an installer reads a place, with no credentials of its own."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from abi_pin.core.errors import AbiPinError
from abi_pin.publish.stores import Folder, Store, content_type

HOST = "127.0.0.1"


@contextmanager
def served(store: Store) -> Iterator[str]:
    if isinstance(store, Folder):
        yield Path(store.address).as_uri()
        return
    root = f"/{secrets.token_hex(16)}/"  # The bucket may be private, and the machine shared.

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> bytes:
            key = unquote(self.path.removeprefix(root))
            try:
                content = store.content(key) if self.path.startswith(root) else None
            except AbiPinError:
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

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}{root}".rstrip("/")
        finally:
            server.shutdown()
