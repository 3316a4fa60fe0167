"""Which releases and files the user's configuration allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple, TypeVar

from abi_pin.core.environment import name_in, normalize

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


class Rewrite(NamedTuple):
    """A change to what one package requires: uv's scoped override or exclusion, or its stated metadata."""

    name: str
    version: str | None
    added: Sequence[str]
    dropped: Sequence[str] | None
    """By name. None for all."""


class BuildSettings(NamedTuple):
    config: Mapping[str, object] = {}
    """The backend's `config_settings`."""
    variables: Mapping[str, str] = {}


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
    guard: tuple[Stated, ...] = ()
    """The constraints that `abi-pin guard` put in a project. They bind uv, and not abi-pin."""
    overrides: tuple[Stated, ...] = ()
    excludes: tuple[Stated, ...] = ()
    build_constraint_files: tuple[str, ...] = ()
    build_constraints: tuple[Stated, ...] = ()
    hashes: Mapping[str, Sequence[tuple[str, str]]] = {}
    """By package, the algorithms and digests of which a file must have one."""
    rewrites: tuple[Rewrite, ...] = ()
    builds: Mapping[str, BuildSettings] = {}
    lowest: str | None = None
    """uv's `resolution`, where that is `lowest` or `lowest-direct`."""
    preferred: Mapping[str, Sequence[str]] = {}
    """By package, the versions of a lock, which uv keeps where it can as it locks again."""

    @property
    def overridden(self) -> set[str]:
        """The packages on which the user has overruled somebody's requirement."""
        stated = {normalize(name_in(overruled.line)) for overruled in (*self.overrides, *self.excludes)}
        return stated.union(*(rewrite.dropped or () for rewrite in self.rewrites))

    def rewrites_of(self, name: str, version: str) -> list[Rewrite]:
        return [
            rewrite
            for rewrite in self.rewrites
            if rewrite.name == name and rewrite.version in (None, version)
        ]

    def build_of(self, name: str) -> BuildSettings:
        common, own = (self.builds.get(key, BuildSettings()) for key in (ALL, name))
        return BuildSettings({**common.config, **own.config}, own.variables)

    def format_of(self, name: str) -> Format | None:
        """The only kind of file that may be taken, if there is such a rule."""
        return self.formats.get(name, self.formats.get(ALL))

    def prereleases_of(self, name: str) -> Prereleases:
        return self.prereleases.get(name, self.prereleases.get(ALL, Prereleases.STANDARD))

    def cutoff_of(self, name: str, index_url: str) -> float | None:
        return self.cutoffs.get(name, self.cutoffs.get(index_url, self.cutoffs.get(ALL)))


def config_in(words: Iterable[str]) -> dict[str, object]:
    """Read pip's `KEY=VALUE` settings for a backend. A key that is repeated gets a list."""
    found: dict[str, list[str]] = {}
    for key, _, value in (word.partition("=") for word in words):
        found.setdefault(key, []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in found.items()}


def assign(table: Mapping[str, _T], names: str, value: _T) -> dict[str, _T]:
    """`table` after an option such as `--only-binary NAMES`, where `:all:` and `:none:` start afresh."""
    changed = dict(table)
    for name in names.replace(",", " ").split():
        if name == ALL:
            changed = {ALL: value}
        elif name == ":none:":
            changed = {key: setting for key, setting in changed.items() if setting != value}
        else:
            changed[normalize(name)] = value
    return changed
