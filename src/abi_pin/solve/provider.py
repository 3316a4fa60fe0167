"""Choosing one candidate of each package so that all their requirements hold. It knows no verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import resolvelib
from packaging.requirements import Requirement

from abi_pin.core.environment import normalize
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.requirements import is_exact
from abi_pin.model.member import Member
from abi_pin.model.plan import Demand
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.restarts import Restart, Watcher
from abi_pin.solve.search import combined

MOST_ROUNDS = 20_000
_MOST_FOR_A_TRIAL = 150
"""Releases to weigh. A guess that needs more would change too much, and there are other guesses."""


class Solution(NamedTuple):
    members: dict[str, Member]
    demands: dict[str, list[Demand]]
    """By package, what is required of it."""


class Conflict(Exception):
    def __init__(self, causes: Collection[Any], *, is_certain: bool = True) -> None:
        """Unless it `is_certain`, the search only ran out of rounds."""
        self.is_certain = is_certain
        self.demands = [
            Demand(cause.requirement, cause.parent.member if cause.parent else None) for cause in causes
        ]
        self.names = {normalize(demand.requirement.name) for demand in self.demands}
        self.names |= {demand.by.name for demand in self.demands if demand.by}


class _Node(NamedTuple):
    """A package with extras is a node of its own, which requires the same release without them."""

    member: Member
    extras: frozenset[str]


class Provider(resolvelib.AbstractProvider[Requirement, _Node, str]):
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._search = candidates, candidates.search
        self._positions = {name: position for position, name in enumerate(self._search.requests)}
        self._first_seen: dict[str, int] = {}
        self._dependencies: dict[_Node, list[Requirement]] = {}
        self._suspects: tuple[list[Any], set[str]] = [], set()
        """The causes of the last conflict, and the packages in them."""
        self._watcher = Watcher(self.identify)

    def solve(self, wanted: Sequence[Requirement]) -> Solution:
        """Raises `Conflict`."""
        self._dependencies.clear()  # A lesson may have added to them.
        while True:
            try:
                result = resolvelib.Resolver(self, self._watcher).resolve(wanted, max_rounds=MOST_ROUNDS)
                break
            except Restart:
                continue
            except resolvelib.ResolutionImpossible as error:
                raise Conflict(error.causes) from None
            except resolvelib.ResolutionTooDeep:
                raise Conflict(self._watcher.last_causes, is_certain=False) from None
        demands = defaultdict(list)
        for identifier in result.mapping:
            for requirement, parent in result.criteria[identifier].information:
                demands[identifier.partition("[")[0]].append(
                    Demand(requirement, parent.member if parent else None)
                )
        members = {node.member.name: node.member for node in result.mapping.values() if not node.extras}
        return Solution(members, demands)

    def identify(self, requirement_or_candidate: Requirement | _Node) -> str:
        given = requirement_or_candidate
        name = given.member.name if isinstance(given, _Node) else normalize(given.name)
        return f"{name}[{','.join(sorted(map(normalize, given.extras)))}]" if given.extras else name

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, _Node],
        candidates: Mapping[str, Iterator[_Node]],
        information: Mapping[str, Iterator[Any]],
        backtrack_causes: Sequence[Any],
    ) -> tuple[bool | int | str, ...]:
        """Where not every package can have its best release, this order decides. It is the installer's.

        A framework that is new comes last, so that the packages get their newest releases. One that
        replaces another comes first, so that it moves as little as will do.
        """
        name = identifier.partition("[")[0]
        framework = self._candidates.open_framework(name)
        turn = 0 if framework is None else -1 if framework.name in self._search.goal.frees else 1
        clauses = [clause for demand in information[identifier] for clause in demand.requirement.specifier]
        is_pinned, is_urgent = is_exact(clauses), identifier in self._watcher.urgent
        if self._search.sources.settings.tool == "uv":
            return turn, not is_urgent, not is_pinned, self._first_seen[name], identifier == name
        is_bounded = any(clause.operator in ("<", "<=", "~=", "==") for clause in clauses)
        if self._suspects[0] != backtrack_causes:
            causes = (
                party for cause in backtrack_causes for party in (cause.requirement, cause.parent) if party
            )
            self._suspects = list(backtrack_causes), set(map(self.identify, causes))
        in_conflict = identifier in self._suspects[1]
        position = self._positions.get(name, len(self._positions))
        return (
            turn,
            not is_urgent,
            not in_conflict,
            not is_pinned,
            not is_bounded,
            position,
            not clauses,
            identifier,
        )

    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Requirement]],
        incompatibilities: Mapping[str, Iterator[_Node]],
    ) -> Callable[[], Iterator[_Node]]:
        name = identifier.partition("[")[0]
        self._first_seen.setdefault(name, len(self._first_seen))
        wanted = list(requirements[identifier])
        specifier = combined([*wanted, *(requirements.get(name, ()) if name != identifier else ())])
        refused = {node.member for node in incompatibilities[identifier]}
        extras = frozenset(wanted[0].extras)
        return lambda: (
            _Node(member, extras)
            for member in self._candidates.matching(name, specifier, extras)
            if member not in refused
        )

    def is_satisfied_by(self, requirement: Requirement, candidate: _Node) -> bool:
        member = candidate.member
        if not requirement.specifier or member.source or not member.version:
            return True
        return requirement.specifier.contains(nearest_version(member.version), prereleases=True)

    def get_dependencies(self, candidate: _Node) -> list[Requirement]:
        if candidate not in self._dependencies:
            member, extras = candidate
            if (
                self._search.sources.supposed
                and sum(node.member.is_planned for node in self._dependencies) > _MOST_FOR_A_TRIAL
            ):
                raise resolvelib.ResolutionTooDeep(_MOST_FOR_A_TRIAL)
            pin = f"=={nearest_version(member.version)}" if member.version else ""
            own = [Requirement(member.name + pin)] if extras else []
            self._dependencies[candidate] = [*own, *self._candidates.requirements(member, extras)]
        return self._dependencies[candidate]
