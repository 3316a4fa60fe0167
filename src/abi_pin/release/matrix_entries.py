"""One entry of a component's matrix: the requirements of an environment to build in."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.building.wheels import declared_metadata
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.target import Target
from abi_pin.core.variants.project import Component, Project
from abi_pin.core.variants.pyproject import read_pyproject


def requirements_of(entry: Sequence[str]) -> list[Requirement]:
    try:
        return [Requirement(text) for text in entry]
    except InvalidRequirement as error:
        raise InputError(f"the matrix entry {' '.join(entry)!r} is not a requirement") from error


def satisfies(environment: Environment, entry: Sequence[str]) -> bool:
    found = ((each, environment.distributions.get(normalize(each.name))) for each in requirements_of(entry))
    return all(
        installed and each.specifier.contains(installed.version, prereleases=True)
        for each, installed in found
    )


def entries_of(component: Component) -> list[tuple[Sequence[str], Component]]:
    """The requirements of each entry of its matrix, and the component as that entry builds it."""
    return [(entry, component.for_entry(f"matrix.{at}")) for at, entry in enumerate(component.matrix)]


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
    own = (each for each in stated if normalize(each.name) != "abi-pin")
    return [*entry, *(str(each) for each in own if not frameworks.of_distribution(each.name))]


def backend_requirements(project: Project) -> list[Requirement]:
    """What the project's own backend needs, for where nothing can be fetched as it runs."""
    stated = read_pyproject(project.root).get("build-system", {}).get("requires", ["setuptools"])
    return [each for each in requirements_of(stated) if not frameworks.of_distribution(each.name)]
