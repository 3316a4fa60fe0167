"""Which of the files that an index lists an installer would take, and why it would not take the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from abi_pin.core.platform import Platform
from abi_pin.formats.wheel_tags import admits_python, tag_rank
from abi_pin.indexes.listing import IndexFile


class Usable(NamedTuple):
    wheels: list[IndexFile]
    """Newest first, and of one version the one that an installer would take first."""
    sdists: list[IndexFile]
    refused: dict[str, str]
    """The reason, by a file's name, or by `NAME VERSION` where no file of a release is for this machine."""


def usable_files(files: Iterable[IndexFile], platform: Platform, asked: SpecifierSet | None = None) -> Usable:
    """`asked` decides only about yanked files. Which versions are wanted is the caller's to choose."""
    found = Usable([], [], {})
    newest_first = sorted(files, key=lambda file: file.version, reverse=True)
    for version, group in itertools.groupby(newest_first, lambda file: file.version):
        release = list(group)
        ranks = _ranks(release, platform)
        if not ranks:
            reason = f"it has no wheel for Python {platform.python} on {platform.architecture}, and no sdist"
            found.refused[f"{release[0].name} {version}"] = reason
        latest_builds_first = sorted(ranks, key=lambda file: file.build, reverse=True)
        for file in sorted(latest_builds_first, key=ranks.__getitem__):
            refusal = file.forbidden or yank_refusal(file, asked)
            if refusal := refusal or python_refusal(file.requires_python, platform):
                found.refused[file.filename] = refusal
            elif file.is_wheel:
                found.wheels.append(file)
            else:
                found.sdists.append(file)
    return found


def yank_refusal(file: IndexFile, asked: SpecifierSet | None) -> str | None:
    """A yanked file is taken only when its exact version is asked for: https://peps.python.org/pep-0592/"""
    if not file.yanked:
        return None
    for specifier in asked or ():
        if specifier.operator in ("==", "===") and "*" not in specifier.version:
            return None
    return f"it is yanked: {file.yanked_reason or 'no reason is given'}"


def python_refusal(requires_python: str | None, platform: Platform) -> str | None:
    if admits_python(requires_python, platform.python):
        return None
    return f"it requires Python {requires_python}"


def _ranks(release: Iterable[IndexFile], platform: Platform) -> dict[IndexFile, int]:
    """Its sdists, and the wheels whose tags fit."""
    ranks = {}
    for file in release:
        if not file.is_wheel:
            ranks[file] = 0
        elif (rank := tag_rank(file.tags, platform)) is not None:
            ranks[file] = rank
    return ranks
