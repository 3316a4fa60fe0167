"""Examining the world that a solution would make. Whatever is wrong with it becomes a lesson."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.variants import store
from abi_pin.examine import rule
from abi_pin.examine.installed.extensions import is_extension, is_for
from abi_pin.examine.judge import Verdict
from abi_pin.formats.package_kinds import NUMPY, TIED, is_nvidias
from abi_pin.formats.requirements import required_name
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change
from abi_pin.model.world import World
from abi_pin.solve import limits
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.judging import Judging
from abi_pin.solve.lessons import Rank
from abi_pin.solve.limits import Limit
from abi_pin.solve.provider import Solution
from abi_pin.solve.search import combined
from abi_pin.solve.wheel_files import WheelFiles


class Review:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._search = candidates, candidates.search
        self._before, self._lessons = self._search.world, self._search.lessons
        self._files = WheelFiles(candidates)
        self.judging = Judging(candidates)
        self.warnings: list[Finding] = []
        """Of the last solution."""
        self.by_conda: list[Change] = []
        """All that conda would do for it."""

    def learn(self, solution: Solution, after: World) -> bool:
        """Return whether anything was wrong. The cheapest tests come first, and the first lesson ends it."""
        self.warnings, self.by_conda = [], []
        new = [
            member for name, member in solution.members.items() if self._before.members.get(name) != member
        ]
        if self._record_frameworks(new) or self._keep_limits(solution, new):
            return True
        if self._compare_files([member for member in new if member.name in self._files.overwriting], after):
            return True
        judged = [member for member in solution.members.values() if self._is_judged(member, after)]
        likeliest = list(filter(self._may_depend_on_framework, judged))
        if self._judge(likeliest, solution, after) or self._spare_numpy(likeliest, after):
            return True
        if self._read_frameworks(new):
            return True
        if self._judge([member for member in judged if member not in likeliest], solution, after):
            return True
        listed = [
            member
            for member in new
            if self._files.are_worth_reading(member, after, is_judged=member in judged)
        ]
        if self._compare_files(listed, after) or self._judge_the_rest(new, judged, after):
            return True
        return self._ask_conda([member for member in new if member.is_planned and member.conda], after)

    def _ask_conda(self, members: Sequence[Member], after: World) -> bool:
        """conda solves what its packages require. The first that it cannot have with those before is out."""
        if not members:
            return False
        from abi_pin.indexes.channels import Unsolvable
        from abi_pin.solve.conda_transactions import Transaction

        members = sorted(members, key=lambda member: not member.stands_in_for)
        specs = [member.conda.spec for member in members if member.conda]
        transaction = Transaction(after, self._search.sources)
        with suppress(Unsolvable):
            self.by_conda = transaction.changes(specs)
            return False
        for count, member in enumerate(members, 1):
            try:
                transaction.changes(specs[:count])
            except Unsolvable as error:
                self._lessons.out[member] = Finding.error(Kind.DEPENDENCY_SKEW, str(error))
                break
        return True

    def _record_frameworks(self, new: Sequence[Member]) -> bool:
        for member in new:
            framework = self._candidates.open_framework(member.name)
            if framework and self._candidates.builds(framework).lacks_record(member):
                self._candidates.builds(framework).record(member)
                return True
        return False

    def _read_frameworks(self, new: Sequence[Member]) -> bool:
        builds = {member for member in new if self._candidates.open_framework(member.name)}
        is_learnt = not builds <= self._lessons.promising
        self._lessons.promising |= builds
        return is_learnt

    def _keep_limits(self, solution: Solution, new: Sequence[Member]) -> bool:
        """A member limits the choice only once it would break, as it may be replaced too."""
        replacing = {
            member.name: member for member in new if member.name in self._before.members and not member.source
        }
        if not replacing:
            return False
        lessons, is_learnt = self._lessons, False
        changing = {*solution.members, *self._search.freed_parts, *self._carriers(new)}
        for limit in self._limits_of_members:
            member = replacing.get(limit.name)
            if member is None or limit.admits(member.version) or limit.owner in changing:
                continue
            if member.conda and self._before.conda_name(limit.owner):
                continue  # conda moves its own packages along.
            if limit not in lessons.limits[limit.name]:
                lessons.limits[limit.name].append(limit)
                is_learnt = True
            elif self._search.may_free(limit):
                lessons.freed.append(limit.owner)
                is_learnt = True
            else:
                self._warn(
                    limit.name, Finding.warning(Kind.DEPENDENCY_SKEW, f"{limit}, not {member.version}")
                )
        return is_learnt

    def _spare_numpy(self, members: Sequence[Member], after: World) -> bool:
        """A release that fits only since a dependency brings another NumPy comes after those that fit."""
        numpy = self._before.members.get(NUMPY)
        if numpy is None or after.members.get(NUMPY) == numpy or NUMPY in self._search.requests:
            return False
        is_learnt = False
        for member in members:
            if (
                member.name in self._search.requests
                and member not in self._lessons.demoted
                and not member.stands_in_for
            ):
                for problem in rule.problems(self.judging.verdict(member, after.with_members([numpy]))):
                    if Fact.IMPLIED in problem.facts:
                        self._lessons.demoted[member], is_learnt = (Rank.DISPLACES, problem), True
        return is_learnt

    def _carriers(self, new: Sequence[Member]) -> Iterator[str]:
        """Yield the distributions that hold variants of these, and go with them."""
        for chosen in filter(None, map(self._search.variants.get, new)):
            yield from map(
                normalize, store.carriers(chosen.base.project.package, self._before.environment.site)
            )

    @cached_property
    def _limits_of_members(self) -> list[Limit]:
        overridden = self._search.sources.overrides
        return [limit for limit in limits.of_members(self._before) if limit.name not in overridden]

    def _may_depend_on_framework(self, member: Member) -> bool:
        return self._search.is_asked(member.name) or bool(self._search.pins(member))

    def _is_judged(self, member: Member, after: World) -> bool:
        search, examined = self._search, self._search.goal.examined
        if member in search.variants or (member.must_be_built and member.is_planned):
            return False
        if member.stands_in_for:
            return examined != frozenset()
        if examined is not None:
            return member.name in examined and not self._is_vouched_for(member)
        if member.name in after.recorded_parts or member.is_skipped:
            return False
        if search.is_asked(member.name) or (member.is_planned and member.may_be_placeholder):
            return True
        if member.state is not State.INSTALLED:
            return not is_nvidias(member.name) and not (member.is_pure and after.is_environment)
        package, present = member.needs(), map(frameworks.get, after.target.importable)
        if package is None or not any(is_for(package, framework, after) for framework in present):
            return False
        return is_extension(package, after)

    def _is_vouched_for(self, member: Member) -> bool:
        """A pin on one series is enough for a rough answer, unless a GPU is at stake."""
        return not self._before.platform.gpus and any(
            pin.series for pin in self._search.pins(member).values()
        )

    def _judge(self, members: Sequence[Member], solution: Solution, after: World) -> bool:
        wheels = self._search.sources.wheels
        planned = [member for member in members if member.is_planned and not member.stands_in_for]
        try:
            wheels.fetch(member for member in planned if member.reader is wheels)
        except DownloadLimitError:
            if not any(map(self._lessons.was_passed_over, planned)):  # Such a one may stay unread.
                raise
        is_learnt = False
        for member in members:
            specifier = combined(demand.requirement for demand in solution.demands[member.name])
            if self.judging.learn(member, after, specifier):
                is_learnt = True
            elif member.is_planned:
                for lack in rule.problems(self.judging.verdicts.get(member)):
                    if Fact.NO_SUPPLIER in lack.facts:
                        self._warn(
                            member.name,
                            Finding.warning(lack.kind, f"{member.title}: {lack.headline}", lack.remedy),
                        )
        return is_learnt

    def _compare_files(self, members: Sequence[Member], after: World) -> bool:
        findings = self._files.findings(members, after)
        for finding in findings:
            if finding.is_error:
                self._lessons.out[after.members[finding.subject]] = finding._replace(detail=finding.headline)
            else:
                self.warnings.append(finding)
        return any(finding.is_error for finding in findings)

    def _judge_the_rest(self, new: Sequence[Member], judged: Sequence[Member], after: World) -> bool:
        """Learn of each member that stays, and that has a problem which it did not have before."""
        if self._search.goal.examined is not None:
            return False
        is_learnt = False
        for member, changed in self._affected(new, judged, after):
            verdict = self.judging.verdict(member, after)
            if verdict is None or not rule.problems(verdict):
                continue
            known = {problem.kind for problem in rule.problems(self.judging.verdict(member, self._before))}
            if harm := [problem for problem in rule.problems(verdict) if problem.kind not in known]:
                self._prevent(harm[0], member, verdict, changed)
                is_learnt = True
        return is_learnt

    def _prevent(self, harm: Finding, member: Member, verdict: Verdict, changed: Member) -> None:
        """Keep to the bounds that its binaries imply, else let it change too, else refuse what `changed`."""
        lessons, is_bounded = self._lessons, False
        for bound in map(Requirement, verdict.implied if Fact.IMPLIED in harm.facts else ()):
            limit = Limit(member.title, bound.name, bound.specifier, member.name)
            if limit not in lessons.limits[limit.name]:
                lessons.limits[limit.name].append(limit)
                is_bounded = True
        if is_bounded:
            return
        if self._search.is_mending and member.name not in lessons.freed:
            lessons.freed.append(member.name)
        else:
            lessons.out[changed] = Finding.error(harm.kind, f"it would break {member.title}: {harm.headline}")

    def _affected(
        self, new: Sequence[Member], judged: Sequence[Member], after: World
    ) -> Iterator[tuple[Member, Member]]:
        """Yield each member that stays and may be affected, with the new member that affects it."""
        beneath_all = [member for member in new if member.stands_in_for or member.name in TIED]
        replacing = {member.name: member for member in new if member.name in self._before.members}
        if not (beneath_all or replacing):
            return
        settled = {member.name for member in (*new, *judged, *after.stand_ins.values())}
        settled |= after.recorded_parts | self._search.freed_parts
        for name, member in after.members.items():
            if name in settled:
                continue
            causes = beneath_all or list(
                filter(None, map(replacing.get, map(required_name, member.requires)))
            )
            package = member.needs() if causes and member.state is State.INSTALLED else None
            if causes and (package is None or is_extension(package, after)):
                yield member, causes[0]

    def _warn(self, name: str, warning: Finding) -> None:
        self.warnings.append(warning.about(name))
