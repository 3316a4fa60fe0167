"""Deciding which variants a set of environments calls for, and making them."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.environment import Environment, normalize
from abi_pin.errors import AbiPinError, ExternalError, InputError
from abi_pin.frameworks import ABI
from abi_pin.frameworks.abi import numbers
from abi_pin.packing.workshop import Workshop, installed_abis
from abi_pin.processes import Progress
from abi_pin.release.provision import provision
from abi_pin.variants.project import Component, Project

Job = tuple[Component, ABI | None, Environment]


def plan(
    project: Project,
    environments: Sequence[Environment],
    asked: Sequence[str],
    may_provision: bool,
    progress: Progress,
) -> list[Job]:
    """Each wanted component, for each environment that has its framework.

    Every install gets the base wheel, so its components are also built for their whole matrix.
    """
    named = {project.component(name).name for name in asked}
    wanted = [
        each
        for each in project.components.values()
        if each.name in named or (each.default and (not named or each.extra is None))
    ]
    jobs: list[Job] = [
        (component, abi, environment)
        for environment in environments
        for component in wanted
        for abi in installed_abis(component, environment)
        # What happens to lie on the build machine is no part of a release, unless it is asked for.
        if abi is None or abi.origin != "system" or component.name in named
    ]
    needed = list(dict.fromkeys(each.framework for each in wanted if each.framework))
    for environment in environments:
        if needed and not any(abi and where is environment for _, abi, where in jobs):
            raise InputError(
                f"{environment.prefix} has none of {project.name}'s frameworks: {', '.join(needed)}"
            )
    for component in wanted:
        for entry in component.matrix if may_provision and component.extra is None else ():
            if not any(_satisfies(environment, entry) for environment in environments):
                environment = _provision(entry, progress)
                abis = installed_abis(component, environment)
                jobs += [(component, abi, environment) for abi in abis if abi and abi.origin != "system"]
        if component.name in named and not any(each is component for each, _, _ in jobs):
            raise InputError(f"{component.name} was asked for, but no environment has {component.framework}")
    return jobs


def carry_out(jobs: Sequence[Job], workshop: Workshop) -> None:
    for component, abi, environment in jobs:
        workshop.make(component, abi, environment)
    # Oldest first: a stable variant is built against the first, and only tested on the others.
    for component, abi, environment in sorted(jobs, key=lambda job: numbers(job[1].series) if job[1] else ()):
        if abi and component.stable_since and numbers(abi.series) >= numbers(component.stable_since):
            workshop.make(component, abi, environment, stable=True)


def _provision(entry: Sequence[str], progress: Progress) -> Environment:
    try:
        return provision(entry, progress)
    except AbiPinError as error:
        raise ExternalError(
            f"cannot provision {' '.join(entry)} (--no-provision builds without it): {error}"
        ) from error


def _satisfies(environment: Environment, entry: Sequence[str]) -> bool:
    try:
        requirements = [Requirement(text) for text in entry]
    except InvalidRequirement as error:
        raise InputError(f"the matrix entry {' '.join(entry)!r} is not a requirement") from error
    found = ((each, environment.distributions.get(normalize(each.name))) for each in requirements)
    return all(
        installed and each.specifier.contains(installed.version, prereleases=True)
        for each, installed in found
    )
