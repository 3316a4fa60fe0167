"""The Python and the machine that a package must run on. Only this module asks the system about them."""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from .errors import InputError

CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""By the architectures that abi-pin supports on Linux."""
WINDOWS = "win_amd64"
"""It stands where an architecture does, since no binary and no record of one system serves the other."""


class Platform(NamedTuple):
    """The one source of tags, markers and file names."""

    architecture: str
    glibc: str | None
    """Such as `2.36`. None with another C library, such as musl."""
    python: str = "{}.{}.{}".format(*sys.version_info)
    is_free_threaded: bool = False
    gpus: tuple[str, ...] | None = None
    """Such as `sm_89`. Empty where there is none; None where they are unknown, and assumed to fit."""
    driver: str | None = None
    """The version of NVIDIA's driver, such as `550.54`. None where it is unknown, and assumed to fit."""

    @property
    def is_windows(self) -> bool:
        return self.architecture == WINDOWS

    @property
    def markers(self) -> dict[str, str]:
        """What it has in place of those of the running interpreter."""
        names = ("sys_platform", "platform_system", "os_name", "platform_machine")
        linux = ("linux", "Linux", "posix", self.architecture)
        return dict(
            zip(names, ("win32", "Windows", "nt", "AMD64") if self.is_windows else linux, strict=True)
        )

    @property
    def python_abi(self) -> str:
        """The wheel ABI tag, such as `cp311`, or `cp313t` for a free-threaded build."""
        major, minor = self.python.split(".")[:2]
        suffix = "t" if self.is_free_threaded else "m" if int(minor) < 8 else ""
        return f"cp{major}{minor}{suffix}"

    @property
    def has_this_system(self) -> bool:
        """Whether its system libraries can be read here."""
        return (self.architecture, self.glibc) == this_platform()[:2]

    @property
    def conda_subdir(self) -> str:
        return "win-64" if self.is_windows else CONDA_SUBDIRS[self.architecture]

    @property
    def tag(self) -> str:
        """The wheel platform of what is compiled here."""
        return WINDOWS if self.is_windows else f"linux_{self.architecture}"


@cache
def this_platform() -> Platform:
    if sys.platform == "win32":
        return Platform(WINDOWS if "AMD64" in sys.version else "win_other", None)
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        version = None
    return Platform(os.uname().machine, version and version.removeprefix("glibc "))


def prepare_process() -> None:
    """Refuse a machine that abi-pin does not run on, and let this process open many files."""
    if sys.platform == "win32" and this_platform().is_windows:
        return
    if sys.platform != "linux" or this_platform().architecture not in CONDA_SUBDIRS:
        name = "macOS" if sys.platform == "darwin" else "this system"
        raise InputError(f"abi-pin does not run on {name}: only on Linux (x86_64, aarch64) and Windows (x64)")
    import resource

    # Each mapped library holds a descriptor, and an environment can have thousands.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 65536 if hard < 0 else min(hard, 65536)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def of_windows(module: str) -> Any:
    """Return a module of abi-pin's model of Windows. A built package is for Linux, and carries none."""
    return import_module(f"abi_pin.windows.{module}")
