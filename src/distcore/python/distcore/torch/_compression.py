"""Sending gradients in a narrower dtype."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from distcore._core import Compressor


class _Cast:
    def __init__(self, dtype: torch.dtype | None) -> None:
        self._dtype = dtype

    def compress(self, tensor: Tensor) -> tuple[Tensor, Any]:
        narrow = self._dtype is not None and tensor.is_floating_point()
        return tensor.to(self._dtype) if narrow else tensor, tensor.dtype

    def decompress(self, tensor: Tensor, context: Any) -> Tensor:
        return tensor if tensor.dtype == context else tensor.to(context)


class Compression:
    """Values for a ``compression`` argument."""

    none: Compressor = _Cast(None)
    fp16: Compressor = _Cast(torch.float16)
    bf16: Compressor = _Cast(torch.bfloat16)
