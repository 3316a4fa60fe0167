"""An ordinary PyTorch extension with a CUDA kernel. It knows nothing of abi-pin."""

import torch

from . import _C  # noqa: F401 - importing it registers the operator.


def square(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.square.square(x)
