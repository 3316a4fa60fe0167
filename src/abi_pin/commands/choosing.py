"""The options that `resolve` and `doctor --fix` share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from abi_pin.core.environment import Environment
from abi_pin.core.processes import Progress
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance
from abi_pin.model.goal import Accept, Goal
from abi_pin.solve.sources import Sources


class Choosing(NamedTuple):
    places: Places
    channels: Sequence[str]
    allowance: Allowance
    no_build: bool
    allow_unproven: bool
    import_timeout: float
    progress: Progress

    @property
    def goal(self) -> Goal:
        """One that wants nothing yet."""
        return Goal(
            accept=Accept.UNPROVEN if self.allow_unproven else Accept.PROVEN, may_build=not self.no_build
        )

    def sources(
        self,
        environment: Environment,
        cleanup: ExitStack,
        settings: Settings | None = None,
        listed: Sequence[tuple[str, str]] = (),
    ) -> Sources:
        index = Index.from_settings(self.places, environment, self.progress, settings, self.allowance)
        return Sources.of(index, environment, cleanup, self.places, listed)
