"""Requirements, as they apply to a platform other than the one that is running."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.version import InvalidVersion, Version

from abi_pin.core.environment import name_in, normalize
from abi_pin.core.platform import Platform


def applies(requirement: Requirement, platform: Platform, extras: Iterable[str] = ()) -> bool:
    """Whether its marker holds there, with these extras of the requiring package asked for."""
    version = platform.python
    values = {
        "python_version": ".".join(version.split(".")[:2]),
        "python_full_version": version,
        "implementation_version": version,
        **platform.markers,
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
    platform: Platform,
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
            holds = applies(requirement, platform, extras)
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
    return any(clause.operator in ("==", "===") and "*" not in clause.version for clause in clauses)


def is_pin(clauses: Iterable[Specifier]) -> bool:
    """Whether it names one release, or as `~=3.9.0` and `==3.9.*` do, the patches of one."""
    for clause in clauses:
        dots = clause.version.count(".")
        if is_exact([clause]) or (clause.operator in ("==", "~=") and dots > 1):
            return True
    return False


@lru_cache(maxsize=1 << 12)
def required_name(line: str) -> str:
    """Return the normalised name in a `Requires-Dist` line."""
    return normalize(name_in(line))


def admits(requirement: Requirement, version: str) -> bool:
    """Whether an installed `version` satisfies `requirement`."""
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def is_source_archive(address: str, name: str | None = None) -> bool:
    """Whether it is a packed folder, such as `archive/main.zip`, and no sdist of the project `name`."""
    from urllib.parse import unquote

    from packaging.utils import parse_sdist_filename

    filename = unquote(re.split("[?#]", address)[0].rpartition("/")[2])
    try:
        return name not in (None, parse_sdist_filename(filename)[0])
    except ValueError:
        return filename.endswith((".tar.gz", ".tgz", ".zip"))
