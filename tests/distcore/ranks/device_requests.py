"""Every collective through the NCCL engine, on three ranks and a stand-in for NCCL."""

from device import queue, run, stand_in
from harness import raises

import distcore as dc
from distcore import _core

dc.init()
RANK, SIZE = dc.rank(), dc.size()

with raises("need the NCCL engine"):
    queue(_core.ALLREDUCE, [1])
communicators = stand_in().host_nccl_communicators

assert SIZE == 3
for op, expected in {dc.Sum: 12, dc.Average: 4, dc.Min: 2, dc.Max: 6, dc.Product: 48}.items():
    assert run(_core.ALLREDUCE, [2 * RANK + 2], op) == [expected]
assert run(_core.ALLREDUCE, [-RANK], dc.Sum, "int32") == [-3]
assert run(_core.ALLREDUCE, [True, RANK == 1, False], dc.Sum, "bool") == [1, 1, 0]
assert run(_core.BROADCAST, [RANK, 7], 2) == [2, 7]
assert run(_core.ALLGATHER, [RANK]) == [0, 1, 2]
assert run(_core.ALLGATHER, [RANK] * RANK) == [1, 2, 2]
assert run(_core.REDUCESCATTER, range(6), dc.Sum) == [[0, 3], [6, 9], [12, 15]][RANK]
assert run(_core.REDUCESCATTER, range(4), dc.Average) == [[0, 1], [2], [3]][RANK]
assert run(_core.REDUCESCATTER, range(2), dc.Sum) == [[0], [3], []][RANK]
exchanged = run(_core.ALLTOALL, [10 * RANK + 1, 10 * RANK + 2, 10 * RANK + 3], splits=[0, 1, 2])
assert exchanged == [[], [1, 11, 21], [2, 3, 12, 13, 22, 23]][RANK]
assert run(_core.ALLREDUCE, [1], dc.Sum, device=_core.HOST) == [3]

with raises(r"the ranks disagree.*on cuda"):
    run(_core.ALLREDUCE, [1], device=0 if RANK else _core.HOST)
with raises("one CUDA device"):
    run(_core.ALLREDUCE, [1], device=1)
with raises("16-bit integers"):
    run(_core.ALLREDUCE, [1], dc.Sum, "int16")
with raises("needs a floating-point dtype"):
    run(_core.ALLREDUCE, [1], dc.Average, "int32")

ends, later = dc.add_process_set([0, 2]), dc.add_process_set([1, 2])
if ends.included():
    assert run(_core.ALLGATHER, [RANK], set_id=ends.process_set_id) == [0, 2]
if later.included():
    assert run(_core.BROADCAST, [RANK], 1, set_id=later.process_set_id) == [1]
assert communicators() == 1 + ends.included() + later.included()
dc.remove_process_set(ends)
assert communicators() == 1 + later.included()

# shutdown() lets queued work finish.
pending = queue(_core.ALLREDUCE, [1], dc.Sum)
dc.shutdown()
assert (pending.tolist(), communicators()) == ([3], 0)
dc.init()
assert run(_core.ALLREDUCE, [1], dc.Sum) == [3]
print("served")
