"""When the requirements cannot all hold: which one of them to relax."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from packaging.requirements import Requirement

from abi_pin.core.environment import normalize
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.resolve.resolution import Relaxation
from abi_pin.resolve.solver import ConflictError, Solver

_MOST_TRIES = 6


def relaxations(
    wanted: Sequence[Requirement], suspects: Collection[str], new_solver: Callable[[], Solver]
) -> list[Relaxation]:
    """Each is enough by itself. `suspects` are the packages in the conflict, which are tried first."""
    ordered = sorted(wanted, key=lambda each: normalize(each.name) not in suspects)
    found = []
    for requirement in [each for each in ordered if each.specifier][:_MOST_TRIES]:
        name = normalize(requirement.name)
        loosened = Requirement(f"{name}[{','.join(requirement.extras)}]")
        others = [loosened if each is requirement else each for each in wanted]
        if chosen := _versions(others, {name, *suspects}, new_solver()):
            found.append(Relaxation(str(requirement), chosen.get(name)))
    if found or len(wanted) < 2:
        return found
    for requirement in ordered[:_MOST_TRIES]:
        if _versions([each for each in wanted if each is not requirement], suspects, new_solver()):
            found.append(Relaxation(str(requirement), None))
    return found


def _versions(wanted: Sequence[Requirement], judged: Collection[str], solver: Solver) -> dict[str, str]:
    try:
        return {name: str(each.version) for name, each in solver.solve_roughly(wanted, judged).items()}
    except (ConflictError, DownloadLimitError):
        return {}
