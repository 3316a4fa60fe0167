"""Requests that say they are on a CUDA device, though their memory is the host's: see host_nccl.c."""

import array
import ctypes
import functools

from distcore import _core, _engines


@functools.cache
def stand_in():
    _engines.attach_nccl()
    return ctypes.CDLL("libnccl.so.2")


def queue(kind, values, argument=0, dtype="float32", splits=(), device=0, set_id=0):
    """Returns the array that the result will be in."""
    code = {"float32": "f", "int32": "i", "int16": "h", "bool": "B"}[dtype]
    source, result = array.array(code, values), array.array(code)
    for memory in (source, result):  # The stream may use it even while Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))

    def allocate(shape):
        result.extend([0] * shape[0])
        return result.buffer_info()[0]

    _core.run(
        _core.Request(
            kind=kind,
            argument=getattr(argument, "value", argument),
            set=set_id,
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
    return result


def run(*arguments, **options):
    result = queue(*arguments, **options)
    stand_in().host_nccl_synchronize()
    return result.tolist()
