"""Which login goes to which server. Logins stay in memory, and each goes only where it was given for."""

from __future__ import annotations

import os
from functools import cached_property
from urllib.parse import urlsplit

from abi_pin.core.errors import InputError
from abi_pin.core.files import LARGEST_SETTINGS, read_bytes
from abi_pin.core.log import HIDDEN, without_credentials
from abi_pin.indexes.addresses import Login, is_remote, split_login

_Origin = tuple[str, str, int]


class Credentials:
    def __init__(self) -> None:
        self._given: dict[_Origin, dict[str, Login]] = {}
        self._named: dict[_Origin, list[str]] = {}
        self._looked_up: set[str] = set()

    def take(self, address: str) -> str:
        """Remember the login in an address that the user gave, and return the address without it."""
        if not is_remote(address):
            return address
        if HIDDEN in address:
            raise InputError(
                f"{without_credentials(address)} has {HIDDEN} in place of your login or token: put that back"
            )
        url, login = split_login(address)
        by_path = self._given.setdefault(_origin(url), {})
        self._named.setdefault(_origin(url), []).append(url)
        if login:
            by_path[_path(url)] = login
        return url

    def login_for(self, url: str) -> Login | None:
        scheme, host, port = origin = _origin(url)
        if origin not in self._given and (scheme, port) == ("https", 443):
            origin = ("http", host, 80)  # An upgrade to TLS keeps the login; a downgrade does not.
        if by_path := self._given.get(origin):
            # One server can hold several indexes, each with its own token.
            path = _path(url)
            login = by_path[max(by_path, key=lambda given: len(os.path.commonpath([given, path])))]
            return login if login[1] else self._netrc.get(host, login)
        # A page can link anywhere, so netrc's catch-all entry is only for servers that the user named.
        return self._netrc.get(host) or (self._netrc.get("default") if origin in self._given else None)

    def ask_keyring(self, url: str, prefix: str | None) -> bool:
        """After a 401 from a server that the user named. Whether there is now another login to try."""
        named = self._named.get(_origin(url))
        if not named:
            return False
        index_url = max(named, key=lambda place: len(os.path.commonpath([_path(place), _path(url)])))
        user, password = self.login_for(url) or (None, "")
        if index_url in self._looked_up or password:
            return False
        self._looked_up.add(index_url)
        from abi_pin.indexes.keyring_command import look_up

        if login := look_up(index_url.partition("?")[0], user, prefix):
            self._given[_origin(url)][_path(index_url)] = login
        return login is not None

    @cached_property
    def _netrc(self) -> dict[str, Login]:
        import netrc

        path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
        try:
            if not os.path.isfile(path) or not read_bytes(path, LARGEST_SETTINGS):
                return {}
            hosts = netrc.netrc(path).hosts
        except (OSError, UnicodeError, netrc.NetrcParseError):
            return {}  # As pip does.
        return {
            host.lower(): (user or account or "", password or "")
            for host, (user, account, password) in hosts.items()
        }


def _origin(url: str) -> _Origin:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def _path(url: str) -> str:
    return urlsplit(url).path or "/"
