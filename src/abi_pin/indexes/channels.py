"""Conda channels. rattler reads their repodata; the files come through our own transport and cache."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from abi_pin.core import home, log
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.platform import Platform, this_platform
from abi_pin.core.processes import Progress, silent
from abi_pin.indexes import downloads, extras
from abi_pin.indexes.addresses import file_url, has_token, is_remote, local_path, printable, split_login
from abi_pin.indexes.condarc import DEFAULTS, CondaSettings, Priority, read_condarc
from abi_pin.indexes.credentials import Credentials
from abi_pin.indexes.pip_settings import read_settings
from abi_pin.indexes.transfers import Allowance

if TYPE_CHECKING:
    from rattler import RepoDataRecord

    from abi_pin.indexes.transport import Transport


class CondaFile(NamedTuple):
    filename: str
    name: str
    version: str
    build: str
    build_number: int
    depends: tuple[str, ...]
    constrains: tuple[str, ...]
    sha256: str | None
    url: str
    """For fetching only. Show `address`."""

    @property
    def address(self) -> str:
        return printable(self.url)

    @property
    def hashes(self) -> downloads.Hashes:
        return [("sha256", self.sha256)] if self.sha256 else []

    def __repr__(self) -> str:
        return f"CondaFile({self.address})"


class Channels:
    """Each channel is a name, a URL or a folder. The earlier has priority, and conda's settings apply.

    With an environment's `settings`, its configured channels follow these, as they do after conda's `-c`.
    """

    def __init__(
        self,
        channels: Sequence[str],
        progress: Progress = silent,
        settings: CondaSettings | None = None,
        allowance: Allowance | None = None,
    ) -> None:
        self.progress, self._allowance = progress, allowance
        self._settings = settings or read_condarc()
        configured = settings.channels if settings else ()
        self.wanted = list(dict.fromkeys([*map(_as_given, channels), *configured]))
        """As the conda tool is to be told them."""
        self._credentials = Credentials()
        places = [place for channel in self.wanted for place in self._places(channel)]
        if not places:
            raise InputError(f"the channel {DEFAULTS} needs default_channels in your .condarc")
        self._channels = list(dict.fromkeys(map(self._credentials.take, places)))

    def files(self, spec: str, platform: Platform | None = None) -> list[CondaFile]:
        """What matches `spec`, such as `pytorch 2.4.* cpu*`: in the order in which conda prefers them."""
        extras.require("reading conda channels", "conda", "rattler")
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        from rattler import Client, Gateway, MatchSpec, Subdir
        from rattler.networking.middleware import AddHeadersMiddleware, AuthenticationMiddleware

        try:
            wanted = MatchSpec(spec)
            name = MatchSpec(wanted.name.normalized)  # Priority goes by who has the name, in any version.
        except Exception as error:  # rattler's exceptions share no base class.
            raise InputError(f"{spec!r} is not a conda requirement") from error
        self._require_allowed()
        client = Client([AuthenticationMiddleware(), AddHeadersMiddleware(self._headers)])
        subdirs = [Subdir((platform or this_platform()).conda_subdir), Subdir("noarch")]
        places = ", ".join(map(printable, self._channels))
        log.debug("Asking %s for %s", places, printable(spec))
        try:
            with self._cache_folder() as folder:
                gateway = Gateway(cache_dir=Path(folder), client=client)
                query = gateway.query(self._channels, subdirs, [name], recursive=False)
                with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop, as Jupyter does.
                    answers = thread.submit(asyncio.run, query).result()
        except Exception as error:
            cause = " ".join(map(printable, str(error).split()))
            raise ExternalError(f"cannot read the conda channel {places}: {cause}") from None
        records = [record for answer in answers for record in answer if "/" not in record.file_name]
        return [_describe(record) for record in self._by_priority(records) if wanted.matches(record)]

    def download(self, file: CondaFile) -> str:
        """A path to the file under its own name, with its hash checked. Do not change or move it."""
        if path := local_path(file.url):
            downloads.verify(path, file.hashes)
            return path
        return downloads.download(self.transport(), file.url, file.filename, file.hashes)

    def transport(self) -> Transport:
        from abi_pin.indexes.transport import Transport

        return Transport(read_settings(), self._credentials, self.progress, self._allowance)

    def _places(self, channel: str) -> list[str]:
        places = self._settings.places(channel)
        if not places:
            self.progress(f"note: the channel {channel} is not searched: no .condarc says where it is")
        return list(map(_located, places))

    def _require_allowed(self) -> None:
        def addresses(channels: Sequence[str]) -> set[str]:
            return {_address(place) for channel in channels for place in self._settings.places(channel)}

        allowed, denied = self._settings.allowlist_channels, self._settings.denylist_channels
        for channel in self._channels:
            if _address(channel) in addresses(denied):
                raise InputError(f"conda's denylist_channels forbids the channel {printable(channel)}")
            if allowed and _address(channel) not in addresses(allowed):
                raise InputError(f"conda's allowlist_channels lacks the channel {printable(channel)}")

    def _by_priority(self, records: Sequence[RepoDataRecord]) -> list[RepoDataRecord]:
        """https://docs.conda.io/projects/conda/en/latest/user-guide/tasks/manage-channels.html"""
        ranks = {_address(channel): rank for rank, channel in reversed(list(enumerate(self._channels)))}

        @cache
        def rank_of(channel: str | None) -> int:
            return ranks.get(_address(channel or "."), len(ranks))

        # Each sort keeps the order of the one before it among equals.
        ordered = sorted(
            records, key=lambda each: (each.version, each.build_number, each.file_name), reverse=True
        )
        ordered.sort(key=lambda each: rank_of(each.channel))
        priority = self._settings.channel_priority
        if priority is Priority.DISABLED:
            ordered.sort(key=lambda each: each.version, reverse=True)
        elif priority is Priority.STRICT:
            ordered = [each for each in ordered if rank_of(each.channel) == rank_of(ordered[0].channel)]
        # Asked for a version and a build, conda takes the first channel's, so no other copy can be had.
        firsts: dict[tuple[str, str], RepoDataRecord] = {}
        for record in ordered:
            firsts.setdefault((str(record.version), str(record.build)), record)
        return list(firsts.values())

    def _cache_folder(self) -> AbstractContextManager[str]:
        """rattler writes each URL into its cache, so one with a token in it gets no lasting cache."""
        import tempfile

        if any(map(has_token, self._channels)):
            return tempfile.TemporaryDirectory(prefix="abi-pin-")
        return nullcontext(home.folder("repodata"))

    def _headers(self, host: str, path: str) -> dict[str, str]:
        """rattler never sees a login in a URL, since it would write the URL into its cache."""
        from urllib.parse import urlsplit

        from abi_pin.indexes.transport import basic_authorization

        for channel in filter(is_remote, self._channels):
            parts = urlsplit(channel)
            is_inside = parts.hostname == host and path.startswith(parts.path.rstrip("/") + "/")
            if is_inside and (login := self._credentials.login_for(channel)):
                return {"Authorization": basic_authorization(login)}
        return {}


@cache
def virtual_packages() -> dict[str, tuple[str, str]]:
    """The version and build of `__cuda`, `__glibc` and the like here. `CONDA_OVERRIDE_*` has its say."""
    extras.require("reading conda channels", "conda", "rattler")
    from rattler import VirtualPackage, VirtualPackageOverrides

    try:
        found = [each.into_generic() for each in VirtualPackage.detect(VirtualPackageOverrides.from_env())]
    except Exception as error:
        raise InputError(f"cannot tell conda's virtual packages; see CONDA_OVERRIDE_*: {error}") from None
    return {each.name.normalized: (str(each.version), str(each.build_string)) for each in found}


def _as_given(channel: str) -> str:
    """On a command line, the name of a folder is that folder. In a `.condarc` it is a name."""
    if "://" not in channel and os.path.isdir(path := local_path(channel) or ""):
        return file_url(path)
    return channel


def _address(channel: str) -> str:
    """The same for each way to write a channel."""
    from rattler import Channel

    if channel.startswith(("/", ".", "~", "file:")):
        return local_path(channel) or channel
    if is_remote(channel):
        channel = split_login(channel)[0]
    return printable(Channel(channel).base_url).rstrip("/")


def _located(channel: str) -> str:
    if not channel.startswith(("/", ".", "~", "file:")):
        return channel
    path = local_path(channel) or channel
    if not os.path.isfile(os.path.join(path, "noarch", "repodata.json")):
        raise InputError(f"{path} is not a conda channel: it has no noarch/repodata.json")
    return file_url(path)


def _describe(record: RepoDataRecord) -> CondaFile:
    return CondaFile(
        filename=record.file_name,
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        build_number=record.build_number,
        depends=tuple(map(str, record.depends)),
        constrains=tuple(map(str, record.constrains)),
        sha256=record.sha256.hex() if record.sha256 else None,
        url=split_login(record.url)[0] if is_remote(record.url) else record.url,
    )
