"""Batch normalization over the whole job's batch."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from distcore import _job
from distcore._core import ReduceOp
from distcore.torch._collectives import allreduce


class SyncBatchNorm(_BatchNorm):  # type: ignore[misc]
    """``BatchNorm1d``, ``2d`` or ``3d``, whose training statistics are those of all ranks' batches together.

    The batches may differ in size. It uses only sums, whose gradient is the same in Horovod and distcore.
    """

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"SyncBatchNorm needs a batch and a channel dimension, not {list(input.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        if _job.size() == 1 or not (self.training or self.running_mean is None):
            return super().forward(input)
        self._check_input_dim(input)
        if input.shape[1] != self.num_features:
            raise ValueError(f"SyncBatchNorm has {self.num_features} channels, not {input.shape[1]}")
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        others = [0, *range(2, input.dim())]
        per_channel = [-1] + [1] * (input.dim() - 2)

        # float32 could not count a large batch exactly.
        sums = values.sum(others).double()
        mine = torch.cat([sums, sums.new_full((1,), input.numel() // self.num_features)])
        totals = allreduce(mine, op=ReduceOp.Sum, name="batch norm sums")
        count = totals[-1].detach()
        # Every batch may be empty, which must leave no NaN in the gradients.
        divisor = count.clamp(min=1)
        mean = (totals[:-1] / divisor).to(values.dtype)
        # A second pass, since the mean of squares less the squared mean can lose every digit.
        centred = values - mean.view(per_channel)
        squares = allreduce(centred.square().sum(others), op=ReduceOp.Sum, name="batch norm squares")
        if self.track_running_stats:
            self._track(mean.detach(), squares.detach(), count)

        scale = torch.rsqrt(squares / divisor + self.eps)
        if self.weight is not None:
            scale = scale * self.weight
        output = centred * scale.view(per_channel)
        if self.bias is not None:
            output = output + self.bias.view(per_channel)
        return output.to(input.dtype)

    def _track(self, mean: Tensor, squares: Tensor, count: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share = 1 / self.num_batches_tracked.double() if self.momentum is None else self.momentum
        variance = squares / (count - 1).clamp(min=1)
        # No values have no mean, and one has no variance.
        self.running_mean.add_((mean - self.running_mean) * share * (count > 0))
        self.running_var.add_((variance - self.running_var) * share * (count > 1))
