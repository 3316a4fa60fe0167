"""The packages that are no framework, and yet are not like the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.core.environment import normalize
from abi_pin.core.frameworks.abi import numbers

NUMPY, JAXLIB = "numpy", "jaxlib"
TIED = (NUMPY, JAXLIB)
"""Binaries are built for some of their versions, though they import no symbol of theirs."""


def is_nvidias(name: str) -> bool:
    """Whether a wheel of this name holds CUDA's libraries. They take gigabytes, and serve only others."""
    return name.startswith(("nvidia-", "cuda-toolkit"))


def is_numbered_as_placeholder(version: str) -> bool:
    """Only such a release is looked into for reserving a name, since that takes a download or a read."""
    return numbers(version)[:2] == (0, 0)


def cuda_majors(requires: Iterable[str]) -> frozenset[int]:
    """Return those of the NVIDIA wheels in these lines, whatever extra they are under."""
    found: set[int] = set()
    for line in requires:
        with suppress(InvalidRequirement):
            requirement = Requirement(line)
            name = normalize(requirement.name)
            if suffix := re.fullmatch(r"nvidia-.*-cu(1\d)", name):
                found.add(int(suffix[1]))
            elif name in ("nvidia-cuda-runtime", "cuda-toolkit"):
                floors = (
                    clause.version
                    for clause in requirement.specifier
                    if clause.operator in ("==", "~=", ">=")
                )
                found.update(major for floor in floors for major in numbers(floor)[:1])
    return frozenset(found)
