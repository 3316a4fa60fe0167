"""An optimizer that combines the ranks' gradients before each step."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from distcore import _gradients
from distcore._core import Compressor, ReduceOp
from distcore._sets import ProcessSet, global_process_set
from distcore.torch._collectives import allreduce, sparse_allreduce
from distcore.torch._compression import Compression
from distcore.torch._grouped import grouped_allreduce, grouped_allreduce_

# What a rank holds for a parameter. The highest, over the ranks, decides how it is reduced.
_NO_GRADIENT, _SPARSE, _DENSE = range(3)


@dataclass
class _Reducer:
    op: ReduceOp
    compression: Compressor
    predivide: float
    sparse_as_dense: bool
    process_set: ProcessSet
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
        if not self.process_set.included():
            return
        # A rank whose batch did not reach a parameter must still join in reducing it.
        mine = torch.tensor([*map(self._holding, parameters)], dtype=torch.int32, device="cpu")
        name = "which parameters have gradients"
        held = allreduce(mine, op=ReduceOp.Max, name=name, process_set=self.process_set).tolist()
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
            "process_set": self.process_set,
        }
        if self.compression is Compression.none:
            grouped_allreduce_(dense, **options)
            return
        results = grouped_allreduce(dense, compression=self.compression, **options)
        for gradient, result in zip(dense, results, strict=True):
            gradient.copy_(result)

    def _gather_sparse(self, parameter: Tensor) -> Tensor:
        gradient = parameter.grad
        if gradient is None:
            # Sparse in the first dimension, as an embedding's gradient is.
            indices = parameter.new_empty((1, 0), dtype=torch.int64)
            values = parameter.new_empty((0, *parameter.shape[1:]))
            gradient = torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=True)
        return sparse_allreduce(gradient, "sparse gradient", self.op, self.process_set)

    def reduce_loss(self, loss: Any) -> Any:
        """A line search branches on the loss, so every rank must see the same one."""
        if loss is None or not self.process_set.included():
            return loss
        if isinstance(loss, Tensor):
            return allreduce(loss.detach(), op=self.op, name="loss", process_set=self.process_set)
        return self.reduce_loss(torch.tensor(loss, dtype=torch.float64, device="cpu")).item()


class _Distributed:
    """The methods that :func:`DistributedOptimizer` adds."""

    _reducer: _Reducer
    param_groups: list[dict[str, Any]]
    backward_passes_per_step: int

    def set_backward_passes_per_step(self, passes: int) -> None:
        """For Horovod programs. Any number of backward passes may come before a step."""
        self.backward_passes_per_step = passes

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
        return self._step(functools.partial(base.step, self), *args, **kwargs)

    return type(base.__name__, (_Distributed, base), {"step": step})


def _check_names(optimizer: torch.optim.Optimizer, pairs: list[Any]) -> None:
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError(
            "named_parameters must be (name, parameter) pairs, as model.named_parameters() gives"
        )
    repeated = [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]
    if repeated:
        raise ValueError(f"named_parameters gives these names to more than one parameter: {repeated}")
    named = {id(parameter) for _, parameter in pairs}
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if id(parameter) not in named:
                raise ValueError(
                    f"named_parameters lacks one of the optimizer's, of shape {list(parameter.shape)}"
                )


def DistributedOptimizer(
    optimizer: torch.optim.Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Compressor = Compression.none,
    backward_passes_per_step: int = 1,
    op: ReduceOp = ReduceOp.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | list[list[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Make ``optimizer`` combine the ranks' gradients in each ``step()``, and return it.

    Nothing is sent until the step, and then all of it together. So ``named_parameters``,
    ``backward_passes_per_step``, ``num_groups`` and ``groups`` are checked, but change nothing.
    A rank outside ``process_set`` steps on its own gradients.
    """
    if isinstance(optimizer, _Distributed):
        raise ValueError("this optimizer is already distributed")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer, not {type(optimizer).__name__}")
    if num_groups is True:
        # distcore 0.1 had sparse_as_dense in this position.
        sparse_as_dense = True
    if isinstance(optimizer, torch.optim.SparseAdam):
        # It refuses dense gradients. Horovod sends them dense, and makes them sparse again.
        sparse_as_dense = False
    _gradients.check_options(op, gradient_predivide_factor, process_set, backward_passes_per_step)
    _gradients.check_groups(num_groups, groups, Tensor)
    if named_parameters is not None:
        _check_names(optimizer, list(named_parameters))

    # The same object, so that its state and the schedulers that hold it stay attached.
    distributed: Any = optimizer
    distributed.__class__ = _distributed_class(distributed.__class__)
    distributed._reducer = _Reducer(op, compression, gradient_predivide_factor, sparse_as_dense, process_set)
    distributed.set_backward_passes_per_step(backward_passes_per_step)
    if patched := vars(distributed).get("step"):
        # A scheduler has put a wrapper of the old class's step() on the instance.
        distributed.step = functools.wraps(patched)(functools.partial(distributed._step, patched))
    return distributed
