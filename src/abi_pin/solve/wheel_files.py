"""What the lists of files of a solution's wheels show: an empty release, or one that overwrites another."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from abi_pin.core.environment import normalize
from abi_pin.core.problems import Finding
from abi_pin.examine import placeholders
from abi_pin.examine.shared_libraries import shared_libraries
from abi_pin.indexes.listing import IndexFile
from abi_pin.model.member import Member
from abi_pin.model.world import World
from abi_pin.solve.candidates import Candidates
from abi_pin.transaction.footprint import Footprint, Scheme
from abi_pin.transaction.overwrites import overwrites


class WheelFiles:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._search = candidates, candidates.search
        self._footprints: dict[Member, Footprint] = {}
        self.overwriting: set[str] = set()
        """The packages of which some release did. Their other releases are read by range, and first."""

    def are_worth_reading(self, member: Member, after: World, *, is_judged: bool) -> bool:
        """A report reads only those that it has downloaded anyway, and those that may be empty."""
        file = member.file
        if file is None or not file.is_wheel:
            return False
        if member in self._search.variants or member.name in after.recorded_parts:
            return False
        if member.may_be_placeholder:
            return True
        if after.is_environment:
            return bool(file.path) or is_judged or self._are_all_downloaded(after)
        return file.is_pure and not member.requires and member.name in self._search.world.members

    def findings(self, members: Sequence[Member], after: World) -> list[Finding]:
        wheels = self._read(members, after)
        if after.is_environment:
            gone = after.environment.distributions.keys() - after.members.keys() | self._search.freed_parts
            found = overwrites(list(wheels.values()), after.environment, gone)
        else:
            found = [clash for clash in shared_libraries(after) if after.members[clash.subject].is_planned]
        self.overwriting.update(finding.subject for finding in found if finding.is_error)
        empty = {member.name for member, wheel in wheels.items() if not wheel.files}
        once_compiled = self._once_compiled(empty, after)
        for member, wheel in wheels.items():
            index, heir_of = self._search.sources.index_for(member.name), once_compiled.get(member.name)
            for finding in placeholders.of_planned(member, wheel, after, index, heir_of=heir_of):
                found.append(finding.about(member.name))
        return found

    def _once_compiled(self, names: Collection[str], after: World) -> dict[str, Member]:
        """Return for each name a new pure wheel that requires it, and whose project has compiled releases."""
        pure = [member for member in after.members.values() if names and member.is_planned and member.is_pure]
        owners: dict[str, Member] = {}
        for owner, requirement in after.requirements(pure):
            name = normalize(requirement.name)
            if name in names and self._candidates.listing(owner.name).is_compiled_after("0"):
                owners.setdefault(name, owner)
        return owners

    def _read(self, members: Sequence[Member], after: World) -> dict[Member, Footprint]:
        index, scheme = self._search.sources.index, Scheme.of(after.environment)
        unread: dict[Member, IndexFile] = {}
        for member in members:
            if member not in self._footprints and member.file and member.file.is_wheel:
                unread[member] = member.file
        if self._are_all_downloaded(after):
            index.download_all(file for file in unread.values() if file.name not in self.overwriting)
        for member, file in unread.items():
            with index.open(file) as stream:
                self._footprints[member] = Footprint.of(file.path or file.address, scheme, stream)
        return {member: self._footprints[member] for member in members if member in self._footprints}

    def _are_all_downloaded(self, after: World) -> bool:
        return self._search.goal.is_for_install and not after.stand_ins
