"""The binding to the C core. The numbers here are those of native/include/distcore.h."""

from __future__ import annotations

import ctypes
import enum
import functools
import os
from collections.abc import Callable
from typing import Any, Protocol

from distcore._loader import runtime

PACKAGE = "distcore"
HOST = -1
_BAD_ARGUMENT = 2
ALLREDUCE, ALLGATHER, BROADCAST, REDUCESCATTER, ALLTOALL, BARRIER = range(6)
DTYPES = (
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)


class DistcoreError(RuntimeError):
    """The job could not be joined, or a collective could not be run."""

    __module__ = PACKAGE


class ArgumentError(DistcoreError, ValueError):
    """This rank's own call was wrong, whatever the others did. Horovod raises ValueError for these."""

    __module__ = PACKAGE


class ReduceOp(enum.Enum):
    """How a reduction combines the ranks' values."""

    Average = 0
    Sum = 1
    Min = 2
    Max = 3
    Product = 4


class Compressor(Protocol):
    """Narrows a tensor before it is sent, and restores it afterwards."""

    def compress(self, tensor: Any) -> tuple[Any, Any]: ...
    def decompress(self, tensor: Any, context: Any) -> Any: ...


_Shape = ctypes.POINTER(ctypes.c_int64)
_Allocate = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_int32, _Shape, ctypes.POINTER(ctypes.c_void_p)
)


class Request(ctypes.Structure):
    """``dc_request``."""

    _fields_ = (
        ("kind", ctypes.c_int32),
        ("argument", ctypes.c_int32),
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("shape", _Shape),
        ("device", ctypes.c_int32),
        ("set", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("allocate", _Allocate),
        ("context", ctypes.c_void_p),
        ("splits", _Shape),
        ("split_count", ctypes.c_int64),
        ("received", _Shape),
        ("refusal", ctypes.c_char_p),
    )


@functools.cache
def library() -> Any:
    """The core, loaded on first use so that ``distcore check-build`` works when it cannot be."""
    core = runtime.load(PACKAGE, "core").handle
    core.dc_init.argtypes = (ctypes.c_void_p, ctypes.c_int)
    core.dc_attach.argtypes = (ctypes.c_void_p,)
    core.dc_last_error.restype = ctypes.c_char_p
    core.dc_completed.restype = ctypes.c_int64
    return core


def last_error() -> DistcoreError:
    kind = ArgumentError if library().dc_last_status() == _BAD_ARGUMENT else DistcoreError
    return kind(library().dc_last_error().decode(errors="replace"))


def check(status: int) -> None:
    if status != 0:
        raise last_error()


def run(request: Request) -> None:
    check(library().dc_run(ctypes.byref(request)))


def allocator(allocate: Callable[[list[int]], int]) -> Any:
    """Make a ``dc_allocate`` of a function from a shape to an address."""

    def callback(_context: int, ndim: int, shape: Any, data: Any) -> int:
        try:
            data[0] = allocate(shape[:ndim])
        except Exception:
            # ctypes would print the exception and let the core write to an unset address.
            return 1
        return 0

    return _Allocate(callback)


def setting(name: str, *choices: str) -> str:
    """An environment variable with a few legal values, of which the first is the default."""
    value = os.environ.get(name) or choices[0]
    if value not in choices:
        raise DistcoreError(f"{name}={value!r} is not one of {', '.join(choices)}")
    return value
