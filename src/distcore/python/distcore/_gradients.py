"""What every framework's gradients and distributed optimizer have in common."""

from __future__ import annotations

from typing import Any

from distcore import _absent, _core
from distcore._core import ALLGATHER, ALLREDUCE, BROADCAST, REDUCESCATTER, ReduceOp
from distcore._sets import ProcessSet

_like_horovod = False


def read_setting() -> None:
    global _like_horovod
    _like_horovod = _core.setting("DISTCORE_HOROVOD_GRADIENTS", "0", "1") == "1"


def label() -> str:
    """How a backward collective's name begins, so that ranks that differ in the setting disagree."""
    return "Horovod's gradient" if _like_horovod else "gradient"


def repeats_reduction(kind: int) -> bool:
    """Whether the gradient is the same collective again, as Horovod's is even for Min, Max and Product."""
    return _like_horovod and kind == ALLREDUCE


def factor(kind: int, size: int) -> float:
    """What the gradient of the sum of all ranks' losses is multiplied by."""
    if _like_horovod and kind in (ALLGATHER, BROADCAST):
        return 1 / size
    if _like_horovod and kind == REDUCESCATTER:
        return size
    return 1


def check_options(op: object, predivide: float, process_set: object, passes: int = 1) -> None:
    """Check the arguments that every framework's distributed optimizer takes."""
    if op is _absent.Adasum:
        raise _core.ArgumentError(_absent.NO_ADASUM)
    if op not in (ReduceOp.Average, ReduceOp.Sum):
        raise ValueError(f"gradients are combined by op=Average or op=Sum, not {op!r}")
    if predivide <= 0 or (predivide != 1 and op is not ReduceOp.Average):
        raise ValueError("gradient_predivide_factor must be positive, and needs op=Average")
    if not isinstance(process_set, ProcessSet):
        raise ValueError(f"process_set must be a ProcessSet, not {process_set!r}")
    if passes < 1:
        raise ValueError("backward_passes_per_step must be at least 1")


def check_groups(num_groups: object, groups: Any, parameter_type: Any) -> None:
    """Groups ask that gradients be sent together, which all of them always are. So they are only checked."""
    if not isinstance(num_groups, int) or num_groups < 0:
        raise ValueError(f"num_groups must be a count, not {num_groups!r}")
    if groups is None or (isinstance(groups, int) and groups >= 0):
        return
    if not isinstance(groups, list) or not all(isinstance(group, list | tuple) for group in groups):
        raise ValueError("groups must be a count, or a list of lists of parameters")
    seen = set()
    for group in groups:
        for parameter in group:
            if not isinstance(parameter, parameter_type):
                raise ValueError(f"groups must hold parameters, not {type(parameter).__name__}")
            if id(parameter) in seen:
                raise ValueError("a parameter is in groups more than once")
            seen.add(id(parameter))
