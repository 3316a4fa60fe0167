"""What a package says of itself, in its requirements and its version label. None of it needs a download."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from abi_pin.binaries.package import Package
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import Line, minor_series, numbers
from abi_pin.core.platform import Platform
from abi_pin.core.problems import Finding, Kind
from abi_pin.formats.matchspec import MatchSpec, in_force, nearest_version
from abi_pin.formats.requirements import applicable, required_name

_HIGHEST_MINOR = 40
_CONTAINER = r"\d\d\.(?:0[1-9]|1[0-2])(?!\d)"
"""NVIDIA's containers are named for a year and a month, as in `torch25.11`. Each has a nightly build."""
_Choices = tuple[SpecifierSet, ...]
"""Any one of these will do, as with conda's `|`."""


class Pin(NamedTuple):
    """All that a package requires of one framework's version."""

    text: str
    conditions: tuple[_Choices, ...]

    def admits(self, version: str) -> bool:
        """Whether an installer would leave this very version in place."""
        parsed = nearest_version(version)
        return all(
            any(specifier.contains(parsed, prereleases=True) for specifier in c) for c in self.conditions
        )

    def is_above(self, version: str) -> bool:
        """Whether a lower bound of its excludes this version."""
        floors = (
            clause
            for choices in self.conditions
            for choice in choices
            for clause in choice
            if clause.operator[0] in ">~="
        )
        return not self.admits(version) and any(numbers(floor.version) > numbers(version) for floor in floors)

    def admits_series(self, series: str) -> bool:
        """Whether it admits some release of this major.minor."""
        return any(map(self.admits, (f"{series}.0", f"{series}.999", *self._landmarks(series))))

    @property
    def series(self) -> str | None:
        """The major.minor that it admits, if it admits no other."""
        named = {numbers(minor_series(version))[:2] for version in self._landmarks()}
        near = {(major, max(minor + step, 0)) for major, minor in named for step in (-1, 0, 1)}
        far = {
            (max(major + step, 0), minor) for major, _ in named for step in (-1, 0, 1) for minor in (0, 999)
        }
        admitted = [series for series in (f"{a}.{b}" for a, b in near | far) if self.admits_series(series)]
        return admitted[0] if len(admitted) == 1 and not admitted[0].endswith(".999") else None

    def vouches_for(self, abi: ABI) -> bool:
        """Whether it shows a build for this ABI. Until a series is released, each day has its own."""
        if self.series != abi.series:
            return False
        installed = nearest_version(abi.version)
        named = [nearest_version(version) for version in self._landmarks()]
        if installed.is_devrelease:
            is_named = any(version.public == installed.public for version in named)
            return is_named and self.admits(abi.version) and not self.admits(installed.base_version)
        if installed.is_prerelease or any(version.is_devrelease for version in named):
            return self.admits(abi.version)
        return True

    def _landmarks(self, series: str | None = None) -> list[str]:
        """The versions that it names, and the release after each."""
        found = []
        for specifier in (s for choices in self.conditions for choice in choices for s in choice):
            named = specifier.version.removesuffix(".*")
            if series in (None, minor_series(named)):
                found += [named, f"{minor_series(named)}.{(*numbers(named), 0, 0, 0)[2] + 1}"]
        return found


class Label(NamedTuple):
    """What a version's local part or a file's name says that it was built for."""

    text: str
    line: Line
    """It has two series where digits run together: `torch210` is 2.10 to some, and 2.1.0 to others."""

    def objection(self, abi: ABI) -> Finding | None:
        """How it differs from `abi`. The detail ends a sentence such as "Its label says"."""
        kind, line = self.line.misfit(abi.line), self.line
        if kind is None:
            return None
        words = {
            Kind.FRAMEWORK_VERSION: f"{abi.name} {' or '.join(line.series)}, not {abi.series}",
            Kind.CXX11_ABI: f"the {'CXX11' if line.cxx11_abi else 'old'} string ABI, which {abi.title} lacks",
            Kind.CUDA_MISMATCH: f"{line.accelerator}, but {abi.title} is a {abi.runtime} build",
        }
        return Finding.doubt(kind, words[kind])


def pin_of(package: Package, framework: Framework, environment: Environment) -> Pin | None:
    """What it asks of `framework`, under any of its names. None when it does not require it."""
    if package.conda_style:
        names = framework.conda_packages
        lines = [line for line in package.requires if any(name in line for name in names)]
        return conda_pin(in_force(lines, environment), names)
    return read_pin(package.requires, framework, environment.platform)


def read_pin(
    requires: Iterable[str], framework: Framework, platform: Platform, extras: Iterable[str] = ()
) -> Pin | None:
    """The same, from `Requires-Dist` lines."""
    lines = (line for line in requires if framework.owns_distribution(required_name(line)))
    own = applicable(lines, platform, extras)
    if not own:
        return None
    return Pin(
        ", ".join(f"{requirement.name}{requirement.specifier}" for requirement in own),
        tuple((requirement.specifier,) for requirement in own),
    )


def conda_pin(requires: Iterable[str], names: tuple[str, ...]) -> Pin | None:
    own = [spec for spec in map(MatchSpec.parse, requires) if spec.name in names]
    # conda-forge's `pytorch-gpu <0.0a0` keeps out the other flavour, and says nothing of the version.
    own = [spec for spec in own if not spec.text.endswith("<0.0a0")]
    if not own:
        return None
    return Pin(", ".join(spec.text for spec in own), tuple(spec.specifiers for spec in own))


def read_label(text: str, framework: Framework) -> Label | None:
    """The label in `text`, such as `cu12torch2.6cxx11abiFALSE` (flash-attn) or `pt25cu124` (PyG)."""
    if not framework.label_prefixes:
        return None
    names, lowered = "|".join(framework.label_prefixes), text.lower()
    match = re.search(
        rf"(?:(?<![a-z])|(?<=cpu))({names})[-_.]?(?!{_CONTAINER})(\d)(?:[._](\d+)|(\d+))", lowered
    )
    if match is None:
        return None
    prefix, major, minor, digits = match.groups()
    minors = [int((minor or digits)[:4])]
    if digits and len(digits) > 1 and prefix == framework.name:
        readings = (*minors, int(digits[:-1][:4]))
        minors = [minor for minor in readings if minor < _HIGHEST_MINOR]
    flag = re.search(r"cxx11_?abi_?(true|false|1|0)", lowered)
    series = tuple(f"{major}.{minor}" for minor in minors)
    return Label(text, Line(series, flag[1] in ("true", "1") if flag else None, read_accelerator(lowered)))


def read_accelerator(label: str) -> str | None:
    """`cpu`, or a runtime and its major version, such as `cuda12` for `cu126`."""
    device = re.search(r"(?<![a-z])(?:cu(?:da)?[._-]?(1\d|9)|rocm\d|cpu)", label)
    if device is None:
        return None
    return f"cuda{device[1]}" if device[1] else device[0]


def read_version_label(version: str, framework: Framework) -> Label | None:
    """The label in a version's local part."""
    return read_label(version.partition("+")[2], framework)
