"""What the resolver decided, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Action = Literal["keep", "pick", "build", "none"]
ACTIONS: tuple[Action, ...] = ("keep", "pick", "build", "none")
"""From the least that has to happen to the most."""


class Rejected(NamedTuple):
    candidate: str
    reason: str
    examined: bool = True
    """False when its name or metadata was enough to reject it."""


class Part(NamedTuple):
    """The decision for one component of an abi-pin package."""

    component: str
    action: Action
    variant: str | None


class Resolution(NamedTuple):
    name: str
    version: str | None
    action: Action
    variant: str | None
    reason: str
    rejected: Sequence[Rejected] = ()
    file: str | None = None
    components: Sequence[Part] = ()
    would_work_with: Sequence[str] = ()
    """When nothing fits: the framework versions that some release does fit, such as `torch 2.3`."""
    fix: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "rejected": [each._asdict() for each in self.rejected],
            "components": [each._asdict() for each in self.components],
        }


class Outcome(NamedTuple):
    resolutions: Sequence[Resolution]
    """One for each thing that was asked for."""
    dependencies: Sequence[Resolution] = ()
    """What those need that is not installed."""
    installed: bool = False

    @property
    def ok(self) -> bool:
        return all(each.action != "none" for each in self.resolutions)
