"""Each package's candidates, from whichever source has them, and what each candidate requires."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.frameworks import Framework
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.requirements import admits, applicable
from abi_pin.indexes import parallel
from abi_pin.model.goal import Request
from abi_pin.model.member import Member
from abi_pin.model.variants import Variants
from abi_pin.solve import variants
from abi_pin.solve.lessons import excluded, title_of
from abi_pin.solve.listing import Listing
from abi_pin.solve.releases import Releases
from abi_pin.solve.search import Search

if TYPE_CHECKING:
    from abi_pin.solve.framework_builds import FrameworkBuilds


class Candidates:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.unserved: dict[str, Variants] = {}
        """By name, the best release of an abi-pin package that has no variant that fits."""
        self._listings: dict[str, Listing] = {}
        self._releases: dict[Listing, Releases] = {}
        self._builds: dict[Framework, FrameworkBuilds] = {}
        self._in_channels: dict[str, Callable[[], Iterator[Member]]] = {}
        self._packages: dict[str, variants.OwnReleases] = {}

    def listing(self, name: str) -> Listing:
        """A requirement that gives an address changes the places of its package."""
        if name not in self._listings or self._listings[name].index is not self.search.sources.index_for(
            name
        ):
            self._listings[name] = Listing(name, self.search)
        return self._listings[name]

    def releases(self, name: str) -> Releases:
        listing = self.listing(name)
        return self._releases.setdefault(listing, Releases(listing))

    def builds(self, framework: Framework) -> FrameworkBuilds:
        if framework not in self._builds:
            from abi_pin.solve.framework_builds import FrameworkBuilds  # The database is slow to import.

            self._builds[framework] = FrameworkBuilds(self.listing(self.search.name_of(framework)), framework)
        return self._builds[framework]

    def open_framework(self, name: str) -> Framework | None:
        framework = frameworks.never_installed(name)
        return (
            framework
            if framework and self.search.is_open(framework) and not self.search.is_as_installer
            else None
        )

    def matching(self, name: str, specifier: SpecifierSet, extras: Collection[str] = ()) -> Iterator[Member]:
        """Yield the best first. A release's other wheels come up only once the better ones are out."""
        seen = set()
        for member in self._from_sources(name, specifier, extras):
            key = member.version, member.conda is None, member.is_pure
            if key not in seen:
                seen.add(key)
                yield member
        self.search.lessons.exhausted.add(name)

    def requirements(self, member: Member, extras: Collection[str]) -> list[Requirement]:
        search, lessons = self.search, self.search.lessons
        lines = [*(member.requires if self._is_worth_reading(member) else ()), *lessons.needs.get(member, ())]
        stated = applicable(lines, search.world.platform, extras, search.sources.overrides)
        needed = [
            requirement
            for requirement in stated
            if normalize(requirement.name) not in search.sources.excluded
        ]
        rewrites = search.sources.settings.policy.rewrites_of(member.name, member.version)
        scoped = {name for rewrite in rewrites for name in rewrite.dropped or ()}
        needed = search.open(needed, is_new=member.is_planned, scoped=scoped)
        self.look_ahead(needed)
        return needed

    def look_ahead(self, requirements: Iterable[Requirement]) -> None:
        """Ask the servers about all of these packages at once."""
        search, new = self.search, {}
        for requirement in requirements:
            name = normalize(requirement.name)
            version = search.world.version_of(name)
            is_at_hand = name in search.only or (version is not None and admits(requirement, version))
            if not (requirement.url or is_at_hand or name in self._listings):
                new[self.listing(name)] = requirement.specifier
        if len(new) > 1 and search.sources.index.has_servers and search.sources.index.has_cheap_metadata:
            parallel.each(lambda listing: listing.look_ahead(new[listing]), list(new))

    def _is_worth_reading(self, member: Member) -> bool:
        """Each build of a framework pins a dozen other wheels, so those wait until its extensions fit it."""
        return not self.open_framework(member.name) or member in self.search.lessons.promising

    def _from_sources(self, name: str, specifier: SpecifierSet, extras: Collection[str]) -> Iterator[Member]:
        search, request = self.search, self.search.requests.get(name)
        if only := search.only.get(name):
            if only.source or specifier.contains(nearest_version(only.version), prereleases=True):
                yield only
            return
        if search.is_as_installer:
            yield from self.listing(name).as_installer(specifier)
            return
        if framework := self.open_framework(name):
            yield from self.builds(framework).matching(specifier)
            return
        # No wheel can take the place of a conda package that a lock holds.
        is_locked = (
            search.world.environment.is_conda and search.world.conda_name(name) and search.sources.conda_set
        )
        if is_locked or (request and request.channels):
            if name not in self._in_channels:
                from abi_pin.solve import channels  # It is slow to import.

                builds = channels.ChannelBuilds(request or Request(Requirement(name)), search)
                self._in_channels[name] = builds.members
            yield from self._admitted(self._in_channels[name](), specifier)
        if is_locked:
            return
        if request and name not in self._packages:
            self._packages[name] = variants.OwnReleases(request, search)
        if request and self._packages[name].exist:
            yield from self._admitted(self._packages[name].fitting(self.unserved), specifier)
        else:
            yield from self.releases(name).matching(specifier, extras)

    def _admitted(self, members: Iterable[Member], specifier: SpecifierSet) -> Iterator[Member]:
        search = self.search
        for member in members:
            limit = search.objecting(member.name, member.version) if member.is_planned else None
            refusal = search.lessons.out.get(member) or search.sources.failed.get(
                (member.name, member.version)
            )
            if refusal := refusal or (limit and excluded(str(limit))):
                search.lessons.reject(member.name, title_of(member), refusal)
            elif specifier.contains(nearest_version(member.version), prereleases=True):
                yield member
