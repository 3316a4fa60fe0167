"""The sets of packages that a project's extras and groups can make, as far as each needs judging."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.platform import Platform
from abi_pin.formats.declarations import MAIN, Declarations
from abi_pin.formats.locks.locked import Choices, Lock, Locked, repeated

_MOST_COMBINATIONS = 128


class Unsolvable(AbiPinError):
    """No releases meet some requirements together."""


class NoRelease(InputError):
    """A pin names no release."""


class NoFile(Unsolvable):
    """A requirement admits some releases, and none has a file for this machine."""


class Selection(NamedTuple):
    """Packages that would be installed together."""

    packages: list[Locked]
    label: str = ""
    """What has to be asked for, such as `extra cpu`. It is empty for the default install."""


def of_lock(lock: Lock, platform: Platform) -> tuple[list[Selection], list[str]]:
    """Return them with the default install first, and what is assumed of the lists that are left out."""
    choices = lock.choices(platform)
    default = Selection(lock.select(platform, choices.default) or [])
    foreign = {package.name for package in default.packages if package.is_for_another_system(platform)}
    usable, assumptions = [], []
    for label in choices.every:
        packages = lock.select(platform, [label]) or []
        if assumption := _not_for_here(
            Selection([p for p in packages if p.name not in foreign], label), platform
        ):
            assumptions.append(assumption)
        else:
            usable.append(label)
    found = [default]
    for taken, free in _combinations(usable, choices):
        if (together := lock.select(platform, [*taken, *free])) is not None:
            found.append(Selection(together, ", ".join(taken) or _rest(free, choices)))
    for selection in found:
        if name := repeated(selection.packages):
            raise lock.invalid(f"it has two versions of {name} for one machine")
    return distinct(found), assumptions


def of_project(
    project: Declarations, solved: Callable[..., Selection], platform: Platform, *, is_locked: bool
) -> tuple[list[Selection], list[str]]:
    """As `of_lock`, where `solved` gives what an installer would take with the lists of some labels.

    pip solves only what is asked for. uv locks a whole workspace at once, and if it `is_locked`, only so.
    """
    found, assumptions, usable = [solved()], [], []
    labels = [label for label, lines in project.lists.items() if label != MAIN and lines]
    for label in labels:
        try:
            selection = solved(label)
            is_without = not _has_framework(package.name for package in selection.packages)
            if is_without and (other := _list_with_framework(project, label)):
                selection = solved(label, other)
        except (Unsolvable, NoRelease) as error:
            if (is_locked or project.is_for_uv) and not isinstance(error, NoFile):
                raise  # uv then installs nothing at all.
            assumptions.append(f"{label} is not wanted, since it cannot be installed here: {error}")
            continue
        if assumption := _not_for_here(selection, platform):
            assumptions.append(assumption)
        else:
            found.append(selection)
            usable.append(label)
    together = []
    if is_locked or project.is_for_uv or any(label.startswith("group ") for label in labels):
        choices = Choices((), usable, project.conflicts)
        for taken, free in _combinations(usable, choices):
            with suppress(Unsolvable, NoRelease):
                together.append(solved(*taken, *free, as_lock=", ".join(taken) or "all lists"))
    return distinct(together if is_locked and together else [*found, *together]), assumptions


def _list_with_framework(project: Declarations, label: str) -> str | None:
    """Return the first extra or group that brings a framework, and may be chosen beside `label`.

    Where the user is to choose a framework by an extra, the other extras are not meant to go without.
    """
    for other, lines in project.lists.items():
        conflicts = any({label, other} <= conflict for conflict in project.conflicts)
        if other not in (MAIN, label) and not conflicts and _has_framework(line.name or "" for line in lines):
            return other
    return None


def _has_framework(names: Iterable[str]) -> bool:
    return any(map(frameworks.never_installed, names))


def _not_for_here(selection: Selection, platform: Platform) -> str | None:
    for package in selection.packages:
        if package.is_for_another_system(platform):
            return f"{selection.label} is not wanted, since {package.title} has no file for this machine"
    return None


def distinct(selections: Sequence[Selection]) -> list[Selection]:
    """Keep the first, and each other that is not part of another, which would show all of its faults."""
    contents = [_contents(selection.packages) for selection in selections]
    kept = {contents[0]: selections[0]}
    for content, selection in zip(contents, selections, strict=True):
        if not any(content < other for other in contents):
            kept.setdefault(content, selection)
    return [selection for selection in kept.values() if selection.packages]


def _contents(packages: Iterable[Locked]) -> frozenset[object]:
    return frozenset((package.name, package.version, package.index_url) for package in packages)


def _rest(free: Sequence[str], choices: Choices) -> str:
    asked = [label for label in free if label not in choices.default]
    return asked[0] if len(asked) == 1 else "the other extras" if choices.conflicts else "all extras"


def _combinations(usable: Sequence[str], choices: Choices) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each choice among the lists that conflict, with those that conflict with none."""
    contested = [label for label in usable if any(label in conflict for conflict in choices.conflicts)]
    free = [label for label in usable if label not in contested]
    return ((taken, free) for taken in _allowed(contested, choices))


def _allowed(contested: Sequence[str], choices: Choices) -> Iterator[list[str]]:
    """Yield the combinations that no conflict forbids, the smallest first.

    Where there are too many, those of more than two lists give way to a fullest one for each list.
    """

    def may_join(label: str, taken: Sequence[str]) -> bool:
        return not any(label in conflict and set(taken) & set(conflict) for conflict in choices.conflicts)

    level: list[list[str]] = [[]]
    count = 0
    while level and (count + len(level) <= _MOST_COMBINATIONS or len(level[0]) <= 2):
        yield from level
        count, larger = count + len(level), []
        for taken in level:
            later = contested[contested.index(taken[-1]) + 1 :] if taken else contested
            larger += [[*taken, label] for label in later if may_join(label, taken)]
        level = larger
    if not level:
        return
    for first in contested:
        taken = [first]
        for label in contested:
            if may_join(label, taken):
                taken.append(label)
        yield taken
