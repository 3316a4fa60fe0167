"""Some packages on some platform: an environment, a lock, or either as a plan would leave it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.problems import Step, Verb
from abi_pin.core.target import StandIn, Target
from abi_pin.formats.package_kinds import NUMPY, is_nvidias
from abi_pin.formats.requirements import applicable, is_pin, required_name
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Plan

if TYPE_CHECKING:
    from packaging.requirements import Requirement


class Basis(Enum):
    ENVIRONMENT = auto()
    """The system's libraries are known, and abi-pin itself installs."""
    LOCK = auto()
    """It is installed as it stands, on a machine whose libraries are unknown."""
    REQUIREMENTS = auto()
    """As a lock, but an installer must first agree that every requirement holds."""


class World:
    """It never changes. `environment` says where its members lie, or would lie."""

    def __init__(
        self,
        environment: Environment,
        members: Iterable[Member],
        basis: Basis = Basis.ENVIRONMENT,
        overridden: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """`overridden` gives the packages on which the user has overruled everybody's requirements."""
        self.environment, self.platform = environment, environment.platform
        self.members: Mapping[str, Member] = {member.name: member for member in members}
        self.basis, self.overridden = basis, overridden
        self._targets: dict[frozenset[object], Target] = {}

    @property
    def is_environment(self) -> bool:
        return self.basis is Basis.ENVIRONMENT

    def version_of(self, name: str) -> str | None:
        return self.members[name].version if name in self.members else None

    def conda_name(self, name: str) -> str | None:
        """Return that of the conda package which holds this member, if one does."""
        member = self.members.get(name)
        if member is None or member.conda:
            return member.conda.name if member and member.conda else None
        is_installed = member.state is State.INSTALLED and self.environment.is_conda
        package = member.needs() if is_installed else None
        return package.name if package and package.conda_style else None

    def has_from_conda(self, framework: Framework) -> bool:
        return any(abi.origin == "conda" for abi in self.target.abis(framework.name))

    def with_members(self, members: Iterable[Member], without: Collection[str] = ()) -> World:
        staying = (member for member in self.members.values() if member.name not in without)
        other = World(self.environment, (*staying, *members), self.basis, self.overridden)
        other._targets = self._targets  # Loading a framework takes longer than judging a package.
        return other

    def tied_to(self, names: Collection[str]) -> World:
        """Return it with each extra counted as asked for, that pins one of these to its owner's own version.

        No installer notes which extras were asked for, and packages that are released together check that.
        """
        if not self.is_environment:
            return self
        versions = {name: self.members[name].version for name in names if name in self.members}
        owners = []
        for owner in self.members.values():
            lines = owner.requires if owner.version in versions.values() else ()
            pins = (line for line in lines if versions.get(required_name(line)) == owner.version)
            pattern = rf"== ?{re.escape(owner.version)}\)? ?; ?extra == .([\w.-]+).$"
            if extras := [found[1] for line in pins if (found := re.search(pattern, line))]:
                owners.append(owner._replace(extras=owner.extras | {extras[-1]}))
        return self.with_members(owners) if owners else self

    def on_any_system(self) -> World:
        """Return it as a lock would be judged, so that a library which the system may get is no fault."""
        other = World(self.environment, self.members.values(), Basis.LOCK, self.overridden)
        other._targets = self._targets
        return other

    def after(self, plan: Plan) -> World:
        arriving, leaving = [], set()
        for change in plan.changes:
            installed = self.environment.distributions.get(change.name)
            is_forgotten = change.verb is Verb.DELETE and installed and installed.info == change.wanted
            if is_forgotten or (change.verb is Verb.REMOVE and not change.by_conda):
                leaving.add(change.name)
            elif change.member and change.verb is not Verb.REINSTALL:
                arriving.append(change.member)
        return self.with_members(arriving, leaving)

    def change_for(self, step: Step) -> Change:
        """Return a step as a change, as far as that is known with no index."""
        verb, name, wanted, by_conda, _ = step
        installed = self.environment.conda_packages.get(name, (None,))[0]
        if not (by_conda and installed):
            installed = self.version_of(name) or installed
        version = installed if verb is Verb.REINSTALL else None
        return Change(verb, name, version, replaces=installed, wanted=wanted, by_conda=by_conda)

    @cached_property
    def stand_ins(self) -> dict[Framework, Member]:
        """The frameworks that are not on the disk."""
        found = ((member.stands_in_for, member) for member in self.members.values())
        return {framework: member for framework, member in found if framework}

    @cached_property
    def target(self) -> Target:
        """What the link check sees of it."""
        key = frozenset((build.name, build.version, build.record) for build in self.stand_ins.values())
        if key not in self._targets:
            builds = {
                framework.name: self._stand_in(framework, build)
                for framework, build in self.stand_ins.items()
            }
            self._targets[key] = Target(self.environment, builds)
        return self._targets[key]

    def requirements(
        self,
        owners: Iterable[Member],
        follows: Callable[[Requirement], bool] = lambda _: False,
        *,
        of_absent: bool = False,
    ) -> Iterator[tuple[Member, Requirement]]:
        """Yield each requirement after its owner, and go on to the members that `follows` admits.

        Those on packages that it lacks are left out, unless `of_absent`: most of those are of extras,
        and parsing them is slow.
        """
        pending = [(owner, owner.extras) for owner in owners]
        seen = {(owner.name, extras) for owner, extras in pending}
        for owner, extras in pending:
            lines = (line for line in owner.requires if of_absent or required_name(line) in self.members)
            for requirement in applicable(lines, self.platform, extras):
                yield owner, requirement
                name, asked = normalize(requirement.name), frozenset(requirement.extras)
                if name in self.members and (name, asked) not in seen and follows(requirement):
                    seen.add((name, asked))
                    pending.append((self.members[name], asked))

    def required_by(
        self, owners: Iterable[Member], follows: Callable[[Requirement], bool] = lambda _: True
    ) -> list[Member]:
        """Return the members that these lead to, the nearest first."""
        followed = (
            requirement for _, requirement in self.requirements(owners, follows) if follows(requirement)
        )
        return list(dict.fromkeys(self.members[normalize(requirement.name)] for requirement in followed))

    def users_of(self, names: Collection[str]) -> set[str]:
        """Return the members that require one of these, however indirectly."""
        every = self.requirements(self.members.values())
        edges = [(owner.name, normalize(requirement.name)) for owner, requirement in every]
        found = {owner for owner, name in edges if name in names}
        while more := {owner for owner, name in edges if name in found} - found:
            found |= more
        return found

    def members_of(self, framework: Framework) -> list[Member]:
        """Return those that bear one of its names."""
        return [member for member in self.members.values() if framework.owns_distribution(member.name)]

    def parts_of(self, framework: Framework) -> list[Member]:
        """Return the framework and all that changes only with it."""
        own = self.members_of(framework)
        recorded = [
            self.members[name] for member in own for name in member.companions if name in self.members
        ]
        return list(dict.fromkeys((*own, *self.required_by(own, binds), *recorded)))

    def limits_of_frameworks(self, freed: Collection[str] = ()) -> Iterator[tuple[str, str, SpecifierSet]]:
        """Yield who requires what, in which versions: the frameworks that stay, and all their parts."""
        for framework in frameworks.every():
            if framework.name in freed:
                continue
            own = [
                member
                for member in self.members_of(framework)
                if member.state in (State.INSTALLED, State.LOCKED)
            ]
            origins = {member.name: member.name for member in own}
            for owner, requirement in self.requirements(own, binds, of_absent=True):
                name = normalize(requirement.name)
                origins.setdefault(name, f"{origins[owner.name]}'s {name}")
                if requirement.specifier:
                    yield origins[owner.name], name, requirement.specifier
            if framework.is_imported:
                for abi in self.target.abis(framework.name)[:1]:
                    for name, bound in framework.unstated_bounds(abi).items():
                        yield abi.title, name, SpecifierSet(bound)

    @cached_property
    def recorded_parts(self) -> frozenset[str]:
        """The names of the members for which a framework's record answers."""
        recorded = (framework for framework, build in self.stand_ins.items() if build.record)
        parts = (part for framework in recorded for part in self.parts_of(framework))
        return frozenset(part.name for part in parts if not self._may_use_numpy(part))

    def _may_use_numpy(self, part: Member) -> bool:
        """A framework may pin a compiled package that its record does not hold, and that has to fit NumPy."""
        if not part.file or part.is_pure or frameworks.never_installed(part.name) or is_nvidias(part.name):
            return False
        return bool(
            applicable((line for line in part.requires if required_name(line) == NUMPY), self.platform)
        )

    def _stand_in(self, framework: Framework, build: Member) -> StandIn:
        if build.record is None:
            series, machine = minor_series(build.version), self.platform.architecture
            return StandIn(
                ABI(framework.name, build.version, series, None, "any", machine, "pip", build.name, "", ())
            )
        laid = build.record.lay_over(self.environment)
        abi, assumptions = laid.abi._replace(version=build.version), list(laid.assumptions)
        if build.version != build.record.version:
            assumptions.append(f"{abi.title} has no record, and is as {build.record.title} is.")
        return StandIn(abi, build.record, laid.process, tuple(assumptions), tuple(laid.absent))


def binds(requirement: Requirement) -> bool:
    """Whether it makes a package part of its owner. torch pins cuBLAS through an extra of `cuda-toolkit`."""
    return bool(requirement.extras) or is_pin(requirement.specifier)
