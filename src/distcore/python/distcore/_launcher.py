"""What the launcher says about the job, from the variables that it sets."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from distcore._core import DistcoreError


class Launch(NamedTuple):
    launcher: str
    variable: str
    size: int | None
    # Whether MPI can find its peers through this launcher.
    starts_mpi: bool


# Innermost first: `srun torchrun` and `mpiexec` inside a Slurm job keep the outer variables.
# (launcher, the variable that marks it, the one that holds the size, whether it starts MPI)
_LAUNCHERS = (
    ("torchrun", "TORCHELASTIC_RUN_ID", "WORLD_SIZE", False),
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", True),
    ("mpiexec", "PMI_SIZE", "PMI_SIZE", True),
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", True),
    ("a PMIx launcher", "PMIX_RANK", None, True),
    ("a PMI launcher", "PMI_RANK", None, True),
    ("a PMI launcher", "PMI_PORT", None, True),
    ("srun", "SLURM_PROCID", "SLURM_NTASKS", True),
    ("a torchrun-style launcher", "WORLD_SIZE", "WORLD_SIZE", False),
)


def detect(environ: Mapping[str, str]) -> Launch | None:
    """The launcher that started this process, or None if it was started alone."""
    for launcher, marker, variable, starts_mpi in _LAUNCHERS:
        if not environ.get(marker):
            continue
        # An sbatch script is one process, though it carries the whole allocation's SLURM_NTASKS.
        if marker == "SLURM_PROCID" and environ.get("ENVIRONMENT") == "BATCH":
            continue
        if variable is None or variable not in environ:
            return Launch(launcher, marker, None, starts_mpi)
        text = environ[variable]
        if not text.isdecimal() or int(text) < 1:
            raise DistcoreError(f"{variable}={text!r} is not a number of processes")
        return Launch(launcher, variable, int(text), starts_mpi)
    return None


def announce(environ: Mapping[str, str]) -> None:
    """Greet MPICH's launcher, which ends a job when a rank dies only if that rank has spoken to it."""
    import socket

    with (
        suppress(KeyError, ValueError, OSError),
        socket.socket(fileno=os.dup(int(environ["PMI_FD"]))) as line,
    ):
        # A rank's own children inherit the variable, and may have anything under that number.
        peer = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        if peer == os.getppid():
            line.sendall(b"cmd=init pmi_version=1 pmi_subversion=1\n")
            line.recv(256)
