"""A gradient tape and a Keras optimizer that combine the ranks' gradients."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from distcore import _gradients
from distcore._core import Compressor, ReduceOp
from distcore._sets import ProcessSet, global_process_set
from distcore.tensorflow._accumulation import Accumulator
from distcore.tensorflow._collectives import Compression, grouped_allreduce


def _variable_types() -> tuple[type, ...]:
    # Keras 3 has variables of its own.
    return tf.Variable, getattr(tf.keras, "Variable", tf.Variable)


def _reducer(
    compression: Compressor, sparse_as_dense: bool, op: ReduceOp, predivide: float, process_set: ProcessSet
) -> Callable[[Any], Any]:
    def reduce(gradients: Any) -> Any:
        if not process_set.included():
            return gradients
        flat = tf.nest.flatten(gradients)
        present = [index for index, gradient in enumerate(flat) if gradient is not None]
        reduced = grouped_allreduce(
            [tf.convert_to_tensor(flat[index]) if sparse_as_dense else flat[index] for index in present],
            # So that ranks that lack different gradients disagree, even where the shapes are alike.
            name=f"gradients {zlib.crc32(repr(present).encode()):08x}",
            compression=compression,
            op=op,
            prescale_factor=1 / predivide,
            postscale_factor=predivide,
            process_set=process_set,
        )
        for index, gradient in zip(present, reduced, strict=True):
            flat[index] = gradient
        return tf.nest.pack_sequence_as(gradients, flat)

    return reduce


class DistributedGradientTape:
    """Wraps a ``tf.GradientTape``, before or after recording, so that ``gradient`` combines the ranks'."""

    def __init__(
        self,
        gradtape: tf.GradientTape,
        *,
        compression: Compressor = Compression.none,
        sparse_as_dense: bool = False,
        op: ReduceOp = ReduceOp.Average,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        groups: int | list[list[Any]] | None = None,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        _gradients.check_options(op, gradient_predivide_factor, process_set)
        _gradients.check_groups(num_groups, groups, _variable_types())
        self._tape = gradtape
        self._reduce = _reducer(compression, sparse_as_dense, op, gradient_predivide_factor, process_set)

    def gradient(self, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        return self._reduce(self._tape.gradient(target, sources, *args, **kwargs))

    def __enter__(self) -> DistributedGradientTape:
        self._tape.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tape, name)


def _step_of(optimizer: Any) -> Any:
    """Return what combines the gradients of ``optimizer``, or of the one that it scales the loss for."""
    inner = getattr(optimizer, "inner_optimizer", None)
    return getattr(optimizer, "_distcore_step", None) or getattr(inner, "_distcore_step", None)


def _combining(base: Any) -> dict[str, Any]:
    """Return, by its name, a replacement for the method through which ``base`` takes gradients."""
    # In Keras 3, apply_gradients calls apply; Keras 2 has no apply.
    name = "apply" if hasattr(base, "apply") else "apply_gradients"
    plain = getattr(base, name)

    def apply(self: Any, grads: Iterable[Any], trainable_variables: Any = None) -> Any:
        if not _step_of(self):
            return plain(self, grads, trainable_variables)
        variables = trainable_variables and list(trainable_variables)
        return _step_of(self)(self, list(grads), variables, lambda ready: plain(self, ready, variables))

    def apply_gradients(self: Any, grads_and_vars: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        if not _step_of(self):
            return plain(self, grads_and_vars, *args, **kwargs)
        gradients, variables = zip(*grads_and_vars, strict=True)

        def update(ready: list[Any]) -> Any:
            return plain(self, list(zip(ready, variables, strict=True)), *args, **kwargs)

        return _step_of(self)(self, list(gradients), list(variables), update)

    return {name: apply if name == "apply" else apply_gradients}


@functools.cache
def _distributed_class(base: Any) -> Any:
    # Under the base's name and module, so that a saved model loads without distcore.
    return type(base.__name__, (base,), {**_combining(base), "__module__": base.__module__})


@functools.cache
def _combine_before_loss_scaling() -> None:
    """Make a LossScaleOptimizer combine its inner optimizer's gradients before it looks for an overflow.

    ``compile()`` puts one around ours unasked, and it tells the inner optimizer nothing of a step that it
    skips. So its class is the only place for this.
    """
    public = tf.keras.mixed_precision.LossScaleOptimizer
    # Keras 2's public class only chooses between two subclasses.
    for scaler in [public] if hasattr(public, "apply") else public.__subclasses__():
        for name, method in _combining(scaler).items():
            setattr(scaler, name, method)


def DistributedOptimizer(
    optimizer: Any,
    *,
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    op: ReduceOp = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: int | list[list[Any]] | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Make a Keras ``optimizer`` combine the ranks' gradients before it applies them, and return it.

    With ``backward_passes_per_step=n``, it adds up the gradients of n calls, and sends and applies them once.
    """
    if not hasattr(optimizer, "apply_gradients"):
        raise TypeError(f"expected a Keras optimizer, not {type(optimizer).__name__}")
    if _step_of(optimizer):
        raise ValueError("this optimizer is already distributed")
    _gradients.check_options(op, gradient_predivide_factor, process_set, backward_passes_per_step)
    _gradients.check_groups(num_groups, groups, _variable_types())
    reduce = _reducer(compression, sparse_as_dense, op, gradient_predivide_factor, process_set)
    accumulator = Accumulator(backward_passes_per_step, average_aggregated_gradients)
    stepping = False

    # A closure, so that Keras does not find the sums and save them as the optimizer's.
    def step(self: Any, gradients: list[Any], variables: Any, update: Callable[[list[Any]], Any]) -> Any:
        nonlocal stepping
        if stepping:  # A LossScaleOptimizer is handing on what it has combined.
            return update(gradients)
        stepping = True
        try:
            if backward_passes_per_step == 1:
                return update(reduce(gradients))
            return accumulator.add(self, gradients, variables, lambda sums: update(reduce(sums)))
        finally:
            stepping = False

    _combine_before_loss_scaling()
    optimizer._distcore_step = step
    optimizer.__class__ = _distributed_class(optimizer.__class__)
    return optimizer
