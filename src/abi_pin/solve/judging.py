"""Judging the members of a solution, and learning from each that does not fit."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import Framework
from abi_pin.core.problems import Fact, Finding, Kind, Severity
from abi_pin.database.errors import DatabaseError
from abi_pin.examine import rule
from abi_pin.examine.judge import Verdict, judge
from abi_pin.examine.members import verdict_on
from abi_pin.examine.requirements import excluding
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.package_kinds import TIED, cuda_majors
from abi_pin.formats.requirements import applicable, required_name
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.model.goal import Accept
from abi_pin.model.member import Member
from abi_pin.model.world import World
from abi_pin.solve import built_wheels, sampling
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.lessons import Rank, excluded, is_near_miss
from abi_pin.solve.sampling import Fault

_OF_THE_WHEEL_ALONE = (Kind.GPU_ARCH, Kind.DRIVER, Kind.PYTHON_ABI, Kind.NOT_BUILT)
"""No other build of a framework cures these."""


class Judging:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates, self._search, self._lessons = (
            candidates,
            candidates.search,
            candidates.search.lessons,
        )
        self.verdicts: dict[Member, Verdict] = {}
        """The last of each member that fitted."""
        self._compiled: dict[str, str] = {}
        self._faults: dict[tuple[Member, object], Fault | None] = {}

    def verdict(self, member: Member, world: World) -> Verdict | None:
        """A verdict rests on the frameworks, NumPy and jaxlib, and the member's own requirements."""
        is_asked, known = self._search.is_asked(member.name), self._search.sources.verdicts
        near = (*TIED, *map(required_name, member.requires))
        key = member, is_asked, world.target, tuple(map(world.version_of, near))
        if key not in known:
            known[key] = verdict_on(member, world, is_asked=is_asked)
        return known[key]

    def learn(self, member: Member, world: World, specifier: SpecifierSet) -> bool:
        """Return whether it does not fit. Older releases are then read until one does."""
        is_unread = self._lessons.was_passed_over(member)
        older = None if is_unread else self._older_than(member, specifier)
        try:
            verdict = self.verdict(member, world)
        except DownloadLimitError:
            if not is_unread:
                raise
            self._lessons.out[member] = excluded(
                "the download limit left it unread", Fact.UNEXAMINED | Fact.UNREAD
            )
            return True
        except InputError as error:
            self._damaged(member, error)
            return True
        has_lost_before = any(other.name == member.name and other != member for other in self._lessons.needs)
        if verdict is None or not self._learn_from(member, verdict, world):
            return False
        # One that only needs another build of the framework gets its chance, unless a newer one had that.
        if older and (has_lost_before or member in self._lessons.out or member in self._lessons.demoted):
            self._faults[member, world.target] = Fault.of(verdict, member.requires)
            examine = partial(self._fault, world)
            sampling.walk(
                member, self._worth_reading(older, world), examine, self._pass_over, self._is_at_hand
            )
        return True

    def _older_than(self, member: Member, specifier: SpecifierSet) -> Iterator[Member] | None:
        """Return the first choices that come after it, if it is one that has to be downloaded."""
        if not (member.is_planned and member.file) or member.file.path or member.stands_in_for:
            return None
        ranked = self._candidates.releases(member.name).ranked(specifier)
        first_choices = (other for rank, other in ranked if rank is Rank.FIRST)
        return first_choices if member in first_choices else None  # `in` consumes those up to it.

    def _is_at_hand(self, member: Member) -> bool:
        return member.file is not None and self._search.sources.wheels.is_at_hand(member.file)

    def _learn_from(self, member: Member, verdict: Verdict, world: World) -> bool:
        lessons = self._lessons
        if lessons.was_passed_over(member):
            del lessons.demoted[member]
        objections = self._objections(member, verdict)
        implied = [line for line in verdict.implied if line not in lessons.needs.get(member, ())]
        if not objections:
            self.verdicts[member] = verdict
            return False
        refusal = _refusal(verdict, objections)
        if implied and all(Fact.IMPLIED in objection.facts for objection in objections):
            lessons.needs[member] += implied
            if any(excluding(map(Requirement, implied), self._search.world)):
                lessons.demoted[member] = Rank.DISPLACES, refusal
        elif other := self._with_another_framework(member, verdict, world):
            if isinstance(other, Finding):
                self._refuse(member, other)
            else:
                lessons.needs[member].append(other)
        else:
            self._refuse(member, refusal)
        return True

    def _refuse(self, member: Member, refusal: Finding) -> None:
        if refusal.kind is Kind.NO_EVIDENCE and self._search.goal.accept is Accept.RATHER_PROVEN:
            self._lessons.demoted[member] = Rank.UNPROVEN, refusal
            return
        self._lessons.out[member] = refusal
        if refusal.is_error and Fact.OF_FRAMEWORK in refusal.facts and not member.stands_in_for:
            self._lessons.hopeless[member.name] = refusal

    def _objections(self, member: Member, verdict: Verdict) -> list[Finding]:
        search, problems = self._search, rule.problems(verdict)
        if member.stands_in_for:  # Its source has seen to the rest.
            # Until it is promising, the packages that it requires are not in the world.
            kinds = [Kind.SYSTEM_RUNTIME] if member in self._lessons.promising else []
            return [problem for problem in problems if Fact.IMPLIED in problem.facts or problem.kind in kinds]
        if later := self._compiled_after(member, verdict):
            return [Finding.error(Kind.NOT_BUILT, f"It has no binaries, so it is no stand-in for {later}")]
        if not search.is_asked(member.name) and not verdict.frameworks:
            # A dependency's other releases would lack the same library of the system's.
            problems = [problem for problem in problems if Fact.NO_SUPPLIER not in problem.facts]
        if problems or not rule.is_unproven(verdict) or self._may_be_unproven(member):
            return problems
        doubts = [
            reason for reason in verdict.reasons if reason.is_doubt and Fact.NO_SUPPLIER not in reason.facts
        ]
        return doubts or [Finding.doubt(Kind.NO_EVIDENCE, "Nothing shows which framework it was built for")]

    def _compiled_after(self, member: Member, verdict: Verdict) -> str | None:
        """A wheel may be tagged for a platform, and have been built without its extension."""
        if verdict.frameworks:
            self._compiled[member.name] = member.version
        later = self._compiled.get(member.name)
        is_empty = member.is_planned and member.file and not (verdict.binaries or member.is_pure)
        return (
            later if is_empty and later and nearest_version(later) > nearest_version(member.version) else None
        )

    def _may_be_unproven(self, member: Member) -> bool:
        """What is there already may stay without evidence, unless the user asks about it."""
        request, demoted = self._search.requests.get(member.name), self._lessons.demoted.get(member)
        if self._search.goal.accept is Accept.UNPROVEN or (demoted and demoted[0] is Rank.UNPROVEN):
            return True
        if not member.is_planned:
            return request is None or (request.is_repair and not self._search.goal.reproves)
        return bool(member.file and built_wheels.holds(member.file.path))

    def _with_another_framework(self, member: Member, verdict: Verdict, world: World) -> str | Finding | None:
        """Return its requirement on a framework that is open, if a build may fit. Else the nearest miss."""
        search = self._search
        linked = [
            framework for framework in map(frameworks.get, verdict.frameworks) if search.is_open(framework)
        ]
        for framework in linked:
            if framework not in world.stand_ins and search.name_of(framework) not in self._lessons.needs.get(
                member, ()
            ):
                return search.name_of(framework)
        varied = next(
            (
                framework
                for framework in (*linked, *world.stand_ins)
                if framework in world.stand_ins and search.is_open(framework)
            ),
            None,
        )
        if varied is None or verdict.kind in _OF_THE_WHEEL_ALONE or (package := member.needs()) is None:
            return None
        current, misfits, may_fit = world.stand_ins[varied], [], False
        refusals = {current.record: _refusal(verdict, self._objections(member, verdict))}
        for build in self._builds_for(member, varied):
            if build.record and build.record not in refusals:
                other = judge(package, world.with_members([build]), quick=True)
                if objections := [
                    objection
                    for objection in self._objections(member, other)
                    if Fact.IMPLIED not in objection.facts
                ]:
                    refusals[build.record] = _refusal(other, objections)
            if build == current or (build.record and build.record in refusals):
                misfits.append(build)
            elif current in misfits:  # The solver will come to this one next, so the rest can wait.
                may_fit = True
                break
            else:
                may_fit = True
        if may_fit:
            return current.name + ",".join(
                f"!={build.version}" for build in dict.fromkeys((current, *misfits))
            )
        return next(filter(is_near_miss, refusals.values()), None)

    def _builds_for(self, member: Member, framework: Framework) -> Iterator[Member]:
        """Yield those that the user and all that is known of `member` allow."""
        name = self._search.name_of(framework)
        request, pin = self._search.requests.get(name), self._search.pins(member).get(framework)
        specifier = request.requirement.specifier if request else SpecifierSet()
        for line in self._lessons.needs.get(member, ()):
            if required_name(line) == name:
                specifier &= Requirement(line).specifier
        builds = self._candidates.builds(framework).matching(specifier)
        return (build for build in builds if pin is None or pin.admits(build.version))

    def _worth_reading(self, older: Iterator[Member], world: World) -> Iterator[Member]:
        """Yield the wheels for this world's framework. One for the same CUDA as a failed one fails too."""
        for member in itertools.takewhile(lambda other: not other.must_be_built, older):
            abis = (
                (world.target.abi(framework.name), pin)
                for framework, pin in self._search.pins(member).items()
            )
            if not all(abi and pin.admits(abi.version) for abi, pin in abis):
                return
            cuda = cuda_majors(member.requires)
            alike = (
                other for (other, _), fault in self._faults.items() if fault and cuda and fault.cuda == cuda
            )
            like = next((other for other in alike if other.name == member.name), None)
            if like and member.file and not member.file.path:
                self._pass_over(member, like)
            else:
                yield member

    def _fault(self, world: World, member: Member) -> Fault | None:
        """Judge an older release in the newer one's place. What its requirements may cure is no fault."""
        key = member, world.target
        if key in self._faults:
            return self._faults[key]
        self._faults[key], trial = None, world.with_members([member])
        try:
            package = member.needs()
        except InputError as error:
            self._damaged(member, error)
            return self._faults.setdefault((member, None), Fault(Kind.NOT_BUILT))
        assert package is not None
        verdict = judge(package, trial)
        if _is_certain(verdict, member, trial) and self._learn_from(member, verdict, trial):
            self._faults[key] = Fault.of(verdict, member.requires)
        return self._faults[key]

    def _pass_over(self, member: Member, like: Member) -> None:
        lessons = self._lessons
        is_judged = member in lessons.out or member in lessons.demoted or member in lessons.needs
        if is_judged or (member.file and member.file.path):
            return
        refusal = (
            lessons.out.get(like)
            or lessons.demoted.get(like, (None, excluded("it needs another framework")))[1]
        )
        detail = f"it was not downloaded, and is taken to fail as {like.version} does: {refusal.detail}"
        lessons.demoted[member] = (
            Rank.UNREAD,
            Finding(Severity.DOUBT, refusal.kind, detail, facts=refusal.facts | Fact.UNEXAMINED),
        )

    def _damaged(self, member: Member, error: InputError) -> None:
        """A file of the user's own is bad input. They cannot mend somebody else's index."""
        if isinstance(error, DatabaseError) or member.file is None or member.file.path:
            raise error
        self._lessons.out[member] = Finding.error(Kind.NOT_BUILT, str(error))


def _is_certain(verdict: Verdict, member: Member, world: World) -> bool:
    """Whether it would stand once the member's own requirements were met."""
    may_be_supplied = Fact.IMPLIED in verdict.reasons[0].facts or any(
        row.missing_libraries for row in verdict.binaries
    )
    if not may_be_supplied or verdict.kind in (Kind.CXX11_ABI, Kind.FRAMEWORK_VERSION):
        return True
    stated = applicable(member.requires, world.platform)
    absent = {normalize(requirement.name) for requirement in stated} - world.members.keys()
    return all(map(frameworks.of_distribution, absent)) and not list(excluding(stated, world))


def _refusal(verdict: Verdict, objections: list[Finding]) -> Finding:
    first = objections[0]
    refusal = Finding(
        first.severity,
        first.kind,
        f"{verdict.verdict}: {first.headline}",
        facts=first.facts & Fact.OF_FRAMEWORK,
    )
    if all(Fact.NO_SUPPLIER in objection.facts for objection in objections):
        return refusal._replace(remedy=first.remedy, facts=Fact.NO_SUPPLIER)
    return refusal
