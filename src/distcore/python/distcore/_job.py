"""Joining and leaving the job, its process sets, and this process's place in it."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

from distcore import _absent, _calls, _core, _engines, _gradients, _launcher, _sets
from distcore._core import ArgumentError, DistcoreError
from distcore._objects import allgather_object
from distcore._sets import ProcessSet, global_process_set


class _Place(NamedTuple):
    local_rank: int = 0
    local_size: int = 1
    cross_rank: int = 0
    cross_size: int = 1


_engine = _engines.LOCAL
_place = _Place()
# No id is used twice, since a graph or a pending backward pass may still hold a removed set's.
_set_ids = itertools.count(1)


@atexit.register
def _fail_before_joining() -> None:
    """If an exception, such as a failed import, ends this rank early, the rest must not wait in init()."""
    raised = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if raised and "PMI_FD" in os.environ and _engine.mpi is None and "mpi4py.MPI" not in sys.modules:
        _launcher.announce(os.environ)


def init(comm: None = None, process_sets: Iterable[ProcessSet] | str | None = None) -> None:
    """Join the job that the launcher started; with no launcher, make a job of one process.

    Each of ``process_sets`` is then added. Horovod's ``"dynamic"`` is accepted, and changes nothing.
    """
    _absent.check_start(comm)
    if isinstance(process_sets, str):
        if process_sets.lower() != "dynamic":
            raise ArgumentError(f"process_sets must be a list of ProcessSet, not {process_sets!r}")
        process_sets = None
    if is_initialized():
        return
    _join()
    for process_set in process_sets or ():
        add_process_set(process_set)


def _join() -> None:
    global _engine
    choice = _core.setting("DISTCORE_ENGINE", "auto", "mpi", "gloo", "local")
    checking = _core.setting("DISTCORE_CHECK", "1", "0") == "1"
    _gradients.read_setting()
    launch = None if choice == "local" else _launcher.detect(os.environ)
    chosen = _engines.choose(choice, launch)
    _core.check(_core.library().dc_init(chosen.table, checking))
    _engine = chosen

    seen = _core.library().dc_size()
    if launch is not None and launch.size not in (None, seen):
        shutdown()
        if chosen.mpi is None:
            raise _engines.mismatch(launch, f"WORLD_SIZE is {seen}", "correct WORLD_SIZE")
        fix = "use the mpiexec that came with that MPI (with srun: --mpi=pmi2 or --mpi=pmix)"
        raise _engines.mismatch(launch, f"the MPI library ({chosen.label}) sees {seen}", fix)
    _find_place()
    if "mpi4py.MPI" in sys.modules:
        # mpi4py ends MPI before the core's own exit handler can tell the other ranks.
        atexit.register(shutdown)


def _find_place() -> None:
    global _place
    core = _core.library()
    global_process_set.ranks = list(range(core.dc_size()))
    _sets.remember(global_process_set, 0, core.dc_rank())
    mine = core.dc_local_rank()
    everyone = allgather_object(mine, "local ranks")
    _place = _Place(mine, core.dc_local_size(), everyone[: rank()].count(mine), everyone.count(mine))


def shutdown() -> None:
    """Leave the job. Every rank calls it, or none: exiting does the same."""
    _core.check(_core.library().dc_shutdown())
    for number in list(_sets.added):
        _sets.forget(number)


def is_initialized() -> bool:
    """Whether this process is between :func:`init` and :func:`shutdown`."""
    return 0 in _sets.added


def _agree_on(action: str, subject: object) -> None:
    subjects = allgather_object(subject, action)
    for other, theirs in enumerate(subjects):
        if theirs != subjects[0]:
            raise DistcoreError(
                f"the ranks disagree: rank 0 called {action}({subjects[0]}), "
                f"but rank {other} called {action}({theirs})"
            )


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """Make a set of ranks usable in collectives, and return it. Every rank calls it, member or not."""
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    ranks = process_set.ranks
    _agree_on("add_process_set", ranks)
    if not ranks or len(set(ranks)) < len(ranks) or ranks[0] < 0 or ranks[-1] >= size():
        raise ArgumentError(f"a process set needs distinct ranks from 0 to {size() - 1}, not {ranks}")
    for other in _sets.added.values():
        if other.ranks == ranks:
            raise ArgumentError(f"a process set with these ranks exists already: {other}")
    number = next(_set_ids)
    _core.check(_core.library().dc_add_set(number, (ctypes.c_int32 * len(ranks))(*ranks), len(ranks)))
    _sets.remember(process_set, number, rank())
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """Undo :func:`add_process_set`, on every rank. False for the global set, or one that is not added."""
    if isinstance(process_set, ProcessSet) and not process_set.process_set_id:
        return False
    number = _sets.id_of(process_set)
    _agree_on("remove_process_set", process_set.ranks)
    _core.check(_core.library().dc_remove_set(number))
    _sets.forget(number)
    return True


def rank() -> int:
    """This process's number, from 0."""
    return _sets.place_in(global_process_set)


def size() -> int:
    """The number of processes in the job."""
    _sets.require_job()
    return len(global_process_set.ranks)


def local_rank() -> int:
    """This process's number among those on its machine."""
    _sets.require_job()
    return _place.local_rank


def local_size() -> int:
    """The number of the job's processes on this machine."""
    _sets.require_job()
    return _place.local_size


def cross_rank() -> int:
    """This process's number among those that have its local rank, of which each machine has at most one."""
    _sets.require_job()
    return _place.cross_rank


def cross_size() -> int:
    """The number of machines that have a process with this local rank."""
    _sets.require_job()
    return _place.cross_size


def engine() -> str:
    """The label of the engine that moves host memory: ``local``, ``gloo``, or that of an MPI variant."""
    _sets.require_job()
    return _engine.label


def mpi_enabled() -> bool:
    """Whether the job runs on MPI."""
    return is_initialized() and _engine.mpi is not None


def gloo_enabled() -> bool:
    """Whether the job runs on torch.distributed's Gloo."""
    return is_initialized() and _engine.label == "gloo"


def mpi_threads_supported() -> bool:
    """Whether the job runs on an MPI that several threads may call at once."""
    _sets.require_job()
    return _engine.mpi is not None and bool(_engine.mpi.dc_mpi_threads_supported())


def barrier(process_set: ProcessSet = global_process_set) -> None:
    """Wait until every rank has called it."""
    call = _calls.begin(_core.BARRIER, None, process_set)
    _core.run(_core.Request(kind=call.kind, set=call.set_id))
