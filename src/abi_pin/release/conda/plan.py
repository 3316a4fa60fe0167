"""The conda packages that a project's matrix calls for.

A component with an extra becomes one package with a build for each line, among which the solver
chooses. The base package gets every line of the other components, as the wheel does. Those cannot
share a build, since two MPIs cannot share a prefix, so each is a small package that the base requires.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.building.wheels import declared_metadata
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.variants.project import AUTO, Component, Project
from abi_pin.formats.matchspec import MatchSpec, plain_form
from abi_pin.release.matrix_entries import requirements_of

_CUDA = "cuda-version"
_CHOSEN = "environments"
"""Among a component's `entry_settings`: the entries that take the place of its matrix."""
_CUDA_PRIORITY = 100
_CUDA_BUILDS = "cuda*"
"""How the build strings of a framework's CUDA builds begin, on conda-forge."""
_PYTHONS = [f"3.{minor}" for minor in range(10, 16)]


class Entry(NamedTuple):
    specs: list[str]
    key: str
    """For `Component.for_entry`."""
    accelerator: str


class Build(NamedTuple):
    """One conda package file."""

    name: str
    line: str
    """The build string, but for the number. Empty for the base package."""
    role: str
    """`base`, `part` (of the base), `variant`, or `whole` (the base and one variant together)."""
    components: Sequence[Component]
    specs: Sequence[str] = ()
    """What it is built against, the framework first."""
    constraints: Sequence[str] = ()
    python: str | None = None
    """The only version that it runs on, if it holds an extension module."""
    options: Sequence[str] = ()
    """What its script needs in order to know which entry it builds."""

    @property
    def needs_cuda(self) -> bool:
        return any(component.accelerator == "cuda" for component in self.components)

    def number(self, project: Project) -> int:
        """The solver prefers the higher, and takes a CUDA build only where there is a driver."""
        return project.conda_build_number + _CUDA_PRIORITY * self.needs_cuda

    @property
    def id(self) -> str:
        return self.name if self.role in ("base", "part") else f"{self.name}-{self.line}"

    def string(self, project: Project) -> str:
        return f"{self.line or 'base'}_{project.conda_build_number}"


def builds(project: Project) -> list[Build]:
    """Every build, each after those that it requires."""
    found = list(_for_each_python(project, project.whole) if project.whole else _base_and_variants(project))
    ids = [build.id for build in found]
    if twice := next((name for name in ids if ids.count(name) > 1), None):
        raise InputError(f"two entries of the matrix are both the conda build {twice}: set conda-matrix")
    return found


def _for_each_python(project: Project, component: Component) -> Iterator[Build]:
    if not project.pythons:
        raise InputError('conda builds of an extension module need pythons = ["3.12"] in [tool.abi-pin]')
    for build in _lines(normalize(project.name), "whole", [component]):
        for python in project.pythons:
            yield build._replace(python=python, line=f"{build.line}_py{python.replace('.', '')}")


def _base_and_variants(project: Project) -> Iterator[Build]:
    name = normalize(project.name)
    in_base = [component for component in project.wanted() if component.extra is None]
    for component in (component for component in in_base if component.framework):
        for build in _lines(normalize(f"{name}-{component.name}"), "part", [component]):
            # A CPU and a CUDA build of one line lie side by side too.
            line = build.line if "--accelerator" in build.options else build.line.rpartition("_")[0]
            yield build._replace(name=normalize(f"{build.name}-{line}"), constraints=())
    yield Build(name, "", "base", [component for component in in_base if not component.framework])
    for extra in project.extras:
        own = [component for component in project.components.values() if component.extra == extra]
        yield from _lines(normalize(f"{name}-{extra}"), "variant", own)


def components_of(project: Project, name: str) -> Sequence[Component]:
    """What the package `name` holds, whichever line it is built for."""
    components = project.components.values()
    if own := [
        component
        for component in components
        if component.extra and normalize(f"{project.name}-{component.extra}") == name
    ]:
        return own
    if project.whole and name == normalize(project.name):
        return [project.whole]
    for build in builds(project):
        if build.name == name:
            return build.components
    raise InputError(f"{project.name}'s matrix has no conda package {name}", fix="abi-pin recipes")


def for_environments(project: Project, environments: Sequence[Environment], with_matrix: bool) -> Project:
    """The project as if its matrix listed the lines that these environments have."""
    abis = []
    for environment in environments:
        own = [abi for abi in frameworks.probe(environment) if abi.origin == "conda"]
        if not own:
            raise InputError(
                f"{environment.prefix} has no framework from conda, so it calls for no conda package"
            )
        abis += own
    components = {
        name: _with_lines(component, abis, with_matrix) for name, component in project.components.items()
    }
    pythons = list(project.pythons)
    if project.whole:
        versions = [minor_series(environment.platform.python) for environment in environments]
        pythons = pythons + versions if with_matrix else versions
    return project._replace(components=components, pythons=list(dict.fromkeys(pythons)))


def _with_lines(component: Component, abis: Sequence[ABI], with_matrix: bool) -> Component:
    if not (component.extra and component.framework):
        return component
    listed = _entries(component, frameworks.get(component.framework))
    entries = list(listed) if with_matrix else []
    for abi in (build for build in abis if build.name == component.framework):
        specs = [f"{_conda_name(abi.distribution)} {minor_series(abi.version)}.*"]
        accelerator = "cpu"
        if component.runtime_on(abi) != "cpu" or component.accelerator == "cuda":
            accelerator = "cuda"
        if accelerator == "cuda" and abi.accelerator.startswith("cuda"):
            specs.append(f"{_CUDA} {abi.accelerator.removeprefix('cuda')}.*")
        same = [entry for entry in listed if (entry.specs[0], entry.accelerator) == (specs[0], accelerator)]
        entry = Entry(specs, same[0].key if same else "", accelerator)
        if not (with_matrix and same) and entry not in entries:
            entries.append(entry)
    return component._replace(entry_settings={**component.entry_settings, _CHOSEN: {"entries": entries}})


def run_requirements(project: Project, build: Build) -> list[str]:
    """What the project itself requires, by conda's names. The frameworks are not among them."""
    metadata = declared_metadata(project)
    own = project.conda_requires
    found = specs_for(metadata.dependencies) if own is None else [plain_form(line) for line in own]
    if build.role == "variant":
        found += specs_for(metadata.optional_dependencies.get(build.components[0].extra or "", ()))
    skipped = {
        name
        for framework in frameworks.every()
        if framework.is_never_installed
        for name in framework.conda_packages
    }
    return [spec for spec in dict.fromkeys(found) if MatchSpec.parse(spec).name not in skipped]


def specs_for(requirements: Iterable[Requirement]) -> list[str]:
    """conda has no markers, so a requirement counts if it applies to any Python on Linux."""
    return [
        f"{_conda_name(requirement.name)} {requirement.specifier}".strip()
        for requirement in requirements
        if requirement.marker is None
        or any(
            requirement.marker.evaluate(
                {"python_version": python, "python_full_version": python, "extra": ""}
            )
            for python in _PYTHONS
        )
    ]


def _conda_name(distribution: str) -> str:
    framework, name = frameworks.of_distribution(distribution), normalize(distribution)
    if framework is None or (not framework.is_imported and name in framework.conda_packages):
        return name  # Each MPI is a package of its own.
    return framework.conda_packages[0]


def _lines(name: str, role: str, components: Sequence[Component]) -> Iterator[Build]:
    linking = [component for component in components if component.framework]
    if len({component.framework for component in linking}) > 1:
        raise InputError(f"the conda package {name} would need two frameworks: give each its own extra")
    if not linking:
        yield Build(name, "generic", role, components)
        return
    framework = frameworks.get(linking[0].framework or "")
    for entry in _entries(linking[0], framework):
        line, constraints = _line(entry.specs[0], framework)
        specs, accelerator = list(entry.specs), entry.accelerator
        if accelerator == "cuda":
            if major := _cuda_major(specs):
                accelerator += major
            if framework.needs_evidence:
                constraints = [f"{constraints[0]} {_CUDA_BUILDS}"]
                if MatchSpec.parse(specs[0]).build == "*":
                    specs[0] += f" {_CUDA_BUILDS}"
            constraints += [f"{_CUDA} {major}.*"] if major else []
        options = []
        if linking[0].entry_settings.get(entry.key):
            options += ["--entry", entry.key]
        if entry.accelerator != linking[0].accelerator:
            options += ["--accelerator", entry.accelerator]
        own = as_built(components, entry.key, entry.accelerator if "--accelerator" in options else None)
        # Some solvers refuse a dot in a build string.
        string = f"{line}_{accelerator}".replace(".", "_")
        yield Build(name, string, role, own, specs, constraints, options=options)


def as_built(components: Sequence[Component], key: str, accelerator: str | None) -> list[Component]:
    """The matrix of a package is that of its first component with a framework. Those with `auto` follow."""
    first = next((component for component in components if component.framework), None)
    found = []
    for component in components:
        follows = component is first or component.accelerator == AUTO
        own = component.for_entry(key) if component is first else component
        found.append(own.needing(accelerator) if accelerator and follows else own)
    return found


def _line(spec: str, framework: Framework) -> tuple[str, list[str]]:
    """The start of the build string, and the run constraints."""
    _, package, version, *_ = MatchSpec.parse(spec)
    if package not in framework.conda_packages:
        raise InputError(f"conda-matrix must name {framework.name} first, as {framework.conda_packages[0]}")
    if not framework.needs_evidence:
        return package.replace("-", ""), []
    if (series := re.match(r"(?:==|>=)?(\d+\.\d+)", version)) is None:
        raise InputError(f"a conda build needs the major.minor of {package}, and {spec!r} has none")
    return framework.name + series[1], [f"{framework.conda_packages[0]} {series[1]}.*"]


def _cuda_major(specs: Sequence[str]) -> str:
    stated = (re.match(rf"{_CUDA} \D*(\d+)", spec) for spec in specs)
    return next((match[1] for match in stated if match), "")


def _entries(component: Component, framework: Framework) -> list[Entry]:
    if _CHOSEN in component.entry_settings:
        return list(component.entry_settings[_CHOSEN]["entries"])
    if component.conda_matrix is None:
        return _from_wheel_matrix(component, framework)
    usual, entries = framework.conda_packages[0], []
    for at, stated in enumerate(component.conda_matrix):
        specs = [plain_form(f"{usual} {text}" if text[0].isdigit() else text) for text in stated]
        key = f"conda-matrix.{at}"
        accelerator = component.for_entry(key).accelerator
        if accelerator == AUTO:
            names_cuda = _cuda_major(specs) or "cuda" in MatchSpec.parse(specs[0]).build
            accelerator = "cuda" if names_cuda else "cpu"
        entries.append(Entry(specs, key, accelerator))
    return entries


def _from_wheel_matrix(component: Component, framework: Framework) -> list[Entry]:
    """conda has a CPU and a CUDA build of each version, so `auto` calls for both."""
    derived: dict[tuple[str, ...], Entry] = {}
    for at, entry in enumerate(component.matrix):
        own = [
            requirement
            for requirement in requirements_of(entry)
            if framework.owns_distribution(normalize(requirement.name))
        ]
        if not own:
            continue
        pin = next((clause.version for clause in own[0].specifier if clause.operator in ("==", "~=")), "")
        spec = _conda_name(own[0].name) + (f" {minor_series(pin)}.*" if pin else "")
        key, flavour = f"matrix.{at}", pin.partition("+")[2]
        accelerators = [component.for_entry(key).accelerator]
        if accelerators == [AUTO]:
            accelerators = ["cpu"] if flavour == "cpu" else ["cpu", "cuda"]
        for accelerator in accelerators:
            specs = [spec]
            if accelerator == "cuda" and (cuda := re.fullmatch(r"cu(\d+)\d", flavour)):
                specs.append(f"{_CUDA} {cuda[1]}.*")
            derived.setdefault((*specs, accelerator), Entry(specs, key, accelerator))
    return list(derived.values())
