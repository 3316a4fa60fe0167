"""Which installed packages are worth judging."""

from __future__ import annotations

import os
from collections.abc import Set

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.frameworks import Framework
from abi_pin.examine import placeholders
from abi_pin.examine.judge import claims, tags
from abi_pin.examine.judge.linking import frameworks_of, needed_by_any
from abi_pin.model.world import World


def is_extension(package: Package, world: World, beneath: Set[str] = frozenset()) -> bool:
    """Whether it is native and not `beneath` a framework, excludes a framework's version, or only raises."""
    if package.manifests or any(framework.is_named(package.name) for framework in frameworks.every()):
        return False
    if has_module(package) or any(_links_framework(binary, package, world) for binary in package.binaries):
        return beneath.isdisjoint(
            os.path.realpath(binary.location(world.environment)) for binary in package.binaries
        )
    if placeholders.only_raises(package, world.environment):
        return True
    return _excludes_framework(package, world) or _is_opened_by_python(package, world)


def is_for(package: Package, framework: Framework, world: World) -> bool:
    """Whether it links or requires this framework."""
    needed = needed_by_any(package.binaries)
    return any(map(framework.owns_library, needed)) or bool(
        claims.pin_of(package, framework, world.environment)
    )


def has_module(package: Package) -> bool:
    return any(tags.module_python(binary.name) or binary.name.endswith(".pyd") for binary in package.binaries)


def _links_framework(binary: Binary, package: Package, world: World) -> bool:
    importable = world.target.importable
    try:
        if frameworks.of_libraries(binary.open().needed):
            return True
        return not binary.vendored and any(
            framework.name in importable for framework in frameworks_of(binary)
        )
    except ElfError:  # Only its requirements can tell.
        return any(claims.pin_of(package, frameworks.get(name), world.environment) for name in importable)


def _excludes_framework(package: Package, world: World) -> bool:
    for framework in frameworks.every_never_installed():
        abi = world.target.abi(framework.name)
        pin = claims.pin_of(package, framework, world.environment) if abi else None
        if abi and pin and not pin.admits(abi.version):
            return True
    return False


def _is_opened_by_python(package: Package, world: World) -> bool:
    """By ctypes, from a Python package of its own. A toolkit's parts have no code that would."""
    if package.conda_style or not package.binaries:
        return False
    files = world.environment.distributions[package.name].files
    return any(path.endswith(".py") and not path.endswith("/__init__.py") for path in files)
