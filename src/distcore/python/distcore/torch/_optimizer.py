"""An optimizer that combines the ranks' gradients before each step."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from distcore import _core, _job
from distcore._core import Compressor, ReduceOp
from distcore.torch._collectives import allgather, allreduce, grouped_allreduce, grouped_allreduce_
from distcore.torch._compression import Compression

# What a rank holds for a parameter. The highest, over the ranks, decides how it is reduced.
_NO_GRADIENT, _SPARSE, _DENSE = range(3)


@dataclass
class _Reducer:
    op: ReduceOp
    compression: Compressor
    predivide: float
    sparse_as_dense: bool
    # Whether synchronize() has run since the last step or backward pass.
    synchronized: bool = False
    skipping: bool = False
    watched: set[Tensor] = field(default_factory=set)

    def watch(self, parameters: list[Tensor]) -> None:
        """Notice a backward pass between synchronize() and the step, whose gradients must be combined too."""

        def on_gradient(_: Tensor) -> None:
            self.synchronized = False

        for parameter in parameters:
            if parameter.requires_grad and parameter not in self.watched:
                parameter.register_hook(on_gradient)
                self.watched.add(parameter)

    def _holding(self, parameter: Tensor) -> int:
        if parameter.grad is None:
            return _NO_GRADIENT
        return _SPARSE if parameter.grad.is_sparse and not self.sparse_as_dense else _DENSE

    def reduce(self, parameters: list[Tensor]) -> None:
        # A rank whose batch did not reach a parameter must still join in reducing it.
        mine = torch.tensor([*map(self._holding, parameters)], dtype=torch.int32, device="cpu")
        held = allreduce(mine, op=ReduceOp.Max, name="which parameters have gradients").tolist()
        dense = []
        for parameter, holding in zip(parameters, held, strict=True):
            if holding == _SPARSE:
                parameter.grad = self._gather_sparse(parameter)
            elif holding == _DENSE:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = gradient.to_dense()
                dense.append(parameter.grad)

        options: dict[str, Any] = {
            "name": "gradients",
            "op": self.op,
            "prescale_factor": 1 / self.predivide,
            "postscale_factor": self.predivide,
        }
        if self.compression is Compression.none:
            grouped_allreduce_(dense, **options)
            return
        results = grouped_allreduce(dense, compression=self.compression, **options)
        for gradient, result in zip(dense, results, strict=True):
            gradient.copy_(result)

    def _gather_sparse(self, parameter: Tensor) -> Tensor:
        if parameter.grad is None:
            # Sparse in the first dimension, as an embedding's gradient is.
            indices = parameter.new_empty((1, 0), dtype=torch.int64)
            values = parameter.new_empty((0, *parameter.shape[1:]))
        else:
            gradient = parameter.grad.coalesce()
            indices, values = gradient.indices(), gradient.values()
        indices = allgather(indices.T, "sparse gradient indices").T
        values = allgather(values, "sparse gradient values")
        if self.op is ReduceOp.Average:
            values /= _job.size()
        return torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=True)

    def reduce_loss(self, loss: Any) -> Any:
        """A line search branches on the loss, so every rank must see the same one."""
        if loss is None:
            return None
        if isinstance(loss, Tensor):
            return allreduce(loss.detach(), op=self.op, name="loss")
        return self.reduce_loss(torch.tensor(loss, dtype=torch.float64, device="cpu")).item()


class _Distributed:
    """The methods that :func:`DistributedOptimizer` adds."""

    _reducer: _Reducer
    param_groups: list[dict[str, Any]]

    def synchronize(self) -> None:
        """Combine the gradients now, for instance to clip them. The next step will not repeat it."""
        self._reducer.watch(self._reduce_gradients())
        self._reducer.synchronized = True

    def _reduce_gradients(self) -> list[Tensor]:
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        with torch.no_grad():
            self._reducer.reduce(parameters)
        return parameters

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Within it, ``step()`` uses the gradients as they are."""
        before, self._reducer.skipping = self._reducer.skipping, True
        try:
            yield
        finally:
            self._reducer.skipping = before

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        self._reducer.synchronized = False
        super().zero_grad(*args, **kwargs)  # type: ignore[misc]

    def _step(self, step: Callable[..., Any], closure: Any = None, **kwargs: Any) -> Any:
        def reducing_closure() -> Any:
            loss = closure()
            self._reduce_gradients()
            return self._reducer.reduce_loss(loss)

        try:
            if closure is not None:
                return step(closure if self._reducer.skipping else reducing_closure, **kwargs)
            if not (self._reducer.skipping or self._reducer.synchronized):
                self._reduce_gradients()
            return step(**kwargs)
        finally:
            self._reducer.synchronized = False


@functools.cache
def _distributed_class(base: Any) -> Any:
    # wraps() keeps the marks by which torch knows that it has already hooked this method.
    @functools.wraps(base.step)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._step(base.step.__get__(self), *args, **kwargs)

    return type(base.__name__, (_Distributed, base), {"step": step})


def DistributedOptimizer(
    optimizer: torch.optim.Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Compressor = Compression.none,
    backward_passes_per_step: int = 1,
    op: ReduceOp = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    sparse_as_dense: bool = False,
) -> Any:
    """Make ``optimizer`` combine the ranks' gradients in each ``step()``, and return it.

    Nothing is sent until the step, so any number of backward passes may come before it:
    ``backward_passes_per_step`` and ``named_parameters`` are accepted for Horovod programs.
    """
    if isinstance(optimizer, _Distributed):
        raise ValueError("this optimizer is already distributed")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer, not {type(optimizer).__name__}")
    _core.check_training_options(op, gradient_predivide_factor, backward_passes_per_step)

    # The same object, so that its state and the schedulers that hold it stay attached.
    distributed: Any = optimizer
    distributed.__class__ = _distributed_class(distributed.__class__)
    distributed._reducer = _Reducer(op, compression, gradient_predivide_factor, sparse_as_dense)
    if patched := vars(distributed).get("step"):
        # A scheduler has put a wrapper of the old class's step() on the instance.
        distributed.step = functools.wraps(patched)(functools.partial(distributed._step, patched))
    return distributed
