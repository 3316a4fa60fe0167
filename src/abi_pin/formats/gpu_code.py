"""The reader is `core.gpu_code`, since a build at import time needs it too."""

from abi_pin.core.gpu_code import Code, GpuCode, of_framework

__all__ = ["Code", "GpuCode", "of_framework"]
