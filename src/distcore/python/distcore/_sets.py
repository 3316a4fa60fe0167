"""Process sets: the subsets of the job's ranks that a collective can be limited to."""

from __future__ import annotations

import operator
from collections.abc import Iterable

from distcore._core import ArgumentError


class ProcessSet:
    """Some ranks of the job. Pass it to ``add_process_set`` or ``init`` before any collective."""

    def __init__(self, ranks_or_comm: Iterable[int]) -> None:
        try:
            self.ranks = sorted(operator.index(rank) for rank in ranks_or_comm)
        except TypeError:
            raise ArgumentError(f"a process set is made of a list of ranks, not {ranks_or_comm!r}") from None
        self.process_set_id: int | None = None
        # This process's place among `ranks`, if the set has been added and it is a member.
        self._place: int | None = None

    def size(self) -> int | None:
        """The number of its ranks, or None if it has not been added."""
        if self.process_set_id is None:
            return None
        require_job()
        return len(self.ranks)

    def rank(self) -> int | None:
        """This process's number within it, or None if it has not been added."""
        if self.process_set_id is None:
            return None
        return place_in(self)

    def included(self) -> bool:
        """Whether this process is one of its ranks."""
        return place_in(global_process_set) in self.ranks

    def __repr__(self) -> str:
        return f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks})"


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0
# By id. Kept in Python, and not asked of the core, so that torch.compile can trace rank() and size().
added: dict[int, ProcessSet] = {}


def require_job() -> None:
    if global_process_set._place is None:
        raise ArgumentError("distcore is not initialized; call init() first")


def id_of(process_set: object) -> int:
    """The id of a set that has been added."""
    if not isinstance(process_set, ProcessSet):
        raise ArgumentError(f"process_set must be a ProcessSet, not {process_set!r}")
    if process_set.process_set_id is None:
        raise ArgumentError(f"{process_set} has not been added, or has been removed; call add_process_set()")
    return process_set.process_set_id


def place_in(process_set: ProcessSet) -> int:
    if process_set._place is None:
        require_job()
        raise ArgumentError(f"rank {global_process_set._place} is not a member of {process_set}")
    return process_set._place


def with_id(number: int) -> ProcessSet:
    if number not in added:
        require_job()
        raise ArgumentError(f"process set {number} has been removed")
    return added[number]


def remember(process_set: ProcessSet, number: int, job_rank: int) -> None:
    added[number] = process_set
    process_set.process_set_id = number
    if job_rank in process_set.ranks:
        process_set._place = process_set.ranks.index(job_rank)


def forget(number: int) -> None:
    process_set = added.pop(number)
    process_set._place = None
    if process_set is not global_process_set:
        process_set.process_set_id = None
