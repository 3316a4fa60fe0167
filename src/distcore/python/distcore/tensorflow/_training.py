"""A gradient tape and a Keras optimizer that combine the ranks' gradients."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from distcore import _core
from distcore._core import Compressor, ReduceOp
from distcore.tensorflow._collectives import Compression, grouped_allreduce


def _reducer(
    compression: Compressor, sparse_as_dense: bool, op: ReduceOp, predivide: float
) -> Callable[[Any], Any]:
    _core.check_training_options(op, predivide)

    def reduce(gradients: Any) -> Any:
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
    ) -> None:
        self._tape = gradtape
        self._reduce = _reducer(compression, sparse_as_dense, op, gradient_predivide_factor)

    def gradient(self, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        return self._reduce(self._tape.gradient(target, sources, *args, **kwargs))

    def __enter__(self) -> DistributedGradientTape:
        self._tape.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tape, name)


@functools.cache
def _distributed_class(base: Any) -> Any:
    def apply(self: Any, grads: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        return base.apply(self, self._distcore_reduce(list(grads)), *args, **kwargs)

    def apply_gradients(self: Any, grads_and_vars: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        gradients, variables = zip(*grads_and_vars, strict=True)
        pairs = list(zip(self._distcore_reduce(gradients), variables, strict=True))
        return base.apply_gradients(self, pairs, *args, **kwargs)

    # In Keras 3, apply_gradients calls apply; Keras 2 has no apply.
    method = apply if hasattr(base, "apply") else apply_gradients
    # Under the base's name and module, so that a saved model loads without distcore.
    return type(base.__name__, (base,), {method.__name__: method, "__module__": base.__module__})


def DistributedOptimizer(
    optimizer: Any,
    *,
    compression: Compressor = Compression.none,
    sparse_as_dense: bool = False,
    op: ReduceOp = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
) -> Any:
    """Make a Keras ``optimizer`` combine the ranks' gradients before it applies them, and return it."""
    if not hasattr(optimizer, "apply_gradients"):
        raise TypeError(f"expected a Keras optimizer, not {type(optimizer).__name__}")
    if hasattr(optimizer, "_distcore_reduce"):
        raise ValueError("this optimizer is already distributed")
    optimizer._distcore_reduce = _reducer(compression, sparse_as_dense, op, gradient_predivide_factor)
    optimizer.__class__ = _distributed_class(optimizer.__class__)
    return optimizer
