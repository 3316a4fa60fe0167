"""Requests that say they are on a CUDA device, though their memory is the host's: see host_nccl.c."""

import array
import ctypes

from harness import raises

import distcore as dc
from distcore import _core, _job

dc.init()
RANK, SIZE = dc.rank(), dc.size()
RANKS = range(SIZE)


def run(kind, values, argument=0, dtype="float32", splits=(), device=0):
    code = {"float32": "f", "int32": "i", "int16": "h", "bool": "B"}[dtype]
    source, result = array.array(code, values), array.array(code)

    def allocate(shape):
        result.extend([0] * shape[0])
        return result.buffer_info()[0]

    _core.run(
        _core.Request(
            kind=kind,
            argument=getattr(argument, "value", argument),
            data=source.buffer_info()[0],
            dtype=_core.DTYPES.index(dtype),
            ndim=1,
            shape=(ctypes.c_int64 * 1)(len(source)),
            device=device,
            stream=0x5EED,
            allocate=_core.allocator(allocate),
            splits=(ctypes.c_int64 * len(splits))(*splits),
            split_count=len(splits),
        )
    )
    return result.tolist()


with raises("need the NCCL engine"):
    run(_core.ALLREDUCE, [1])
_job.attach_nccl()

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
dc.shutdown()
print("served")
