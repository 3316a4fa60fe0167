"""Which of a package's versions may be tried, where some are pre-releases.

https://packaging.python.org/en/latest/specifications/version-specifiers/#handling-of-pre-releases
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from abi_pin.indexes.policy import Prereleases


def in_order(
    versions: Sequence[Version], asked: SpecifierSet, mode: Prereleases, is_usable: Callable[[Version], bool]
) -> list[Version]:
    """`versions` all match `asked`, and the best is first. `is_usable`: whether one has a file to take."""
    finals = [version for version in versions if not version.is_prerelease]
    if mode is Prereleases.ALLOW or len(finals) == len(versions):
        return list(versions)
    if mode is Prereleases.STANDARD:
        return list(versions) if asked.prereleases or not any(map(is_usable, finals)) else finals
    if mode is Prereleases.LAST or (mode is Prereleases.EXPLICIT and asked.prereleases):
        return [*finals, *(version for version in versions if version.is_prerelease)]
    return finals
