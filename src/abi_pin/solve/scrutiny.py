"""Examining the world that a solution would make. Whatever is wrong with it becomes a lesson."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.variants import store
from abi_pin.examine import arrivals, rule
from abi_pin.examine.installed.extensions import is_extension, is_for
from abi_pin.examine.shared_libraries import shared_libraries
from abi_pin.formats.package_kinds import TIED, is_nvidias
from abi_pin.formats.requirements import required_name
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.model.member import Member, State
from abi_pin.model.world import World
from abi_pin.solve import limits
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.judging import Judging
from abi_pin.solve.lessons import Rank
from abi_pin.solve.limits import Limit
from abi_pin.solve.provider import Solution
from abi_pin.solve.search import combined
from abi_pin.transaction.footprint import Footprint, Scheme
from abi_pin.transaction.overwrites import overwrites


class Scrutiny:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._search, self._lessons = (
            candidates,
            candidates.search,
            candidates.search.lessons,
        )
        self._before, self._goal = candidates.search.world, candidates.search.goal
        self.judging = Judging(candidates)
        self.warnings: list[Finding] = []
        """Of the last solution."""
        self._footprints: dict[Member, Footprint] = {}
        self._overwriting: set[str] = set()

    def learn(self, solution: Solution, after: World) -> bool:
        """Return whether anything was wrong. The cheapest tests come first, and the first lesson ends it."""
        self.warnings = []
        new = [
            member for member in solution.members.values() if self._before.members.get(member.name) != member
        ]
        judged = [member for member in solution.members.values() if self._is_judged(member, after)]
        delicate = [
            member for member in judged if self._search.is_asked(member.name) or self._search.pins(member)
        ]
        stages: Sequence[Callable[[], bool]] = (
            lambda: self._record_frameworks(new),
            lambda: self._keep_limits(solution, new),
            lambda: self._compare_files([each for each in new if each.name in self._overwriting], after),
            lambda: self._judge(delicate, solution, after),
            lambda: self._read_frameworks(new),
            lambda: self._judge([member for member in judged if member not in delicate], solution, after),
            lambda: self._compare_files(
                [each for each in new if self._is_listed(each, judged, after)], after
            ),
            lambda: self._judge_the_rest(new, judged, after),
        )
        return any(stage() for stage in stages)

    def _record_frameworks(self, new: Sequence[Member]) -> bool:
        for member in new:
            framework = self._candidates.open_framework(member.name)
            if framework and self._candidates.builds(framework).lacks_record(member):
                self._candidates.builds(framework).record(member)
                return True
        return False

    def _read_frameworks(self, new: Sequence[Member]) -> bool:
        builds = {
            member for member in new if self._candidates.open_framework(member.name)
        } - self._lessons.promising
        self._lessons.promising |= builds
        return bool(builds)

    def _keep_limits(self, solution: Solution, new: Sequence[Member]) -> bool:
        """A member limits the choice only once it would break, as it may be replaced too."""
        replacing = {each.name: each for each in new if each.name in self._before.members and not each.source}
        lessons, is_learnt = self._lessons, False
        changing = {*solution.members, *self._leaving}
        for chosen in filter(None, map(self._search.variants.get, new)):  # Its variants go with it.
            changing.update(
                map(normalize, store.carriers(chosen.base.project.package, self._before.environment.site))
            )
        for limit in self._limits_of_members if replacing else ():
            member = replacing.get(limit.name)
            if member is None or limit.admits(member.version) or limit.owner in changing:
                continue
            if limit not in lessons.limits[limit.name]:
                lessons.limits[limit.name].append(limit)
                is_learnt = True
            elif self._search.may_free(limit):
                lessons.freed.append(limit.owner)
                is_learnt = True
            else:
                self.warnings.append(
                    Finding.warning(Kind.DEPENDENCY_SKEW, f"{limit}, not {member.version}").about(limit.name)
                )
        return is_learnt

    @cached_property
    def _limits_of_members(self) -> list[Limit]:
        return [
            limit
            for limit in limits.of_members(self._before)
            if limit.name not in self._search.sources.overrides
        ]

    @cached_property
    def _leaving(self) -> set[str]:
        """The parts of a framework that is to change."""
        freed = (
            framework for framework in map(frameworks.get, self._goal.frees) if framework.is_never_installed
        )
        return {part.name for framework in freed for part in self._before.parts_of(framework)}

    def _is_judged(self, member: Member, after: World) -> bool:
        search, examined = self._search, self._goal.examined
        if member in search.variants or (member.must_be_built and member.state is State.PLANNED):
            return False
        if member.stands_in_for:
            return examined != frozenset()
        if (
            examined is not None
        ):  # A pin on one series is enough for a rough answer, unless a GPU is at stake.
            is_vouched_for = member.name in examined and any(
                pin.series for pin in search.pins(member).values()
            )
            return member.name in examined and (not is_vouched_for or bool(after.platform.gpus))
        if member.name in after.recorded_parts or member.is_skipped:
            return False
        if search.is_asked(member.name):
            return True
        if member.state is State.INSTALLED:
            package = member.needs()
            return (
                package is not None
                and any(is_for(package, frameworks.get(name), after) for name in after.target.importable)
                and is_extension(package, after)
            )
        is_pure = member.file is not None and member.file.is_pure
        return not is_nvidias(member.name) and not (is_pure and after.is_environment)

    def _judge(self, members: Sequence[Member], solution: Solution, after: World) -> bool:
        wheels = self._search.sources.wheels
        planned = [each for each in members if each.state is State.PLANNED and not each.stands_in_for]
        # One that was passed over may meet the download limit, which is then no error.
        with suppress(
            *[DownloadLimitError]
            * any(self._lessons.demoted.get(each, (None,))[0] is Rank.UNREAD for each in planned)
        ):
            wheels.fetch(member for member in planned if member.reader is wheels)
        is_learnt = False
        for member in members:
            specifier = combined(demand.requirement for demand in solution.demands[member.name])
            if self.judging.learn(member, after, specifier):
                is_learnt = True
            elif member.state is State.PLANNED and (verdict := self.judging.verdicts.get(member)):
                lacks = (each for each in rule.problems(verdict) if Fact.NO_SUPPLIER in each.facts)
                self.warnings += [
                    Finding.warning(each.kind, f"{member.title}: {each.headline}", each.remedy).about(
                        member.name
                    )
                    for each in lacks
                ]
        return is_learnt

    def _is_listed(self, member: Member, judged: Sequence[Member], after: World) -> bool:
        """Whether its list of files is read. A report reads only those that it has downloaded anyway."""
        file = member.file
        if (
            file is None
            or not file.is_wheel
            or member in self._search.variants
            or member.name in after.recorded_parts
        ):
            return False
        may_be_empty = not member.requires and file.version.release[:2] == (0, 0)
        if not after.is_environment:
            return (
                not member.requires and file.is_pure and (may_be_empty or member.name in self._before.members)
            )
        is_for_install = self._goal.is_for_install and not after.stand_ins
        return bool(file.path) or member in judged or may_be_empty or is_for_install

    def _compare_files(self, members: Sequence[Member], after: World) -> bool:
        """Learn of each wheel that is empty, or that would overwrite another package's files."""
        index, environment = self._search.sources.index, after.environment
        unread = {
            member: member.file
            for member in members
            if member not in self._footprints and member.file and member.file.is_wheel
        }
        if self._goal.is_for_install and not after.stand_ins:
            index.download_all(
                file for member, file in unread.items() if member.name not in self._overwriting
            )
        for member, file in unread.items():
            with index.open(file) as stream:  # One that is not downloaded is read by range.
                self._footprints[member] = Footprint.of(
                    file.path or file.address, Scheme.of(environment), stream
                )
        wheels = {member: self._footprints[member] for member in members if member in self._footprints}
        if after.is_environment:
            gone = (environment.distributions.keys() - after.members.keys()) | self._leaving
            findings = overwrites(list(wheels.values()), environment, gone)
        else:
            findings = [
                each for each in shared_libraries(after) if after.members[each.subject].state is State.PLANNED
            ]
        self._overwriting.update(finding.subject for finding in findings if finding.is_error)
        for member, wheel in wheels.items():
            is_compiled = self._candidates.listing(member.name).is_compiled_after(member.version)
            empty = arrivals.emptiness(member, wheel, after, is_compiled=is_compiled)
            findings += [finding.about(member.name) for finding in empty]
        self.warnings += [finding for finding in findings if not finding.is_error]
        errors = [finding for finding in findings if finding.is_error]
        for error in errors:
            self._lessons.out[after.members[error.subject]] = error._replace(detail=error.headline)
        return bool(errors)

    def _judge_the_rest(self, new: Sequence[Member], judged: Sequence[Member], after: World) -> bool:
        """Learn of each member that stays, and that has a problem which it did not have before."""
        lessons, is_learnt = self._lessons, False
        for member, changed in self._affected(new, judged, after) if self._goal.examined is None else ():
            verdict = self.judging.verdict(member, after)
            problems = rule.problems(verdict)
            known = (
                {each.kind for each in rule.problems(self.judging.verdict(member, self._before))}
                if problems
                else set()
            )
            problems = [problem for problem in problems if problem.kind not in known]
            if verdict is None or not problems:
                continue
            bounds = (
                [Requirement(line) for line in verdict.implied] if Fact.IMPLIED in problems[0].facts else []
            )
            implied = [Limit(member.title, bound.name, bound.specifier, member.name) for bound in bounds]
            if fresh := [limit for limit in implied if limit not in lessons.limits[limit.name]]:
                for limit in fresh:
                    lessons.limits[limit.name].append(limit)
            elif self._search.is_mending and member.name not in lessons.freed:
                lessons.freed.append(member.name)
            else:
                lessons.out[changed] = Finding.error(
                    problems[0].kind, f"it would break {member.title}: {problems[0].headline}"
                )
            is_learnt = True
        return is_learnt

    def _affected(
        self, new: Sequence[Member], judged: Sequence[Member], after: World
    ) -> Iterator[tuple[Member, Member]]:
        """Yield each member that stays and may be affected, with the new member that affects it."""
        beneath_all = [member for member in new if member.stands_in_for or member.name in TIED]
        replacing = {member.name: member for member in new if member.name in self._before.members}
        for member in after.members.values() if beneath_all or replacing else ():
            if (
                member in new
                or member in judged
                or member.stands_in_for
                or member.name in after.recorded_parts | self._leaving
            ):
                continue
            required = (replacing[name] for name in map(required_name, member.requires) if name in replacing)
            changed = next(iter(beneath_all), None) or next(required, None)
            package = member.needs() if changed and member.state is State.INSTALLED else None
            if changed and (package is None or is_extension(package, after)):
                yield member, changed
