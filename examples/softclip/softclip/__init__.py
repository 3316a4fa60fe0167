"""An ordinary PyTorch extension. It knows nothing of abi-pin."""

import torch

from . import _C  # noqa: F401 - importing it registers the operator.


def softclip(x: torch.Tensor, limit: float) -> torch.Tensor:
    """`limit * tanh(x / limit)`: close to `x` near zero, and never beyond the limit."""
    return torch.ops.softclip.softclip(x, limit)
