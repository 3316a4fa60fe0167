"""An error that a text holds, and a possible cause of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

from abi_pin.core.problems import Finding, Kind

Facts = Mapping[str, str]
"""What is known, by name. What is not known has no entry."""


class Rank(IntEnum):
    """How near to the root an error is, the nearest first."""

    LOADER = auto()
    """The dynamic loader says what it lacks."""
    STATED = auto()
    """The message names its own cause."""
    WARNED = auto()
    """The loader's complaint, or a stated cause, in a warning: the program went on."""
    SYMPTOM = auto()
    """What follows from an earlier failure. It is shown only when that failure is not."""
    HINT = auto()
    """What a working program can print too."""


class Sign(NamedTuple):
    rank: Rank
    headline: str
    causes: Sequence[str]
    """Names in `causes.toml`, the likeliest first. Each may have conditions."""
    facts: Facts
    lacking: frozenset[str] = frozenset()
    """What the loader did not find."""
    at: int = 0
    """Its place in the paste."""


class Cause(NamedTuple):
    reason: Finding
    confirmed: bool = False
    """Whether the environment shows it too."""
    choice: str | None = None
    """A command that would help by changing the framework, and so is no Fix."""

    @property
    def kind(self) -> Kind:
        return self.reason.kind

    @property
    def detail(self) -> str:
        return self.reason.detail

    @property
    def fix(self) -> str | None:
        """None where no command can mend it. The detail then says what to do."""
        return self.reason.fix

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind.value,
            "detail": self.detail,
            "fix": self.fix,
            "confirmed": self.confirmed,
            "choice": self.choice,
        }
