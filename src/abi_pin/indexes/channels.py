"""Conda channels. rattler reads their repodata; the files come through our own transport and cache."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from abi_pin.core import home, log, tools
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError, InputError
from abi_pin.core.platform import Platform, this_platform
from abi_pin.core.processes import Progress, silent
from abi_pin.formats.matchspec import Present
from abi_pin.indexes import answers, downloads, extras, parallel
from abi_pin.indexes.addresses import file_url, has_token, is_remote, local_path, printable, split_login
from abi_pin.indexes.conda_files import CondaFile, CondaSet
from abi_pin.indexes.condarc import DEFAULTS, CondaSettings, Priority, read_condarc
from abi_pin.indexes.credentials import Credentials
from abi_pin.indexes.pip_settings import read_settings
from abi_pin.indexes.transfers import Allowance

if TYPE_CHECKING:
    from rattler import Gateway, MatchSpec, RepoDataRecord, Subdir

    from abi_pin.indexes.transport import Transport

_MOST_WORDS = 80
_Answer = TypeVar("_Answer")


class Unsolvable(AbiPinError):
    """No conda packages meet some specs together."""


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
        self._transport: Transport | None = None
        places = [place for channel in self.wanted for place in self._places(channel)]
        if not places:
            raise InputError(f"the channel {DEFAULTS} needs default_channels in your .condarc")
        self._channels = list(dict.fromkeys(map(self._credentials.take, places)))

    def files(self, spec: str, platform: Platform | None = None) -> list[CondaFile]:
        """What matches `spec`, such as `pytorch 2.4.* cpu*`: in the order in which conda prefers them."""
        wanted = _parsed(spec)  # Priority goes by who has the name, in any version.
        records = self._by_priority(self._records([wanted.name.normalized], platform or this_platform()))
        return [CondaFile.of(record) for record in records if wanted.matches(record)]

    def described(self, files: Sequence[CondaFile], platform: Platform) -> list[CondaFile]:
        """Return each of these as its channel lists it, or as it is if none does."""
        records = self._records({file.name for file in files}, platform) if files else []
        listed = {
            (record.name.normalized, str(record.version), str(record.build)): record
            for record in reversed(records)
        }
        found = (listed.get((file.name, file.version, file.build)) for file in files)
        return [CondaFile.of(record) if record else file for record, file in zip(found, files, strict=True)]

    def solve(
        self,
        specs: Sequence[str],
        platform: Platform,
        virtual: Present,
        preferred: Sequence[CondaFile] = (),
        constraints: Sequence[str] = (),
    ) -> list[CondaFile]:
        """Return all the packages of an environment that meets `specs`. Raises `Unsolvable`."""
        wanted, bounds = list(map(_parsed, specs)), list(map(_parsed, constraints))
        from rattler import BuildString, ChannelPriority, GenericVirtualPackage, PackageName, Version, solve
        from rattler.exceptions import SolverError

        machine = [
            GenericVirtualPackage(PackageName(name), Version(version), BuildString(build))
            for name, (version, build) in virtual.items()
        ]
        locked = [file.to_record() for file in preferred]

        async def solved(gateway: Gateway, priority: ChannelPriority) -> list[RepoDataRecord]:
            try:
                return await solve(
                    self._channels,
                    wanted,
                    gateway,
                    _subdirs(platform),
                    locked,
                    virtual_packages=machine,
                    channel_priority=priority,
                    constraints=bounds,
                    add_pip_as_python_dependency=not preferred,  # As conda does for a new environment.
                )
            except SolverError as error:
                is_flexible = self._settings.channel_priority is Priority.FLEXIBLE and len(self._channels) > 1
                if is_flexible and priority is ChannelPriority.Strict:
                    return await solved(gateway, ChannelPriority.Disabled)
                raise Unsolvable(_in_one_line(str(error))) from None

        is_ranked = self._settings.channel_priority is not Priority.DISABLED
        first = ChannelPriority.Strict if is_ranked else ChannelPriority.Disabled
        known = {file.url: file for file in preferred}
        records = self._ask(lambda gateway: solved(gateway, first))
        return [known.get(record.url) or CondaFile.of(record) for record in records]

    def paths(self, files: Iterable[CondaFile]) -> dict[CondaFile, list[str]]:
        """Return what each installs. Where the server allows, only the list is fetched."""
        found: dict[CondaFile, list[str]] = {}

        def remember(file: CondaFile) -> None:
            seconds = float("inf") if file.sha256 else 0 if local_path(file.url) else downloads.DAY
            question = "paths", file.sha256 or file.address
            found[file] = answers.remembered(
                question, partial(self._paths, file), [str], seconds, lambda: None
            )

        parallel.each(remember, list(files))
        return found

    def download(self, file: CondaFile) -> str:
        """A path to the file under its own name, with its hash checked. Do not change or move it."""
        if path := local_path(file.url):
            downloads.verify(path, file.hashes)
            return path
        return downloads.download(self.transport(), file.url, file.filename, file.hashes)

    def transport(self) -> Transport:
        from abi_pin.indexes.transport import Transport

        self._transport = self._transport or Transport(
            read_settings(), self._credentials, self.progress, self._allowance
        )
        return self._transport

    def _paths(self, file: CondaFile) -> list[str]:
        from abi_pin.formats.conda_package import listed_paths
        from abi_pin.indexes.ranges import RangedFile

        has_parts = is_remote(file.url) and file.filename.endswith(".conda")
        if size := self.transport().size_by_range(file.url, file.size) if has_parts else None:
            return listed_paths(
                file.filename, io.BufferedReader(RangedFile(self.transport(), file.url, size))
            )
        return listed_paths(self.download(file))

    def _records(self, names: Iterable[str], platform: Platform) -> list[RepoDataRecord]:
        wanted = list(map(_parsed, names))
        found = self._ask(lambda gateway: gateway.query(self._channels, _subdirs(platform), wanted, False))
        return [record for answer in found for record in answer if "/" not in record.file_name]

    def _ask(self, question: Callable[[Gateway], Coroutine[Any, Any, _Answer]]) -> _Answer:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        self._require_allowed()
        places = ", ".join(map(printable, self._channels))
        log.debug("Asking %s", places)
        try:
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop, as Jupyter does.
                return thread.submit(asyncio.run, question(self._gateway)).result()
        except Unsolvable:
            raise
        except Exception as error:  # rattler's exceptions share no base class.
            raise ExternalError(
                f"cannot read the conda channel {places}: {_in_one_line(str(error))}"
            ) from None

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
            records, key=lambda record: (record.version, record.build_number, record.file_name), reverse=True
        )
        ordered.sort(key=lambda record: rank_of(record.channel))
        priority = self._settings.channel_priority
        if priority is Priority.DISABLED:
            ordered.sort(key=lambda record: record.version, reverse=True)
        elif priority is Priority.STRICT:
            ordered = [record for record in ordered if rank_of(record.channel) == rank_of(ordered[0].channel)]
        # Asked for a version and a build, conda takes the first channel's, so no other copy can be had.
        firsts: dict[tuple[str, str], RepoDataRecord] = {}
        for record in ordered:
            firsts.setdefault((str(record.version), str(record.build)), record)
        return list(firsts.values())

    @cached_property
    def _gateway(self) -> Gateway:
        """rattler writes each URL into its cache, so one with a token in it gets no lasting cache."""
        import tempfile

        from rattler import Client, Gateway
        from rattler.networking.middleware import AddHeadersMiddleware, AuthenticationMiddleware

        if any(map(has_token, self._channels)):
            self._scratch = tempfile.TemporaryDirectory(prefix="abi-pin-")
            folder = self._scratch.name
        else:
            folder = home.folder("repodata")
        client = Client([AuthenticationMiddleware(), AddHeadersMiddleware(self._headers)])
        return Gateway(cache_dir=Path(folder), client=client)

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


def channels_of_environment(
    environment: Environment,
    named: Sequence[str],
    locked: CondaSet | None,
    progress: Progress,
    allowance: Allowance,
) -> Channels:
    """A lock has only its own. Where nothing is configured, packages come from where the environment did."""
    settings = read_condarc(environment.prefix, tools.find_conda(environment))
    if locked:
        return Channels(locked.channels, progress, settings._replace(channels=()), allowance)
    own = ["python", *tools.conda_frameworks(environment)] if named and not settings.channels else []
    origins = (
        channel for channel in tools.channels_of(own, environment) if "://" in channel or "/" not in channel
    )
    fallback = [] if named else [tools.channel_for((), environment)]
    return Channels([*named, *origins, *fallback], progress, settings, allowance)


def _parsed(spec: str) -> MatchSpec:
    extras.require("reading conda channels", "conda", "rattler")
    from rattler import MatchSpec

    try:
        return MatchSpec(spec)
    except Exception as error:
        raise InputError(f"{printable(spec)!r} is not a conda requirement") from error


def _subdirs(platform: Platform) -> list[Subdir]:
    from rattler import Subdir

    return [Subdir(platform.conda_subdir), Subdir("noarch")]


def _in_one_line(message: str) -> str:
    """A solver draws a tree, which may go on for pages."""
    words = [printable(word) for word in message.split() if word.isascii()]
    return " ".join(words[:_MOST_WORDS]) + " ..." * (len(words) > _MOST_WORDS)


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
