"""The solver: choose by metadata, examine the world that this would make, learn, and choose again.

It ends only with a plan after which no member has a problem that it did not have before, and in which
every requirement of or on a new member holds. So no command can offer what another would refuse.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks, log
from abi_pin.core.problems import Fact, Finding, Kind, Verb
from abi_pin.examine import arrivals
from abi_pin.examine.judge import Verdict, gpu_fit
from abi_pin.formats.package_kinds import TIED
from abi_pin.formats.requirements import admits
from abi_pin.model.goal import Goal, Request
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Plan, Unmet, Why
from abi_pin.model.world import World
from abi_pin.solve import built_wheels, failures
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.lessons import excluded, title_of
from abi_pin.solve.provider import Conflict, Provider, Solution
from abi_pin.solve.requests import prepared
from abi_pin.solve.scrutiny import Scrutiny
from abi_pin.solve.search import Search, combined
from abi_pin.solve.sources import Sources


def solve(world: World, goal: Goal, sources: Sources) -> Plan:
    goal = goal._replace(wanted=[prepared(request, world, goal, sources) for request in goal.wanted])
    solver = _Solver(Search(world, goal, sources))
    plan = solver.plan()
    if not solver.added or goal.examined is not None:
        return plan
    # With the new frameworks held, the packages are chosen just as they will be once those are installed.
    final = _Solver(
        Search(world.with_members(solver.added), goal._replace(adds_frameworks=False), sources)
    ).plan()
    passed_over = {build.name: plan.rejected.get(build.name, ()) for build in solver.added}
    return final._replace(rejected={**final.rejected, **passed_over})


class _Solver:
    def __init__(self, search: Search) -> None:
        self._search, self._world, self._lessons = search, search.world, search.lessons
        self._candidates = Candidates(search)
        self._provider, self._scrutiny = Provider(self._candidates), Scrutiny(self._candidates)
        self.added: list[Member] = []
        """The builds that it chose of frameworks that were absent."""

    def plan(self) -> Plan:
        decided = {
            request.name: row
            for request in self._search.goal.wanted
            if (row := self._without_search(request))
        }
        wanted = [request for request in self._search.goal.wanted if request.name not in decided]
        kept = [row for row in decided.values() if isinstance(row, Change)]
        unmet = [row for row in decided.values() if isinstance(row, Unmet)]
        plan = Plan()
        while wanted or self._search.only:
            try:
                plan = self._described(self._settle(wanted))
                break
            except Conflict as conflict:
                failed = failures.explain(conflict, wanted, self._candidates)
            unmet += failed
            names = {row.name for row in failed}
            if names.isdisjoint(request.name for request in wanted) or failed[0].why is Why.CONFLICT:
                break
            wanted = [request for request in wanted if request.name not in names]
        for change in (change for change in (*kept, *plan.changes) if change.name in self._search.requests):
            log.debug("decided on %s: %s, since %s", change.name, change.verb, change.reason)
        for name, why, reason, *_ in unmet:
            log.debug("decided on %s: %s, since %s", name, why.name, reason)
        rejected = {name: list(refusals.values()) for name, refusals in self._lessons.rejected.items()}
        return plan._replace(
            changes=[*kept, *plan.changes], unmet=unmet, rejected={**rejected, **plan.rejected}
        )

    def _settle(self, wanted: Sequence[Request]) -> Solution:
        search = self._search
        builds = [Requirement(name) for name, member in search.only.items() if member.stands_in_for]
        roots = search.open([*(request.requirement for request in wanted), *builds])
        self._candidates.look_ahead(roots)
        while True:
            freed = [self._world.members[name] for name in self._lessons.freed]
            self._lessons.exhausted.clear()
            try:
                solution = self._provider.solve([*roots, *(as_requirement(member) for member in freed)])
            except Conflict:
                if self._lessons.open_reserve():
                    continue
                raise
            if search.is_as_installer or not self._scrutiny.learn(solution, self._after(solution)):
                return solution

    def _without_search(self, request: Request) -> Change | Unmet | None:
        """Decide on a framework that is held, and make a source folder its own only candidate."""
        search, name = self._search, request.name
        if request.folder:
            if not search.goal.may_build:
                return Unmet(name, Why.OTHER, "it must be built, and --no-build forbids that")
            search.only[name] = Member(name, "", State.PLANNED, source=request.folder)
            return None
        abi, framework = search.held(name), frameworks.of_distribution(name)
        if abi is None or framework is None:
            return None
        # Another MPI or NCCL than the installed one is a package that would overwrite it.
        if not (
            framework.is_never_installed
            or abi.origin != "pip"
            or name in (abi.distribution, *self._world.members)
        ):
            return None
        build = self._world.stand_ins.get(framework)
        if admits(request.requirement, abi.version):
            is_yet_to_come = build is not None and build.state is not State.LOCKED
            kept = Change(
                Verb.KEEP, name, abi.version, reason=f"{abi.distribution} is installed", label=abi.label
            )
            return None if is_yet_to_come else kept
        if build:
            return Unmet(name, Why.OTHER, f"--against names {abi.title}, not {request.requirement}")
        self._lessons.reject(name, abi.title, excluded(f"it is not {request.requirement}", Fact.NONE))
        return Unmet(
            name, Why.FRAMEWORK_IS_HELD, f"{abi.title} is installed, and abi-pin never changes a framework"
        )

    def _after(self, solution: Solution) -> World:
        return self._world.with_members(solution.members.values(), self._orphans(solution))

    def _orphans(self, solution: Solution) -> set[str]:
        """Return the parts of a framework that is replaced, which nothing requires afterwards."""
        freed = (each for each in map(frameworks.get, self._search.goal.frees) if each.is_never_installed)
        parts = {part.name for framework in freed for part in self._world.parts_of(framework)}
        others = [
            each
            for each in self._world.members.values()
            if each.name not in parts and each.name not in solution.members
        ]
        used = (
            self._world.required_by(others, lambda each: not frameworks.never_installed(each.name))
            if parts
            else []
        )
        return parts - solution.members.keys() - {member.name for member in used}

    def _described(self, solution: Solution) -> Plan:
        search, after = self._search, self._after(solution)
        first = self._first(solution, after)
        changes = [
            self._change(member, solution, after)._replace(is_first=member.name in first)
            for member in solution.members.values()
        ]
        changes += [
            Change(Verb.REMOVE, name, replaces=self._world.version_of(name))
            for name in sorted(self._orphans(solution))
        ]
        plan = Plan(changes)
        if search.is_as_installer:
            return plan
        for member in solution.members.values():
            framework = self._candidates.open_framework(member.name)
            if framework and framework.name not in search.goal.frees:
                self.added.append(member)
        remarks = [*self._scrutiny.warnings, *arrivals.cautions(plan, self._world), *self._remarks(solution)]
        rejected = {name: self._passed_over(member, solution) for name, member in solution.members.items()}
        return plan._replace(rejected=rejected, remarks=list(dict.fromkeys(remarks)))

    def _change(self, member: Member, solution: Solution, after: World) -> Change:
        search, name = self._search, member.name
        present, verdict = self._world.members.get(name), self._scrutiny.judging.verdicts.get(member)
        stays = member.state in (State.INSTALLED, State.LOCKED) or (
            member.state is State.RECORDED and not member.file
        )
        change = Change(
            Verb.KEEP if stays else Verb.INSTALL,
            name,
            member.version or None,
            member,
            is_asked=search.is_asked(name),
        )
        if present and present != member and not stays:
            demands = (each for each in solution.demands[name] if each.by and each.by.name != name)
            cause = next((each for each in demands if not admits(each.requirement, present.version)), None)
            change = change._replace(verb=Verb.REPLACE, replaces=present.version, cause=cause)
        if chosen := search.variants.get(member):
            verb = {"keep": Verb.KEEP, "build": Verb.BUILD}.get(
                chosen.action, Verb.REPLACE if present else Verb.INSTALL
            )
            return change._replace(verb=verb, reason=chosen.reason, label=chosen.label, variants=chosen)
        if member.stands_in_for:
            record = None if member.has_borrowed_record else member.record
            reason = "it is the newest build that fits the other packages"
            reason += " and this machine" if member.record else ""
            return change._replace(reason=reason, label=record.label if record else None, is_delicate=True)
        own_label = next((abi.label for abi in after.target.imported_abis), None)
        if member.must_be_built and not stays:
            reason = (
                "no wheel fits"
                if member.file
                else "it is a source folder"
                if change.is_asked
                else "it is required from its sources"
            )
            return change._replace(verb=Verb.BUILD, reason=reason, label=own_label)
        change = change._replace(
            reason="it is installed" if stays else "it is required", by_conda=member.conda is not None
        )
        if member in search.bases:
            return change._replace(verb=Verb.BUILD, reason="no build in the channels fits", label=own_label)
        has_failed = any(
            other.name == name for other in (*self._lessons.out, *self._lessons.demoted, *self._lessons.needs)
        )
        change = change._replace(is_delicate=has_failed or bool(verdict and verdict.frameworks))
        if verdict is None or not (change.is_asked or verdict.frameworks):
            return change
        is_built_here = (
            member.file and built_wheels.holds(member.file.path) and not search.sources.is_restricted(name)
        )
        reason = (
            "it was built here, against this very build"
            if is_built_here
            else f"{verdict.verdict}: {verdict.summary}"
        )
        return change._replace(reason=reason, label=_label(member, verdict, after))

    def _first(self, solution: Solution, after: World) -> set[str]:
        """Return what must be installed before the rest is certain: a framework, and conda's packages."""
        new = [member for member in solution.members.values() if member.state is State.PLANNED]
        # A new MPI may call for one more variant.
        is_beneath = frameworks.of_distribution if self._search.variants else frameworks.never_installed
        builds = [member for member in new if is_beneath(member.name) and member not in self._search.variants]
        first = {member.name for member in (*builds, *after.required_by(builds))}
        return first.union(TIED if builds else (), (member.name for member in new if member.conda))

    def _remarks(self, solution: Solution) -> Iterator[Finding]:
        for member in solution.members.values():
            verdict = self._scrutiny.judging.verdicts.get(member)
            if member.state is State.PLANNED and not member.stands_in_for:
                yield from filter(None, [self._candidates.releases(member.name).cautions.get(member)])
            if verdict and member.stands_in_for:
                told = (
                    each
                    for each in verdict.reasons
                    if each.kind in (Kind.ASSUMPTION, Kind.GPU_ARCH, Kind.DRIVER)
                )
                yield from (reason.about(member.name) for reason in told)
            elif verdict and any(row.gpu_architectures for row in verdict.binaries):
                yield from gpu_fit.assumed(self._world.platform)

    def _passed_over(self, chosen: Member, solution: Solution) -> list[Finding]:
        """Return why each better candidate of a package that was asked about is not the one."""
        name, request = chosen.name, self._search.requests.get(chosen.name)
        is_framework = self._candidates.open_framework(name) is not None
        conflicts = []
        specifier = combined(each.requirement for each in solution.demands[name] if each.by is None)
        extras = request.requirement.extras if request else ()
        for better in (
            self._candidates.matching(name, specifier or SpecifierSet(), extras)
            if request or is_framework
            else ()
        ):
            if better.version == chosen.version:
                break
            against = (
                each
                for each in solution.demands[name]
                if is_framework and not admits(each.requirement, better.version)
            )
            words = next(
                (failures.in_words(each, self._lessons) for each in against),
                "it conflicts with another requirement",
            )
            facts = Fact.UNEXAMINED | Fact.UNWANTED if is_framework else Fact.NONE
            conflicts.append(excluded(words, facts).about(title_of(better) if is_framework else better.title))
        refusals = dict(self._lessons.rejected[name])
        refusals.pop(title_of(chosen), None)
        if is_framework:  # Older builds were looked at only for the sake of other packages.
            newer = {
                each
                for version, files in self._candidates.listing(name).releases.items()
                if chosen.file and version > chosen.file.version
                for each in (f"{name} {version}", *(file.filename for file in files))
            }
            refusals = {title: refusal for title, refusal in refusals.items() if title in newer}
        return [*conflicts, *refusals.values()]


def as_requirement(member: Member) -> Requirement:
    return Requirement(f"{member.name}[{','.join(sorted(member.extras))}]")


def _label(member: Member, verdict: Verdict, world: World) -> str | None:
    """Return that of the package's own variant, else that of the framework that it links."""
    linked = (abi.label for abi in map(world.target.abi, verdict.frameworks) if abi)
    label, path = next(iter(verdict.variants), next(linked, None)), member.file.path if member.file else None
    if label and path and not verdict.variants and built_wheels.holds(path):
        return built_wheels.true_label(path, label)
    return label
