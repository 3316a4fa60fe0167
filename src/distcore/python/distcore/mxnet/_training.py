"""Data-parallel training with Gluon."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import mxnet as mx

from distcore import _gradients
from distcore._core import ReduceOp
from distcore._sets import ProcessSet, global_process_set
from distcore.mxnet._collectives import broadcast_, grouped_allreduce_


def broadcast_parameters(params: Mapping[str, Any], root_rank: int = 0) -> None:
    """Overwrite ``net.collect_params()``, or a dict of arrays, with the root's values.

    A parameter whose shape Gluon has yet to infer is broadcast as soon as it is initialized.
    """
    for name, value in sorted(params.items()):
        if not isinstance(value, mx.gluon.Parameter):
            broadcast_(value, root_rank, name)
            continue
        try:
            _broadcast_parameter(value, root_rank, name)
        except mx.gluon.parameter.DeferredInitializationError:
            _broadcast_once_initialized(value, root_rank, name)


def _broadcast_parameter(parameter: Any, root_rank: int, name: str) -> None:
    for array in parameter.list_data():
        broadcast_(array, root_rank, name)


def _broadcast_once_initialized(parameter: Any, root_rank: int, name: str) -> None:
    # Gluon has no hook for this; _init_impl is where every kind of initialization ends.
    initialize = parameter._init_impl

    def initialize_and_broadcast(*args: Any, **kwargs: Any) -> None:
        parameter._init_impl = initialize
        initialize(*args, **kwargs)
        _broadcast_parameter(parameter, root_rank, name)

    parameter._init_impl = initialize_and_broadcast


class DistributedTrainer(mx.gluon.Trainer):  # type: ignore[misc]
    """A ``gluon.Trainer`` that averages the ranks' gradients. ``step`` takes this rank's batch size."""

    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        *,
        op: ReduceOp = ReduceOp.Average,
        gradient_predivide_factor: float = 1.0,
        process_set: ProcessSet = global_process_set,
    ) -> None:
        _gradients.check_options(op, gradient_predivide_factor, process_set)
        super().__init__(params, optimizer, optimizer_params, kvstore=None)
        self._op, self._predivide, self._process_set = op, gradient_predivide_factor, process_set

    def _allreduce_grads(self) -> None:
        if not self._process_set.included():
            return
        grouped_allreduce_(
            [parameter.grad() for parameter in self._params if parameter.grad_req != "null"],
            name="gradients",
            op=self._op,
            prescale_factor=1 / self._predivide,
            postscale_factor=self._predivide,
            process_set=self._process_set,
        )
