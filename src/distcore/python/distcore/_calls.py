"""Reading the arguments of a collective, in the same way for every framework."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from distcore import _absent, _core, _sets
from distcore._core import ReduceOp
from distcore._sets import ProcessSet


class Call(NamedTuple):
    """Which collective is being called, and among whom."""

    kind: int
    name: str
    set_id: int

    def size(self) -> int:
        return len(_sets.with_id(self.set_id).ranks)

    def place(self) -> int:
        """This rank's number among those that take part."""
        return _sets.place_in(_sets.with_id(self.set_id))

    def of_kind(self, kind: int) -> Call:
        return Call(kind, self.name, self.set_id)

    def named(self, name: str) -> Call:
        return Call(self.kind, name, self.set_id)

    def refuse(self, reason: str) -> NoReturn:
        """Fail through the core, so that the other ranks do not wait for this one."""
        _core.run(_core.Request(kind=self.kind, set=self.set_id, refusal=reason.encode(errors="replace")))
        raise AssertionError("the core ran a request that was refused")


def begin(kind: int, name: str | None, process_set: ProcessSet) -> Call:
    """A rank that is not in the set fails alone, since the members are not waiting for it."""
    set_id = _sets.id_of(process_set)
    _sets.place_in(process_set)
    return Call(kind, name or "", set_id)


def reduction(call: Call, op: object, average: object = None) -> ReduceOp:
    """Read Horovod's pair of arguments: ``op``, and the older ``average``."""
    if average is not None:
        if op is not None:
            call.refuse("pass op or average, not both")
        if isinstance(average, ReduceOp) or average is _absent.Adasum:
            # The second positional argument is `average`, where allreduce(t, Sum) must not be "true".
            return reduction(call, average)
        return ReduceOp.Average if average else ReduceOp.Sum
    if op is None:
        return ReduceOp.Average
    if op is _absent.Adasum:
        call.refuse(_absent.NO_ADASUM)
    if not isinstance(op, ReduceOp):
        call.refuse(f"op must be one of {', '.join(ReduceOp.__members__)}, not {op!r}")
    return op


class Scaling(NamedTuple):
    """A reduction, with the factors that come before and after it."""

    op: ReduceOp
    before: float
    after: float

    def is_plain(self) -> bool:
        return self.before == 1 and self.after == 1

    def sums_in_float64(self, call: Call, dtype: str) -> bool:
        """Return whether this is a scaled average of integers, which may be rounded only once, at the end.

        The adapter then adds them as float64, in which the sum cannot wrap, and divides as it scales.
        """
        if self.is_plain():
            return False
        if "bool" in dtype:
            call.refuse("a scale factor needs a tensor of numbers, not of bools")
        return "int" in dtype and self.op is ReduceOp.Average


def root(call: Call, root_rank: Any) -> int:
    """``root_rank`` as a C int, which would otherwise wrap round to some valid rank."""
    if not hasattr(root_rank, "__index__") or abs(operator.index(root_rank)) >= 2**31:
        call.refuse(f"root_rank must be a rank, not {root_rank!r}")
    return operator.index(root_rank)


def split_sizes(call: Call, splits: Any) -> list[int]:
    """The ``splits`` of an alltoall, from any sequence or array of integers."""
    try:
        rows = splits.tolist() if hasattr(splits, "tolist") else splits
        sizes = [operator.index(size) for size in rows]
    except TypeError:
        sizes = []
    if not sizes or max(map(abs, sizes)) >= 2**63:
        call.refuse("splits must be a sequence of integers, one for each rank")
    return sizes


def labelled(tensors: Iterable[Any], name: str | None) -> list[tuple[str, Any]]:
    """Name a group whose tensors travel apart, so that ranks whose groups differ in length disagree."""
    group = list(tensors)
    return [(f"{name or 'group'} (tensor {at} of {len(group)})", tensor) for at, tensor in enumerate(group)]
