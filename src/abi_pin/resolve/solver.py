"""Choosing one release of each package so that all their requirements hold at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import resolvelib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import AbiPinError
from abi_pin.core.frameworks import Framework
from abi_pin.formats.requirements import applicable, is_exact
from abi_pin.indexes import parallel
from abi_pin.resolve import examination, limits
from abi_pin.resolve.candidate import Candidate, exactly
from abi_pin.resolve.context import Context
from abi_pin.resolve.framework_releases import ChosenFramework
from abi_pin.resolve.harm import broken_limits
from abi_pin.resolve.limits import Limit
from abi_pin.resolve.releases import Releases, UnjudgedReleases
from abi_pin.resolve.resolution import is_near_miss
from abi_pin.resolve.restarts import Restart, Watcher

_MOST_ROUNDS = 20_000
_MOST_LINES = 8


class ConflictError(AbiPinError):
    """No choice of releases satisfies every requirement."""

    def __init__(self, message: str, causes: Collection[Any]) -> None:
        super().__init__(message)
        self.names = {normalize(each.requirement.name) for each in causes}
        self.names |= {each.parent.candidate.name for each in causes if each.parent}


class _Choice(NamedTuple):
    """A package with extras is a node of its own, which requires the same release without them."""

    candidate: Candidate
    extras: frozenset[str]


class Demand(NamedTuple):
    requirement: Requirement
    by: Candidate | None
    """None for the user."""


class Solver(resolvelib.AbstractProvider[Requirement, _Choice, str]):
    def __init__(self, context: Context, asked: Sequence[str], settled: Sequence[str]) -> None:
        """`settled` names the packages that are decided elsewhere."""
        self._context, self._settled = context, settled
        self._asked = {name: position for position, name in enumerate(asked)}
        self._releases: dict[str, Releases] = {}
        self._unbuilt: dict[str, Candidate] = {}
        self._dependencies: dict[_Choice, list[Requirement]] = {}
        self.demands: dict[str, list[Demand]] = {}
        """By package, what the last choice requires of it."""
        self._first_seen: dict[str, int] = {}
        self._watcher = Watcher(self.identify)
        environment, policy = context.environment, context.settings.policy
        self._excluded = {normalize(each.name) for _, each in limits.configured(policy.excludes, environment)}
        self._limits: dict[str, list[Limit]] = defaultdict(list)
        for limit in limits.of_frameworks(environment):
            self._limits[limit.name].append(limit)
        for abi in context.target.imported_abis:
            for name, bound in frameworks.get(abi.name).unstated_bounds(abi).items():
                self._limits[name].append(
                    Limit(abi.title, name, SpecifierSet(bound), abi.name in context.stack)
                )
        for name, stated in context.constraints.items():
            self._limits[name] += [Limit(origin, name, each.specifier, True) for origin, each in stated]

    def releases(self, name: str) -> Releases:
        if name not in self._releases:
            self._releases[name] = self._new_releases(name)
        return self._releases[name]

    def candidates(
        self, name: str, specifier: SpecifierSet, extras: Collection[str] = ()
    ) -> Iterator[Candidate]:
        """Those for one of the user's requests, the best first."""
        wanted = self._open([Requirement(f"{name}{specifier}")]) if name in self._asked else []
        if wanted:
            specifier = combined(wanted)
        return self._candidates(name, specifier, extras)

    def solve(self, requirements: Sequence[Requirement]) -> dict[str, Candidate]:
        """Choose by metadata, judge the wheels that were chosen, and choose again until all are judged."""
        while True:
            chosen = self._by_metadata(self._open(requirements))
            if not self._confirm(chosen, chosen.keys() - self.parts_of_frameworks()):
                return chosen

    def solve_roughly(
        self, requirements: Sequence[Requirement], judged: Collection[str]
    ) -> dict[str, Candidate]:
        """For advice. Only the `judged` packages are downloaded, and only where metadata leaves a doubt."""
        while True:
            chosen = self._by_metadata(self._open(requirements))
            names = chosen.keys() & set(judged) - self.parts_of_frameworks()
            if not self._context.environment.machine.gpus:
                names = {name for name in names if not self.releases(name).is_vouched_for(chosen[name])}
            if not self._confirm(chosen, names):
                return chosen

    def parts_of_frameworks(self) -> set[str]:
        """The frameworks in the last choice, and all that they require. Their records stand for these."""
        found = {
            name for name in self.demands if self._context.build_named(name) or self._context.absent(name)
        }
        while more := {
            name
            for name, demands in self.demands.items()
            if name not in found and any(each.by and each.by.name in found for each in demands)
        }:
            found |= more
        return found

    def look_ahead(self, requirements: Iterable[Requirement]) -> None:
        """Ask the servers about all of these packages at once."""
        new = {normalize(each.name): each.specifier for each in requirements if not each.url}
        walks = [(self.releases(name), new[name]) for name in new if name not in self._releases]
        if len(walks) > 1 and self._context.index.has_servers and self._context.index.has_cheap_metadata:
            parallel.each(lambda walk: walk[0].look_ahead(walk[1]), walks)

    def _confirm(self, chosen: Mapping[str, Candidate], names: Collection[str]) -> bool:
        """Judge some of the `names` that are only presumed to fit. False if there are none."""
        presumed = [each for each in chosen.values() if each.name in names and self._is_presumed(each)]
        delicate = [each for each in presumed if self.releases(each.name).is_delicate(each)]
        wheels = [each.file for each in delicate or presumed if each.file]
        examination.fetch(wheels, self._context)
        for wheel in wheels:
            specifier = combined(each.requirement for each in self.demands[wheel.name])
            self.releases(wheel.name).confirm(wheel, specifier, tuple(self._limits[wheel.name]))
        return bool(wheels)

    def _is_presumed(self, candidate: Candidate) -> bool:
        return candidate.is_presumed and not self.releases(candidate.name).is_confirmed(candidate)

    def _by_metadata(self, wanted: Sequence[Requirement]) -> dict[str, Candidate]:
        """An installed package limits the choice only once it would break, as it may be replaced too."""
        chosen = self._search(wanted)
        tried: set[Limit] = set()
        while broken := [
            each for each in broken_limits(chosen, self._settled, self._context) if each not in tried
        ]:
            if firm := [each for each in broken if not each.loosened().admits(chosen[each.name].version)]:
                for limit in firm:
                    self._limits[limit.name].append(limit.loosened())
                chosen = self._search(wanted)
                if any(
                    not each.loosened().admits(chosen[each.name].version)
                    for each in firm
                    if each.name in chosen
                ):
                    tried.update(firm)  # No limit binds a release that was repacked or is yet to be built.
            else:
                tried.add(broken[0])
                chosen = self._preferring(broken[0], wanted) or chosen
        return chosen

    def _preferring(self, limit: Limit, wanted: Sequence[Requirement]) -> dict[str, Candidate] | None:
        """A pin on another patch release is kept if it can be."""
        self._limits[limit.name].append(limit)
        with suppress(ConflictError):
            return self._search(wanted)
        self._limits[limit.name].remove(limit)
        return None

    def _search(self, wanted: Sequence[Requirement]) -> dict[str, Candidate]:
        while True:
            try:
                result = resolvelib.Resolver(self, self._watcher).resolve(wanted, max_rounds=_MOST_ROUNDS)
            except Restart:
                continue
            except resolvelib.ResolutionImpossible as error:
                raise ConflictError(self._explain(error.causes), error.causes) from None
            except resolvelib.ResolutionTooDeep:
                last = self._explain(self._watcher.last_causes)
                raise ConflictError(
                    f"no choice of releases was found in {_MOST_ROUNDS} rounds: {last}",
                    self._watcher.last_causes,
                ) from None
            self.demands = defaultdict(list)
            for identifier in result.mapping:
                for requirement, parent in result.criteria[identifier].information:
                    demand = Demand(requirement, parent.candidate if parent else None)
                    self.demands[identifier.partition("[")[0]].append(demand)
            return {
                each.candidate.name: each.candidate for each in result.mapping.values() if not each.extras
            }

    def identify(self, requirement_or_candidate: Requirement | _Choice) -> str:
        each = requirement_or_candidate
        name = each.candidate.name if isinstance(each, _Choice) else normalize(each.name)
        return f"{name}[{','.join(sorted(map(normalize, each.extras)))}]" if each.extras else name

    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, _Choice],
        candidates: Mapping[str, Iterator[_Choice]],
        information: Mapping[str, Iterator[Any]],
        backtrack_causes: Sequence[Any],
    ) -> tuple[bool | int | str, ...]:
        """Where not every package can have its newest release, this order decides. It is the installer's."""
        clauses = [clause for each in information[identifier] for clause in each.requirement.specifier]
        is_pinned = is_exact(clauses)
        is_bounded = any(each.operator in ("<", "<=", "~=", "==") for each in clauses)
        in_conflict = any(
            self.identify(each) == identifier
            for cause in backtrack_causes
            for each in (cause.requirement, cause.parent)
            if each is not None
        )
        is_urgent = identifier in self._watcher.urgent
        name = identifier.partition("[")[0]
        if self._context.settings.tool == "uv":
            return not is_urgent, not is_pinned, self._first_seen[name], identifier == name
        position = self._asked.get(name, len(self._asked))
        return (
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
        incompatibilities: Mapping[str, Iterator[_Choice]],
    ) -> Callable[[], Iterator[_Choice]]:
        name = identifier.partition("[")[0]
        self._first_seen.setdefault(name, len(self._first_seen))
        wanted = list(requirements[identifier])
        specifier = combined([*wanted, *(requirements.get(name, ()) if name != identifier else ())])
        refused = {each.candidate.version for each in incompatibilities[identifier]}
        extras = frozenset(wanted[0].extras)
        return lambda: (
            _Choice(each, extras)
            for each in self._candidates(name, specifier, extras)
            if each.version not in refused
        )

    def is_satisfied_by(self, requirement: Requirement, candidate: _Choice) -> bool:
        if not requirement.specifier or candidate.candidate.name in self._unbuilt:
            return True
        return requirement.specifier.contains(candidate.candidate.version, prereleases=True)

    def get_dependencies(self, candidate: _Choice) -> list[Requirement]:
        if candidate not in self._dependencies:
            context = self._context
            requires = applicable(
                candidate.candidate.requires, context.environment, candidate.extras, context.overrides
            )
            own = [exactly(candidate.candidate)] if candidate.extras else []
            needed = [each for each in requires if normalize(each.name) not in self._excluded]
            needed = self._open(needed, is_new=candidate.candidate.action != "keep")
            self.look_ahead(needed)
            self._dependencies[candidate] = [*own, *needed]
        return self._dependencies[candidate]

    def _new_releases(self, name: str) -> Releases:
        if build := self._context.build_named(name):
            return ChosenFramework(build, self._context)
        return Releases(name, self._context, asked=name in self._asked)

    def _candidates(self, name: str, specifier: SpecifierSet, extras: Collection[str]) -> Iterator[Candidate]:
        if name in self._unbuilt:
            return iter([self._unbuilt[name]])
        return self.releases(name).matching(specifier, tuple(self._limits[name]), extras)

    def _open(self, requirements: Iterable[Requirement], *, is_new: bool = True) -> list[Requirement]:
        """Those that are a choice, as the user's overrides leave them."""
        found = []
        for requirement in requirements:
            name = normalize(requirement.name)
            if not self._is_open(name):
                continue
            stated = self._context.overrides.get(name, [requirement])
            for each in (*stated, *(constraint for _, constraint in self._context.constraints.get(name, ()))):
                if each.url and (is_new or name not in self._context.environment.distributions):
                    self._locate(name, each.url)
            found += stated
        return found

    def _is_open(self, name: str) -> bool:
        """An installed framework is never a choice: it stays, and the releases are chosen to fit it."""
        if self._context.build_named(name):
            return True
        if name in self._settled:
            return False
        framework = frameworks.of_distribution(name)
        return framework is None or name in self._asked or self._may_choose(framework, name)

    def _may_choose(self, framework: Framework, name: str) -> bool:
        return not framework.is_never_installed and not self._context.held(name)

    def _locate(self, name: str, url: str) -> None:
        """`NAME @ URL`. An installed release stays if it came from there."""
        context = self._context
        installed = context.environment.distributions.get(name)
        if (
            (installed and installed.origin == url.partition("#")[0])
            or context.is_restricted(name)
            or name in self._unbuilt
        ):
            return
        from abi_pin.resolve.direct_dependencies import locate

        if unbuilt := locate(name, url, context):
            self._unbuilt[name] = unbuilt
        self._releases.pop(name, None)

    def _explain(self, causes: Collection[Any]) -> str:
        alike: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for requirement, parent in causes:
            by = parent.candidate if parent else None
            alike[by.name if by else "", normalize(requirement.name)][self._in_words(requirement, by)] = None
        lines = []
        for first, *others in alike.values():
            lines += (
                [f"{first}, and {len(others)} other releases do no better"]
                if len(others) > 1
                else [first, *others]
            )
        notes = []
        for name in dict.fromkeys(normalize(cause.requirement.name) for cause in causes):
            notes += [str(limit) for limit in self._limits[name] if limit.specifier]
            rejected = [each for each in self.releases(name).rejected.values() if each.detail not in notes]
            rejected.sort(key=lambda each: not is_near_miss(each))
            if rejected:
                notes.append(f"{rejected[0].subject} does not fit: {rejected[0].detail}")
            elif name not in self._context.environment.distributions and not self._has_each(name, causes):
                notes += self._absence(name)
        notes = list(dict.fromkeys(notes))[: _MOST_LINES // 2]
        return "; ".join([*list(dict.fromkeys(lines))[: _MOST_LINES - len(notes)], *notes])

    def _in_words(self, requirement: Requirement, parent: Candidate | None) -> str:
        text = f"{requirement.name}{requirement.specifier}"
        return f"{parent.name} {parent.version} requires {text}" if parent else f"{text} is required"

    def _has_each(self, name: str, causes: Collection[Any]) -> bool:
        """Whether each of the requirements on `name` could be met by itself."""
        versions = {file.version for file in self._context.index_for(name).offered(name)}
        own = (each.requirement for each in causes if normalize(each.requirement.name) == name)
        return all(any(each.specifier.filter(versions, prereleases=True)) for each in own)

    def _absence(self, name: str) -> list[str]:
        offered = self._context.index_for(name).offered(name)
        return [f"the newest {name} is {offered[0].version}" if offered else not_found(name, self._context)]


class _FrameworkSolver(Solver):
    def _new_releases(self, name: str) -> Releases:
        return UnjudgedReleases(name, self._context, asked=name in self._asked)

    def _may_choose(self, framework: Framework, name: str) -> bool:
        return not self._context.held(name)


def solve_frameworks(requirements: Sequence[Requirement], context: Context) -> dict[str, Candidate]:
    """Absent frameworks and all that they require, chosen by metadata alone."""
    return _FrameworkSolver(context, [normalize(each.name) for each in requirements], ()).solve(requirements)


def not_found(name: str, context: Context) -> str:
    index = context.index_for(name)
    places = ", ".join(index.places_for(name))
    if failure := index.failure(name):
        return f"{name} was not found in {places} ({failure})"
    if index.settings.sole_indexes.get(name, "") is None:
        return f"{name} has a source in [tool.uv.sources] that is not one index, so give its path or URL"
    return f"{name} was not found in {places}" if places else f"no place was given to look for {name} in"


def combined(requirements: Iterable[Requirement]) -> SpecifierSet:
    specifier = SpecifierSet()
    for requirement in requirements:
        specifier &= requirement.specifier
    return specifier
