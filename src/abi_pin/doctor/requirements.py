"""Requirements that an environment does not meet, where that breaks native code."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.problems import Kind, Reason
from abi_pin.formats.package import Package
from abi_pin.formats.requirements import admits, applicable
from abi_pin.verdicts.claims import required_name


def unmet(package: Package, environment: Environment) -> list[str]:
    """What it requires and lacks, and so on through all that it pins or takes with extras."""
    if package.conda_style:
        return []
    installed = environment.distributions
    pending: list[Requirement] = applicable(package.requires, environment)
    found: dict[str, str] = {}
    for requirement in pending:
        name = normalize(requirement.name)
        if frameworks.never_installed(name):
            continue
        if name not in installed or not admits(requirement, installed[name].version):
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            found.setdefault(name, f"{requirement.name}{extras}{requirement.specifier}")
        elif requirement.extras:
            more = applicable(installed[name].headers("Requires-Dist"), environment, requirement.extras)
            pending += [each for each in more if each not in pending]
    return list(found.values())


def absent(package: Package, environment: Environment) -> list[str]:
    names = environment.distributions
    return [each for each in unmet(package, environment) if required_name(each) not in names]


def on_numpy(package: Package, environment: Environment) -> Iterator[Reason]:
    """A native package that bounds NumPy does so for its C API, and some refuse to import past the bound."""
    numpy = environment.distributions.get("numpy")
    for bound in numpy_bounds(package, environment):
        if numpy and not admits(Requirement(bound), numpy.version):
            detail = f"It requires {bound}, and the environment has NumPy {numpy.version}"
            yield Reason.error(Kind.PYTHON_ABI, detail)


def numpy_bounds(package: Package, environment: Environment) -> list[str]:
    if package.conda_style:
        return []
    lines = (line for line in package.requires if required_name(line) == "numpy")
    return [f"numpy{each.specifier}" for each in applicable(lines, environment)]
