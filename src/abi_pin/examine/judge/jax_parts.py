"""Whether jaxlib and JAX's plugins match jax. They import no symbol of each other's, so versions decide.

jax takes a jaxlib from its `_minimum_jaxlib_version` up to its own version. A plugin that is released with
jaxlib must have jaxlib's version, and is known by the copy of JAX's `version.py` that it carries. Other
plugins have versions of their own, and only their requirements speak for them.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from abi_pin.binaries.package import Package
from abi_pin.binaries.python_code import JAXLIB_MINIMUM, PythonCode
from abi_pin.core.environment import Environment
from abi_pin.core.files import read_text
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Finding, Kind, Remedy
from abi_pin.core.target import Target
from abi_pin.examine import remedies
from abi_pin.formats.opening import installed_package
from abi_pin.formats.package_kinds import JAXLIB
from abi_pin.formats.requirements import applicable, required_name
from abi_pin.model.world import World

_NAMESPACE = "jax_plugins"


class _Range(NamedTuple):
    """The releases of jaxlib that one jax takes."""

    lowest: str
    highest: str

    @classmethod
    def of(cls, jax: ABI) -> _Range:
        source = read_text(os.path.join(jax.location, "version.py"))
        stated = re.search(rf"""(?m)^{JAXLIB_MINIMUM}\s*=\s*["']([\d.]+)""", source)
        return cls(_release(stated[1]) if stated else "0", _release(jax.version))

    def admits(self, version: str) -> bool:
        return numbers(self.lowest) <= numbers(version) <= numbers(self.highest)

    @property
    def specifier(self) -> str:
        return f"=={self.lowest}" if self.lowest == self.highest else f">={self.lowest},<={self.highest}"

    def __str__(self) -> str:
        return self.lowest if self.lowest == self.highest else f"{self.lowest} to {self.highest}"


def skew(world: World) -> list[Finding]:
    """An error for each installed part that does not match jax. Its `subject` is that part."""
    target = world.target
    jax = target.abi("jax")
    if jax is None:
        return []
    parts = _installed_parts(target.environment)
    details = {name: _mismatch(name, version, jax, parts.get(JAXLIB)) for name, version in parts.items()}
    if JAXLIB not in parts:
        details[JAXLIB] = f"{jax.title} needs jaxlib {_Range.of(jax)}, which is not installed"
    if not any(details.values()):
        return []
    remedy = remedies.replace(*matching(target), by_conda=jax.origin == "conda")
    return [_error(name, detail, remedy) for name, detail in details.items() if detail]


def matching(target: Target) -> list[str]:
    """Requirements on jaxlib and the installed plugins that make them match jax. What fits may stay."""
    jax = target.abi("jax")
    if jax is None:
        return []
    accepted, parts = _Range.of(jax), _installed_parts(target.environment)
    fitting = [_release(version) for version in parts.values() if accepted.admits(version)]
    specifier = f"=={fitting[0]}" if fitting else accepted.specifier
    requirements = []
    for name in dict.fromkeys((JAXLIB, *parts)):
        stays = fitting and name in parts and _release(parts[name]) == fitting[0]
        # A nightly build matches its release, and would not satisfy `==` with it.
        requirements.append(f"{name}=={parts[name].partition('+')[0]}" if stays else name + specifier)
    return requirements


def is_part(package: Package, environment: Environment) -> bool:
    return package.version is not None and (package.name == JAXLIB or _is_plugin(package, environment))


def weigh(part: Package, world: World, remedy: Remedy) -> list[Finding]:
    """What the version of jaxlib or of a plugin says, for or against it."""
    jax = world.target.abi("jax")
    if jax is None:
        return []
    if detail := _mismatch(part.name, part.version or "", jax, world.version_of(JAXLIB)):
        return [_error(part.name, detail, remedy)]
    return [Finding.evidence(f"Its version is one that {jax.title} takes: {_Range.of(jax)}")]


def implied(part: Package) -> tuple[str, ...]:
    version = part.version or ""
    return () if part.name == JAXLIB or version != _release(version) else (f"{JAXLIB}=={version}",)


def _mismatch(name: str, version: str, jax: ABI, jaxlib: str | None) -> str | None:
    accepted = _Range.of(jax)
    if name == JAXLIB:
        return None if accepted.admits(version) else f"{jax.title} needs jaxlib {accepted}, not {version}"
    if jaxlib and accepted.admits(jaxlib):
        if _release(version) == _release(jaxlib):
            return None
        return f"{name} {version} is a plugin for jaxlib {_release(version)}, and this is jaxlib {jaxlib}"
    if accepted.admits(version):
        return None  # It is jaxlib that must change.
    return f"{name} {version} is a plugin for jaxlib {_release(version)}, and {jax.title} needs {accepted}"


def _error(name: str, detail: str, remedy: Remedy) -> Finding:
    return Finding.error(Kind.FRAMEWORK_VERSION, detail, remedy).about(
        name, modules=["jax", JAXLIB, _NAMESPACE]
    )


def _is_plugin(package: Package, environment: Environment) -> bool:
    """It comes in two: a runtime in JAX's namespace, and kernels that pin the runtime at their version."""
    if package.conda_style or not package.binaries:
        return False  # conda-forge builds the plugins into its jaxlib.
    is_runtime = any(binary.path.startswith(f"{_NAMESPACE}/") for binary in package.binaries)
    pins = [line for line in package.requires if f"=={package.version}" in line.replace(" ", "")]
    return (is_runtime or bool(applicable(pins, environment.platform))) and PythonCode.of(
        package, environment
    ).checks_jaxlib


def _installed_parts(environment: Environment) -> dict[str, str]:
    """The version of each, by name. jaxlib comes first."""
    installed = environment.distributions
    parts = {JAXLIB: installed[JAXLIB].version} if JAXLIB in installed else {}
    if not any(os.path.isdir(os.path.join(site, _NAMESPACE)) for site in environment.path):
        return parts
    runtimes = {
        name for name, distribution in installed.items() if f"{_NAMESPACE}/" in distribution.read("RECORD")
    }
    for name, distribution in installed.items():
        required = map(required_name, distribution.headers("Requires-Dist"))
        is_related = name in runtimes or not runtimes.isdisjoint(required)
        if is_related and _is_plugin(installed_package(environment, name), environment):
            parts[name] = distribution.version
    return parts


def _release(version: str) -> str:
    """JAX compares only the leading numbers."""
    return ".".join(map(str, numbers(version)))
