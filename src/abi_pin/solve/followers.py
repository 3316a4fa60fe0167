"""The installed packages that have to follow their framework to another build."""

from __future__ import annotations

from abi_pin.binaries.package import Package
from abi_pin.core.frameworks import Framework
from abi_pin.examine import remedies
from abi_pin.examine.judge import claims
from abi_pin.examine.judge.case import replacing
from abi_pin.examine.judge.linking import needed_by_any
from abi_pin.model.goal import Goal
from abi_pin.model.world import World
from abi_pin.solve.requests import request_for
from abi_pin.solve.sources import Sources


def moving(framework: Framework, world: World, goal: Goal, sources: Sources) -> Goal:
    """Return `goal` with the framework free. Each installed follower is then wanted, and must be proven."""
    goal = goal._replace(frees=frozenset([framework.name]), reproves=world.is_environment)
    if not world.is_environment:
        return goal
    wanted, parts = {request.name: request for request in goal.wanted}, world.parts_of(framework)
    for name, member in world.members.items():
        package = None if member in parts or name in wanted else member.needs()
        if package and not framework.is_named(package.name) and _is_tied(package, framework, world):
            (step,) = replacing(package, world)
            # Nothing replaces an editable install, and no source is built here that was not asked for.
            if step.is_manual or not goal.may_build:
                (step,) = remedies.replace(name)
            step = step._replace(by_conda=world.has_from_conda(framework))
            if package.conda_style:  # It is asked for by its name to Python.
                step = step._replace(package=name, wanted=name)
            wanted[name] = request_for(step, world, goal, sources)
    return goal._replace(wanted=list(wanted.values()))


def _is_tied(package: Package, framework: Framework, world: World) -> bool:
    """Whether it links the framework, or has an upper bound on it."""
    needed = needed_by_any(package.binaries)
    pin = claims.pin_of(package, framework, world.environment)
    return any(map(framework.owns_library, needed)) or bool(pin and not pin.admits("9999"))
