"""HTTP GET with bounded retries. A body arrives whole or not at all, and no error quotes a secret.

https://www.rfc-editor.org/rfc/rfc9110#name-range-requests
"""

from __future__ import annotations

import base64
import io
import ipaddress
import os
import re
import ssl
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from abi_pin import __version__
from abi_pin.core import log
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.processes import Progress
from abi_pin.indexes import connections
from abi_pin.indexes.addresses import Login, is_remote, last_name, printable, split_login
from abi_pin.indexes.credentials import Credentials
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance, Tally

_MOST_REDIRECTS = 10
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 30
_CHUNK = 1 << 18


class Refused(ExternalError):
    """The server answered with a status that asking again would not change."""

    def __init__(self, url: str, status: int) -> None:
        hint = ": give credentials in its URL or in ~/.netrc" if status in (401, 403) else ""
        super().__init__(f"cannot fetch {printable(url)}: {_describe(status)}{hint}")
        self.status = status


class Outage(ExternalError):
    """The server failed each time, and may work later."""


class Unreachable(Outage):
    """The server gave no answer at all, and would give none for another page."""


class _Transient(Exception):
    def __init__(self, reason: str, wait: float = 0, *, is_answer: bool = True) -> None:
        super().__init__(reason)
        self.wait, self.is_answer = wait, is_answer


class Page(NamedTuple):
    url: str
    """Where the redirects led."""
    content_type: str
    content: bytes
    etag: str | None = None
    """None for a page that may not be kept: its server says so, or it took a secret to get."""


class Outline(NamedTuple):
    """What a server tells of a file without sending it."""

    size: int | None
    serves_ranges: bool
    validator: str | None
    """Changes when the file does."""


class Transport:
    def __init__(
        self,
        settings: Settings,
        credentials: Credentials,
        progress: Progress,
        allowance: Allowance | None = None,
        tally: Tally | None = None,
    ) -> None:
        for name, path in (("cert", settings.cert), ("client-cert", settings.client_cert)):
            if path and not os.path.exists(path):
                raise InputError(f"pip's setting {name} names {path}, which does not exist")
        self.progress = progress
        self._settings = settings
        self._credentials = credentials
        self._allowance = allowance or Allowance()
        self._tally = tally or Tally(progress)
        self._serving_ranges: set[str] = set()
        self._outlines: dict[str, Outline] = {}
        self._unverified = connections.session(with_system_trust=False)
        self._asking = threading.Lock()

    def is_safe(self, url: str) -> bool:
        """pip's rule for an index: TLS, this very machine, or a trusted host. uv has no such rule."""
        return self._settings.tool == "uv" or self._is_secure(url)

    def _is_secure(self, url: str) -> bool:
        parts = urlsplit(url)
        try:
            is_here = ipaddress.ip_address(parts.hostname or "").is_loopback
        except ValueError:
            is_here = parts.hostname == "localhost"
        return parts.scheme == "https" or is_here or self._is_trusted(url)

    def page(self, url: str, limit: int, accept: str = "*/*", kept: Page | None = None) -> Page:
        """A body of at most `limit` bytes, in memory. It is the `kept` one, if that still holds."""
        attempt, headers = 0, {"Accept": accept}
        if kept and kept.etag:
            headers["If-None-Match"] = kept.etag
        while True:
            try:
                with self._open(url, headers) as response:
                    if kept and response.status_code == 304:
                        response.raw.drain_conn()
                        if response.url == kept.url:
                            return kept
                        del headers["If-None-Match"]  # The tag is another page's.
                        continue
                    content = io.BytesIO()
                    for chunk in self._body(response, decode=True):
                        content.write(chunk)
                        if content.tell() > limit:
                            raise ExternalError(f"{printable(url)} is larger than {limit:,} bytes")
                    kind = response.headers.get("Content-Type", "")
                    return Page(response.url, kind, content.getvalue(), _tag_to_keep(response))
            except _Transient as failure:
                attempt = self._wait_or_fail(url, failure, attempt)

    def size_by_range(self, url: str, stated: int | None) -> int | None:
        """Return the file's size, if it can be read in parts. A server is asked that only once."""
        server = urlsplit(url).netloc
        if stated and server in self._serving_ranges:
            return stated
        outline = self._outlines[url] = self._outlines.get(url) or self.outline(url)
        if outline.serves_ranges and outline.size == stated:
            self._serving_ranges.add(server)
        return outline.size if outline.serves_ranges else None

    def outline(self, url: str) -> Outline:
        """Ask for one byte: signed URLs refuse HEAD, and `Accept-Ranges` is often wrong."""
        attempt = 0
        while True:
            try:
                with self._open(url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}) as response:
                    _finish(response)
                    return _outline(response)
            except Refused as refusal:
                if refusal.status not in (400, 416, 501):
                    raise
                return Outline(None, False, None)
            except _Transient as failure:
                attempt = self._wait_or_fail(url, failure, attempt)

    def stream(self, url: str, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The bytes from `start` up to `end`. A transfer that breaks goes on from where it was."""
        share = self._tally.share(last_name(url), None if end is None else end - start)
        attempt, position, first = 0, start, None
        counted = start
        while True:
            headers = {"Accept-Encoding": "identity"}
            if position or end is not None:
                headers["Range"] = f"bytes={position}-{'' if end is None else end - 1}"
            try:
                with self._open(url, headers) as response:
                    outline, at = _outline(response), _range(response)[0]
                    first = first or outline
                    if outline.validator != first.validator and position > start:
                        raise ExternalError(f"{printable(url)} changed on the server while it was being read")
                    if at > position:
                        raise _Transient("the server sent the wrong range")
                    if end is None:
                        share.total = outline.size
                    counted = self._count(url, counted, end or outline.size or 0)
                    for chunk in self._body(response, decode=False):
                        # A server that ignores the range starts over, with bytes that are here already.
                        wanted = chunk[max(position - at, 0) : None if end is None else end - at]
                        at += len(chunk)
                        position += len(wanted)
                        counted = self._count(url, counted, position)
                        share.add(len(wanted))
                        yield wanted
                        if end is not None and at > end:
                            break
                    if position < (end or outline.size or 0):
                        raise _Transient("the body was cut short")
                    return
            except _Transient as failure:
                attempt = self._wait_or_fail(url, failure, attempt)

    def _count(self, url: str, counted: int, reach: int) -> int:
        """A server need not say how long a body is, and a second attempt is not counted again."""
        if reach > counted:
            self._allowance.spend(reach - counted, last_name(url))
        return max(counted, reach)

    @contextmanager
    def _open(self, url: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
        """Redirects are followed here, so that each hop gets its own server's login and no other."""
        if self._settings.offline:
            raise Unreachable(f"cannot fetch {printable(url)}: uv's setting offline forbids it")
        hop = url
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                log.debug("GET %s", f"{printable(hop)} {headers.get('Range', '')}".rstrip())
                login = self._login_for(hop)
                with self._send(hop, headers, login) as response:
                    status = response.status_code
                    log.debug("%s from %s", _describe(status), printable(hop))
                    if response.is_redirect:
                        _finish(response)
                        hop = self._next_hop(hop, response.headers["Location"])
                        continue
                    if status == 401 and self._finds_login(hop, login):
                        continue
                    if status in (408, 429) or (status >= 500 and status != 501):
                        raise _Transient(_describe(status), _retry_after(response))
                    if status not in (200, 206) and not (status == 304 and "If-None-Match" in headers):
                        _finish(response)
                        raise Refused(url, status)
                    yield response
                    return
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise self._explain(url, error) from None
        raise ExternalError(f"cannot fetch {printable(url)}: more than {_MOST_REDIRECTS} redirects")

    def _login_for(self, url: str) -> Login | None:
        rule = self._authentication(url)
        if rule == "never":
            return None
        login = split_login(url)[1] or (self._credentials.login_for(url) if self.is_safe(url) else None)
        if rule != "always" or (login and login[1]):
            return login
        if self._finds_login(url, login):
            return self._credentials.login_for(url)
        raise ExternalError(
            f"cannot fetch {printable(url)}: it has no password, which uv's setting authenticate demands"
        )

    def _authentication(self, url: str) -> str:
        """Return uv's rule for the index that `url` lies in. Its files may lie beside its `simple` folder."""
        for index_url, rules in sorted(self._settings.index_rules.items(), reverse=True):
            root = re.sub(r"(/\+?simple)?/*$", "/", index_url, count=1)
            if url.startswith(root):
                return rules.authenticate
        return "auto"

    def _finds_login(self, url: str, refused: Login | None) -> bool:
        if not self._settings.keyring or not self.is_safe(url) or self._authentication(url) == "never":
            return False
        with self._asking:  # Another thread may have found one since this request was sent.
            is_new = self._credentials.login_for(url) != refused
            return is_new or self._credentials.ask_keyring(url, self._settings.prefix)

    @cached_property
    def _verified(self) -> requests.Session:
        """Apart from the other, since a trusted host would turn verification off in a shared TLS context."""
        return connections.session(with_system_trust=True)

    def _send(self, url: str, headers: Mapping[str, str], login: Login | None) -> requests.Response:
        url = split_login(url)[0]
        settings = self._settings
        is_verified = url.lower().startswith("https:") and not self._is_trusted(url)
        session = self._verified if is_verified else self._unverified
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
            return session.get(
                url,
                headers={"User-Agent": f"abi-pin/{__version__}", **headers},
                auth=_Basic(login),
                allow_redirects=False,
                stream=True,
                timeout=settings.timeout,
                verify=False if self._is_trusted(url) else settings.cert or True,
                cert=settings.client_cert,
                proxies={"http": settings.proxy, "https": settings.proxy} if settings.proxy else None,
            )

    def _next_hop(self, url: str, location: str) -> str:
        target = urljoin(url, location)
        if not is_remote(target) or (self._is_secure(url) and not self._is_secure(target)):
            raise ExternalError(f"{printable(url)} redirects to {printable(target)}, which is not secure")
        return target

    def _body(self, response: requests.Response, *, decode: bool) -> Iterator[bytes]:
        return iter(lambda: response.raw.read1(_CHUNK, decode_content=decode), b"")

    def _wait_or_fail(self, url: str, failure: _Transient, attempt: int) -> int:
        if attempt >= self._settings.retries:
            tries = f", after {attempt + 1} attempts" if attempt else ""
            kind = Outage if failure.is_answer else Unreachable
            raise kind(f"cannot fetch {printable(url)}: {failure}{tries}") from None
        wait = min(max(failure.wait, _FIRST_WAIT_SECONDS * 2 ** min(attempt, 10)), _LONGEST_WAIT_SECONDS)
        self.progress(f"  {printable(url)}: {failure}; trying again in {wait:g} s")
        time.sleep(wait)
        return attempt + 1

    def _explain(self, url: str, error: Exception) -> Exception:
        """In our own words: the library's messages quote queries and the proxy's URL."""
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                setting = "pip's setting cert" if self._settings.tool == "pip" else "SSL_CERT_FILE"
                return Unreachable(
                    f"cannot fetch {printable(url)}: its certificate is not trusted "
                    f"({cause.verify_message}); name your authority's in {setting}"
                )
        if isinstance(error, ValueError):
            return ExternalError(f"cannot fetch {printable(url)}: its address, or the proxy's, is invalid")
        via = "through the proxy: " if isinstance(error, requests.exceptions.ProxyError) else ""
        is_answer = not isinstance(error, requests.RequestException)
        if any(isinstance(cause, TimeoutError) for cause in causes):
            return _Transient(via + self._stalled, is_answer=is_answer)
        system = (cause.strerror for cause in causes if isinstance(cause, OSError) and cause.strerror)
        return _Transient(via + str(next(system, "the answer was cut short or garbled")), is_answer=is_answer)

    @property
    def _stalled(self) -> str:
        return f"the server stalled for {self._settings.timeout:g} s"

    def _is_trusted(self, url: str) -> bool:
        parts = urlsplit(url)
        return not {parts.hostname, parts.netloc.lower()}.isdisjoint(self._settings.trusted_hosts)


class _Basic(requests.auth.AuthBase):
    """Passed even when there is no login, since `requests` would otherwise choose one from netrc."""

    def __init__(self, login: Login | None) -> None:
        self._login = login

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._login:
            request.headers["Authorization"] = basic_authorization(self._login)
        return request


def basic_authorization(login: Login) -> str:
    return "Basic " + base64.b64encode(":".join(login).encode()).decode()


def _tag_to_keep(response: requests.Response) -> str | None:
    """A private page may hold signed addresses, and others may be able to read the cache."""
    is_private = "Authorization" in response.request.headers or "?" in response.url
    if is_private or "no-store" in response.headers.get("Cache-Control", ""):
        return None
    return response.headers.get("ETag")


def _finish(response: requests.Response) -> None:
    """Read a short body that nobody wants, or its connection could not be used again."""
    length = response.headers.get("Content-Length", "")
    if length.isdecimal() and int(length) <= connections.LEAST_BYTES_PER_TIMEOUT:
        response.raw.drain_conn()


def _range(response: requests.Response) -> tuple[int, int | None]:
    """Where in the file the body starts, and the size of the whole file."""
    if response.status_code == 200:
        length = response.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    match = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", response.headers.get("Content-Range", ""))
    if match is None:
        raise _Transient("the server sent a range without saying which")
    return int(match[1]), int(match[2]) if match[2] else None


def _outline(response: requests.Response) -> Outline:
    size = _range(response)[1]
    stamp = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return Outline(size, response.status_code == 206 and size is not None, stamp and f"{size} {stamp}")


def _retry_after(response: requests.Response) -> float:
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


def _describe(status: int) -> str:
    try:
        return f"HTTP {status} {HTTPStatus(status).phrase}"
    except ValueError:
        return f"HTTP {status}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
