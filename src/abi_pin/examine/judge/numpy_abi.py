"""Which NumPy a package's binaries need.

They link no library of NumPy's. `import_array()` fetches a table of functions and checks its version, and
the messages of that check, which each binary carries, tell which headers it was compiled with.

https://numpy.org/doc/stable/dev/depending_on_numpy.html
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from abi_pin.binaries.package import Binary, Package
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import Platform
from abi_pin.core.problems import Fact, Finding, Kind, Remedy
from abi_pin.examine.judge.linking import Linked
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.package_kinds import NUMPY
from abi_pin.formats.requirements import applicable, required_name


class Use(NamedTuple):
    """How one binary uses NumPy."""

    path: str
    is_for_numpy_1: bool
    is_checked: bool
    """False for pybind11, which has its own copy of NumPy's structures, and loads on any NumPy."""
    oldest: str | None = None
    """The oldest NumPy that it accepts. Only NumPy 2's headers put that in words."""
    is_optional: bool = False
    """Its package does not require NumPy, and so uses arrays only in some extra feature, as triton does."""


def uses(package: Package, binaries: Iterable[Linked], platform: Platform) -> list[Use]:
    if package.name in ("numpy", "numpy-base"):
        return []  # Its own modules come and go with it.
    found = _uses(linked.binary for linked in binaries if linked.link)
    lines = (line for line in package.requires if required_name(line) == NUMPY)
    if found and not applicable(lines, platform):
        return [use._replace(is_optional=True) for use in found]
    return found


def uses_of_framework(package: Package, abi: ABI) -> list[Use]:
    """Of the libraries that its import opens, only the one that binds it to Python can use NumPy."""
    names = set(map(os.path.basename, abi.libraries))
    binding = (binary for binary in package.binaries if binary.name in names and "python" in binary.name)
    return _uses(binding)


def implied(found: Sequence[Use]) -> tuple[str, ...]:
    """What all of them need. h5py has one module for NumPy 2, and imports it only there."""
    deciding = [use for use in found if use.is_checked] or [use for use in found if not use.is_optional]
    if not deciding:
        return ()
    if all(use.is_for_numpy_1 for use in deciding):
        return ("numpy<2",)
    if all(use.oldest for use in deciding):
        return (f"numpy>={_oldest(deciding)}",)
    return ()


def objections(found: Sequence[Use], version: str | None, remedy: Remedy) -> Iterator[Finding]:
    """What speaks against these binaries beside this version of NumPy."""
    if version is None:
        return
    misfits = [use for use in found if not _accepts(use, version)]
    refusing = [use for use in misfits if use.is_checked]
    if refusing:
        built = "NumPy 1" if refusing[0].is_for_numpy_1 else f"NumPy {_oldest(refusing)} or later"
        detail = f"{_were(refusing)} built for {built}, and the environment has NumPy {version}"
        if len(refusing) == sum(use.is_checked for use in found):
            yield Finding.error(Kind.PYTHON_ABI, detail, remedy, Fact.IMPLIED)
        elif refusing[0].is_for_numpy_1:  # One for a later NumPy is only a feature that is not used.
            yield Finding.warning(Kind.PYTHON_ABI, f"{detail}. Its other modules fit")
    elif misfits:
        # Before 2.12 it reads an item's size where NumPy 1 kept it, so the arrays that it makes get stride 0.
        detail = f"{_were(misfits)} built with a pybind11 that may misread the arrays of NumPy {version}"
        if len(misfits) == len(found) and not misfits[0].is_optional:
            yield Finding.doubt(Kind.PYTHON_ABI, f"{detail}, and give wrong numbers", remedy, Fact.IMPLIED)
        else:
            yield Finding.warning(Kind.PYTHON_ABI, detail, remedy)


def _uses(binaries: Iterable[Binary]) -> list[Use]:
    return [Use(binary.path, *binary.constants.numpy) for binary in binaries if binary.constants.numpy]


def _accepts(use: Use, version: str) -> bool:
    if use.is_for_numpy_1:
        return numbers(version) < (2,)
    return numbers(version) >= numbers(use.oldest or "")


def _oldest(found: Sequence[Use]) -> str:
    return min((use.oldest for use in found if use.oldest), key=numbers)


def _were(found: Sequence[Use]) -> str:
    return f"{listed([use.path for use in found], 2)} {'was' if len(found) == 1 else 'were'}"
