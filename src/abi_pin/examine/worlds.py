"""Making a world: of an environment, of a lock, or of either with a recorded framework."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import TYPE_CHECKING

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.formats.opening import installed_package
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.requirements import admits, applicable, extras_in, required_name
from abi_pin.model.member import Declared, Member, State
from abi_pin.model.world import Basis, World

if TYPE_CHECKING:
    from abi_pin.database.record import Record
    from abi_pin.examine.reading import Wheels
    from abi_pin.formats.locks.locked import Locked


class Installed:
    """The reader of what is on the disk. conda may know a package by another `name`."""

    def __init__(self, environment: Environment, name: str | None = None) -> None:
        self._environment, self._name = environment, name
        self._packages: dict[str, Package] = {}

    def requires(self, member: Member) -> tuple[str, ...]:
        return (
            () if self._name else tuple(self._environment.distributions[member.name].headers("Requires-Dist"))
        )

    def needs(self, member: Member) -> Package:
        if member.name not in self._packages:
            self._packages[member.name] = installed_package(self._environment, self._name or member.name)
        return self._packages[member.name]

    outline = needs


def installed(environment: Environment, build: str | None = None) -> World:
    """With a `build` such as `torch==2.7.1`, its record stands in for that framework."""

    @cache
    def overridden() -> set[str]:
        from abi_pin.indexes.configuration import settings_of

        return settings_of(environment).policy.overridden

    reader = Installed(environment)
    members = (
        Member(name, distribution.version, State.INSTALLED, reader)
        for name, distribution in environment.distributions.items()
    )
    world = World(environment, members, overridden=tuple if environment.is_imagined else overridden)
    return with_build(world, recorded(build, environment)) if build else world


def recorded(build: str, environment: Environment) -> Member:
    """Return the build that `--against` or `--with` names. An unrecorded patch takes its minor's."""
    from abi_pin.database import catalog

    origin, architecture = "conda" if environment.is_conda else "pip", environment.platform.architecture
    release = re.fullmatch(r"\s*([\w.-]+)\s*==\s*(\d+\.\d+\.\d+)\s*", build)
    if release and not any(record.machine == architecture for record in catalog.matching(build)):
        record = catalog.for_release(release[1], release[2], architecture, origin)
        if record is not None:
            return member_of(record)._replace(version=release[2])
    return member_of(catalog.find(build, origin, architecture))


def member_of(record: Record) -> Member:
    framework = frameworks.get(record.name)
    name = normalize(record.distribution) if record.origin == "pip" else framework.distributions[0]
    return Member(name, record.version, State.RECORDED, record=record)


def with_build(world: World, build: Member) -> World:
    """Return `world` with this build in place of its own. In a lock, all that came with that goes too."""
    framework = build.stands_in_for
    assert framework is not None
    leaving = world.members_of(framework) if world.is_environment else world.parts_of(framework)
    return world.with_members([build], without={member.name for member in leaving})


def locked(
    packages: Sequence[Locked],
    wheels: Wheels,
    basis: Basis,
    *,
    against: Member | None = None,
    skipped: Collection[str] = (),
    overridden: Callable[[], Collection[str]] = tuple,
    beneath: Sequence[Member] = (),
) -> World:
    """Return what these would make, on top of conda's members. Of a framework, only metadata is read."""
    members = [member._replace(is_skipped=member.name in skipped) for member in beneath]
    for package in packages:
        member = Member(package.name, package.version or "", State.LOCKED, Declared(), wheels.chosen(package))
        members.append(member._replace(locked=package, is_skipped=package.name in skipped))
    world = World(wheels.environment, members, basis, overridden)
    for framework in frameworks.every_never_installed():
        own = [
            part._replace(reader=wheels)
            for part in world.members_of(framework)
            if part.file and part.file.is_wheel
        ]
        world = world.with_members(own)
        # A framework may come as a wheel that only requires another, which has its libraries.
        inner = [part for part in own if not set(own).intersection(world.required_by([part]))]
        if (
            inner
            and framework.is_recordable_for(world.platform.architecture)
            and not (against and against.stands_in_for is framework)
        ):
            world = world.with_members([inner[0]._replace(record=wheels.record(inner[0], members))])
    if against:
        world = with_build(world, against)
    parts = (world.members[name] for name in world.recorded_parts if not is_nvidias(name))
    world = world.with_members(_with_requirements(part, wheels) for part in parts if not part.stands_in_for)
    unread = (
        member
        for member in world.members.values()
        if not (member.name in world.recorded_parts or member.conda)
    )
    rest = [member._replace(reader=wheels) for member in unread if member.state is State.LOCKED]
    wheels.fetch(rest)
    world = world.with_members(rest)
    return world.with_members(member._replace(extras=_extras(member, world)) for member in rest)


def _with_requirements(part: Member, wheels: Wheels) -> Member:
    """Those of a compiled part show whether it is to be judged. Most locks state them."""
    if part.is_pure or not isinstance(part.reader, Declared) or part.locked is None:
        return part
    stated = part.locked.dependencies
    return part._replace(reader=wheels if stated is None else Declared(stated))


def _extras(member: Member, world: World) -> frozenset[str]:
    """Most locks do not say which are asked for. Return those whose requirements all hold."""
    if member.locked and member.locked.extras is not None:
        return member.locked.extras
    lines_by_extra: dict[str, list[str]] = {}
    for line in member.requires:
        for extra in extras_in([line]):
            lines_by_extra.setdefault(extra, []).append(line)
    found = set()
    for extra, lines in lines_by_extra.items():
        if not any(required_name(line) in world.members for line in lines):
            continue
        required = applicable(lines, world.platform, [extra])
        versions = [world.version_of(normalize(requirement.name)) for requirement in required]
        if all(
            version and admits(requirement, version)
            for requirement, version in zip(required, versions, strict=True)
        ):
            found.add(extra)
    return frozenset(found)
