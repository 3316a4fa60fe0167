"""Deciding which variants a set of environments or a matrix calls for, and making them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from abi_pin.building import own_backend, stub_wheel
from abi_pin.building.variant_builder import VariantBuilder, for_component
from abi_pin.commands import environments
from abi_pin.core import frameworks
from abi_pin.core.compile import Toolchain
from abi_pin.core.compile.commands import has_cuda
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError, InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants.chooser import abis_for
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Component, Project
from abi_pin.explain.failed_build import explaining
from abi_pin.indexes.places import Places
from abi_pin.release.matrix_entries import Entry, entries_of, on_each_python, serves, with_dependencies
from abi_pin.release.provision import Provision
from abi_pin.release.tasks import Done, Result, Task, run_tasks
from abi_pin.release.toolkits import with_host_compiler, with_toolkit


class Scope(NamedTuple):
    """What was asked for."""

    environments: Sequence[Environment]
    components: Sequence[str] = ()
    matrix: bool = False
    provision: bool = True
    """Whether to fetch what the components with no extra link, even without `matrix`."""
    places: Places = Places()
    variables: Mapping[str, str] = {}
    """For the environments that are provisioned, as `Environment.variables`."""
    entry: str | None = None
    """The id of the only entry of the matrix to build."""


class Job(NamedTuple):
    component: Component
    entry: str
    where: Environment | Provision
    abi: ABI | None = None
    """Known beforehand only for an environment that exists."""
    fetches_toolkit: bool = True


def with_version(project: Project, scope: Scope, progress: Progress) -> Project:
    """A backend may import its framework, so it is asked where that is installed, or else in the matrix."""
    if project.version or project.whole is None:
        return project
    component = project.whole
    places = scope.environments if scope.environments or scope.matrix else [environments.find(None, progress)]
    jobs = [job for place in places for job in _in_environment([component], place, scope)]
    unversioned = project._replace(version="0")  # Planning the matrix reads the metadata, which takes one.
    if scope.entry:
        jobs = _for_one_entry(unversioned, scope, progress)
    else:
        jobs += _from_matrix(unversioned, component, scope._replace(matrix=True), progress)
    if not jobs:
        raise InputError(
            f"only {project.name}'s backend knows its version, and it needs {component.framework}"
        )
    abi, environment = reach(jobs[0])
    environment = with_cuda(jobs[0], abi, environment, None, progress)
    return own_backend.with_version(project, jobs[0].component, Target(environment), scope.places, progress)


def plan(project: Project, scope: Scope, progress: Progress) -> list[Job]:
    """Each wanted component, for each environment that has its framework, and for its matrix."""
    if scope.entry:
        return _for_one_entry(project, scope, progress)
    wanted = project.wanted(scope.components)
    needed = list(dict.fromkeys(component.framework for component in wanted if component.framework))
    jobs = []
    for environment in scope.environments:
        here = list(_in_environment(wanted, environment, scope))
        if needed and not any(job.abi for job in here):
            raise InputError(
                f"{environment.prefix} has none of {project.name}'s frameworks: {', '.join(needed)}",
                fix="abi-pin build --matrix" if any(component.matrix for component in wanted) else None,
            )
        jobs += here
    for component in wanted:
        jobs += _from_matrix(project, component, scope, progress)
        if component.name in scope.components and not any(
            job.component.name == component.name for job in jobs
        ):
            raise InputError(f"{component.name} was asked for, but no environment has {component.framework}")
    if needed and not any(job.component.framework for job in jobs):
        raise InputError(
            f'{project.name} has no matrix: give a component one, as matrix = ["{needed[0]}==X.Y.Z"]'
        )
    return jobs


def _in_environment(wanted: Sequence[Component], environment: Environment, scope: Scope) -> Iterator[Job]:
    target = Target(environment)
    for component in wanted:
        for abi in abis_for(component.framework, target):
            if abi is None:
                yield Job(component, "", environment)
            # What happens to lie on the build machine is no part of a release, unless it is asked for.
            elif abi.origin != "system" or component.name in scope.components:
                title = abi.title
                if component.builder:
                    title += f" on Python {minor_series(environment.platform.python)}"
                for built in _as_its_entries_build(component, environment):
                    yield Job(built, title, environment, abi, scope.matrix)


def _as_its_entries_build(component: Component, environment: Environment) -> list[Component]:
    """An environment stands for the entries that it satisfies, and so gets their settings."""
    found: list[Component] = []
    for entry in entries_of(component):
        if serves(environment, entry.requires, entry.component) and entry.component not in found:
            found.append(entry.component)
    return found or [component]


def require_solvable(jobs: Sequence[Job]) -> None:
    problems = []
    for job in jobs:
        try:
            if isinstance(job.where, Provision):
                job.where.solve()
        except AbiPinError as error:
            problems.append(f"{job.entry}: {error}")
    if problems:
        raise ExternalError(f"nothing was built, since not all can be installed. {'; '.join(problems)}")


def carry_out(jobs: Sequence[Job], builder: VariantBuilder, parallel: int) -> list[Result]:
    started, targets = time.time(), list[tuple[Job, ABI, Environment]]()

    def make(job: Job, abi: ABI | None, environment: Environment, stable: bool = False) -> Done:
        def complete(variant: Variant) -> None:
            if abi and job.component.builder and isinstance(job.where, Provision):
                job.where.add_requirements(environment, abi, stub_wheel.requirements(variant))

        target = Target(environment)
        with explaining(target):
            variant = builder.make(job.component, abi, target, stable=stable, before_test=complete)
        return Done([variant.label], builder.built_at(variant) < started)

    def exact(job: Job) -> Done:
        abi, environment = reach(job)
        environment = with_cuda(job, abi, environment, builder.toolchain, builder.progress)
        done = make(job, abi, environment)
        if abi and (since := job.component.stable_since) and numbers(abi.series) >= numbers(since):
            targets.append((job, abi, environment))
        return done

    results = run_tasks([Task(job.component.name, job.entry, partial(exact, job)) for job in jobs], parallel)
    # Oldest first: a stable variant is built against the first, and only tested on the others.
    targets.sort(key=lambda target: (numbers(target[1].version), jobs.index(target[0])))
    stable = [
        Task(target[0].component.name, target[0].entry, partial(make, *target, True)) for target in targets
    ]
    return results + run_tasks(stable, 1)


def _from_matrix(project: Project, component: Component, scope: Scope, progress: Progress) -> Iterator[Job]:
    if component.framework is None:
        is_wanted = not scope.environments
    else:
        # Every install gets a component with no extra, so its lines are fetched unasked, if that is quick.
        is_small = component.extra is None and not frameworks.get(component.framework).is_slow_to_fetch
        is_wanted = scope.matrix or (is_small and scope.provision)
    if is_wanted:
        for entry in on_each_python(project, [component]):
            if not _given_for(entry, scope):
                yield _provisioned(project, entry, scope, progress)


def _for_one_entry(project: Project, scope: Scope, progress: Progress) -> list[Job]:
    entries = {entry.id: entry for entry in on_each_python(project, project.components.values())}
    if (entry := entries.get(scope.entry or "")) is None:
        raise InputError(f"{project.name}'s matrix has no entry {scope.entry!r}; it has {', '.join(entries)}")
    if environment := _given_for(entry, scope):
        jobs = _in_environment([entry.component], environment, scope)
        return [job._replace(component=entry.component) for job in jobs][:1]
    return [_provisioned(project, entry, scope, progress)]


def _given_for(entry: Entry, scope: Scope) -> Environment | None:
    """Return one of the user's environments in which the entry can be built."""
    for environment in scope.environments:
        python = minor_series(environment.platform.python)
        has_python = not entry.component.builder or entry.python in (None, python)
        if has_python and serves(environment, entry.requires, entry.component):
            return environment
    return None


def _provisioned(project: Project, entry: Entry, scope: Scope, progress: Progress) -> Job:
    places = scope.places._replace(extra_index_urls=[entry.index_url]) if entry.index_url else scope.places
    requirements = with_dependencies(project, entry.component, entry.requires)
    title = " ".join(entry.requires[:1])
    if entry.component.builder and entry.python:
        title += f" on Python {entry.python}"
    return Job(
        entry.component, title, Provision(requirements, entry.python, places, scope.variables, progress)
    )


def with_cuda(
    job: Job, abi: ABI | None, environment: Environment, toolchain: Toolchain | None, progress: Progress
) -> Environment:
    """Only a matrix gets one. Otherwise the lack of one is an error, with a Fix."""
    environment = for_component(environment, job.component)
    if abi is None or not job.fetches_toolkit or not job.component.runtime_on(abi).startswith("cuda"):
        return environment
    provision = job.where if isinstance(job.where, Provision) else None
    needs_nvcc = has_cuda(job.component.files)
    environment = with_toolkit(environment, provision, abi, needs_nvcc, progress)
    return with_host_compiler(environment, abi, toolchain, progress) if needs_nvcc else environment


def reach(job: Job) -> tuple[ABI | None, Environment]:
    if isinstance(job.where, Environment):
        return job.abi, job.where
    environment = job.where.environment()
    for abi in abis_for(job.component.framework, Target(environment)):
        if abi is None or abi.origin != "system":
            return abi, environment
    raise InputError(f"the matrix entry {job.entry} installs no {job.component.framework}")
