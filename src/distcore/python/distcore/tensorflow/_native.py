"""The adapter's operator, and its gradient.

A gradient is that of the sum of all ranks' losses, so each backward pass is the adjoint collective.
"""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf

from distcore import _adapter, _core, _job
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, ReduceOp

_loaded = _adapter.load(__package__)
_DTYPES = {tf.as_dtype(name): code for code, name in enumerate(_core.DTYPES)}
_SUM, _AVERAGE = ReduceOp.Sum.value, ReduceOp.Average.value


def variant() -> str:
    """The label of the adapter variant that was loaded, such as ``tensorflow2.20.cxx11abi1.cpu``."""
    return _loaded.label


def as_tensor(kind: int, value: Any) -> tf.Tensor:
    """Refuse, on every rank, whatever the core cannot read."""
    try:
        tensor = tf.convert_to_tensor(value)
    except (TypeError, ValueError):
        _core.refuse(kind, f"expected a dense tensor, not {type(value).__name__}")
    if tensor.dtype not in _DTYPES:
        _core.refuse(kind, f"unsupported dtype {tensor.dtype.name}")
    return tensor


def run(kind: int, tensor: tf.Tensor, argument: int, name: Any, splits: Any = ()) -> Any:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    inputs = tensor, splits, name, kind, argument, _DTYPES[tensor.dtype]
    # The kernel is for the CPU; TensorFlow copies a GPU's tensors there and back.
    with tf.device("CPU:0"):
        if tf.executing_eagerly():
            return _run_eagerly(inputs)
        # Independent operators run in any order, and TensorFlow orders stateful ones only in the functions
        # that it traces, not in those that it derives, such as a tf.function's gradient.
        graph = tf.compat.v1.get_default_graph()
        with tf.control_dependencies(getattr(graph, "_distcore_latest", [])):
            outputs = _loaded.handle.distcore_collective(*inputs)
        if graph.building_function:
            graph._distcore_latest = [outputs[0].op]
        return outputs


def _run_eagerly(inputs: tuple[Any, ...]) -> Any:
    try:
        return _loaded.handle.distcore_collective(*inputs)
    except tf.errors.FailedPreconditionError as error:
        ours = re.search(r"distcore: (.*)", error.message)
        raise _core.DistcoreError(ours[1] if ours else error.message) from None


def _slope(mine: tf.Tensor, op: int, name: tf.Tensor) -> tf.Tensor:
    """The derivative of a Min, Max or Product with respect to this rank's operand."""
    if op == ReduceOp.Product.value:
        everyone = run(ALLGATHER, mine[tf.newaxis], 0, name)[0]
        return tf.reduce_prod(tf.concat([everyone[: _job.rank()], everyone[_job.rank() + 1 :]], 0), 0)
    wins = tf.cast(tf.equal(mine, run(ALLREDUCE, mine, op, name)[0]), mine.dtype)
    return wins / run(ALLREDUCE, wins, _SUM, name)[0]


def _gradient(op: Any, gradient: Any, _: Any) -> tuple[Any, None, None]:
    kind, argument = op.get_attr("kind"), op.get_attr("argument")
    tensor, received = op.inputs[0], op.outputs[1]
    name = tf.strings.join(["gradient", op.inputs[2]], separator=" ")
    gradient = tf.convert_to_tensor(gradient)
    if kind == ALLTOALL:
        gradient = run(ALLTOALL, gradient, 0, name, received)[0]
    elif kind == REDUCESCATTER:
        gradient = run(ALLGATHER, gradient, 0, name)[0]
    else:
        gradient = run(ALLREDUCE, gradient, _SUM, name)[0]

    if kind == ALLGATHER:
        start = tf.reduce_sum(received[: _job.rank()])
        gradient = gradient[start : start + received[_job.rank()]]
    elif kind == BROADCAST:
        # Not zeros_like: the allreduce above would be pruned on every rank but the root.
        gradient = tf.where(_job.rank() == argument, gradient, tf.zeros_like(gradient))
    elif kind != ALLTOALL and argument == _AVERAGE:
        gradient /= _job.size()
    elif kind != ALLTOALL and argument != _SUM:
        gradient *= _slope(tensor, argument, name)
    return tf.reshape(gradient, tf.shape(tensor, tf.int64)), None, None


tf.RegisterGradient("DistcoreCollective")(_gradient)
