"""Choosing the engine that suits the launcher, and handing it to the core."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from typing import NamedTuple

from distcore import _core
from distcore._core import DistcoreError
from distcore._launcher import Launch
from distcore._loader import runtime

_RENDEZVOUS = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class Engine(NamedTuple):
    label: str
    # The address of its dc_engine. The core has the local one itself.
    table: int | None = None
    mpi: ctypes.CDLL | None = None


LOCAL = Engine("local")


def _table(loaded: runtime.Loaded) -> int:
    return ctypes.addressof(ctypes.c_int.in_dll(loaded.handle, "dc_engine_table"))


def mismatch(launch: Launch, found: str, fix: str) -> DistcoreError:
    return DistcoreError(
        f"world size mismatch: {launch.launcher} started {launch.size} processes "
        f"({launch.variable}={launch.size}), but {found}, so they would run as separate jobs. "
        f"Fix: {fix}; or set DISTCORE_ENGINE=local if separate jobs are what you want."
    )


def _mpi(launch: Launch | None) -> Engine:
    if launch is not None and launch.size != 1 and not launch.starts_mpi:
        fix = f"unset DISTCORE_ENGINE, or start the job with `mpiexec -n {launch.size}`"
        raise mismatch(launch, "MPI cannot find its peers through that launcher", fix)
    loaded = runtime.load(_core.PACKAGE, "mpi")
    return Engine(loaded.label, _table(loaded), loaded.handle)


def _gloo_problem() -> str | None:
    for name in _RENDEZVOUS:
        if not os.environ.get(name):
            return f"{name} is not set"
    rank, size = os.environ["RANK"], os.environ["WORLD_SIZE"]
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        return f"RANK={rank!r} is not a rank of WORLD_SIZE={size!r}"
    if importlib.util.find_spec("torch") is None:
        return "torch is not installed"
    import torch.distributed

    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        return "this torch was built without Gloo"
    return None


def _gloo(launch: Launch | None) -> Engine:
    problem = _gloo_problem()
    if problem is None:
        from distcore import _gloo

        return Engine("gloo", ctypes.addressof(_gloo.table))
    found = f"torch.distributed cannot connect the ranks ({problem})"
    fix = "start the job with torchrun or mpiexec"
    if launch is None or launch.size in (None, 1):
        raise DistcoreError(f"DISTCORE_ENGINE=gloo, but {found}. Fix: {fix}.")
    raise mismatch(launch, found, fix)


def choose(choice: str, launch: Launch | None) -> Engine:
    """``choice`` is the value of DISTCORE_ENGINE."""
    if choice == "mpi":
        return _mpi(launch)
    if choice == "gloo":
        return _gloo(launch)
    if launch is None or launch.size == 1:
        return LOCAL
    return _mpi(launch) if launch.starts_mpi else _gloo(launch)


@functools.cache
def attach_nccl() -> None:
    _core.check(_core.library().dc_attach(_table(runtime.load(_core.PACKAGE, "nccl"))))
