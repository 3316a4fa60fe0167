"""The sessions of `requests`: whom they trust, and how slow a server may be."""

from __future__ import annotations

import http.client
import io
import socket
import ssl
import threading
import time
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import requests.adapters

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LEAST_BYTES_PER_TIMEOUT = 1024


def session(*, with_system_trust: bool) -> requests.Session:
    """With `with_system_trust`, it adds the system's certificate authorities to those that it is given."""
    made, adapter = _Session(), _Adapter(with_system_trust)
    for scheme in ("http://", "https://"):
        made.mount(scheme, adapter)
    return made


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self._by_server: dict[tuple[str, str], Any] = {}

    def merge_environment_settings(self, url: Any, *arguments: Any) -> Any:
        """Searching the variables for a proxy is a third of a request's cost. A session has one setting."""
        server = urlsplit(url)[:2]
        if server not in self._by_server:
            self._by_server[server] = super().merge_environment_settings(url, *arguments)
        return self._by_server[server]


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, with_system_trust: bool) -> None:
        self._trust: dict[str, Any] = {}
        if with_system_trust:
            self._trust = {"ssl_context": _system_trust()}
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        options |= self._trust
        super().init_poolmanager(*arguments, **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **self._trust, **options)

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _paced(type(pool).ConnectionCls)
        return pool


def _system_trust() -> ssl.SSLContext:
    import truststore

    class Trust(truststore.SSLContext):
        """Both libraries read their authorities again for each connection, at 50 ms apiece."""

        def __init__(self, protocol: int) -> None:
            super().__init__(protocol)
            self._loaded: set[object] = set()
            self._loading = threading.Lock()

        def load_verify_locations(self, *places: Any, **named: Any) -> None:
            with self._loading:
                if (key := (places, *named.items())) not in self._loaded:
                    super().load_verify_locations(*places, **named)
                    self._loaded.add(key)

        def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
            with self._loading:
                if "system" not in self._loaded:
                    wrapped = super().wrap_socket(*arguments, **options)
                    self._loaded.add("system")
                    return wrapped
            return self._ctx.wrap_socket(*arguments, **options)

    return Trust(ssl.PROTOCOL_TLS_CLIENT)


@cache
def _paced(connection: type) -> type:
    return type(connection.__name__, (connection,), {"response_class": _PacedResponse})


class _PacedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_PacedStream(self.fp.detach(), sock.gettimeout()))


class _PacedStream(io.RawIOBase):
    """A socket's timeout restarts with every byte, so a trickle of headers or of a body would never end."""

    def __init__(self, raw: Any, timeout: float | None) -> None:
        self._raw, self._timeout = raw, timeout
        self._waited, self._received = 0.0, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        if self._timeout and self._waited > self._timeout:
            raise TimeoutError
        start = time.monotonic()
        count: int = self._raw.readinto(buffer)
        self._waited += time.monotonic() - start
        self._received += count
        if self._received >= LEAST_BYTES_PER_TIMEOUT:
            self._waited, self._received = 0.0, 0
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()
