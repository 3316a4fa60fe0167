"""The environment to judge against, on this machine or on one that flags describe."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

from abi_pin.commands import nvml
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.platform import CONDA_SUBDIRS, WINDOWS

_LEGACY_GLIBC = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_USUAL_GLIBC = "2.28"
"""For `linux_x86_64`, which names none. uv takes the same."""


def described(
    environment: Environment,
    gpu: str | Iterable[str] = (),
    driver: str | None = None,
    python_version: str | None = None,
    platform: str | None = None,
) -> Environment:
    """Return it as the flags describe it. With another Python or platform, nothing is installed in it."""
    here = environment.platform
    there = here._replace(**_system(platform)) if platform else here
    if python_version:
        version, is_free_threaded = _python(python_version, environment)
        there = there._replace(python=version, is_free_threaded=is_free_threaded)
    named = [gpu] if isinstance(gpu, str) else list(gpu)
    given = [*(("--gpu", name) for name in named), ("--driver", driver)]
    if there != here:
        from abi_pin.examine.elsewhere import imagined

        environment = imagined(environment, there)
        given += [("--python-version", python_version), ("--platform", platform)]
    environment.options = tuple(word for option, value in given if value for word in (option, value))
    gpus, driver = _gpus(named), _driver(driver)
    if there.has_this_system and gpus != () and not (gpus and driver):
        found_gpus, found_driver = nvml.detected()
        gpus, driver = gpus or found_gpus, driver or found_driver
    environment.platform = there._replace(gpus=gpus, driver=driver)
    return environment


def _python(text: str, environment: Environment) -> tuple[str, bool]:
    """As in pip and uv, `3.12` is 3.12.0. The environment's own series keeps its patch release."""
    match = re.fullmatch(r"(3\.\d{1,2})(\.\d{1,3})?(t?)", text.strip())
    if not match:
        raise InputError(f"--python-version takes a version such as 3.12 or 3.13t, not {text!r}")
    series, patch, threading = match.groups()
    if not patch and environment.platform.python.startswith(f"{series}."):
        return environment.platform.python, bool(threading)
    return series + (patch or ".0"), bool(threading)


def _system(text: str) -> dict[str, Any]:
    """Read a wheel's platform tag, or uv's `aarch64-manylinux_2_28`."""
    if text.strip() in (WINDOWS, "win-64", "windows", "x86_64-pc-windows-msvc"):
        return {"architecture": WINDOWS, "glibc": None}
    for architecture in CONDA_SUBDIRS:
        system = text.strip().removesuffix(f"_{architecture}").removeprefix(f"{architecture}-")
        if system == text.strip():
            continue
        if match := re.fullmatch(r"manylinux_(2)_(\d{1,3})", system):
            return {"architecture": architecture, "glibc": ".".join(match.groups())}
        if system in _LEGACY_GLIBC:
            return {"architecture": architecture, "glibc": _LEGACY_GLIBC[system]}
        if system in ("linux", "unknown-linux-gnu"):
            return {"architecture": architecture, "glibc": _USUAL_GLIBC}
    raise InputError(
        f"--platform takes a tag such as manylinux_2_28_x86_64, linux_aarch64 or win_amd64, not {text!r}"
    )


def _gpus(given: list[str]) -> tuple[str, ...] | None:
    source = "--gpu" if given else "ABI_PIN_GPU"
    text = ",".join(given or [os.environ.get("ABI_PIN_GPU", "")]).lower()
    words = [word for part in re.split("[,;]", text) for word in _product(part) or part.split()]
    if not words:
        return None
    if set(words) == {"none"}:
        return ()
    gpus = []
    for word in words:
        # A suffix, as in sm_90a, describes code. The GPU is the same.
        match = re.fullmatch(r"(?:sm_?)?([1-9]\d?)\.?(\d)[af]?", word)
        if not match or int(match[1]) < 2:
            raise InputError(
                f"{source} takes a name such as H100, a compute capability such as sm_89 or 8.9, "
                f"or only none; not {text!r}",
                fix="nvidia-smi --query-gpu=compute_cap,driver_version --format=csv",
            )
        gpus.append(f"sm_{match[1]}{match[2]}")
    return tuple(dict.fromkeys(gpus))


def _product(text: str) -> list[str]:
    """Return the capability of one that is named as people or `nvidia-smi` do, such as `A100-SXM4-80GB`."""
    words = re.findall(r"[a-z]+\d*[a-z]*|\d+", re.sub(r"(rtx|gtx)(?=\w)", r"\1 ", text))
    if not text.strip() or all(re.fullmatch(r"sm\d*[af]?|\d{1,3}|[af]|none", word) for word in words):
        return []
    from abi_pin.formats.data_files import data_file

    fitting = []
    for capability, names in data_file("abi_pin.commands", "gpus").items():
        fitting += [
            (len(name.split()), capability) for name in names if set(name.lower().split()) <= set(words)
        ]
    closest = [capability for count, capability in fitting if count == max(fitting)[0]]
    return list(dict.fromkeys(closest))


def _driver(given: str | None) -> str | None:
    text = (given or os.environ.get("ABI_PIN_DRIVER", "")).strip()
    if text and not re.fullmatch(r"[1-9]\d{2,3}(\.\d{1,4}){0,2}", text):
        source = "--driver" if given else "ABI_PIN_DRIVER"
        raise InputError(f"{source} takes the driver's version, such as 550.54, and not CUDA's; not {text!r}")
    return text or None
