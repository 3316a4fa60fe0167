"""What every explanation of one package's failures needs to know."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from abi_pin.binaries.package import Binary, Package
from abi_pin.binaries.python_code import PythonCode
from abi_pin.core import frameworks, inert
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.link import Library, Mapped, Missing, Process
from abi_pin.core.problems import Remedy, Step, Verb
from abi_pin.examine import remedies
from abi_pin.examine.judge import claims
from abi_pin.examine.judge.linking import needed_by_any
from abi_pin.examine.judge.verdict import counted
from abi_pin.formats.matchspec import MatchSpec, in_force
from abi_pin.formats.requirements import applicable
from abi_pin.model.world import World


class Case:
    def __init__(
        self,
        package: Package,
        world: World,
        process: Process,
        imported: Sequence[str],
        *,
        quick: bool = False,
    ) -> None:
        self.package = package
        self.world, self.target = world, world.target
        self.process = process
        self.imported = imported
        self.quick = quick
        self.code = PythonCode.of(package, world.environment)
        self._paths = {binary.location(world.environment): binary.path for binary in package.binaries}

    @property
    def remedy(self) -> Remedy:
        """What changes the package, and leaves the framework as it is."""
        return replacing(self.package, self.world)

    @property
    def for_damage(self) -> Remedy:
        """What brings back its own files."""
        package = self.package
        if package.kind != "installed" or not package.lists_its_files:
            return self.remedy
        return (
            remedies.reinstall(package.name, self.world.environment, by_conda=package.conda_style)
            or self.remedy
        )

    @cached_property
    def framework_libraries(self) -> dict[str, Library]:
        paths = (path for name in self.imported for abi in self.target.abis(name) for path in abi.libraries)
        return {path: library for path in paths if (library := self.process.files.open(path))}

    @cached_property
    def own_framework(self) -> Framework | None:
        """The installed framework that this package is, or is a part of."""
        package = self.package
        if package.kind != "installed":
            return None
        for name in self.target.importable:
            framework = frameworks.get(name)
            if framework.is_named(package.name):
                return framework
        return None

    def import_opens(self, binary: Binary) -> bool:
        """Whether importing the package is sure to open `binary`."""
        if self.own_framework and self.own_framework.name in self.imported:
            return self.process.files.open(binary.location(self.target.environment)) in self.process.loaded
        return self.code.opens(binary)

    def pin(self, framework: Framework) -> claims.Pin | None:
        """What it requires of `framework`, unless that excludes this build and the project overrides it."""
        pin, abi = (
            claims.pin_of(self.package, framework, self.world.environment),
            self.target.abi(framework.name),
        )
        excludes = pin and abi and not pin.admits(abi.version)
        return None if excludes and any(map(framework.owns_distribution, self.world.overridden())) else pin

    def name(self, mapped: Mapped) -> str:
        return inert.quoted(self._paths.get(os.path.normpath(mapped.path), mapped.name))

    def owns(self, mapped: Mapped) -> bool:
        return os.path.normpath(mapped.path) in self._paths

    def needers(self, missing: Iterable[Missing]) -> str:
        """Such as `a.so and 2 other files need`."""
        first, *others = dict.fromkeys(self.name(lack.needed_by) for lack in missing)
        return f"{first} and {counted(len(others), 'other file')} need" if others else f"{first} needs"

    def install_framework(self, framework: Framework, libraries: Sequence[str]) -> Remedy:
        pin = self.pin(framework)
        if not framework.is_imported:
            series = "openmpi" if all(".so.40" in name for name in libraries) else ""
            required = self.install_requirements(framework.owns_distribution)
            return required or remedies.install(framework.requirement(series))
        if self.package.conda_style:
            series = f"={pin.series}" if pin and pin.series else ""
            return remedies.install(framework.conda_packages[0] + series, by_conda=True)
        return remedies.install(pin.text.partition(", ")[0] if pin else framework.distributions[0])

    def install_requirements(self, is_supplier: Callable[[str], bool] | None = None) -> Remedy:
        """Return what installs the packages that it requires and lacks, where those may bring a library."""
        if self.package.conda_style:
            return remedies.install(*absent_from_conda(self.package, self.world.environment), by_conda=True)
        wanted = []
        for requirement in applicable(self.package.requires, self.world.platform):
            name = normalize(requirement.name)
            is_absent = name not in self.world.members and not frameworks.never_installed(name)
            if is_absent and (is_supplier is None or is_supplier(name)):
                wanted.append(f"{requirement.name}{requirement.specifier}")
        return remedies.install(*wanted) if is_supplier else remedies.replace(*wanted)


def replacing(package: Package, world: World) -> Remedy:
    """Return what changes the package, and leaves the framework as it is."""
    if package.version is None:  # Nothing says how it was built. The probe shows the flags to use.
        return (Step(Verb.PROBE, package.name),)
    if package.editable_in:
        return (Step(Verb.REBUILD, package.name, package.editable_in),)
    if package.conda_style:
        return remedies.replace(package.name, by_conda=True)
    needed = needed_by_any(package.binaries)
    # PyPI's extensions are built against PyPI's framework, and its channel has those for conda's.
    abis = (
        world.target.abi(framework.name)
        for framework in frameworks.of_libraries(needed)
        if framework.is_imported
    )
    by_conda = world.environment.is_conda and any(abi and abi.origin == "conda" for abi in abis)
    installed = world.environment.distributions.get(package.name) if package.kind == "installed" else None
    if installed and installed.origin:
        return remedies.rebuild(installed, by_conda=by_conda)
    return remedies.replace(package.name, by_conda=by_conda)


def absent_from_conda(package: Package, environment: Environment) -> list[str]:
    """The libraries that a conda package requires, and that the environment lacks."""
    if not environment.is_conda:
        return []
    names = (MatchSpec.parse(text).name for text in in_force(package.requires, environment))
    return [name for name in names if name not in environment.conda_packages and name.startswith("lib")]
