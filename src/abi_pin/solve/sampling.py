"""Not downloading every release, when they keep failing for one reason."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from abi_pin.core.problems import Kind
from abi_pin.examine.judge import Verdict
from abi_pin.formats.package_kinds import cuda_majors
from abi_pin.model.member import Member

_PATIENCE = 3
"""How many releases must fail alike before any is passed over."""


class Fault(NamedTuple):
    """Why a wheel does not fit, in terms that other releases can share."""

    kind: Kind
    lacking: frozenset[str] = frozenset()
    built_for: frozenset[str] = frozenset()
    cuda: frozenset[int] = frozenset()
    """Where it is for another CUDA: the major versions that its requirements name."""

    @classmethod
    def of(cls, verdict: Verdict, requires: Iterable[str]) -> Fault:
        lacking = frozenset(name for reason in verdict.reasons if reason.is_error for name in reason.lacking)
        built_for = frozenset(series for row in verdict.binaries for series in row.built_for)
        cuda = cuda_majors(requires) if verdict.kind is Kind.CUDA_MISMATCH else frozenset()
        return cls(verdict.kind, lacking or verdict.lacking, built_for, cuda)

    def is_like(self, other: Fault) -> bool:
        """One release may be too new and another too old, and then what fits lies between them."""
        if self.kind is not other.kind:
            return False
        if self.lacking or other.lacking:
            return not self.lacking.isdisjoint(other.lacking) and self.cuda == other.cuda
        return self.built_for == other.built_for


def walk(
    failed: Member,
    older: Iterator[Member],
    examine: Callable[[Member], Fault | None],
    pass_over: Callable[[Member, Member], None],
    is_free: Callable[[Member], bool],
) -> None:
    """Examine the `older` wheels until one fits.

    In a streak the steps double. Where one lands on the same fault, `pass_over` is given each wheel in
    between, with the one that it is taken to be like. Where it does not, the stretch is halved.
    No step goes past a wheel that `is_free` to examine, so a second walk follows the first one's track.
    """
    wheels = [failed]
    at, streak, step = 0, 1, 1
    different: int | None = None
    while fault := examine(wheels[at]):
        if different is not None:
            step = max((different - at) // 2, 1)
        wheels += itertools.islice(older, max(at + step + 1 - len(wheels), 0))
        ahead = min(at + step, len(wheels) - 1)
        if ahead == at:
            return
        ahead = next((position for position in range(at + 1, ahead) if is_free(wheels[position])), ahead)
        found = examine(wheels[ahead])
        if found and found.is_like(fault):
            for wheel in wheels[at + 1 : ahead]:
                pass_over(wheel, wheels[at])
            at, streak = ahead, streak + 1
            step = step * 2 if streak >= _PATIENCE else 1
        elif ahead > at + 1:
            different = ahead
        else:
            at, streak, step, different = ahead, 1, 1, None
