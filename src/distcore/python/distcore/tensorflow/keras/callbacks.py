"""Callbacks for ``Model.fit``, with Horovod's names. They work with Keras 2 and Keras 3."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from distcore import _job
from distcore._core import DistcoreError
from distcore._objects import allgather_object
from distcore.tensorflow._collectives import allreduce, broadcast_variables

__all__ = ["BroadcastGlobalVariablesCallback", "LearningRateWarmupCallback", "MetricAverageCallback"]

Logs = dict[str, Any] | None


class BroadcastGlobalVariablesCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Gives every rank the root's weights and optimizer state, but for ``local_variables``."""

    def __init__(
        self, root_rank: int = 0, device: str = "", local_variables: Iterable[Any] | None = None
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self._local = {id(variable) for variable in tf.nest.flatten(local_variables)}
        self._done = False

    def _shared(self, variables: Iterable[Any]) -> list[Any]:
        return [variable for variable in variables if id(variable) not in self._local]

    def on_train_begin(self, logs: Logs = None) -> None:
        # A model that has seen no data may have no weights yet, except on a root that loaded a checkpoint.
        if not self._done and all(allgather_object(self.model.built, "whether the model is built")):
            broadcast_variables(self._shared(self.model.weights), self.root_rank)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Only the first batch makes the optimizer's state, and the weights of a model that had none."""
        if self._done:
            return
        state = self.model.optimizer.variables
        state = state() if callable(state) else state
        broadcast_variables(self._shared([*self.model.weights, *state]), self.root_rank)
        self._done = True


def _rate(optimizer: Any) -> float:
    rate = optimizer.learning_rate
    # Keras 2's legacy optimizers give their schedule, and not its value.
    return float(tf.convert_to_tensor(rate(optimizer.iterations) if callable(rate) else rate))


class MetricAverageCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Averages each epoch's metrics over the ranks. List it before the callbacks that read them."""

    def __init__(self, device: str = "") -> None:
        super().__init__()
        self._began_alike = False

    def _rates_are_alike(self) -> bool:
        # A model with a train_step of its own may have no optimizer, or several.
        has_rate = hasattr(self.model.optimizer, "learning_rate")
        return len(set(allgather_object(has_rate and _rate(self.model.optimizer), "learning rate"))) == 1

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._began_alike = self._rates_are_alike()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self._began_alike and not self._rates_are_alike():
            raise DistcoreError(
                "the ranks' learning rates have come apart, as when a callback reads each rank's own "
                "metrics. List MetricAverageCallback before the callbacks that read them"
            )
        if logs is None:
            return
        for name in sorted(logs):
            if isinstance(logs[name], numbers.Real | np.ndarray) or tf.is_tensor(logs[name]):
                mean = allreduce(np.asarray(logs[name], "float64"), name=name).numpy()
                logs[name] = mean if mean.ndim else float(mean)


def _velocities(optimizer: Any) -> list[Any]:
    """An optimizer's momentum. Keras multiplies each gradient in it by the learning rate of its time."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # That of a LossScaleOptimizer.
    if not getattr(optimizer, "momentum", None):
        return []
    if hasattr(optimizer, "get_slot"):  # Keras 2's legacy optimizers.
        return [variable for variable in optimizer.variables() if "/momentum:" in variable.name]
    return list(getattr(optimizer, "momentums", None) or getattr(optimizer, "_momentums", []))


class LearningRateWarmupCallback(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Raises the learning rate, batch by batch, from ``initial_lr / size()`` to ``initial_lr``."""

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: float = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        if initial_lr is None or initial_lr <= 0:
            raise ValueError(f"initial_lr must be a positive number, not {initial_lr!r}")
        self.initial_lr, self.warmup_epochs = initial_lr, warmup_epochs
        self.momentum_correction = momentum_correction
        self.steps_per_epoch, self.verbose = steps_per_epoch, verbose
        self._steps = self._epoch = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self._steps = self.steps_per_epoch or self.params.get("steps")
        if not self._steps:
            raise ValueError(
                "the length of an epoch is unknown; pass steps_per_epoch to fit() or to the warm-up"
            )

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._epoch >= self.warmup_epochs:
            return
        progress = min((self._epoch + (batch + 1) / self._steps) / self.warmup_epochs, 1)
        old = _rate(self.model.optimizer)
        new = self.initial_lr * (1 + (_job.size() - 1) * progress) / _job.size()
        self.model.optimizer.learning_rate = new
        if self.momentum_correction and old:
            for velocity in _velocities(self.model.optimizer):
                velocity.assign(velocity * (new / old))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        rate = _rate(self.model.optimizer)
        if logs is not None:
            logs["lr"] = rate
        if self.verbose and _job.rank() == 0 and epoch < self.warmup_epochs <= epoch + 1:
            print(f"\nThe warm-up ended with epoch {epoch + 1}, at a learning rate of {rate:g}.")
