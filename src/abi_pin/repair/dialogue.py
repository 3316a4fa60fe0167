"""Examine, propose, ask, and repair."""

from __future__ import annotations

from contextlib import ExitStack

from abi_pin.core.environment import Environment
from abi_pin.core.problems import Fact
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.doctor.result import DoctorResult
from abi_pin.repair.repairing import Agrees, Examine, Repair
from abi_pin.resolve.context import Context, Options
from abi_pin.transaction import lock, recovery


def repair(
    environment: Environment,
    examine: Examine,
    agrees: Agrees,
    options: Options,
    progress: Progress,
) -> DoctorResult:
    # Before planning, since another install changes the plan.
    with lock.exclusively(environment, progress), ExitStack() as cleanup:
        target = Target(environment.reread())
        found, restored = examine(target), None
        if cut_off := recovery.unfinished(environment):
            # What is half-installed may be whole again afterwards, so this is a plan of its own.
            restored = found.with_problems(target, cut_off)
            if not agrees(restored):
                return found.with_problems(target, cut_off, *found.problems)._replace(plan=restored.plan)
            recovery.restore(environment, progress)
            found = examine(Target(environment.reread()))
        current, misfits = environment.reread(), found._replace(problems=(), choices=())
        if unfit := [each for each in found.problems if Fact.OF_FRAMEWORK in each.facts]:
            # No release of any package fits such a GPU, and the other problems can still be repaired.
            current.machine = current.machine._replace(gpus=None, driver=None)
            misfits = found._replace(problems=tuple(unfit))
            found = examine(Target(current))._replace(assumptions=found.assumptions)
        if found.problems:
            context = Context(
                current, options._replace(is_repair=True, chooses_frameworks=False), cleanup, progress
            )
            repairing = Repair(found, examine, context)
            found = repairing.proposal()
            if any(row.action != "manual" for row in found.plan) and agrees(found):
                found = repairing.apply(agrees)
        found = found._replace(
            problems=(*misfits.problems, *found.problems), choices=(*misfits.choices, *found.choices)
        )
        if restored is None:
            return found
        plan = (*restored.plan, *(found.plan if found.applied else ()))
        repaired = (*restored.problems, *found.repaired)
        return found._replace(plan=plan, applied=True, repaired=repaired)
