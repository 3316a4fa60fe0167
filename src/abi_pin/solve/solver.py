"""The solver: choose by metadata, examine the world that this would make, learn, and choose again.

It ends only with a plan after which no member has a problem that it did not have before, and in which
every requirement of or on a new member holds. So no command can offer what another would refuse.
"""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement

from abi_pin.core import frameworks, log
from abi_pin.core.problems import Fact, Verb
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.requirements import admits
from abi_pin.model.goal import Goal, Prefer, Request
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Plan, Unmet, Why
from abi_pin.model.world import World
from abi_pin.solve import failures
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.description import Description
from abi_pin.solve.lessons import excluded
from abi_pin.solve.provider import Conflict, Provider, Solution
from abi_pin.solve.requests import prepared
from abi_pin.solve.review import Review
from abi_pin.solve.search import Search
from abi_pin.solve.sources import Sources


def solve(world: World, goal: Goal, sources: Sources) -> Plan:
    goal = goal._replace(wanted=[prepared(request, world, goal, sources) for request in goal.wanted])
    world = world.tied_to([request.name for request in goal.wanted])
    plan = _Solver(Search(world, goal, sources)).plan()
    if goal.prefer is Prefer.NEWEST and goal.frees:
        return _newest(plan, world, goal, sources)
    added = [build for build in plan.new_frameworks if build.name not in world.members]
    if not added or goal.examined is not None or goal.frees:
        return plan
    # With the new frameworks held, the packages are chosen just as they will be once those are installed.
    holding = Search(world.with_members(added), goal._replace(adds_frameworks=False), sources)
    final = _Solver(holding).plan()
    passed_over = {build.name: plan.rejected.get(build.name, ()) for build in added}
    return final._replace(rejected={**final.rejected, **passed_over})


def _newest(plan: Plan, world: World, goal: Goal, sources: Sources) -> Plan:
    """A package's newest release may pull the framework down to its own, so a later one is asked for."""
    for build in (build for build in plan.new_frameworks if not plan.unmet and build.name in world.members):
        floor = Requirement(f"{build.name}>{nearest_version(build.version).public}")
        wanted = []
        for request in goal.wanted:
            if request.name == build.name:
                floor.specifier &= request.requirement.specifier
            wanted.append(request._replace(requirement=floor) if request.name == build.name else request)
        later = solve(world, goal._replace(wanted=wanted), sources)
        return plan if later.unmet else later
    return plan


class _Solver:
    def __init__(self, search: Search) -> None:
        self._search, self._world, self._lessons = search, search.world, search.lessons
        self._candidates = Candidates(search)
        self._provider, self._review = Provider(self._candidates), Review(self._candidates)

    def plan(self) -> Plan:
        kept, unmet, wanted = [], [], []
        for request in self._search.goal.wanted:
            match self._without_search(request):
                case Change() as change:
                    kept.append(change)
                case Unmet() as refusal:
                    unmet.append(refusal)
                case None:
                    wanted.append(request)
        rest = self._searched(wanted)
        rejected = {name: list(refusals.values()) for name, refusals in self._lessons.rejected.items()}
        plan = Plan(
            [*kept, *rest.changes], [*unmet, *rest.unmet], {**rejected, **rest.rejected}, rest.remarks
        )
        for change in plan.changes:
            log.debug("decided on %s: %s, since %s", change.name, change.verb, change.reason)
        for name, why, reason, *_ in plan.unmet:
            log.debug("decided on %s: %s, since %s", name, why.name, reason)
        return plan

    def _searched(self, wanted: Sequence[Request]) -> Plan:
        """A request that has no candidate at all does not keep the others from an answer."""
        if not (wanted or self._search.only):
            return Plan()
        try:
            solution = self._settle(wanted)
        except Conflict as conflict:
            unmet = failures.explain(conflict, wanted, self._candidates)
        else:
            return Description(solution, self._after(solution), self._candidates, self._review).plan()
        failed = {row.name for row in unmet}
        others = [request for request in wanted if request.name not in failed]
        is_final = len(others) == len(wanted) or unmet[0].why is Why.CONFLICT
        rest = Plan() if is_final else self._searched(others)
        return rest._replace(unmet=[*unmet, *rest.unmet])

    def _settle(self, wanted: Sequence[Request]) -> Solution:
        search = self._search
        builds = [Requirement(name) for name, member in search.only.items() if member.stands_in_for]
        roots = search.open([*(request.requirement for request in wanted), *builds, *search.to_be_tried])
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
            if search.is_as_installer or not self._review.learn(solution, self._after(solution)):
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
        is_this_one = abi.origin != "pip" or name == abi.distribution or name in self._world.members
        if not (framework.is_never_installed or is_this_one):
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
        """A part of a framework that is replaced goes, unless something still requires it."""
        orphans = self._search.freed_parts - solution.members.keys()
        if orphans:
            staying = self._world.members.keys() - self._search.freed_parts - solution.members.keys()
            others = map(self._world.members.__getitem__, staying)
            used = self._world.required_by(
                others, lambda requirement: not frameworks.never_installed(requirement.name)
            )
            orphans -= {member.name for member in used}
        return self._world.with_members(solution.members.values(), orphans)


def as_requirement(member: Member) -> Requirement:
    return Requirement(f"{member.name}[{','.join(sorted(member.extras))}]")
