"""A library that two members of a lock own. Whichever is installed last overwrites the other's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from abi_pin.binaries.package import Binary
from abi_pin.core import inert
from abi_pin.core.elf import ElfError
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.wheel import STRAYS
from abi_pin.model.member import Member
from abi_pin.model.world import World


def shared_libraries(world: World) -> Iterator[Finding]:
    """The subject of each is the later of the two. A framework owns the libraries of its recorded parts."""
    owners: dict[str, tuple[Member, Binary | None]] = {}
    for build in world.stand_ins.values():
        owners |= dict.fromkeys(
            map(os.path.normpath, build.record.files if build.record else ()), (build, None)
        )
    shared: dict[tuple[Member, Member], list[str]] = {}
    for member in sorted(world.members.values(), key=lambda member: member.is_planned):
        is_read = (
            not member.is_skipped and not member.stands_in_for and member.name not in world.recorded_parts
        )
        package = member.outline() if is_read else None
        if package:
            for binary in package.binaries:
                path = os.path.relpath(binary.location(world.environment), world.environment.site)
                owner, theirs = owners.setdefault(path, (member, binary))
                if (
                    owner != member
                    and path.partition("/")[0] not in STRAYS
                    and not _are_same(member, binary, theirs)
                ):
                    shared.setdefault((owner, member), []).append(inert.quoted(path))
    for (owner, member), paths in shared.items():
        detail = f"{owner.title} and {member.title} both own {listed(paths, 2)}, so one overwrites the other"
        yield Finding.error(Kind.DEPENDENCY_SKEW, inert.lines(detail, "Keep only one of them")).about(
            member.name
        )


def _are_same(member: Member, ours: Binary, theirs: Binary | None) -> bool:
    """NVIDIA's wheels are not downloaded to find out: two of them share a path only across CUDA releases."""
    with suppress(ElfError):
        return theirs is not None and not is_nvidias(member.name) and ours.sha256 == theirs.sha256
    return False
