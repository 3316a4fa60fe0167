"""When a goal cannot be met: the nearest one that can."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.frameworks import Framework
from abi_pin.core.problems import Finding
from abi_pin.examine.judge.linking import is_shared_object
from abi_pin.formats.matchspec import nearest_version
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Goal, Request
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Plan
from abi_pin.model.world import World
from abi_pin.solve.followers import moving
from abi_pin.solve.solver import solve
from abi_pin.solve.sources import Sources

_MOST_TRIES = 6


class Relaxation(NamedTuple):
    """A change to one requirement, after which all of them can hold."""

    requirement: str
    version: str | None
    """The release that would do. None: the package has to be left out."""


def with_another(framework: Framework, world: World, goal: Goal, sources: Sources) -> Plan | None:
    """Return the plan that meets `goal` with the nearest other build of a framework."""
    own = [Request(Requirement(member.name), is_repair=True) for member in world.members_of(framework)[:1]]
    is_named = any(framework.owns_distribution(request.name) for request in goal.wanted)
    goal = goal._replace(
        wanted=[*goal.wanted, *([] if is_named else own)], may_build=False, is_for_install=False
    )
    goal = moving(framework, world, goal, sources)
    try:
        plan = solve(world, goal, sources)
    except (DownloadLimitError, ExternalError) as error:
        sources.progress(f"Warning: no other release of {framework.name} could be looked for: {error}")
        return None
    return None if plan.unmet else plan


def relaxations(world: World, goal: Goal, sources: Sources, suspects: Collection[str]) -> list[Relaxation]:
    """Return changes of which each is enough. `suspects` are the packages in the conflict, and come first."""

    def solved(wanted: Sequence[Request], *examined: str) -> dict[str, str | None] | None:
        rough = goal._replace(wanted=wanted, examined=frozenset((*suspects, *examined)), is_for_install=False)
        with suppress(DownloadLimitError):
            plan = solve(world, rough, sources)
            return None if plan.unmet else {change.name: change.version for change in plan.changes}
        return None

    def loosened(request: Request) -> Relaxation | None:
        extras = ",".join(request.requirement.extras)
        free = request._replace(requirement=Requirement(f"{request.name}[{extras}]"))
        versions = solved([free if other is request else other for other in goal.wanted], request.name)
        return Relaxation(str(request.requirement), versions.get(request.name)) if versions else None

    def dropped(request: Request) -> Relaxation | None:
        others = [other for other in goal.wanted if other is not request]
        return Relaxation(str(request.requirement), None) if others and solved(others) else None

    bounded = [request for request in goal.wanted if request.requirement.specifier and not request.file]
    for relax, requests in ((loosened, bounded), (dropped, goal.wanted)):
        for is_suspect in (True, False):
            tried = [request for request in requests if (request.name in suspects) is is_suspect]
            if found := list(filter(None, map(relax, tried[:_MOST_TRIES]))):
                return found
    return []


def later_supplier(problem: Finding, world: World, sources: Sources) -> str | None:
    """Return the newest release of the package that lacks the symbols, if that has them all."""
    name, symbols = problem.supplier, problem.lacking
    own = nearest_version(world.version_of(name) or "0")
    wheels = usable_files(sources.index_for(name).files(name), world.platform).wheels if name else []
    later = (file for file in wheels if file.version > own and file.version.major == own.major)
    for wheel in itertools.islice((file for file in later if not file.version.is_prerelease), 1):
        with suppress(DownloadLimitError, InputError):
            package = Member(name, str(wheel.version), State.PLANNED, sources.wheels, wheel).needs()
            libraries = (
                [binary.open() for binary in package.binaries if is_shared_object(binary)] if package else []
            )
            if all(any(library.provides(symbol) for library in libraries) for symbol in symbols):
                return f"{name}=={wheel.version}"
    return None
