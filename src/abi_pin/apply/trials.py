"""Trying the releases with which a statement that failed may run, one set after another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

from packaging.requirements import Requirement

from abi_pin.core.problems import Finding
from abi_pin.examine import remedies
from abi_pin.formats.requirements import required_name
from abi_pin.model.skew import Skew, Statement
from abi_pin.model.world import World
from abi_pin.solve.skews import Cures
from abi_pin.solve.sources import Sources

MOST_INSTALLS = 8
"""For one statement."""

Bounds = dict[str, str]
"""A requirement on each package that is to change."""


class Trial:
    """Where a cure only leads to the next failure, the cures of that are tried on top of it."""

    def __init__(self, failure: Finding, only: Collection[str] | None = None) -> None:
        """With `only`, no other package may change: the trial serves a release that is being installed."""
        self.failure, self.only = failure, only
        self.bounds: Bounds = {}
        self.tried: list[Bounds] = []
        self.skews: list[Skew] = []
        self.pending: list[tuple[Bounds, Iterator[Sequence[str]]]] = []


class Trials:
    def __init__(self, world: World, sources: Sources, can_be_had: Callable[[Finding], bool]) -> None:
        """`can_be_had` says whether the solver finds a plan for a problem's remedy."""
        self._world, self._sources, self._can_be_had = world, sources, can_be_had
        self.open: dict[Statement, Trial] = {}
        self.lost: dict[Statement, Trial] = {}

    @property
    def problems(self) -> list[Finding]:
        """Each failure, with what is being tried as its remedy."""
        return [self.asking(trial.failure, trial.bounds.values()) for trial in self.open.values()]

    @property
    def names(self) -> set[str]:
        return {name for trial in self.open.values() for name in trial.bounds}

    def asking(self, failure: Finding, bounds: Collection[str]) -> Finding:
        by_conda = (bool(self._world.conda_name(required_name(bound))) for bound in bounds)
        steps = (
            remedies.replace(bound, by_conda=is_condas)
            for bound, is_condas in zip(bounds, by_conda, strict=True)
        )
        return failure._replace(remedy=remedies.in_turn(*steps))

    def begin(self, failure: Finding, only: Collection[str] | None = None) -> bool:
        """Return whether there is anything to try."""
        trial = self.open[failure.skew.statement] = Trial(failure, only)
        return self.go_on(trial, failure)

    def responsible(self, name: str, failure: Finding) -> Trial | None:
        """Return the trial whose statement has failed again, or that changed a package which is involved."""
        skew: Skew | None = failure.skew
        if skew and skew.statement in self.open:
            return self.open[skew.statement]
        involved = {name, skew.importer.name, skew.provider.name} if skew else {name}
        return next((trial for trial in self.open.values() if not involved.isdisjoint(trial.bounds)), None)

    def go_on(self, trial: Trial, failure: Finding) -> bool:
        """Move to its next cure. If none is left, it is lost."""
        statement, supposed = trial.failure.skew.statement, self._sources.supposed
        skew: Skew | None = failure.skew
        if skew and all(skew.key != seen.key for seen in trial.skews):
            trial.skews.append(skew)
            trial.pending.append((trial.bounds, iter(Cures(skew, self._world, self._sources))))
        while trial.pending and len(trial.tried) < MOST_INSTALLS:
            base, cures = trial.pending[-1]
            if (cure := next(cures, None)) is None:
                trial.pending.pop()
                continue
            trial.bounds = base | {required_name(bound): bound for bound in cure}
            if trial.bounds in trial.tried or not (
                trial.only is None or set(trial.bounds) <= set(trial.only)
            ):
                continue
            supposed[statement] = list(map(Requirement, trial.bounds.values()))
            if self._can_be_had(self.asking(trial.failure, trial.bounds.values())):
                trial.tried.append(trial.bounds)
                return True
        supposed.pop(statement, None)
        self.lost[statement] = self.open.pop(statement)
        return False
