"""Asking conda's channels, with no conda installed."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Coroutine, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from abi_pin.core.errors import AbiPinError, ExternalError, InputError
from abi_pin.core.log import without_credentials
from abi_pin.core.platform import this_platform

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

_T = TypeVar("_T")
DEFAULT_CHANNELS = ("conda-forge",)


class UnsolvableError(AbiPinError):
    """The channels answered, and no set of their packages meets the request."""


class NoIndexError(ExternalError):
    """A channel has no index, as on a server that has yet to get its first package."""


def address(channel: str | Path) -> str:
    """A folder as a URL. A name or a URL stays as it is."""
    is_folder = (
        isinstance(channel, Path) or channel.startswith((".", "/")) or os.path.isdir(f"{channel}/noarch")
    )
    return Path(channel).resolve().as_uri() if is_folder else str(channel)


class Solver:
    """The first channel that has a name is the only one that is asked for it."""

    def __init__(self, channels: Sequence[str | Path], *, fresh: bool = False) -> None:
        import rattler
        from rattler.networking import AuthenticationMiddleware

        self._channels = [address(channel) for channel in channels]
        # A server's index may have changed a moment ago.
        uncached = rattler.SourceConfig(cache_action="no-cache", sharded_enabled=False)
        self._client = rattler.Client([AuthenticationMiddleware()])
        self._gateway: Gateway = rattler.Gateway(
            per_channel_config={rattler.Channel(self._channels[0]).base_url: uncached} if fresh else None,
            client=self._client,
        )

    def solve(self, specs: Sequence[str], *, cuda: bool = False) -> list[RepoDataRecord]:
        """With `cuda`, as on a machine that has a driver."""
        import rattler

        virtual = [package.into_generic() for package in rattler.VirtualPackage.detect()]
        if cuda and not any(package.name.normalized == "__cuda" for package in virtual):
            driver = rattler.VirtualPackage.detect(
                rattler.VirtualPackageOverrides(cuda=rattler.Override.string("999"))
            )
            virtual = [package.into_generic() for package in driver]
        return self._wait(rattler.solve(self._channels, specs, self._gateway, virtual_packages=virtual))

    def matching(self, specs: Sequence[str], subdirs: Iterable[str] = ()) -> list[RepoDataRecord]:
        asked: list[Any] = sorted({*(subdirs or [this_platform().conda_subdir]), "noarch"})
        found = self._wait(self._gateway.query(self._channels, asked, specs, recursive=False))
        return [record for records in found for record in records]

    def install(self, specs: Sequence[str], prefix: str) -> None:
        import rattler

        self._wait(rattler.install(self.solve(specs), prefix, show_progress=False, client=self._client))

    def _wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run(work)
        except Exception as error:
            kind = type(error).__name__
            if type(error).__module__ == "builtins" and not isinstance(error, RuntimeError | OSError):
                raise
            text = without_credentials(" ".join(re.sub(r"[│├└─]", " ", str(error)).split()))[:600]
            if kind.startswith("Solver"):
                raise UnsolvableError(text) from error
            if kind.startswith("Invalid"):
                raise InputError(text) from error
            failure = NoIndexError if "could not find subdir" in text else ExternalError
            raise failure(f"cannot read the conda channels: {text}") from error
