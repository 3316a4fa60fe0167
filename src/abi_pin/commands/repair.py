"""`doctor --fix`: examine, propose one plan, ask, and carry it out as one transaction."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress

from abi_pin.apply.application import apply
from abi_pin.apply.trials import Trials
from abi_pin.apply.verification import FailedRelease, FailedTrial, ImportTest, require_no_new
from abi_pin.commands.choosing import Choosing
from abi_pin.commands.doctor_result import DoctorResult, PlanRow, outline
from abi_pin.commands.next_steps import NextSteps
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Fact, Finding, Kind, Verb
from abi_pin.examine import worlds
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.formats.requirements import required_name
from abi_pin.formats.uv_project import UvProject
from abi_pin.model.plan import Plan, Unmet, Why
from abi_pin.model.world import World
from abi_pin.solve import advice, mending
from abi_pin.solve.plain_steps import needs_verdicts
from abi_pin.solve.skews import Cures
from abi_pin.spell.speller import Speller, in_turn
from abi_pin.transaction import lock, recovery

Examine = Callable[[World], DoctorResult]
Agrees = Callable[[DoctorResult], bool]
_OF_THE_LOCK = (Verb.REMOVE, Verb.REPLACE, Verb.BUILD)


def repair(environment: Environment, examine: Examine, agrees: Agrees, choosing: Choosing) -> DoctorResult:
    # Before planning, since another install changes the plan.
    with lock.exclusively(environment, choosing.progress), ExitStack() as cleanup:
        world = worlds.installed(environment.reread())
        found, restored = examine(world), None
        if cut_off := recovery.unfinished(environment):
            # What is half-installed may be whole again afterwards, so this is a plan of its own.
            restored = found.with_problems(world, cut_off)
            if not agrees(restored):
                return found.with_problems(world, cut_off, *found.problems)._replace(plan=restored.plan)
            recovery.restore(environment, choosing.progress)
            world = worlds.installed(environment.reread())
            found = examine(world)
        if found.problems:
            found = _Repair(world, examine, agrees, choosing, cleanup).of(found)
        if restored is None:
            return found
        plan = (*restored.plan, *(found.plan if found.applied else ()))
        return found._replace(plan=plan, applied=True, repaired=(*restored.problems, *found.repaired))


class _Repair:
    def __init__(
        self, world: World, examine: Examine, agrees: Agrees, choosing: Choosing, cleanup: ExitStack
    ) -> None:
        self._world, self._examine, self._agrees, self._choosing = world, examine, agrees, choosing
        self._goal = choosing.goal._replace(adds_frameworks=False)
        self._sources = choosing.sources(world.environment, cleanup)
        self._sources.require_supported(installs=True)
        project = UvProject.of(world.environment)
        self._project, self._locked = project, project.read_lock().locked() if project else {}
        self._problems: list[Finding] = []
        """All that have been seen. A broken framework hides those of its extensions."""
        self._shown: set[str] = set()
        self._given_up: dict[str, Unmet] = {}
        self._unavailable: list[Unmet] = []
        """What needs no verdict, and cannot be had."""
        self._frameworks = _frameworks_of(world)

    def of(self, found: DoctorResult) -> DoctorResult:
        misfits = [problem for problem in found.problems if Fact.OF_FRAMEWORK in problem.facts]
        if not misfits:
            return self._mended(found)
        # No release of any package fits such a GPU, and the other problems can still be repaired.
        real, environment = self._world, copy.copy(self._world.environment)
        environment.platform = environment.platform._replace(gpus=None, driver=None)
        self._world = worlds.installed(environment)
        rest = self._mended(self._examine(self._world))
        now = worlds.installed(real.environment.reread())
        command = self._solved_choice(now, rest.problems)
        choices = [choice._replace(fix=command or choice.fix) for choice in found.choices]
        return rest._replace(
            problems=(*misfits, *rest.problems),
            assumptions=found.assumptions,
            choices=(*choices, *rest.choices),
        )

    def _mended(self, found: DoctorResult) -> DoctorResult:
        self._first = self._after = found
        self._problems = list(found.problems)
        self._trials = Trials(self._world, self._sources, self._can_be_had)
        has_others = any(problem.is_curable and not problem.skew for problem in found.problems)
        for problem in found.problems:  # What files show may be its cause. If not, it comes up afterwards.
            if problem.skew and (problem.skew.word or not has_others):
                self._trials.begin(problem)
        plan = self._plan(self._world, found.problems)
        proposal = self._described(found, plan, self._world)
        if not plan.moves or not self._agrees(proposal):
            return proposal
        self._shown = {change.name for change in plan.moves}
        self._goal = self._goal._replace(is_for_install=True)
        done = self._applied()
        left = {(problem.subject, problem.kind) for problem in self._after.problems}
        repaired = tuple(problem for problem in found.problems if (problem.subject, problem.kind) not in left)
        returning = (remark for remark in done.remarks if remark.subject in done.removed)
        after = self._after._replace(warnings=(*self._after.warnings, *returning))
        now = worlds.installed(self._world.environment.reread())
        return self._described(after, done, now)._replace(applied=bool(done.moves), repaired=repaired)

    def _applied(self) -> Plan:
        """A package of which no release works or builds is left as it is, and the others are repaired."""
        test = ImportTest(self._choosing.import_timeout, self._sources.progress)
        while (plan := self._replan(self._world, Plan())).moves:
            try:
                world, sources = self._world, self._sources
                return apply(plan, world, sources, self._replan, test, self._require_no_harm, self._trials)
            except FailedRelease as failure:
                is_to_be_replaced = any(failure.name in problem.remedy_packages for problem in self._problems)
                if failure.name in self._given_up or not is_to_be_replaced:
                    raise
                fix = (
                    NextSteps(self._world, self._sources).older(failure.name, failure.version)
                    if failure.tried
                    else None
                )
                self._given_up[failure.name] = Unmet(failure.name, Why.OTHER, str(failure), fix=fix)
            except AbiPinError as error:
                name = error.unbuilt
                cures = [name in problem.remedy_packages for problem in self._problems if problem.is_curable]
                if name in self._given_up or not any(cures) or all(cures):
                    raise
                self._sources.progress(str(error))
                self._given_up[name] = Unmet(name, Why.OTHER, str(error), fix=error.fix)
        return plan

    def _can_be_had(self, problem: Finding) -> bool:
        plan = mending.mend(self._world, [problem], self._goal, self._sources, self._choosing.channels)
        # The user's own packages do not go back by a major version for the sake of a guess, or to an sdist.
        users = self._world.users_of(problem.remedy_packages) - problem.remedy_packages
        moved = (
            change for change in plan.moves if change.name in users and change.version and change.replaces
        )
        is_drastic = any(
            numbers(change.version or "")[:1] < numbers(change.replaces or "")[:1] for change in moved
        )
        is_built = any(change.name in users and change.verb is Verb.BUILD for change in plan.moves)
        return bool(plan.moves) and not (plan.unmet or is_drastic or is_built)

    def _replan(self, world: World, done: Plan) -> Plan:
        """Whenever it names a package that the user has not seen, they are asked again."""
        if done.moves:
            found = self._examine(world)
            plan = self._following(done, found.problems, world)
            # What a framework requires needs no further question.
            named = {change.name for change in plan.moves if not change.is_first}
        else:
            found, plan = self._first, self._plan(world, self._first.problems)
            named = {change.name for change in plan.moves}
        if not (named <= self._shown or self._agrees(self._described(found, plan, world))):
            return plan._replace(changes=())
        self._shown |= named
        return plan

    def _following(self, done: Plan, problems: Sequence[Finding], world: World) -> Plan:
        """Return the plan for what is left once the first changes are `done`."""
        if any(map(mending.blocks_verdicts, self._problems)):
            self._problems += [problem for problem in problems if not mending.is_of_framework(problem)]
        removed = {change.name for change in done.moves if change.verb is Verb.REMOVE}
        begun = [
            problem
            for problem in self._problems
            if mending.is_exchange(problem) and problem.remedy_packages & removed
        ]
        plan = self._plan(world, [*map(_second_half, begun), *filter(self._may_follow, problems)])
        for unmet in plan.unmet:
            if any(unmet.name in exchange.remedy_packages for exchange in begun):
                raise AbiPinError(f"nothing was changed, since {unmet.name} could not be installed")
        return plan._replace(unmet=[*self._unavailable, *plan.unmet])

    def _may_follow(self, problem: Finding) -> bool:
        """A damaged framework may prove to lack what it requires. Nothing more goes."""
        if all(map(needs_verdicts, problem.remedy)):
            return True
        is_new = all(problem.remedy != first.remedy for first in self._first.problems)
        return (
            is_new
            and mending.blocks_verdicts(problem)
            and all(step.verb is Verb.INSTALL for step in problem.remedy)
        )

    def _plan(self, world: World, problems: Sequence[Finding]) -> Plan:
        open_ones = [
            problem
            for problem in problems
            if not problem.skew and problem.remedy_packages.isdisjoint(self._given_up)
        ]
        open_ones += self._trials.problems
        plan = mending.mend(world, open_ones, self._goal, self._sources, self._choosing.channels)
        if world is self._world:
            of_ground = {
                problem.subject for problem in problems if not all(map(needs_verdicts, problem.remedy))
            }
            self._unavailable = [unmet for unmet in plan.unmet if unmet.name in of_ground]
        return plan._replace(unmet=[*self._given_up.values(), *plan.unmet])

    def _require_no_harm(self, world: World) -> None:
        if replaced := self._frameworks - _frameworks_of(world):
            raise AbiPinError(f"nothing was changed, since the plan would have replaced {min(replaced)[0]}")
        after = self._examine(world)
        for problem in after.problems:
            if problem.skew and problem.skew.statement not in self._trials.lost:
                raise FailedTrial(problem)
        # The build that comes back lacked the system's libraries before, too.
        again = {
            step.package for known in self._problems for step in known.remedy if step.verb is Verb.REINSTALL
        }
        new = (
            problem
            for problem in after.problems
            if not (problem.subject in again and Fact.NO_SUPPLIER in problem.facts)
        )
        require_no_new((finding for finding in new if not finding.skew), self._problems)
        self._after = after

    def _described(self, found: DoctorResult, plan: Plan, world: World) -> DoctorResult:
        rows = list(map(PlanRow.of, plan.moves))
        changed = {change.name for change in plan.moves if change.verb in _OF_THE_LOCK}
        if self._project and not changed.isdisjoint(self._locked):
            rows.append(PlanRow.of_project(self._project.files))
        if (pixi := PixiProject.of(world.environment)) and any(
            change.verb in (*_OF_THE_LOCK, Verb.INSTALL) for change in plan.moves
        ):
            rows.append(PlanRow.of_project(pixi.files))
        rows += [row for row in outline(found.problems, world) if row.action == "manual"]
        steps, obstacles = NextSteps(world, self._sources), {}
        for unmet in plan.unmet:
            fix = steps.fix(unmet, plan.rejected.get(unmet.name, ()))
            obstacles[unmet.name] = _about(unmet, unmet.reason[:1].upper() + unmet.reason[1:], fix)
        choices = list(self._choices([unmet for unmet in plan.unmet if unmet.would_work_with], found, world))
        lost = [
            problem
            for problem in found.problems
            if problem.skew and problem.fix and problem.skew.statement in self._trials.lost
        ]
        supplied = [
            problem for problem in found.problems if problem.supplier and problem.subject in obstacles
        ]
        obstacles |= {finding.subject: self._in_vain(finding) for finding in lost}
        choices += filter(None, (self._choice_for(finding, world) for finding in (*lost, *supplied)))
        return found._replace(plan=tuple(rows), obstacles=tuple(obstacles.values()), choices=tuple(choices))

    def _in_vain(self, problem: Finding) -> Finding:
        tried = [" with ".join(bounds.values()) for bounds in self._trials.lost[problem.skew.statement].tried]
        detail = f"These were tried, and undone: {'; '.join(tried)}"
        detail = detail if tried else "No release that may help can be installed beside the rest"
        return Finding.error(Kind.EXCLUDED, detail).about(problem.subject)

    def _choice_for(self, problem: Finding, world: World) -> Finding | None:
        """The release that has what is lacking may be the framework's, or one that the framework excludes."""
        bound = advice.later_supplier(problem, world, self._sources) if problem.supplier else None
        if problem.skew:
            bound = next(Cures(problem.skew, world, self._sources).of_provider())
            if any(bound in bounds.values() for bounds in self._trials.lost[problem.skew.statement].tried):
                return None
        parts = {part.name for framework in frameworks.every() for part in world.parts_of(framework)}
        command = None
        if bound and required_name(bound) in parts and not frameworks.never_installed(required_name(bound)):
            command = Speller(world.target).pin(bound)
        elif bound and problem.skew:
            command = in_turn(
                self._solved_choice(world, [self._trials.asking(problem, [bound])]), problem.fix
            )
        choice = Finding.error(Kind.EXCLUDED, f"What it lacks is in {bound}")
        return choice._replace(fix=command).about(problem.subject) if command else None

    def _choices(self, unmet: Sequence[Unmet], found: DoctorResult, world: World) -> Iterator[Finding]:
        solved = self._solved_choice(world, found.problems) if unmet else None
        for failure in unmet:
            if command := solved or NextSteps(world, self._sources).unsolved_choice(failure):
                yield _about(
                    failure, f"A release of it works with {' or '.join(failure.would_work_with)}", command
                )

    def _solved_choice(self, world: World, problems: Sequence[Finding]) -> str | None:
        steps = NextSteps(world, self._sources)
        if not any(map(steps.has_other_builds, world.target.imported_abis)):
            return None
        found = mending.choice(world, problems, self._goal, self._sources)
        return steps.choice(found) if found else None


def _second_half(exchange: Finding) -> Finding:
    return exchange._replace(remedy=tuple(filter(needs_verdicts, exchange.remedy)))


def _about(unmet: Unmet, detail: str, fix: str | None) -> Finding:
    return Finding.error(Kind.EXCLUDED, detail)._replace(fix=fix).about(unmet.name)


def _frameworks_of(world: World) -> set[tuple[str, str, str]]:
    """Return those that are whole enough to be read."""
    found = set()
    for framework in frameworks.every_never_installed():
        with suppress(ElfError):
            found |= {(abi.title, abi.label, abi.origin) for abi in world.target.abis(framework.name)}
    return found
