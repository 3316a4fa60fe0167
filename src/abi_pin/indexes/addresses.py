"""Addresses of pages and files: URLs and local paths, and the credentials that URLs may carry."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from abi_pin.core.errors import InputError
from abi_pin.formats.text import split_url

Login = tuple[str, str]
_CONDA_TOKEN = r"^([^/]+/t/)[^/]+/"


def is_remote(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def local_path(address: str) -> str | None:
    """The absolute path that `address` stands for, or None when it is on a server."""
    if is_remote(address):
        return None
    if address.lower().startswith("file:"):
        path = unquote(split_url(address).path, errors="surrogateescape")
        return os.path.abspath(re.sub(r"^/(?=\w:)", "", path) if os.name == "nt" else path)
    if "://" in address:
        raise InputError(f"{printable(address)} is neither a path nor an http, https or file URL")
    return os.path.abspath(os.path.expanduser(address))


def file_url(path: str) -> str:
    return Path(os.path.abspath(path)).as_uri()


def split_login(url: str) -> tuple[str, Login | None]:
    """`url` without its user and password, and those."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        # The parser's own message quotes what it took for the port, which is part of a password.
        raise InputError(
            f"{printable(url)} is not a valid URL (percent-encode special characters in a password)"
        ) from None
    if parts.username is None:
        return url, None
    bare = urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2]))
    return bare, (unquote(parts.username), unquote(parts.password or ""))


def printable(address: str) -> str:
    """`address` without the parts that can hold a secret: a login, a token, a signed query."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return address
    if scheme == "file":
        return unquote(rest)
    # An "@" in the path cannot be told from a password with an unescaped "/" in it.
    login, _, rest = rest.rpartition("@")
    rest = re.sub(_CONDA_TOKEN, r"\1****/", re.split(r"[?#]", rest)[0])
    return f"{scheme}://{'****@' if re.search(r'[/?#]', login) else ''}{rest}"


def has_token(url: str) -> bool:
    """Whether the path of a conda channel's URL holds its token."""
    return re.match(_CONDA_TOKEN, url.partition("://")[2]) is not None


def with_suffix(url: str, suffix: str) -> str:
    """`url` with `suffix` added to its path, before any query."""
    parts = split_url(url)
    return urlunsplit(parts._replace(path=parts.path + suffix, fragment=""))


def last_name(url: str) -> str:
    return unquote(split_url(url).path.rpartition("/")[2])
