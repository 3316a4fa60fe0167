"""Where libraries would lie once a package is installed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from abi_pin.binaries.package import Binary, Package, place
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.link import Files, Library
from abi_pin.core.link.names import is_library_name
from abi_pin.examine.judge import claims
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.model.member import Declared, Member, State
from abi_pin.model.world import World


class Layout:
    """Where the libraries of a package, of its companions and of the world's other members would lie."""

    def __init__(self, package: Package, world: World, companions: Sequence[Package]) -> None:
        self.package, self.world, self.companions = package, world, companions

    def laid_over(self, files: Files) -> Files:
        """Return the disk as it would be with the package and its companions installed."""
        return files.with_overlay(self._overlay(), self._replaced_files())

    @cached_property
    def uninstalled_libraries(self) -> dict[str, Callable[[], Library]]:
        """Those of other members. A planned wheel is not read unless this package may need it."""
        locked = (member for member in self.world.members.values() if member.state is State.LOCKED)
        others = {member.name: member for member in (*locked, *self._replacing, *self._required)}
        others.pop(self.package.name, None)
        binaries = (binary for member in others.values() for binary in self._binaries_of(member))
        return {binary.location(self.world.environment): binary.open for binary in binaries}

    @cached_property
    def required_libraries(self) -> dict[str, tuple[str, str]]:
        """The path and the owner of each library in its companions, and in all that it requires."""
        environment = self.world.environment
        found = self._libraries_of(self._required)
        for companion in self.companions:
            found |= {
                binary.name: (binary.location(environment), companion.name) for binary in companion.binaries
            }
        return found

    @cached_property
    def nvidias_libraries(self) -> dict[str, tuple[str, str]]:
        return self._libraries_of(
            [member for member in self.world.members.values() if is_nvidias(member.name)]
        )

    def _overlay(self) -> dict[str, Callable[[], Library]]:
        """The libraries that are still in archives, by where they would be installed."""
        environment = self.world.environment
        places: list[tuple[str, Binary]] = []
        for package in (*self.companions, self.package):
            places += [(binary.location(environment), binary) for binary in package.binaries]
            places += [(place(root, link, environment), binary) for root, link, binary in package.links]
        return {path: binary.open for path, binary in places if not binary.on_disk}

    def _replaced_files(self) -> frozenset[str]:
        """The installed libraries that this one, and others that are planned, would replace."""
        names = [member.name for member in self._replacing]
        if self.package.kind in ("wheel", "conda"):
            names.append(normalize(self.package.name))
        leaving = filter(None, map(self.world.environment.distributions.get, names))
        return frozenset(path for installed in leaving for path in _paths(installed.site, installed.files))

    @cached_property
    def _replacing(self) -> list[Member]:
        world = self.world
        planned = (member for member in world.members.values() if member.is_planned and member.file)
        replacing = (member for member in planned if member.name in world.environment.distributions)
        return [member for member in replacing if member.name not in world.recorded_parts]

    @cached_property
    def _required(self) -> list[Member]:
        """All that it requires, however indirectly, but through no framework."""
        package = self.package
        owner = Member(
            package.name, "", State.PLANNED, Declared(() if package.conda_style else package.requires)
        )
        return self.world.required_by(
            [owner], lambda requirement: not frameworks.never_installed(normalize(requirement.name))
        )

    def _binaries_of(self, member: Member) -> Sequence[Binary]:
        if member.state is State.INSTALLED or member.name in self.world.recorded_parts:
            return ()
        is_pure = member.is_planned and member.is_pure
        package = None if is_pure else member.outline()
        return package.binaries if package else ()

    def _libraries_of(self, members: Sequence[Member]) -> dict[str, tuple[str, str]]:
        environment = self.world.environment
        found: dict[str, tuple[str, str]] = {}
        for member in reversed(members):
            paths = [binary.location(environment) for binary in self._binaries_of(member)]
            if member.state is State.INSTALLED:
                installed = environment.distributions[member.name]
                paths += _paths(installed.site, installed.files)
            for framework, build in self.world.stand_ins.items():
                if build.record and member.name in build.companions:
                    others = (
                        path for path in build.record.files if not path.startswith(f"{framework.module}/")
                    )
                    paths += _paths(environment.site, others)
            paths.sort(key=self._is_for_this_series)  # Of those that share a name, the last counts.
            found |= {os.path.basename(path): (path, member.name) for path in paths}
        return found

    def _is_for_this_series(self, path: str) -> bool:
        """A package may have a folder for each release of its framework, and load the one that fits."""
        inside = path.removeprefix(self.world.environment.site)
        for abi in self.world.target.imported_abis:
            label = claims.read_label(inside, frameworks.get(abi.name))
            if label and abi.series not in label.line.series:
                return False
        return True


def _paths(site: str, files: Iterable[str]) -> Iterator[str]:
    return (os.path.normpath(os.path.join(site, file)) for file in files if is_library_name(file))
