"""The Python and the machine that a package must run on. Only this module asks the system about them."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import NamedTuple

from .errors import InputError

CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""By the architectures that abi-pin supports."""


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

    system: str = "linux"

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
        return CONDA_SUBDIRS[self.architecture]

    @property
    def tag(self) -> str:
        """The wheel platform of what is compiled here."""
        return f"linux_{self.architecture}"


@cache
def this_platform() -> Platform:
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        version = None
    return Platform(os.uname().machine, version and version.removeprefix("glibc "))


def prepare_process() -> None:
    """Refuse a machine that abi-pin does not run on, and let this process open many files."""
    if sys.platform != "linux" or this_platform().architecture not in CONDA_SUBDIRS:
        raise InputError("abi-pin runs on Linux only, on x86_64 and aarch64")
    import resource

    # Each mapped library holds a descriptor, and an environment can have thousands.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 65536 if hard < 0 else min(hard, 65536)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
