"""Requirements, as they apply to an environment other than the one that is running."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.version import InvalidVersion, Version

from abi_pin.core.environment import Environment, normalize


def applies(requirement: Requirement, environment: Environment, extras: Iterable[str] = ()) -> bool:
    """Whether its marker holds there, with these extras of the requiring package asked for."""
    version = environment.python_version
    values = {
        "python_version": ".".join(version.split(".")[:2]),
        "python_full_version": version,
        "implementation_version": version,
        "platform_machine": environment.machine.architecture,
    }
    return marker_holds(requirement, values, extras)


def marker_holds(requirement: Requirement, values: Mapping[str, str], extras: Iterable[str]) -> bool:
    """`values` take the place of those of the running interpreter."""
    if requirement.marker is None:
        return True
    try:
        return any(requirement.marker.evaluate({**values, "extra": extra}) for extra in ("", *extras))
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def applicable(
    lines: Iterable[str],
    environment: Environment,
    extras: Iterable[str] = (),
    overridden: Collection[str] = (),
) -> list[Requirement]:
    """Those of a package's `Requires-Dist` lines that hold there. Old releases have invalid ones.

    As in uv, a line that names an `overridden` package holds whatever its marker says, but for its extra.
    """
    found, extras = [], tuple(extras)
    for line in lines:
        if (requirement := _parsed(line)) is None:
            continue
        if overridden and normalize(requirement.name) in overridden:
            holds = _is_asked_for(requirement, extras)
        else:
            holds = applies(requirement, environment, extras)
        if holds:
            found.append(requirement)
    return found


def extras_in(lines: Iterable[str]) -> set[str]:
    """Those that the markers of these lines ask for."""
    return {normalize(name) for line in lines for name in re.findall(r"""extra *== *['"]([^'"]+)""", line)}


def _is_asked_for(requirement: Requirement, extras: Iterable[str]) -> bool:
    named = extras_in([str(requirement.marker)])
    return not named or not named.isdisjoint(map(normalize, extras))


@lru_cache(maxsize=1 << 14)
def _parsed(line: str) -> Requirement | None:
    """The releases of a package repeat most of their lines. Callers share the result, and never change it."""
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def is_exact(clauses: Iterable[Specifier]) -> bool:
    return any(each.operator in ("==", "===") and "*" not in each.version for each in clauses)


def admits(requirement: Requirement, version: str) -> bool:
    """Whether an installed `version` satisfies `requirement`."""
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not requirement.specifier
