"""Requirements and wheel tags, as they apply to an environment other than the one that is running."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from packaging import tags
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from abi_pin.environment import Environment


def applies(requirement: Requirement, environment: Environment, extras: Iterable[str] = ()) -> bool:
    """Whether its marker holds there, with these extras of the requiring package asked for."""
    if requirement.marker is None:
        return True
    version = environment.python_version
    values = {
        "python_version": ".".join(version.split(".")[:2]),
        "python_full_version": version,
        "implementation_version": version,
    }
    try:
        return any(requirement.marker.evaluate({**values, "extra": extra}) for extra in ("", *extras))
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def applicable(
    lines: Iterable[str], environment: Environment, extras: Iterable[str] = ()
) -> list[Requirement]:
    """Those of a package's `Requires-Dist` lines that hold there. Old releases have invalid ones."""
    found, extras = [], tuple(extras)
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if applies(requirement, environment, extras):
            found.append(requirement)
    return found


def tag_rank(wheel_tags: Iterable[tags.Tag], environment: Environment) -> int | None:
    """How an installer ranks a wheel there, 0 being the best; None if it would refuse the wheel."""
    ranks = _ranks(environment.python_version, environment.python_abi)
    return min((ranks[tag] for tag in wheel_tags if tag in ranks), default=None)


@cache
def _ranks(python_version: str, python_abi: str) -> dict[tags.Tag, int]:
    major, minor = map(int, python_version.split(".")[:2])
    platforms = list(tags.platform_tags())
    supported = (
        *tags.cpython_tags((major, minor), [python_abi], platforms),
        *tags.compatible_tags((major, minor), f"cp{major}{minor}", platforms),
    )
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def admits(requirement: Requirement, version: str) -> bool:
    """Whether an installed `version` satisfies `requirement`."""
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not requirement.specifier
