"""Importing a package that exists once for each variant. The wheel's generated stubs call this."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from .loader import opened
from .loader.failure import LoadError, reason
from .problems import Kind
from .runtime import load


def replace(name: str, package: str, component: str) -> None:
    """Put the variant's top-level module `name` in place of the stub that is being imported.

    The module then finds its own libraries beside `__file__`, however it looks for them.
    https://docs.python.org/3/reference/import.html#loaders
    """
    load(package, component)
    folder = opened.folders[package, component]
    if (spec := PathFinder.find_spec(name, [folder])) is None:
        raise LoadError(f"the variant of {package} in {folder} has no module {name}", Kind.STALE_BUILD)
    try:
        module = sys.modules[name] = module_from_spec(spec)
        if spec.loader:
            spec.loader.exec_module(module)
    except (ImportError, OSError) as error:
        if "undefined symbol:" not in str(cause := error.__cause__ or error):
            raise
        raise LoadError(
            f"{package} cannot open its variant: {reason(cause)}", Kind.RUNTIME_MISMATCH
        ) from None
