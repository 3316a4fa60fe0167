"""How the ranks' gradients are combined: dense or sparse, and with which options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from distcore._core import Compressor, ReduceOp
from distcore._sets import ProcessSet
from distcore.torch._collectives import allreduce, sparse_allreduce
from distcore.torch._compression import Compression
from distcore.torch._grouped import grouped_allreduce, grouped_allreduce_

# What a rank holds for a parameter. The highest, over the ranks, decides how it is reduced.
_NO_GRADIENT, _SPARSE, _DENSE = range(3)


@dataclass(frozen=True)
class Reducer:
    op: ReduceOp
    compression: Compressor
    predivide: float
    sparse_as_dense: bool
    process_set: ProcessSet

    def _holding(self, parameter: Tensor) -> int:
        if parameter.grad is None:
            return _NO_GRADIENT
        return _SPARSE if parameter.grad.is_sparse and not self.sparse_as_dense else _DENSE

    def reduce(self, parameters: list[Tensor]) -> None:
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
