"""The loader, for a package that is imported from its checkout.

A built package has its own copy, with the same names. All the copies in a process share one `LoadError`,
and one table of what is loaded.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from abi_pin.core import runtime as _core
from abi_pin.core.runtime import Loaded, LoadError, load, select

if TYPE_CHECKING:
    from abi_pin.core.runtime import Selection

__all__ = ["LoadError", "Loaded", "Selection", "load", "select"]


def __getattr__(name: str) -> Any:
    if name != "Selection":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _core.Selection
