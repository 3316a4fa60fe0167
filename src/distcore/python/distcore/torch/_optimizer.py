"""An optimizer whose gradients are those of all the ranks."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from distcore import _gradients
from distcore._core import Compressor, ReduceOp
from distcore._sets import ProcessSet, global_process_set
from distcore.torch._compression import Compression
from distcore.torch._passes import Tracker
from distcore.torch._reducer import Reducer


class _Distributed:
    """The methods that :func:`DistributedOptimizer` adds."""

    _tracker: Tracker
    _skipping = False
    param_groups: list[dict[str, Any]]

    def _tracked(self) -> Tracker:
        """Return the tracker, in charge of the parameters that this optimizer has now."""
        self._tracker.claim([parameter for group in self.param_groups for parameter in group["params"]])
        return self._tracker

    @property
    def backward_passes_per_step(self) -> int:
        return self._tracker.passes_per_step

    @backward_passes_per_step.setter
    def backward_passes_per_step(self, passes: int) -> None:
        self._tracker.passes_per_step = passes
        self._tracked()

    def set_backward_passes_per_step(self, passes: int) -> None:
        """Combine the gradients after every ``passes`` backward passes from now on."""
        self.backward_passes_per_step = passes

    def synchronize(self) -> None:
        """Combine whatever is not combined yet, and wait for the ranks that have more passes to run."""
        self._tracked().synchronize()

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Within it, backward passes add to this rank's gradients, and send nothing."""
        tracker = self._tracked()
        before, tracker.paused = tracker.paused, True
        try:
            yield
        finally:
            tracker.paused = before

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Within it, nothing is sent: ``step()`` uses the gradients as they are."""
        before, self._skipping = self._skipping, True
        try:
            with self.no_sync():
                yield
        finally:
            self._skipping = before

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)  # type: ignore[misc]
        self._tracked()

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        self._tracked().start_again()
        super().zero_grad(*args, **kwargs)  # type: ignore[misc]

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler.step() reads this before it looks for an overflow, and may then never call step().

        So this is the last moment at which every rank can be given the same gradients to judge.
        """
        if not self._skipping:
            self._tracked().prepare("GradScaler.step()")
        name = "_step_supports_amp_scaling"
        return bool(vars(self).get(name, getattr(super(), name, False)))

    def _step(self, step: Callable[..., Any], closure: Any = None, **kwargs: Any) -> Any:
        tracker = self._tracked()

        def reducing_closure() -> Any:
            loss = closure()
            tracker.prepare("step()")
            return tracker.reducer.reduce_loss(loss)

        try:
            if closure is not None:
                return step(closure if self._skipping else reducing_closure, **kwargs)
            if not self._skipping:
                tracker.prepare("step()", getattr(self, "found_inf", None))
            return step(**kwargs)
        finally:
            tracker.start_again()


@functools.cache
def _distributed_class(base: Any) -> Any:
    # wraps() keeps the marks by which torch knows that it has already hooked this method.
    @functools.wraps(base.step)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._step(functools.partial(base.step, self), *args, **kwargs)

    # An object can change its class only to one of the same layout, which comes from the first base.
    same_layout = type(base.__name__, (base,), {})
    return type(base.__name__, (same_layout, _Distributed, base), {"step": step})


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
    """Make ``optimizer``'s gradients be combined over the ranks when a backward pass ends, and return it.

    All of them are sent together, so ``named_parameters``, ``num_groups`` and ``groups`` are only checked.
    A rank outside ``process_set`` steps on its own gradients.
    """
    if isinstance(optimizer, _Distributed):
        raise ValueError("this optimizer is already distributed")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer, not {type(optimizer).__name__}")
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
    reducer = Reducer(op, compression, gradient_predivide_factor, sparse_as_dense, process_set)
    distributed._tracker = Tracker(reducer, backward_passes_per_step)
    distributed._tracked()
    if patched := vars(distributed).get("step"):
        # A scheduler has put a wrapper of the old class's step() on the instance.
        distributed.step = functools.wraps(patched)(functools.partial(distributed._step, patched))
    return distributed
