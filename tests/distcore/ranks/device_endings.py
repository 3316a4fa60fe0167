"""How a job on the NCCL stand-in ends: device_endings.py FAULT ENDING_OF_RANK_0 ENDING_OF_RANK_1."""

import sys

from device import queue, run, stand_in

import distcore as dc
from distcore import _core

fault, *endings = sys.argv[1:]
dc.init()
rank, nccl = dc.rank(), stand_in()
assert run(_core.ALLREDUCE, [1], dc.Sum) == [2]
if rank == 1 and fault == "network":
    nccl.host_nccl_cut_cable()
if rank == 1 and fault == "call":
    nccl.host_nccl_reject_calls()
try:
    total = queue(_core.ALLREDUCE, [1], dc.Sum)
except dc.DistcoreError as error:
    # Caught, so that only distcore can tell the launcher that the other rank is left waiting.
    print(error, file=sys.stderr, flush=True)
    total = None

if endings[rank] == "shutdown":
    dc.shutdown()
# As CUDA does when a result is read, or when the process exits.
nccl.host_nccl_synchronize()
if total is not None:
    print("read", total.tolist(), flush=True)
