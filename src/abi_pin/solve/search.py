"""One solve's question: what is asked, what is held, and which requirements are therefore open."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import AbiPinError
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.log import without_credentials
from abi_pin.examine.judge import claims
from abi_pin.examine.requirements import with_any_patch
from abi_pin.formats.declarations import project_table
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.requirements import is_source_archive, required_name
from abi_pin.indexes.addresses import local_path
from abi_pin.indexes.policy import Prereleases
from abi_pin.model.goal import Goal, Prefer
from abi_pin.model.member import Declared, Member, State
from abi_pin.model.variants import Variants
from abi_pin.model.world import World
from abi_pin.solve.lessons import Lessons, Rank
from abi_pin.solve.limits import Limit
from abi_pin.solve.sources import Sources

_AS_LAST_RESORT = (Prereleases.LAST, Prereleases.STANDARD)


class Search:
    def __init__(self, world: World, goal: Goal, sources: Sources) -> None:
        self.world, self.goal, self.sources, self.lessons = world, goal, sources, Lessons()
        self.requests = {request.name: request for request in goal.wanted}
        self.is_as_installer = goal.prefer is Prefer.INSTALLERS
        self.only: dict[str, Member] = {}
        """By name, the one candidate of a framework that is yet to be installed, or of a source folder."""
        self.variants: dict[Member, Variants] = {}
        self.bases: set[Member] = set()
        """conda's packages that only bring the sources from which a variant is to be built."""
        self._names: dict[Framework, str] = {}
        for framework, build in world.stand_ins.items():
            if build.state is not State.LOCKED and framework.name not in goal.frees:
                self.only[build.name], self._names[framework] = build, build.name
        if not self.is_as_installer:
            for origin, name, specifier in world.limits_of_frameworks(goal.frees):
                if name not in sources.overrides:
                    self.lessons.limits[name].append(Limit(origin, name, specifier))
        for name, stated in sources.constraints.items():
            self.lessons.limits[name] += [
                Limit(origin, name, requirement.specifier, is_configured=True)
                for origin, requirement in stated
            ]
        for statement, bounds in sources.supposed.items():
            for name, bound in ((normalize(bound.name), bound) for bound in bounds):
                self.lessons.limits[name].append(
                    Limit(statement.title, name, bound.specifier, is_configured=True)
                )

    @cached_property
    def freed_parts(self) -> set[str]:
        """The parts of each framework that is to change."""
        names: set[str] = set()
        for framework in map(frameworks.get, self.goal.frees):
            # conda removes what only its old build needed.
            if framework.is_never_installed and not self.world.has_from_conda(framework):
                names.update(part.name for part in self.world.parts_of(framework))
        return names

    def is_asked(self, name: str) -> bool:
        return name in self.requests or name in self.lessons.freed

    def held(self, name: str) -> ABI | None:
        """Return the framework that stays, if `name` is any of its names."""
        framework = frameworks.of_distribution(name)
        if framework is None or framework.name in self.goal.frees:
            return None
        # NCCL goes with the torch that pins it.
        abis = (abi for abi in self.world.target.abis(framework.name) if abi.origin != "system")
        return next((abi for abi in abis if abi.distribution not in self.freed_parts), None)

    def is_open(self, framework: Framework) -> bool:
        """Whether this solve is to choose a build of it."""
        if not framework.is_never_installed or self.held(framework.distributions[0]):
            return False
        return self.goal.adds_frameworks or any(map(framework.owns_distribution, self.requests))

    def name_of(self, framework: Framework, default: str | None = None) -> str:
        """Any of a framework's names satisfies a requirement, so all become the first that came up."""
        return self._names.setdefault(framework, default or framework.distributions[0])

    @property
    def is_mending(self) -> bool:
        """Whether something that is there must go for its own fault, and not for the user's wish."""
        present = (self.world.members.get(name) for name in self.requests)
        has_failed = any(member in self.lessons.out or member in self.lessons.demoted for member in present)
        is_repair = self.goal.examined is None and any(request.is_repair for request in self.goal.wanted)
        return (
            has_failed
            or is_repair
            or any(frameworks.get(name).is_never_installed for name in self.goal.frees)
        )

    @property
    def to_be_tried(self) -> list[Requirement]:
        """What a trial adds to the world, though no metadata may ask for it."""
        if self.goal.examined is not None:
            return []
        bounds = (bound for bounds in self.sources.supposed.values() for bound in bounds)
        return [bound for bound in bounds if normalize(bound.name) not in self.world.members]

    @property
    def mends_import(self) -> bool:
        is_repair = any(request.is_repair for request in self.goal.wanted)
        return bool(self.sources.supposed or (is_repair and self.sources.failed))

    def prereleases_of(self, name: str) -> Prereleases:
        if self.goal.pre or self.sources.is_restricted(name):
            return Prereleases.ALLOW
        mode, present = self.sources.settings.policy.prereleases_of(name), self.world.version_of(name)
        # A newer framework is not worth an extension's nightly build.
        is_final = present is not None and not nearest_version(present).is_prerelease
        return Prereleases.EXPLICIT if self.goal.reproves and is_final and mode in _AS_LAST_RESORT else mode

    def pins(self, member: Member, extras: Iterable[str] = ()) -> dict[Framework, claims.Pin]:
        """Return what it requires of each framework, unless the user overrides that."""
        found: dict[Framework, claims.Pin] = {}
        if not any(frameworks.never_installed(required_name(line)) for line in member.requires):
            return found
        for framework in frameworks.every_never_installed():
            pin = claims.read_pin(member.requires, framework, self.world.platform, extras)
            if pin and self.sources.overrides.keys().isdisjoint(framework.distributions):
                found[framework] = pin
        return found

    def objecting(self, name: str, version: object) -> Limit | None:
        """Return a limit that excludes this version. A member's own limits give way as a last resort."""
        lessons = self.lessons
        for limit in lessons.limits[name]:
            if limit.admits(version) or limit.owner in lessons.freed:
                continue
            if self.may_free(limit):
                continue
            is_near = limit.owner and limit._replace(specifier=with_any_patch(limit.specifier)).admits(
                version
            )
            if not (is_near and self.world.is_environment and lessons.may_resort_to(Rank.LOOSE_LIMITS, name)):
                return limit
        return None

    def may_free(self, limit: Limit) -> bool:
        """Whether its owner may take another release, as a last resort."""
        owner = self.world.members.get(limit.owner)
        if owner is None or owner.is_skipped or owner.name in self.world.environment.conda_packages:
            return False
        return self.is_mending and self.lessons.may_resort_to(Rank.DEPENDENTS, limit.name)

    def open(
        self, requirements: Iterable[Requirement], *, is_new: bool = True, scoped: Collection[str] = ()
    ) -> list[Requirement]:
        """Return those that leave a choice, as the overrides have them. The `scoped` ones are so already."""
        found = []
        for requirement in requirements:
            name = normalize(requirement.name)
            stated = [requirement] if name in scoped else self.sources.overrides.get(name, [requirement])
            framework = frameworks.of_distribution(name)
            if framework and framework.is_never_installed:
                # One that stays is never a choice. The releases are chosen to fit it.
                if not self.is_open(framework) and self._names.get(framework) not in self.only:
                    continue
                if not self.is_as_installer and (own := self.name_of(framework, name)) != name:
                    name, stated = own, [Requirement(f"{own}{other.specifier}") for other in stated]
            elif framework and name not in self.requests and self.held(name):
                continue
            for bound in (*stated, *(constraint for _, constraint in self.sources.constraints.get(name, ()))):
                if bound.url and (is_new or name not in self.world.members):
                    self._locate(name, bound.url)
            found += stated
        return found

    def _locate(self, name: str, url: str) -> None:
        """`NAME @ URL`. An installed release stays if it came from there."""
        from abi_pin.indexes.source_folders import is_git_url, source_folder

        sources, installed = self.sources, self.world.environment.distributions.get(name)
        if (
            (installed and installed.origin == url.partition("#")[0])
            or sources.is_restricted(name)
            or name in self.only
        ):
            return
        is_packed = is_git_url(url) or is_source_archive(url, name)
        source = url if is_packed else local_path(url)
        if source is None or not (is_packed or os.path.isdir(source)) or source in sources.built:
            sources.restrict(name, sources.built.get(source or "", url))
            return
        sources.require_buildable(name)
        if not self.goal.may_build:
            raise AbiPinError(
                f"{name} must be built from {without_credentials(url)}, and --no-build forbids that"
            )
        with source_folder(source, sources.progress, sources.index) as folder:
            about, version = project_table(folder), ""
        with suppress(InvalidVersion):  # Only its build would tell the rest.
            version = str(Version(str(about.get("version"))))
        self.only[name] = Member(
            name, version, State.PLANNED, Declared(tuple(about.get("dependencies", ()))), source=source
        )


def combined(requirements: Iterable[Requirement]) -> SpecifierSet:
    specifier = SpecifierSet()
    for requirement in requirements:
        specifier &= requirement.specifier
    return specifier
