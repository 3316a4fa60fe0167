"""On Windows a plan is solved as anywhere, and the user types the command that carries it out."""

from __future__ import annotations

from collections.abc import Iterable

from abi_pin.commands.choosing import Choosing
from abi_pin.commands.doctor_result import DoctorResult, PlanRow
from abi_pin.commands.repair import repair
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.target import Target
from abi_pin.model.world import World
from abi_pin.spell.speller import Speller
from abi_pin.transaction.changes import ONLY_ON_LINUX


def command_for(rows: Iterable[PlanRow], environment: Environment) -> str | None:
    return Speller(Target(environment)).by_hand((row.action, row.package, row.version) for row in rows)


def refusal(command: str | None) -> InputError:
    return InputError(f"{ONLY_ON_LINUX}, so type the command yourself", command)


def with_commands(world: World, found: DoctorResult, choosing: Choosing) -> DoctorResult:
    """Return what was `found`, with the one command that cures its problems as the Fix of each."""
    environment = world.environment
    try:
        planned = repair(environment, lambda _: found, lambda _: False, choosing._replace(no_build=True))
    except AbiPinError as error:  # The report is worth having with no index too.
        choosing.progress(f"Warning: no release could be chosen: {error}")
        return found
    command, left = (
        command_for(planned.plan, environment),
        {obstacle.subject for obstacle in planned.obstacles},
    )
    problems = (
        problem._replace(fix=command)
        if command and problem.is_curable and problem.subject not in left
        else problem
        for problem in planned.problems
    )
    return planned._replace(problems=tuple(problems))
