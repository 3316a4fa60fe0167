"""Noticing that a search is stuck, and which packages it should decide first.

A package that can never be met is otherwise tried again under every choice of those that came before it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import resolvelib

_PATIENCE = 12


class Restart(Exception):
    """The search should start again, now that more packages are urgent."""


class Watcher(resolvelib.BaseReporter[Any, Any, str]):
    def __init__(self, identify: Callable[[Any], str]) -> None:
        self.urgent: set[str] = set()
        self.last_causes: Collection[Any] = ()
        self._identify = identify
        self._parents: dict[str, set[str]] = defaultdict(set)
        self._dead_ends: Counter[str] = Counter()
        self._failing = ""

    def starting(self) -> None:
        self._dead_ends.clear()

    def adding_requirement(self, requirement: Any, parent: Any) -> None:
        if parent is not None:
            self._parents[self._identify(requirement)].add(self._identify(parent))

    def rejecting_candidate(self, criterion: Any, candidate: Any) -> None:
        self._failing = self._identify(candidate)

    def resolving_conflicts(self, causes: Collection[Any]) -> None:
        self.last_causes = causes
        self._dead_ends[self._failing] += 1
        if self._dead_ends[self._failing] > _PATIENCE and self._failing not in self.urgent:
            pending = [self._failing]
            for identifier in pending:  # A package comes up only after one that requires it.
                self.urgent.add(identifier)
                pending += self._parents[identifier] - self.urgent
            raise Restart
