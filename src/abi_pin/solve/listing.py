"""One package's files on the indexes, as far as the user's settings and the limits allow them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.examine.reading import requirements_of
from abi_pin.indexes import parallel
from abi_pin.indexes.index import IndexFile, Release
from abi_pin.indexes.usable import python_refusal, usable_files
from abi_pin.model.member import Member, State
from abi_pin.solve import prereleases
from abi_pin.solve.lessons import excluded, title_of
from abi_pin.solve.namesakes import Namesakes
from abi_pin.solve.search import Search

_UNUSABLE = Fact.UNEXAMINED | Fact.UNUSABLE


class Listing:
    def __init__(self, name: str, search: Search) -> None:
        self.name, self.search = name, search
        self.index = search.sources.index_for(name)
        self._platform = search.world.platform
        request = search.requests.get(name)
        is_named = bool(request and not request.is_repair)
        self._namesakes = Namesakes(name, self.index, search.world, search.sources, is_named=is_named)
        self._files: dict[Version, list[IndexFile]] = {}
        self._read: set[IndexFile] = set()
        self._readable: set[IndexFile] = set()

    @cached_property
    def releases(self) -> dict[Version, Release]:
        """The best version is first."""
        releases = self.index.releases(self.name, is_needed=self.name in self.search.requests)
        return dict(sorted(releases.items(), key=lambda item: item[1].precedence))

    def files(self, version: Version) -> list[IndexFile]:
        if version not in self._files:
            files = sorted(self.releases[version].files, key=lambda file: file.precedence)
            self._files[version] = self._namesakes.without(files)
        return self._files[version]

    def versions(self, specifier: SpecifierSet) -> list[Version]:
        """Return those that may be tried, the best first."""
        asked = specifier & self.search.sources.constraint_on(self.name)

        def is_usable(version: Version) -> bool:
            usable = usable_files(self.files(version), self._platform, asked)
            return bool(usable.wheels or usable.sdists) and self.search.objecting(self.name, version) is None

        matching = list(specifier.filter(self.releases, prereleases=True))
        allowed = prereleases.in_order(matching, asked, self.search.prereleases_of(self.name), is_usable)
        allowed.sort(key=lambda version: self.releases[version].precedence)
        if matching and matching[0].is_prerelease and allowed[:1] != matching[:1]:
            self.reject(
                f"{self.name} {matching[0]}", excluded("it is a pre-release, which --pre would allow")
            )
        return allowed

    def usable(self, version: Version, specifier: SpecifierSet) -> tuple[list[Member], list[Member]]:
        """Return the wheels and the sdists of a version that an installer could take, the best first."""
        title = f"{self.name} {version}"
        if limit := self.search.objecting(self.name, version):
            self.reject(title, excluded(str(limit)))
            return [], []
        self.search.lessons.rejected[self.name].pop(title, None)
        asked = specifier & self.search.sources.constraint_on(self.name)
        wheels, sdists, refusals = usable_files(self.files(version), self._platform, asked)
        if (
            self.search.sources.other_pythons
            and wheels
            and (refusal := self._by_python(wheels[0].requires_python))
        ):
            wheels, sdists, refusals = [], [], {title: refusal}
        for subject, refusal in refusals.items():
            self.reject(subject, excluded(refusal, _UNUSABLE))
        return list(map(self.member, wheels)), list(map(self.member, sdists[:1]))

    def is_compiled(self, version: Version) -> bool:
        """For any platform."""
        return any(file.is_compiled and not file.forbidden for file in self.files(version))

    def is_compiled_after(self, version: str) -> bool:
        return any(self.is_compiled(other) for other in self.releases if other > Version(version))

    def predates_python(self, version: Version) -> bool:
        """Whether each of its wheels is for one Python, and that is older than this one."""
        abis = {tag.abi for file in self.files(version) for tag in file.tags}
        minors = [re.fullmatch(r"cp(\d)(\d+)[a-z]*", abi) for abi in abis]
        own = numbers(self._platform.python)[:2]
        return bool(abis) and all(minor and tuple(map(int, minor.groups())) < own for minor in minors)

    def member(self, file: IndexFile) -> Member:
        return Member(self.name, str(file.version), State.PLANNED, self.search.sources.wheels, file)

    def is_readable(self, member: Member) -> bool:
        """Read its metadata. A folder or a plain page does not state `Requires-Python`, and that does."""
        assert member.file is not None
        if member.file in self._readable:
            return True
        try:
            _, stated = requirements_of(member.file, self.index)
        except InputError as error:
            if member.file.path:  # The user's own file is bad input. They cannot mend somebody's index.
                raise
            self.reject(title_of(member), Finding.error(Kind.NOT_BUILT, str(error)))
            return False
        self._read.add(member.file)
        if refusal := self._by_python(stated):
            self.reject(title_of(member), excluded(refusal, _UNUSABLE))
        else:
            self._readable.add(member.file)
        return refusal is None

    def _by_python(self, requires_python: str | None) -> str | None:
        pythons = (self._platform.python, *self.search.sources.other_pythons)
        refusals = (
            python_refusal(requires_python, self._platform._replace(python=python)) for python in pythons
        )
        return next(filter(None, refusals), None)

    def reject(self, title: str, refusal: Finding) -> None:
        self.search.lessons.reject(self.name, title, refusal)

    def look_ahead(self, specifier: SpecifierSet) -> None:
        """Fetch the page and the metadata that a walk will begin with. It may run in another thread."""
        with suppress(AbiPinError):  # The walk reports it, if it gets that far.
            for wheel in itertools.islice(self._wheels(specifier.filter(self.releases)), 1):
                requirements_of(wheel, self.index)

    def read_ahead(self, later: Sequence[Version]) -> None:
        """Where the metadata rules one release out, it often does the next ones too."""
        wheels = (wheel for wheel in self._wheels(iter(later)) if not wheel.version.local)
        first = next(wheels, None)
        if first is None or first.path or first in self._read or not self.index.has_cheap_metadata:
            return

        def read(wheel: IndexFile) -> None:
            with suppress(AbiPinError):
                requirements_of(wheel, self.index)
            self._read.add(wheel)

        parallel.each(read, [first, *itertools.islice(wheels, parallel.WIDTH - 1)])

    def as_installer(self, specifier: SpecifierSet) -> Iterator[Member]:
        """Yield the file that pip or uv would take of each release."""
        postponed = []
        policy, versions = self.search.sources.settings.policy, self.versions(specifier)
        if policy.lowest == "lowest" or (policy.lowest and self.name in self.search.requests):
            versions.sort(key=lambda version: (version.is_prerelease, version))
        if preferred := policy.preferred.get(self.name):
            versions.sort(key=lambda version: str(version) not in preferred)
        for version in versions:
            wheels, sdists = self.usable(version, specifier)
            if not wheels and policy.prefer_binary:
                postponed += sdists
            else:
                yield from filter(self.is_readable, (wheels or sdists)[:1])
        yield from filter(self.is_readable, postponed)

    def _wheels(self, versions: Iterator[Version]) -> Iterator[IndexFile]:
        for version in versions:
            yield from usable_files(self.files(version), self._platform).wheels
