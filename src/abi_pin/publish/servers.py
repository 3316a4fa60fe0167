"""The conda servers that rattler-build uploads to. They keep their own indexes."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.log import without_credentials
from abi_pin.indexes import extras
from abi_pin.indexes.addresses import printable
from abi_pin.publish.items import Item
from abi_pin.release.conda.solving import NoIndexError, Solver

_INDEX_SECONDS = 120
_URL = r"(?P<url>https?://[^@\s]+)"
_NAME = r"[\w.-]+"


class _Kind(NamedTuple):
    form: str
    pattern: str
    channel: str
    """Where clients read it."""
    key: str
    """The environment variable that holds the key. Without it, rattler's stored credentials are used."""
    arguments: Callable[[re.Match[str], str | None], dict[str, object]]


def _by_url(key_name: str) -> Callable[[re.Match[str], str | None], dict[str, object]]:
    return lambda match, key: {"url": f"{match['url']}/", "channels": match["name"], key_name: key}


_CHANNEL = rf"\+{_URL}/(?P<name>{_NAME})"
_KINDS = {
    "quetz": _Kind(
        "+https://HOST/CHANNEL", _CHANNEL, "{url}/get/{name}", "QUETZ_API_KEY", _by_url("api_key")
    ),
    "prefix": _Kind(
        "+https://HOST/[NAMESPACE/]CHANNEL",
        rf"\+(?P<url>https?://[^@\s/]+)/(?P<name>(?:{_NAME}/)?{_NAME})",
        "{url}/{name}",
        "PREFIX_API_KEY",
        _by_url("api_key"),
    ),
    "artifactory": _Kind(
        "+https://HOST/artifactory/CHANNEL",
        _CHANNEL,
        "{url}/api/conda/{name}",
        "ARTIFACTORY_TOKEN",
        _by_url("token"),
    ),
    "cloudsmith": _Kind(
        "+https://HOST/OWNER/REPOSITORY",
        rf"\+{_URL}/(?P<owner>{_NAME})/(?P<name>{_NAME})",
        "{url}/{owner}/{name}",
        "CLOUDSMITH_API_KEY",
        lambda match, key: {"owner": match["owner"], "repo": match["name"], "api_key": key},
    ),
    "anaconda": _Kind(
        "://OWNER/LABEL",
        rf"://(?P<owner>{_NAME})/(?P<name>{_NAME})",
        "{owner}/label/{name}",
        "ANACONDA_API_KEY",
        lambda match, key: {"owner": match["owner"], "channel": [match["name"]], "api_key": key},
    ),
}

KEYS = tuple(kind.key for kind in _KINDS.values())


def is_server(place: str) -> bool:
    return place.startswith(tuple(name + joint for name in _KINDS for joint in ("+", "://")))


class Server:
    def __init__(self, place: str) -> None:
        self._name = next(name for name in _KINDS if place.startswith(name))
        self._kind = _KINDS[self._name]
        if (match := re.fullmatch(self._kind.pattern, place.removeprefix(self._name).rstrip("/"))) is None:
            raise InputError(
                f"{without_credentials(place)} is not of the form {self._name}{self._kind.form}, "
                f"with the key in {self._kind.key}"
            )
        extras.require(f"publishing to {self._name}", "conda", "rattler", "rattler_build")
        self._match = match
        self.has_index = False
        """Known once it has been asked what it lists. A channel gets one with its first package."""
        self.address = self._kind.channel.format(**match.groupdict())

    def listed(self, items: Sequence[Item]) -> dict[str, str | None]:
        """The sha256 of each file of these names that the server lists, by its place in the channel."""
        folders = {item.place.partition("/")[0] for item in items}
        try:
            records = Solver([self.address], fresh=True).matching(
                sorted({item.name for item in items}), folders
            )
        except NoIndexError:
            return {}
        self.has_index = True
        return {
            f"{record.subdir}/{record.file_name}": record.sha256.hex() if record.sha256 else None
            for record in records
        }

    def index(self, items: Sequence[Item]) -> None:
        """Wait until the server lists them, since it indexes when it likes."""
        deadline = time.monotonic() + _INDEX_SECONDS
        while not {item.place for item in items} <= self.listed(items).keys():
            if time.monotonic() > deadline:
                raise ExternalError(f"{self.address} has not indexed the packages in {_INDEX_SECONDS} s")
            time.sleep(1)

    def upload(self, item: Item) -> None:
        import rattler_build

        send = getattr(rattler_build, f"upload_package_to_{self._name}")
        try:
            send([str(item.path)], **self._kind.arguments(self._match, os.environ.get(self._kind.key)))
        except rattler_build.RattlerBuildError as error:
            cause = without_credentials(" ".join(str(error).split()))
            raise ExternalError(
                f"uploading {item.file_name} to {printable(self.address)} failed: {cause}"
            ) from error
