"""This machine's GPUs and driver. NVML tells them without making a CUDA context.

https://docs.nvidia.com/deploy/nvml-api/
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from abi_pin.core.link.search import system_places
from abi_pin.core.platform import this_platform

if TYPE_CHECKING:
    from ctypes import CDLL

_NVML = "nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"
_TEXT = 96


class _Device(NamedTuple):
    capability: tuple[int, int]
    uuid: str


def detected() -> tuple[tuple[str, ...] | None, str | None]:
    """The GPUs that CUDA would use, and the driver. None for what cannot be told."""
    path = _find(_NVML)
    if path is None:
        return None, None
    import ctypes

    try:
        nvml = ctypes.CDLL(path)
        if nvml.nvmlInit_v2():
            return None, None  # A stub, or a library that does not match the kernel's module.
        try:
            gpus = ("sm_{}{}".format(*device.capability) for device in _visible(list(_devices(nvml))))
            return tuple(dict.fromkeys(gpus)) or None, _driver(nvml)
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return None, None


def _find(name: str) -> str | None:
    listed = (
        os.path.expandvars("%SYSTEMROOT%/System32")
        if os.name == "nt"
        else os.environ.get("LD_LIBRARY_PATH", "")
    )
    folders = filter(None, listed.split(os.pathsep))
    paths = [os.path.join(folder, name) for folder in folders]
    return next(filter(os.path.exists, (*paths, *system_places(name, this_platform().architecture))), None)


def _devices(nvml: CDLL) -> Iterator[_Device]:
    from ctypes import byref, c_int, c_uint, c_void_p, create_string_buffer

    count = c_uint()
    if nvml.nvmlDeviceGetCount_v2(byref(count)):
        return
    for index in range(count.value):
        handle, major, minor, uuid = c_void_p(), c_int(), c_int(), create_string_buffer(_TEXT)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(handle)):
            continue
        if nvml.nvmlDeviceGetCudaComputeCapability(handle, byref(major), byref(minor)):
            continue
        if hasattr(nvml, "nvmlDeviceGetUUID"):
            nvml.nvmlDeviceGetUUID(handle, uuid, _TEXT)
        yield _Device((major.value, minor.value), uuid.value.decode("latin-1"))


def _visible(devices: list[_Device]) -> list[_Device]:
    """NVML ignores `CUDA_VISIBLE_DEVICES`. Where that names none of them, they all count."""
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":  # CUDA numbers the fastest first.
        devices = sorted(devices, key=lambda device: device.capability, reverse=True)
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    uuids = tuple(name for name in names if name.startswith("GPU-"))
    named = [
        device for index, device in enumerate(devices) if str(index) in names or device.uuid.startswith(uuids)
    ]
    return named or devices


def _driver(nvml: CDLL) -> str | None:
    """The `libcuda` that a process would load decides: `cuda-compat`'s newer one, or a stale one."""
    from ctypes import create_string_buffer

    text = create_string_buffer(_TEXT)
    nvml.nvmlSystemGetDriverVersion(text, _TEXT)
    versions = [text.value.decode("latin-1")]
    if library := _find("libcuda.so.1"):
        versions.insert(0, os.path.realpath(library).rpartition(".so.")[2])
    return next((version for version in versions if re.fullmatch(r"\d{3,4}(\.\d+)*", version)), None)
