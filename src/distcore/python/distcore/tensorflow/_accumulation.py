"""Adding up the gradients of several backward passes, eagerly or in a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def _build(optimizer: Any, variables: list[Any]) -> None:
    """An optimizer makes its state in its first update, which a branch of a graph may not do."""
    if hasattr(optimizer, "_create_all_weights"):  # Keras 2's legacy optimizers.
        optimizer._create_all_weights(variables)
    elif not getattr(optimizer, "built", False):
        optimizer.build(variables)


class Accumulator:
    def __init__(self, passes: int, average: bool) -> None:
        self._passes, self._average = passes, average
        self._count: Any = None
        self._sums: list[Any] = []

    def _start(self, optimizer: Any, variables: list[Any]) -> None:
        with tf.init_scope():
            _build(optimizer, variables)
            self._count = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._sums = [tf.Variable(tf.zeros(v.shape, v.dtype), trainable=False) for v in variables]

    def add(
        self, optimizer: Any, gradients: list[Any], variables: Any, update: Callable[[list[Any]], Any]
    ) -> Any:
        """Add one pass. If that completes a step, call ``update`` with the sums, and start again."""
        if self._count is None:
            self._start(optimizer, variables or optimizer._trainable_variables)
        if len(gradients) != len(self._sums):
            raise ValueError(
                "with backward_passes_per_step, every call needs the same variables, "
                f"but the first had {len(self._sums)} and this one has {len(gradients)}"
            )
        for total, gradient in zip(self._sums, gradients, strict=True):
            if gradient is not None:
                total.assign_add(tf.convert_to_tensor(gradient))

        def flush() -> None:
            divisor = self._passes if self._average else 1
            pairs = zip(self._sums, gradients, strict=True)
            update([None if gradient is None else total / divisor for total, gradient in pairs])
            for total in self._sums:
                total.assign(tf.zeros_like(total))

        tf.cond(self._count.assign_add(1) % self._passes == 0, flush, lambda: None)
        return optimizer.iterations
