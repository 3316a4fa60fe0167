"""A package index on loopback, which can be told to misbehave."""

import base64
import hashlib
import html
import json
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

JSON_TYPE = "application/vnd.pypi.simple.v1+json"


class Request(NamedTuple):
    path: str
    headers: dict


class Server:
    """Serves `content`, by path. Use it as a context manager.

    `faults[path]` lists what happens to the next requests for that path: a status, a (status, headers)
    pair, or one of "cut", "stall", "trickle", "slow", "hang-up" and "whole" (the range is ignored).
    """

    def __init__(self, *, login=None, ranges=True, tls=None):
        self.login, self.ranges = login, ranges
        self.content, self.types, self.faults = {}, {}, defaultdict(list)
        self.requests, self.sent = [], 0
        self.closing = threading.Event()
        self._listed = defaultdict(list)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.index = f"{self.url}/simple"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def publish(
        self, file, *, form="html", url=None, sha256=True, yanked=False, requires_python=None, uploaded=None
    ):
        """List a wheel or an sdist on its project's page. Returns the path that it is served at."""
        file = Path(file)
        path = f"/files/{file.name}"
        self.content[path] = file.read_bytes()
        digest = hashlib.sha256(self.content[path]).hexdigest() if sha256 is True else sha256
        page = f"/simple/{re.split(r'-[0-9]', file.name)[0].replace('_', '-')}/"
        self._listed[page].append(
            {
                "filename": file.name,
                "url": url or f"../..{quote(path)}",
                "hashes": {"sha256": digest} if digest else {},
                "yanked": yanked,
                "requires-python": requires_python,
                "upload-time": uploaded,
            }
        )
        if form == "json":
            document = {
                "meta": {"api-version": "1.0"},
                "name": page.split("/")[2],
                "files": self._listed[page],
            }
            self.content[page], self.types[page] = json.dumps(document).encode(), JSON_TYPE
        else:
            self.content[page] = "\n".join(map(_anchor, self._listed[page])).encode()
            self.types[page] = "text/html"
        return path

    @property
    def downloaded(self):
        """NAME-VERSION of a wheel, for each time that it was asked for whole."""
        whole = (each.path for each in self.requests if "Range" not in each.headers)
        wheels = (Path(path).name for path in whole if path.endswith(".whl"))
        return sorted("-".join(name.split("-")[:2]) for name in wheels)

    def asked_for(self, path):
        return [request for request in self.requests if request.path == path]


def _anchor(file):
    fragment = "".join(f"#{name}={value}" for name, value in file["hashes"].items())
    extra = (
        f' data-requires-python="{html.escape(file["requires-python"])}"' if file["requires-python"] else ""
    )
    if file["yanked"]:
        extra += " data-yanked" + ("" if file["yanked"] is True else f'="{file["yanked"]}"')
    return f'<a href="{html.escape(file["url"])}{fragment}"{extra}>{file["filename"]}</a>'


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        """uv asks before it reads a wheel. Without `Accept-Ranges` it then takes the whole file."""
        self._start(200, {"Content-Length": len(self.server.owner.content.get(unquote(self.path), b""))})

    def do_GET(self):
        owner = self.server.owner
        path = unquote(urlsplit(self.path).path)
        owner.requests.append(Request(path, dict(self.headers)))
        fault = owner.faults[path].pop(0) if owner.faults[path] else None
        expected = owner.login and "Basic " + base64.b64encode(owner.login.encode()).decode()
        if fault == "hang-up":
            return
        if expected and self.headers.get("Authorization") != expected:
            fault = 401
        elif fault is None and path not in owner.content:
            fault = 404
        if isinstance(fault, int | tuple):
            status, headers = (fault, {}) if isinstance(fault, int) else fault
            self._start(status, {**headers, "Content-Length": 0})
            return
        body, status = owner.content[path], 200
        headers = {"Content-Type": owner.types.get(path, "application/octet-stream")}
        headers["ETag"] = f'"{hash(body):x}"'  # Computed once, or each range would wait for the whole file's.
        if self.headers.get("If-None-Match") == headers["ETag"] and fault is None:
            self._start(304, {"ETag": headers["ETag"]})
            return
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and owner.ranges and fault != "whole":
            start, last = int(asked[1]), min(int(asked[2] or len(body)), len(body) - 1)
            headers["Content-Range"] = f"bytes {start}-{last}/{len(body)}"
            body, status = body[start : last + 1], 206
        self._start(status, {**headers, "Content-Length": len(body)})
        with suppress(OSError):
            self._send(body, fault)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, body, fault):
        owner = self.server.owner
        body = body[: len(body) // 2] if fault in ("cut", "stall") else body
        step, pause = {"trickle": (1, 0.05), "slow": (len(body) // 25 + 1, 0.1)}.get(fault, (1 << 16, 0))
        for at in range(0, len(body), step):
            owner.sent += len(body[at : at + step])  # First, since a client may be done before this thread.
            self.wfile.write(body[at : at + step])
            time.sleep(pause)
        if fault == "stall":
            owner.closing.wait(30)
