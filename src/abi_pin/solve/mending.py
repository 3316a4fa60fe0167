"""One plan for all the problems of a world, whether that is an environment or a lock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from abi_pin.core import frameworks, tools
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Fact, Finding, Kind, Step, Verb
from abi_pin.database.errors import DatabaseError
from abi_pin.model.goal import Goal, Request
from abi_pin.model.plan import Change, Plan, Unmet, Why
from abi_pin.model.world import World
from abi_pin.solve import advice, groundwork
from abi_pin.solve.groundwork import needs_verdicts
from abi_pin.solve.requests import read_requests
from abi_pin.solve.solver import as_requirement, solve
from abi_pin.solve.sources import Sources


def mend(
    world: World, problems: Sequence[Finding], goal: Goal, sources: Sources, channels: Sequence[str] = ()
) -> Plan:
    """Return a plan for as many problems as can be cured. `goal` says how, and wants nothing itself."""
    curable = [
        problem
        for problem in problems
        if problem.remedy and not any(step.is_manual for step in problem.remedy)
    ]
    for problem in problems:
        if Fact.SMOKE_TEST in problem.facts and (version := world.version_of(problem.subject)):
            sources.failed[problem.subject, version] = problem
    changes: dict[tuple[Verb, str, str], Change] = {}
    unmet, served = [], []
    for problem in {problem.remedy: problem for problem in curable}.values():
        try:
            own = groundwork.changes_for(problem.remedy, world, sources)
        except (groundwork.UnavailableError, InputError) as error:
            unmet.append(Unmet(problem.subject, Why.OTHER, str(error), fix=error.fix))
            continue
        changes |= {(change.verb, change.name, change.wanted): change for change in own}
        served.append(problem)
    removed = {
        change.name for change in changes.values() if change.verb is Verb.REMOVE and not change.by_conda
    }
    ground = Plan(
        [change for change in changes.values() if not (change.member and change.name in removed)], unmet
    )
    if world.is_environment and any(map(blocks_verdicts, problems)):
        later = (
            world.change_for(step) for problem in served for step in problem.remedy if needs_verdicts(step)
        )
        return ground._replace(changes=[*ground.changes, *dict.fromkeys(later)]) if ground.changes else ground
    plan = _as_many(world.after(ground), wanted_for(served, world, goal, sources, channels), goal, sources)
    # A package is not removed if the one that was to take its place cannot be had.
    lost = {row.name for row in plan.unmet}
    if void := [
        each for each in served if is_exchange(each) and any(step.package in lost for step in each.remedy)
    ]:
        rest = mend(world, [problem for problem in problems if problem not in void], goal, sources, channels)
        own_unmet = [
            row
            for row in plan.unmet
            if any(step.package == row.name for each in void for step in each.remedy)
        ]
        return rest._replace(unmet=[*rest.unmet, *own_unmet], rejected={**plan.rejected, **rest.rejected})
    return ground.then(plan)


def choice(
    world: World, problems: Sequence[Finding], goal: Goal, sources: Sources
) -> tuple[Plan, Goal] | None:
    """Return the plan that cures all of these with another build of a framework, and its goal."""
    own = [problem for problem in problems if not is_of_framework(problem) and not is_exchange(problem)]
    wanted = [request for request in wanted_for(own, world, goal, sources) if isinstance(request, Request)]
    for abi in world.target.imported_abis:
        framework = frameworks.get(abi.name)
        if abi.origin == "pip" and framework.is_never_installed and framework.is_recordable:
            for roots in dict.fromkeys((False, not world.is_environment)):
                asked = _by_roots(wanted, world) if roots else wanted
                if found := advice.with_another(framework, world, goal._replace(wanted=asked), sources):
                    return found
    return None


def wanted_for(
    problems: Sequence[Finding], world: World, goal: Goal, sources: Sources, channels: Sequence[str] = ()
) -> list[Request | Unmet]:
    """What is wrong with one package, such as a source folder that is no project, does not stop the rest."""
    steps: dict[Step, None] = {}
    for problem in problems:
        for step in filter(needs_verdicts, problem.remedy):
            steps[step] = None
            if step.verb is Verb.INSTALL and problem.subject in world.members:  # The framework must fit it.
                steps[Step(Verb.REPLACE, problem.subject, problem.subject)] = None
    wanted: dict[str, Request | Unmet] = {}
    for step in steps:
        try:
            request = _request(step, world, goal, sources, channels)
        except InputError as error:
            wanted[step.package] = Unmet(step.package, Why.OTHER, str(error), fix=error.fix)
            continue
        earlier = wanted.setdefault(request.name, request)
        if isinstance(earlier, Request):
            earlier.requirement.specifier &= request.requirement.specifier
    return list(wanted.values())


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
    if problem.remedy and not any(step.is_manual for step in problem.remedy):
        return not all(map(needs_verdicts, problem.remedy))
    return bool(problem.lacking) or problem.kind is Kind.NOT_BUILT


def _request(step: Step, world: World, goal: Goal, sources: Sources, channels: Sequence[str]) -> Request:
    (request,) = read_requests(
        [step.wanted], world.environment, sources.cleanup, sources.progress, to_ship=goal.is_for_install
    )
    if request.folder:  # A folder's name is only a guess at its project's, and here that is known.
        request = request._replace(requirement=Requirement(step.package))
    elif step.package in world.members:
        request.requirement.extras |= world.members[step.package].extras
    own = [*channels, tools.channel_for([step.package], world.environment)] if step.by_conda else []
    return request._replace(channels=own, is_repair=True)


def _as_many(world: World, rows: Sequence[Request | Unmet], goal: Goal, sources: Sources) -> Plan:
    """Return a plan for all of them if that can be, and else for as many as can be, the earlier first."""
    wanted = [row for row in rows if isinstance(row, Request)]
    unmet = [row for row in rows if isinstance(row, Unmet)]
    for attempt in _attempts(wanted, world):
        plan = _try(world, attempt, goal, sources)
        if not plan.unmet:
            return plan._replace(unmet=unmet)
    # A framework that is to be added comes with the first package, which it must fit.
    taken = [request for request in wanted if frameworks.never_installed(request.name)]
    solved, rejected = Plan(), dict(plan.rejected)
    for request in (request for request in wanted if request not in taken):
        trial = (
            plan
            if wanted == [*taken, request] and world.is_environment
            else _try(world, [*taken, request], goal, sources)
        )
        if trial.unmet:
            unmet.append(
                next((row for row in trial.unmet if row.name == request.name), trial.unmet[0])._replace(
                    name=request.name
                )
            )
            rejected[request.name] = trial.rejected.get(request.name, ())
        else:
            taken, solved = [*taken, request], trial
    return solved._replace(unmet=unmet, rejected={**rejected, **solved.rejected})


def _attempts(wanted: list[Request], world: World) -> Iterator[list[Request]]:
    yield wanted
    if (roots := _by_roots(wanted, world)) != wanted:
        yield roots


def _by_roots(wanted: Sequence[Request], world: World) -> list[Request]:
    """In a lock, a package that only others require goes away if their other releases do without it."""
    direct = {
        name: member
        for name, member in world.members.items()
        if member.locked is None or member.locked.is_direct
    }
    found = {
        request.name: request
        for request in wanted
        if request.name in direct or request.name not in world.members
    }
    indirect = {request.name for request in wanted} - found.keys()
    for name, member in direct.items() if indirect else ():
        if any(other.name in indirect for other in world.required_by([member])):
            found.setdefault(name, Request(as_requirement(member), is_repair=True))
    return list(found.values())


def _try(world: World, wanted: Sequence[Request], goal: Goal, sources: Sources) -> Plan:
    try:
        return solve(world, goal._replace(wanted=wanted), sources) if wanted else Plan()
    except DatabaseError:
        raise
    except InputError as error:
        return Plan(unmet=[Unmet(wanted[-1].name, Why.OTHER, str(error), fix=error.fix)])
