"""Two-rank float32 allreduce through distcore.torch, beside mpi4py, torch.distributed on gloo, and Horovod.

    python benchmarks/collectives.py [PYTHON]

PYTHON's environment needs distcore[torch,mpich], mpi4py, numpy and horovod. It exits 1 if a target is missed.
"""

from __future__ import annotations

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

OURS, OUT_OF_PLACE, MPI4PY, GLOO = "distcore in place", "distcore out of place", "mpi4py in place", "gloo"
HOROVOD = "Horovod in place"
# title: (bytes, calls in one turn, turns). One call at 4 B is too short to time after a barrier.
SIZES = {"4 B": (4, 20, 200), "1 MiB": (1 << 20, 1, 400), "64 MiB": (64 << 20, 1, 40)}
# The most that our time may be, as a share of a rival's.
TARGETS = {
    ("4 B", GLOO): 1 / 10,
    **{(size, GLOO): 1 / 2.5 for size in ("1 MiB", "64 MiB")},
    **{(size, MPI4PY): 1.15 for size in ("1 MiB", "64 MiB")},
    **{(size, HOROVOD): 1 for size in SIZES},
}


def measure(python: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A row for each size and contender.

    `seconds` is the median wall time of a call. A rival's row has `ratio`, our time in place over its
    time, and `target`, the most that this may be.
    """
    mpiexec = [
        Path(python).absolute().with_name("mpiexec"),
        "-launcher",
        "fork",
        "-iface",
        "lo",
        "-hosts",
        "127.0.0.1",
    ]
    variables = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "FI_TCP_IFACE": "lo",
        "UCX_TLS": "self,sm",
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *mpiexec,
            "-n",
            "2",
            Path(python).absolute(),
            Path(__file__).absolute(),
            "--as-rank",
            folder,
        ]
        subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
        medians = json.loads(Path(folder, "medians.json").read_text())
    return [
        {
            "job": f"allreduce {size}",
            "contender": contender,
            "seconds": seconds,
            "ratio": times[OURS] / seconds if contender in (MPI4PY, GLOO, HOROVOD) else None,
            "target": TARGETS.get((size, contender)),
        }
        for size, times in medians.items()
        for contender, seconds in times.items()
    ]


def _as_rank(folder: str) -> None:
    import torch
    import torch.distributed

    import distcore.torch as dc

    dc.init()
    from mpi4py import MPI

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=dc.rank(), world_size=2)
    world = MPI.COMM_WORLD
    contenders = {
        OURS: lambda tensor, _: dc.allreduce_(tensor, op=dc.Sum),
        OUT_OF_PLACE: lambda tensor, _: dc.allreduce(tensor, op=dc.Sum),
        MPI4PY: lambda _, array: world.Allreduce(MPI.IN_PLACE, array),
        GLOO: lambda tensor, _: torch.distributed.all_reduce(tensor),
    }
    medians = {title: _race(world, contenders, *plan) for title, plan in SIZES.items()}
    torch.distributed.destroy_process_group()

    # Horovod runs last and alone, since its background thread would take the cores from the others.
    import horovod.torch as hvd

    hvd.init()
    # The name lets it reuse its cached negotiation, as its optimizer does.
    contenders = {HOROVOD: lambda tensor, _: hvd.allreduce_(tensor, op=hvd.Sum, name="sum")}
    for title, plan in SIZES.items():
        medians[title] |= _race(world, contenders, *plan)
    hvd.shutdown()
    if dc.rank() == 0:
        Path(folder, "medians.json").write_text(json.dumps(medians))


def _race(
    world: Any, contenders: dict[str, Callable[[Any, Any], Any]], size: int, calls: int, turns: int
) -> dict[str, float]:
    """Each contender is given a tensor, and the same memory as an array."""
    import torch

    tensor = torch.empty(size // 4)
    array = tensor.numpy()
    for name, call in contenders.items():
        tensor.fill_(world.rank + 1)
        result = call(tensor, array)
        assert bool(((tensor if result is None else result) == 3).all()), f"{name} gave a wrong sum"
    tensor.zero_()

    # They take turns in a shuffled order, the same on both ranks, so that noise falls on all alike.
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order = random.Random(0)
    for _ in range(turns):
        for name, call in order.sample(list(contenders.items()), len(contenders)):
            world.Barrier()
            start = time.perf_counter()
            for _ in range(calls):
                call(tensor, array)
            times[name].append(max(world.allgather((time.perf_counter() - start) / calls)))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _main(python: str) -> int:
    missed = False
    for row in measure(python):
        line = f"{row['job']:<17} {row['contender']:<22} {row['seconds'] * 1e6:>10.1f} µs"
        if row["ratio"]:
            line += f"   distcore takes {row['ratio']:.3f} of it"
        if row["target"]:
            met = row["ratio"] <= row["target"]
            line += f" (target {row['target']:.2f}: {'met' if met else 'MISSED'})"
            missed |= not met
        print(line)
    return int(missed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-rank"]:
        _as_rank(sys.argv[2])
    else:
        sys.exit(_main(sys.argv[1] if len(sys.argv) > 1 else sys.executable))
