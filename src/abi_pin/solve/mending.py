"""One plan for all the problems of a world, whether that is an environment or a lock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from abi_pin.core import frameworks
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Fact, Finding, Kind, Step, Verb
from abi_pin.database.errors import DatabaseError
from abi_pin.model.goal import Goal, Request
from abi_pin.model.plan import Change, Plan, Unmet, Why
from abi_pin.model.world import World
from abi_pin.solve import advice, plain_steps
from abi_pin.solve.plain_steps import needs_verdicts
from abi_pin.solve.requests import request_for
from abi_pin.solve.solver import as_requirement, solve
from abi_pin.solve.sources import Sources


def mend(
    world: World, problems: Sequence[Finding], goal: Goal, sources: Sources, channels: Sequence[str] = ()
) -> Plan:
    """Return a plan for as many problems as can be cured. `goal` says how, and wants nothing itself."""
    for problem in problems:
        if Fact.SMOKE_TEST in problem.facts and (version := world.version_of(problem.subject)):
            sources.failed[problem.subject, version] = problem
    first, served = _plain_changes(problems, world, sources)
    if world.is_environment and any(map(blocks_verdicts, problems)):
        return _with_outline(first, served, world)
    wanted, unreadable = _requests(served, world, goal, sources, channels)
    plan = _as_many(world.after(first), wanted, goal, sources)
    plan = plan._replace(unmet=[*unreadable, *plan.unmet])
    # A package is not removed if the one that was to take its place cannot be had.
    for unmet in plan.unmet:
        others = [
            problem
            for problem in problems
            if not (is_exchange(problem) and unmet.name in problem.remedy_packages)
        ]
        if len(others) < len(problems):
            rest = mend(world, others, goal, sources, channels)
            return rest._replace(unmet=[*rest.unmet, unmet], rejected={**plan.rejected, **rest.rejected})
    return first.then(plan)


def choice(world: World, problems: Sequence[Finding], goal: Goal, sources: Sources) -> Plan | None:
    """Return the plan that cures all of these with another build of a framework."""
    own = [problem for problem in problems if not is_of_framework(problem) and not is_exchange(problem)]
    wanted, _ = _requests(own, world, goal, sources)
    for abi in world.target.imported_abis:
        framework = frameworks.get(abi.name)
        if abi.origin != "pip" or not (framework.is_never_installed and framework.is_recordable):
            continue
        for attempt in _attempts(wanted, world):
            if found := advice.with_another(framework, world, goal._replace(wanted=attempt), sources):
                return found
    return None


def is_exchange(problem: Finding) -> bool:
    """Whether its remedy removes one package and brings another, so that neither may happen alone."""
    return any(map(needs_verdicts, problem.remedy)) and not all(map(needs_verdicts, problem.remedy))


def is_of_framework(problem: Finding) -> bool:
    return any(
        framework.is_imported and framework.is_named(problem.subject) for framework in frameworks.every()
    )


def blocks_verdicts(problem: Finding) -> bool:
    """Whether a framework does not load, so that nothing can be judged against it."""
    if not is_of_framework(problem):
        return False
    if problem.is_curable:
        return not all(map(needs_verdicts, problem.remedy))
    return bool(problem.lacking) or problem.kind is Kind.NOT_BUILT


def _plain_changes(problems: Sequence[Finding], world: World, sources: Sources) -> tuple[Plan, list[Finding]]:
    """Return the changes that need no verdict, and the problems whose remedies can be had so far."""
    changes: dict[tuple[Verb, str, str], Change] = {}
    unmet, served = [], []
    by_remedy = {problem.remedy: problem for problem in problems if problem.is_curable}
    for problem in by_remedy.values():
        try:
            for change in plain_steps.changes_for(problem.remedy, world, sources):
                changes[change.verb, change.name, change.wanted] = change
        except (plain_steps.UnavailableError, InputError) as error:
            unmet.append(Unmet(problem.subject, Why.OTHER, str(error), fix=error.fix))
        else:
            served.append(problem)
    removed = Plan(list(changes.values())).removed
    kept = [change for change in changes.values() if not (change.member and change.name in removed)]
    return Plan(kept, unmet), served


def _with_outline(first: Plan, problems: Sequence[Finding], world: World) -> Plan:
    """While a framework is broken, what fits it can only be named, and is chosen later."""
    if not first.changes:
        return first
    steps = dict.fromkeys(step for problem in problems for step in problem.remedy if needs_verdicts(step))
    return first._replace(changes=[*first.changes, *map(world.change_for, steps)])


def _requests(
    problems: Sequence[Finding], world: World, goal: Goal, sources: Sources, channels: Sequence[str] = ()
) -> tuple[list[Request], list[Unmet]]:
    """What is wrong with one package, such as a source folder that is no project, does not stop the rest."""
    steps: dict[Step, None] = {}
    for problem in problems:
        for step in filter(needs_verdicts, problem.remedy):
            steps[step] = None
            if step.verb is Verb.INSTALL and problem.subject in world.members:  # The framework must fit it.
                steps[Step(Verb.REPLACE, problem.subject, problem.subject)] = None
    wanted: dict[str, Request] = {}
    unreadable = []
    for step in steps:
        try:
            request = request_for(step, world, goal, sources, channels)
        except InputError as error:
            unreadable.append(Unmet(step.package, Why.OTHER, str(error), fix=error.fix))
        else:
            wanted.setdefault(request.name, request).requirement.specifier &= request.requirement.specifier
    return list(wanted.values()), unreadable


def _as_many(world: World, wanted: list[Request], goal: Goal, sources: Sources) -> Plan:
    """Return a plan for all of them if that can be, and else for as many as can be, the earlier first."""
    plans = []
    for attempt in _attempts(wanted, world):
        plans.append(_try(world, attempt, goal, sources))
        if not plans[-1].unmet and not any(change.address for change in plans[-1].changes):
            return plans[-1]
    if with_twin := next((plan for plan in plans if not plan.unmet), None):
        return with_twin
    # A framework that is to be added comes with the first package, which it must fit.
    taken = [request for request in wanted if frameworks.never_installed(request.name)]
    others = [request for request in wanted if request not in taken]
    if not others:
        return plans[0]._replace(changes=())
    solved, unmet, rejected = Plan(), [], dict(plans[0].rejected)
    for request in others:
        trial = plans[0] if wanted == [*taken, request] else _try(world, [*taken, request], goal, sources)
        if not trial.unmet:
            taken, solved = [*taken, request], trial
            continue
        own = {row.name: row for row in trial.unmet}.get(request.name, trial.unmet[0])
        unmet.append(own._replace(name=request.name))
        rejected[request.name] = trial.rejected.get(request.name, ())
    return solved._replace(unmet=unmet, rejected={**rejected, **solved.rejected})


def _attempts(wanted: list[Request], world: World) -> Iterator[list[Request]]:
    yield wanted
    if (roots := _by_roots(wanted, world)) != wanted:
        yield roots


def _by_roots(wanted: Sequence[Request], world: World) -> list[Request]:
    """In a lock, a package that only others require goes away if their other releases do without it."""
    indirect = {
        name for name, member in world.members.items() if member.locked and not member.locked.is_direct
    }
    found = {request.name: request for request in wanted if request.name not in indirect}
    at_fault = indirect.intersection(request.name for request in wanted)
    for name, member in world.members.items():
        if (
            at_fault
            and name not in indirect
            and any(required.name in at_fault for required in world.required_by([member]))
        ):
            found.setdefault(name, Request(as_requirement(member), is_repair=True))
    return list(found.values())


def _try(world: World, wanted: Sequence[Request], goal: Goal, sources: Sources) -> Plan:
    try:
        return solve(world, goal._replace(wanted=wanted), sources) if wanted else Plan()
    except DatabaseError:
        raise
    except InputError as error:
        return Plan(unmet=[Unmet(wanted[-1].name, Why.OTHER, str(error), fix=error.fix)])
