"""The adapter's operators, and the gradient of a collective.

A gradient is that of the sum of all ranks' losses, so each backward pass is the adjoint collective.
"""

from __future__ import annotations

import itertools
import re
from typing import Any

import tensorflow as tf

from distcore import _adapter, _core, _gradients, _job
from distcore._calls import Call
from distcore._core import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, ReduceOp

_loaded = _adapter.load(__package__)
_DTYPES = {tf.as_dtype(name): code for code, name in enumerate(_core.DTYPES)}
_SUM, _AVERAGE = ReduceOp.Sum.value, ReduceOp.Average.value
# In a graph, the adapter's order.cc runs the collectives by these numbers.
_order = itertools.count()


def variant() -> str:
    """The label of the adapter variant that was loaded, such as ``tensorflow2.20.cxx11abi1.cpu``."""
    return _loaded.label


def as_tensor(call: Call, value: Any) -> tf.Tensor:
    """Refuse, on every rank, whatever the core cannot read."""
    try:
        tensor = tf.convert_to_tensor(value)
    except (TypeError, ValueError):
        call.refuse(f"expected a dense tensor, not {type(value).__name__}")
    if tensor.dtype not in _DTYPES:
        call.refuse(f"unsupported dtype {tensor.dtype.name}")
    return tensor


def run(call: Call, tensor: tf.Tensor, argument: int, splits: Any = ()) -> Any:
    """Return the result, and for allgather and alltoall the number of rows from each rank."""
    inputs = tensor, splits, call.name, call.kind, argument, call.set_id, _DTYPES[tensor.dtype]
    # The kernel is for the CPU; TensorFlow copies a GPU's tensors there and back.
    with tf.device("CPU:0"):
        if tf.executing_eagerly():
            return _run_eagerly(inputs)
        return _loaded.handle.distcore_collective(*inputs, order=next(_order))


def _run_eagerly(inputs: tuple[Any, ...]) -> Any:
    try:
        return _loaded.handle.distcore_collective(*inputs)
    except tf.errors.FailedPreconditionError as error:
        ours = re.search(r"distcore: (.*)", error.message)
        if ours and ours[1] == str(_core.last_error()):
            raise _core.last_error() from None
        raise _core.DistcoreError(ours[1] if ours else error.message) from None


def place(what: str, name: str | None) -> tf.Tensor:
    """Return an operator's reading of ``rank``, ``size``, ``local_rank`` or ``local_size``."""
    with tf.device("CPU:0"):
        return _loaded.handle.distcore_place(what=what, name=name)


def _slope(call: Call, mine: tf.Tensor, op: int) -> tf.Tensor:
    """The derivative of a Min, Max or Product with respect to this rank's operand."""
    if op == ReduceOp.Product.value:
        everyone = run(call.of_kind(ALLGATHER), mine[tf.newaxis], 0)[0]
        return tf.reduce_prod(tf.concat([everyone[: call.place()], everyone[call.place() + 1 :]], 0), 0)
    call = call.of_kind(ALLREDUCE)
    wins = tf.cast(tf.equal(mine, run(call, mine, op)[0]), mine.dtype)
    return wins / run(call, wins, _SUM)[0]


def _adjoint(call: Call, argument: int, tensor: tf.Tensor, received: tf.Tensor, gradient: tf.Tensor) -> Any:
    kind = call.kind
    if _gradients.repeats_reduction(kind):
        return run(call, gradient, argument)[0]
    if kind == ALLTOALL:
        return run(call, gradient, 0, received)[0]
    if kind == REDUCESCATTER:
        gradient = run(call.of_kind(ALLGATHER), gradient, 0)[0]
    else:
        gradient = run(call.of_kind(ALLREDUCE), gradient, _SUM)[0]

    if kind == ALLGATHER:
        start = tf.reduce_sum(received[: call.place()])
        gradient = gradient[start : start + received[call.place()]]
    elif kind == BROADCAST:
        # Not zeros_like: the allreduce above would be pruned on every rank but the root.
        gradient = tf.where(_job.rank() == argument, gradient, tf.zeros_like(gradient))
    elif argument == _AVERAGE:
        gradient /= call.size()
    elif argument != _SUM:
        gradient *= _slope(call, tensor, argument)
    factor = _gradients.factor(kind, call.size())
    return gradient if factor == 1 else gradient * factor


def _gradient(op: Any, gradient: Any, _: Any) -> tuple[Any, None, None]:
    name = tf.strings.join([_gradients.label(), op.inputs[2]], separator=" ")
    call, tensor = Call(op.get_attr("kind"), name, op.get_attr("process_set")), op.inputs[0]
    gradient = _adjoint(call, op.get_attr("argument"), tensor, op.outputs[1], tf.convert_to_tensor(gradient))
    return tf.reshape(gradient, tf.shape(tensor, tf.int64)), None, None


tf.RegisterGradient("DistcoreCollective")(_gradient)
