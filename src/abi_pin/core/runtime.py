"""What a package imports to load the variant that fits the installed framework.

It looks among the installed variants, then in the user's cache, and then builds from the sources that
the package ships. Each file is link-checked before `dlopen`. It uses only the standard library, and
neither the network nor the database.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .loader import opened, receipts
from .loader.failure import LoadError
from .loader.opened import Loaded, Opener

if TYPE_CHECKING:
    from .loader.selection import Selection

__all__ = ["LoadError", "Loaded", "Selection", "load", "select"]


def load(package: str, component: str, *, opener: Opener | None = None) -> Loaded:
    """Import the component's framework, then load the variant that fits it. Raises only `LoadError`.

    `opener` is given the library's path, in place of `ctypes.CDLL`. A second call returns the first's result.
    """
    if (package, component) not in opened.loaded and not receipts.replay(package, component, opener):
        from .loader import loading

        loading.load(package, component, opener)
    return opened.loaded[package, component]


def select(package: str, component: str) -> Selection:
    """What `load` would choose without building, and why not the others. Nothing is imported or loaded."""
    from .loader import loading

    return loading.select(package, component)


def __getattr__(name: str) -> Any:
    if name != "Selection":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .loader.selection import Selection

    return Selection
