"""Which releases and files the user's configuration allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

from abi_pin.core.environment import normalize

_T = TypeVar("_T")
ALL = ":all:"
"""In a table by package, the entry for those that have none."""


class Format(Enum):
    WHEEL = "only-binary"
    SDIST = "no-binary"


class Prereleases(Enum):
    ALLOW = "allow"
    DISALLOW = "disallow"
    LAST = "if-necessary"
    """uv's default: after every final release."""
    EXPLICIT = "explicit"
    """As `LAST` where the user's own requirement names a pre-release, and otherwise never."""
    STANDARD = "standard"
    """pip's default: where a requirement names a pre-release, or no final release matches."""


class Stated(NamedTuple):
    """A requirement in the user's configuration."""

    origin: str
    line: str


class Policy(NamedTuple):
    formats: Mapping[str, Format] = {}
    prefer_binary: bool = False
    prereleases: Mapping[str, Prereleases] = {}
    cutoffs: Mapping[str, float | None] = {}
    """By package, or by an index's URL, the time from which uploads are left out."""
    constraint_files: tuple[str, ...] = ()
    override_files: tuple[str, ...] = ()
    exclude_files: tuple[str, ...] = ()
    constraints: tuple[Stated, ...] = ()
    overrides: tuple[Stated, ...] = ()
    excludes: tuple[Stated, ...] = ()
    build_constraint_files: tuple[str, ...] = ()
    build_constraints: tuple[Stated, ...] = ()
    hashes: Mapping[str, Sequence[tuple[str, str]]] = {}
    """By package, the algorithms and digests of which a file must have one."""

    def format_of(self, name: str) -> Format | None:
        """The only kind of file that may be taken, if there is such a rule."""
        return self.formats.get(name, self.formats.get(ALL))

    def prereleases_of(self, name: str) -> Prereleases:
        return self.prereleases.get(name, self.prereleases.get(ALL, Prereleases.STANDARD))

    def cutoff_of(self, name: str, index_url: str) -> float | None:
        return self.cutoffs.get(name, self.cutoffs.get(index_url, self.cutoffs.get(ALL)))


def assign(table: Mapping[str, _T], names: str, value: _T) -> dict[str, _T]:
    """`table` after an option such as `--only-binary NAMES`, where `:all:` and `:none:` start afresh."""
    changed = dict(table)
    for name in names.replace(",", " ").split():
        if name == ALL:
            changed = {ALL: value}
        elif name == ":none:":
            changed = {key: each for key, each in changed.items() if each != value}
        else:
            changed[normalize(name)] = value
    return changed
