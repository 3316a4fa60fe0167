"""One entry of a component's matrix: the requirements of an environment to build in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.building.wheels import declared_metadata
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.target import Target
from abi_pin.core.variants.project import Component, Project
from abi_pin.core.variants.pyproject import read_pyproject


class Entry(NamedTuple):
    id: str
    """Unique in its project, and fit to name a file or a CI's job."""
    component: Component
    """With the entry's own settings."""
    requires: Sequence[str] = ()
    key: str = ""
    """For `Component.for_entry`, if it has settings of its own."""
    index_url: str | None = None
    """Where its framework is, if the usual index lacks that build."""
    python: str | None = None
    """None is abi-pin's own."""


def requirements_of(entry: Sequence[str]) -> list[Requirement]:
    try:
        return [Requirement(text) for text in entry]
    except InvalidRequirement as error:
        raise InputError(f"the matrix entry {' '.join(entry)!r} is not a requirement") from error


def satisfies(environment: Environment, entry: Sequence[str]) -> bool:
    found = (
        (requirement, environment.distributions.get(normalize(requirement.name)))
        for requirement in requirements_of(entry)
    )
    return all(
        installed and requirement.specifier.contains(installed.version, prereleases=True)
        for requirement, installed in found
    )


def entries_of(component: Component) -> list[Entry]:
    """Return the entries of its matrix. A component with no framework has one, which requires nothing."""
    if component.framework is None:
        return [Entry(component.name, component)]
    entries: list[Entry] = []
    for at, requires in enumerate(component.matrix):
        key = f"matrix.{at}"
        settings = component.entry_settings.get(key, {})
        name = re.sub(r"[^a-z0-9.]+", "-", requires[0].lower()).strip("-.")
        if not name.startswith(f"{component.name}-"):
            name = f"{component.name}-{name}"
        if "accelerator" in settings:
            name += f"-{settings['accelerator']}"
        if any(entry.id == name for entry in entries):
            name += f"-{at + 1}"
        own = component.for_entry(key)
        entries.append(Entry(name, own, requires, key if settings else "", settings.get("index_url")))
    return entries


def on_each_python(project: Project, components: Iterable[Component]) -> list[Entry]:
    """Return one entry for each build. Only an extension module is built for more than one Python."""
    entries = [entry for component in components for entry in entries_of(component)]
    if not (project.whole and project.pythons):
        return [entry._replace(python=next(iter(project.pythons), None)) for entry in entries]
    return [
        entry._replace(id=f"{entry.id}-py{python}", python=python)
        for entry in entries
        for python in project.pythons
    ]


def serves(environment: Environment, entry: Sequence[str], component: Component) -> bool:
    """Whether the entry can be built there. A CPU build has the version of a CUDA one."""
    if not satisfies(environment, entry):
        return False
    abis = Target(environment).abis(component.framework) if component.framework else []
    return component.accelerator != "cuda" or any(abi.runtime.startswith("cuda") for abi in abis)


def with_dependencies(project: Project, component: Component, entry: Sequence[str]) -> list[str]:
    """The entry, and what else a smoke test may import. The entry alone says which framework."""
    metadata = declared_metadata(project)
    stated = (*metadata.dependencies, *metadata.optional_dependencies.get(component.extra or "", ()))
    return [
        *entry,
        *(str(requirement) for requirement in stated if not frameworks.of_distribution(requirement.name)),
    ]


def backend_requirements(project: Project) -> list[Requirement]:
    """What the project's own backend needs, for where nothing can be fetched as it runs."""
    stated = read_pyproject(project.root).get("build-system", {}).get("requires", ["setuptools"])
    return [
        requirement
        for requirement in requirements_of(stated)
        if not frameworks.of_distribution(requirement.name)
    ]
