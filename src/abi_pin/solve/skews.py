"""The releases with which code that failed may run. Only running it tells, so the likeliest come first."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from packaging.version import Version

from abi_pin.core import frameworks
from abi_pin.core.errors import InputError
from abi_pin.examine import tracebacks
from abi_pin.formats import archives
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.sdist import unpack_sdist
from abi_pin.indexes.dates import upload_time
from abi_pin.indexes.listing import IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.model.skew import Party, Skew
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources

_ABSENT = "99!0"
"""Above every release, so that the newest is the nearest."""


class Cures:
    def __init__(self, skew: Skew, world: World, sources: Sources) -> None:
        self._skew = skew
        self._importer, self._provider = (
            _History(party, world, sources) for party in (skew.importer, skew.provider)
        )

    def __iter__(self) -> Iterator[Sequence[str]]:
        """Yield the requirements of each."""
        if self._skew.unmet:
            yield self._skew.unmet
        importer, provider = self._importer, self._provider
        is_behind = importer.uploaded > provider.uploaded > 0
        is_ahead = provider.uploaded > importer.uploaded > 0
        if not provider.is_held and self._best:
            is_behind = self._best > provider.version or not provider.party.version
            is_ahead = not is_behind
        own = iter(() if provider.is_held else self.of_provider())
        if is_behind:
            bounds = chain(own, self._older(), self._newer())
        else:  # A new major version may break the user's own code. No older importer suits a later provider.
            near = self._without_the_name(
                [version for version in importer.newer if version.major == importer.version.major]
            )
            bounds = chain([near], islice(own, 2), self._newer(), own, () if is_ahead else self._older())
        yield from ((bound,) for bound in bounds if bound)

    def of_provider(self) -> Iterator[str | None]:
        provider = self._provider
        yield provider.towards(self._best)
        yield provider.towards(provider.of_day(self._importer.uploaded))
        if self._best is None or self._best < provider.version:
            yield provider.beyond("<")
        if self._best is None or self._best > provider.version:
            yield provider.beyond(">")

    @cached_property
    def _best(self) -> Version | None:
        """The provider's nearest release that has the name, or else that of the importer's day."""
        provider, name = self._provider, self._skew.name
        of_day = provider.of_day(self._importer.uploaded)
        if provider.party.module and not provider.has(provider.version, name):
            is_newer_first = of_day and of_day > provider.version
            for side in (provider.newer, provider.older)[:: 1 if is_newer_first else -1]:
                if found := _first(side, lambda version: provider.has(version, name), of_day):
                    return found
        return of_day

    def _newer(self) -> Iterator[str | None]:
        yield self._without_the_name(self._importer.newer)
        yield self._importer.beyond(">")

    def _older(self) -> Iterator[str | None]:
        importer = self._importer
        yield importer.beyond("<")
        yield self._without_the_name(importer.older)
        yield importer.towards(importer.of_day(self._provider.uploaded))

    def _without_the_name(self, side: Sequence[Version]) -> str | None:
        importer, word = self._importer, self._skew.word
        if importer.is_held or not word or not importer.has(importer.version, word):
            return None
        return importer.towards(_first(side, lambda version: not importer.has(version, word)))


class _History:
    """One package's releases, on either side of the one that failed."""

    def __init__(self, party: Party, world: World, sources: Sources) -> None:
        self.party, self._world, self._sources = party, world, sources
        self.version = Version(nearest_version(party.version or _ABSENT).public)
        self.is_held = bool(frameworks.never_installed(party.name))

    @cached_property
    def _files(self) -> dict[Version, IndexFile]:
        """Newest first. What came from a folder or an address has no other release that we know of."""
        name, installed = self.party.name, self._world.environment.distributions.get(self.party.name)
        if not name or (installed and installed.origin and not self._world.conda_name(name)):
            return {}
        wheels, sdists, _ = usable_files(self._sources.index_for(name).files(name), self._world.platform)
        found: dict[Version, IndexFile] = {}
        for file in sorted((*wheels, *sdists), key=lambda file: file.version, reverse=True):
            if not file.version.is_prerelease:
                found.setdefault(Version(file.version.public), file)
        return found

    @property
    def newer(self) -> list[Version]:
        return [version for version in reversed(self._files) if version > self.version]

    @property
    def older(self) -> list[Version]:
        return [version for version in self._files if version < self.version]

    @cached_property
    def uploaded(self) -> float:
        """0 where the index does not say."""
        name = self.party.name
        files = self._sources.index_for(name).files_of(name, self.version) if self.party.version else []
        return min(filter(None, (upload_time(file.uploaded) for file in files)), default=0)

    def of_day(self, moment: float) -> Version | None:
        """Return the newest that there was then, unless that is the one which failed."""
        dated = (
            version
            for version, wheel in self._files.items()
            if 0 < (upload_time(wheel.uploaded) or 0) <= moment
        )
        found = next(dated, None)
        return None if found == self.version else found

    def has(self, version: Version, name: str) -> bool:
        """Of a wheel, only the table of contents and one module are fetched."""
        file, module = self._files.get(version), self.party.module
        with suppress(InputError):
            if file and file.is_wheel:
                with (
                    archives.reading(file.address),
                    self._sources.index_for(file.name).open(file) as stream,
                    archives.open_zip(file.address, stream) as archive,
                ):
                    return tracebacks.has(set(archive.namelist()), archive.read, module, name)
            if file:
                with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
                    root = Path(unpack_sdist(self._sources.index_for(file.name).download(file), scratch))
                    sources = {
                        str(path.relative_to(base)): path
                        for base in (root, root / "src")
                        for path in base.rglob("*.py")
                    }
                    return tracebacks.has(sources, lambda path: sources[path].read_bytes(), module, name)
        return False

    def towards(self, version: Version | None) -> str | None:
        """Return a requirement that goes at least as far as this release, and not much further."""
        if version is None:
            return None
        if version < self.version:
            return f"{self.party.name}<={version}"
        return f"{self.party.name}>={version},=={version.major}.{version.minor}.*"

    def beyond(self, operator: str) -> str | None:
        if not self.party.version:
            return None
        is_any = self.newer if operator == ">" else self.older
        return f"{self.party.name}{operator}{self.version}" if is_any and not self.is_held else None


def _first(
    side: Sequence[Version], holds: Callable[[Version], bool], hint: Version | None = None
) -> Version | None:
    """Return the first of which it holds. The steps double until one does, and then halve."""
    if not side:
        return None
    steps = {2**power - 1 for power in range(len(side).bit_length())} | {len(side) - 1}
    failed = -1
    for at in sorted(steps | {side.index(hint)} if hint in side else steps):
        if holds(side[at]):
            return side[bisect_left(side, True, failed + 1, at, key=holds)]
        failed = at
    return None
