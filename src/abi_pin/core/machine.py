"""The machine that a package must run on. Only this module asks the system about it."""

from __future__ import annotations

import os
import sys
from functools import cache
from typing import NamedTuple

from .errors import InputError

CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""By the architectures that abi-pin supports."""


class Machine(NamedTuple):
    architecture: str
    glibc: str | None
    """Such as `2.36`. None with another C library, such as musl."""
    gpus: tuple[str, ...] | None = None
    """Such as `sm_89`. Empty where there is none; None where they are unknown, and assumed to fit."""
    driver: str | None = None
    """The version of NVIDIA's driver, such as `550.54`. None where it is unknown, and assumed to fit."""

    @property
    def is_this_one(self) -> bool:
        """Whether its system libraries can be read here."""
        return (self.architecture, self.glibc) == this_machine()[:2]

    @property
    def conda_subdir(self) -> str:
        return CONDA_SUBDIRS[self.architecture]

    @property
    def platform(self) -> str:
        """The wheel platform of what is compiled here."""
        return f"linux_{self.architecture}"


@cache
def this_machine() -> Machine:
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        version = None
    return Machine(os.uname().machine, version and version.removeprefix("glibc "))


def prepare_process() -> None:
    """Refuse a machine that abi-pin does not run on, and let this process open many files."""
    if sys.platform != "linux" or this_machine().architecture not in CONDA_SUBDIRS:
        raise InputError("abi-pin runs on Linux only, on x86_64 and aarch64")
    import resource

    # Each mapped library holds a descriptor, and an environment can have thousands.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 65536 if hard < 0 else min(hard, 65536)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
