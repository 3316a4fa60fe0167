"""When an optimizer's gradients are combined: as a backward pass ends, or at the latest in the step.

A rank cannot know how many passes the others run, or which optimizers their passes reach. So at the end
of a pass, in ``synchronize()`` and before a step, the ranks meet and say where they are and what is due.
Every rank draws the same conclusion from those reports: they all combine, or they all raise.
"""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from distcore import _job
from distcore._core import DistcoreError, ReduceOp
from distcore._objects import allgather_object
from distcore._sets import ProcessSet
from distcore.torch import _backward
from distcore.torch._reducer import Reducer

_END_OF_PASS = "the end of a backward pass"
_SYNCHRONIZE = "synchronize()"
_UNEVEN = (
    "If the ranks run different numbers of backward passes, call optimizer.synchronize() on every rank "
    "after its last one. Put a pass that is for one rank alone inside optimizer.no_sync()"
)
_TOO_LATE = (
    "the gradients were clipped, unscaled or changed before the ranks had combined them, since the last "
    "backward pass was inside no_sync(), short of backward_passes_per_step, or run by compiled autograd. "
    "Call optimizer.synchronize() on every rank before that change, or after it if it is meant for each "
    "rank's own gradients"
)

_trackers: weakref.WeakSet[Tracker] = weakref.WeakSet()
# The ranks of a set know an optimizer by the order in which they made it.
_numbers: defaultdict[ProcessSet, Iterator[int]] = defaultdict(itertools.count)
# By a parameter's id. Of the optimizers that share it, the one that was used last sends its gradient.
_owners: weakref.WeakValueDictionary[int, Tracker] = weakref.WeakValueDictionary()


class _Stamp(NamedTuple):
    """What distcore last saw of a gradient. It lies on the tensor, so it goes when that is dropped."""

    combined: bool
    version: int | None


def _stamp(gradient: Tensor, combined: bool) -> None:
    gradient._distcore = combined, gradient._version


def _stamp_of(gradient: Tensor | None) -> _Stamp:
    return _Stamp(*getattr(gradient, "_distcore", (False, None)))


class Tracker:
    """Follows the backward passes that reach one optimizer's parameters."""

    def __init__(self, reducer: Reducer, passes_per_step: int) -> None:
        self.reducer, self.process_set = reducer, reducer.process_set
        self.passes_per_step = passes_per_step
        self.paused = False
        self.number = next(_numbers[self.process_set])
        self._parameters: list[Tensor] = []
        self._hooked_before: set[Tensor] = set()
        self._hooked_after: set[Tensor] = set()
        self._earlier_sums: dict[Tensor, Tensor] = {}
        self._looked_in = -1
        self.start_again()
        _trackers.add(self)

    def start_again(self) -> None:
        """Forget the passes so far, since their gradients have been used or cleared."""
        # Whether the pass that is running has reached a parameter, and one that this tracker owns.
        self._reached = self._reached_own = False
        # The passes since the gradients were last combined, and whether that is all there is.
        self._passes, self._combined = 0, False
        self._combined_late = False

    def claim(self, parameters: list[Tensor]) -> None:
        """Take charge of ``parameters``, from any other optimizer that has them too."""
        self._parameters = parameters
        # Hooks are most of what this class costs, and only these two cases need a second one.
        looks_before = self.passes_per_step > 1 or self.reducer.op is ReduceOp.Sum
        for parameter in parameters:
            if _owners.get(id(parameter)) is not self:
                _owners[id(parameter)] = self
            if parameter not in self._hooked_after:
                self._hooked_after.add(parameter)
                _backward.hook(parameter, self, Tracker._after_gradient, after=True)
            if looks_before and parameter not in self._hooked_before:
                self._hooked_before.add(parameter)
                _backward.hook(parameter, self, Tracker._before_gradient, after=False)

    def _has_peers(self) -> bool:
        joined = _job.is_initialized() and self.process_set.process_set_id is not None
        return joined and len(self.process_set.ranks) > 1 and self.process_set.included()

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def _before_gradient(self, parameter: Tensor) -> None:
        """This runs for ``torch.autograd.grad`` too, so it must leave the gradients alone."""
        # Once for each pass. One that raised never ended, so only torch can tell that this is another.
        if self._passes and self._looked_in != torch._C._current_graph_task_id():
            self._looked_in = torch._C._current_graph_task_id()
            kept = any(_stamp_of(gradient).version == gradient._version for gradient in self._gradients())
            if not kept:  # The model's zero_grad() was called.
                self._passes = 0
        is_ours_to_sum = self.reducer.op is ReduceOp.Sum and _owners.get(id(parameter)) is self
        if is_ours_to_sum and _stamp_of(parameter.grad).combined and self._has_peers():
            self._earlier_sums[parameter] = parameter.grad.detach().clone()
        else:
            self._earlier_sums.pop(parameter, None)

    def _after_gradient(self, parameter: Tensor) -> None:
        if parameter.grad is None or not self._has_peers():
            return
        if self._earlier_sums and parameter in self._earlier_sums:
            # Every rank holds that sum, so each keeps only its share of it for the next.
            excess = 1 - 1 / len(self.process_set.ranks)
            with torch.no_grad():  # A sparse tensor shares nothing with what detach() gives.
                parameter.grad.sub_(self._earlier_sums.pop(parameter), alpha=excess)
        _stamp(parameter.grad, combined=False)
        self._reached, self._combined = True, False
        self._reached_own |= _owners.get(id(parameter)) is self
        _backward.call_at_end(_end_pass)

    def end_pass(self) -> bool:
        """Count the pass that has ended, and return whether the gradients are now due to be combined."""
        self._passes += self._reached
        due = self._reached_own and not self.paused and self._passes >= self.passes_per_step
        self._reached = self._reached_own = False
        return due

    def combine(self) -> None:
        with torch.no_grad():
            if self.reducer.op is ReduceOp.Sum:
                for gradient in self._gradients():
                    # With no pass since the step, the program has written this rank's own gradients.
                    if self._combined or (self._passes and _stamp_of(gradient).combined):
                        gradient.div_(len(self.process_set.ranks))
            self.reducer.reduce(self._parameters)
        for gradient in self._gradients():
            _stamp(gradient, combined=True)
        self._passes, self._combined = 0, True

    def _due(self) -> list[int]:
        done = self._combined and all(_stamp_of(gradient).combined for gradient in self._gradients())
        return [] if done else [self.number]

    def _changes(self, thorough: bool) -> str:
        """Sum up what the program has done to the combined gradients, for the ranks to compare."""
        gradients = self._gradients()
        # A change through .data leaves the version alone.
        changed = [each for each in gradients if thorough or _stamp_of(each).version != each._version]
        if not changed:
            return str(len(gradients))
        with torch.no_grad():
            norms = torch._foreach_norm([each._values() if each.is_sparse else each for each in changed])
            return f"{len(gradients)} {torch.stack([norm.to(norms[0].device) for norm in norms]).tolist()}"

    def _meet_at(self, place: str, too_late: bool = False, thorough: bool = False) -> list[_Report]:
        due = self._due()
        reports = _meet(self.process_set, place, due, too_late, "" if due else self._changes(thorough))
        settled = all(report.place == place and not report.due for report in reports)
        if settled and len({report.changes for report in reports}) > 1:
            self.combine()  # Otherwise the ranks' weights would come apart.
        return reports

    def synchronize(self) -> None:
        """Join in the passes that other ranks still run, and then combine what is left."""
        place = f"{_SYNCHRONIZE} of optimizer {self.number}"
        while self.process_set.included():
            if all(report.place == place for report in self._meet_at(place, thorough=True)):
                return

    def _changed_uncombined(self) -> bool:
        # Compiled autograd runs the hooks, but never tells of the end of its pass.
        for gradient in self._gradients() if self._passes or self._reached else []:
            stamp = _stamp_of(gradient)
            if not stamp.combined and stamp.version not in (None, gradient._version):
                return True
        return False

    def prepare(self, step: str, found_inf: Tensor | None = None) -> None:
        """See that every rank is at this ``step``, and combine what is left.

        ``found_inf`` is GradScaler's verdict, on which a fused optimizer is about to act.
        """
        if not self.process_set.included():
            return
        too_late = self._changed_uncombined()
        if self._combined_late and found_inf is not None and not found_inf:
            # An earlier unscale_() has judged this rank's gradients alone, and another's may have overflowed.
            too_late = not all(gradient.isfinite().all() for gradient in self._gradients())
        reports = self._meet_at(f"{step} of optimizer {self.number}", too_late)
        self._combined_late = any(report.due for report in reports)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _end_pass() -> None:
    due = defaultdict(list)
    for tracker in list(_trackers):
        if tracker.end_pass():
            due[tracker.process_set].append(tracker.number)
    for process_set in sorted(due, key=lambda process_set: process_set.ranks):
        _meet(process_set, _END_OF_PASS, due[process_set])


class _Report(NamedTuple):
    place: str
    due: list[int]
    # An optimizer that the program has dropped may be collected on one rank before another.
    alive: list[int]
    too_late: bool
    changes: str


def _meet(
    process_set: ProcessSet, place: str, due: list[int], too_late: bool = False, changes: str = ""
) -> list[_Report]:
    """Combine the gradients that are due on any rank, and return each rank's report."""
    trackers = {tracker.number: tracker for tracker in _trackers if tracker.process_set is process_set}
    # A rank that is in some other collective shows this name in its error, and so the cure.
    name = f"a meeting over gradients. {_UNEVEN}"
    reports = allgather_object(_Report(place, due, list(trackers), too_late, changes), name, process_set)
    _check_places(process_set, [report.place for report in reports])
    if any(report.too_late for report in reports):
        raise DistcoreError(_TOO_LATE)
    due_anywhere = set().union(*(report.due for report in reports))
    for number in sorted(due_anywhere.intersection(*(report.alive for report in reports))):
        trackers[number].combine()
    return reports


def _check_places(process_set: ProcessSet, places: list[str]) -> None:
    """Only a rank in ``synchronize()`` may wait for another's pass. One at its step may have clipped."""
    rank_at = dict(zip(places, process_set.ranks, strict=True))
    if any(place.startswith(_SYNCHRONIZE) for place in rank_at):
        rank_at.pop(_END_OF_PASS, None)
    if len(rank_at) > 1:
        found = ", but ".join(f"rank {rank} is at {place}" for place, rank in rank_at.items())
        raise DistcoreError(f"the ranks disagree: {found}. {_UNEVEN}")
