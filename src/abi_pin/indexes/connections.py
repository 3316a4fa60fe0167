"""The sessions of `requests`: whom they trust, and how slow a server may be."""

from __future__ import annotations

import http.client
import io
import socket
import ssl
import time
from functools import cache
from typing import TYPE_CHECKING, Any

import requests.adapters

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LEAST_BYTES_PER_TIMEOUT = 1024


def session(*, with_system_trust: bool) -> requests.Session:
    """With `with_system_trust`, it adds the system's certificate authorities to those that it is given."""
    made, adapter = requests.Session(), _Adapter(with_system_trust)
    for scheme in ("http://", "https://"):
        made.mount(scheme, adapter)
    return made


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, with_system_trust: bool) -> None:
        self._trust: dict[str, Any] = {}
        if with_system_trust:
            import truststore

            self._trust = {"ssl_context": truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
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
