"""Importing a package that exists once for each variant. The wheel's generated stubs call this."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from typing import Any

from .loader import opened
from .loader.failure import LoadError, reason
from .problems import Kind
from .runtime import load


def replace(stub: dict[str, Any], package: str, component: str) -> None:
    """Put the variant's module in place of the stub that has these globals, and is being imported or run.

    The module then finds its own libraries beside `__file__`, however it looks for them.
    https://docs.python.org/3/reference/import.html#loaders
    """
    load(package, component)
    name, folder = stub["__spec__"].name, opened.folders[package, component]
    if (spec := PathFinder.find_spec(name, [os.path.join(folder, *name.split(".")[:-1])])) is None:
        raise LoadError(f"the variant of {package} in {folder} has no module {name}", Kind.STALE_BUILD)
    if spec.origin is None:  # A namespace, of which other distributions may have parts.
        parts = (os.path.join(place, name) for place in (folder, *sys.path))
        spec.submodule_search_locations = list(filter(os.path.isdir, parts))
    try:
        if stub["__name__"] == "__main__" and isinstance(spec.loader, SourceFileLoader):
            stub["__file__"] = spec.origin
            exec(spec.loader.get_code(name) or "", stub)
            return
        module = sys.modules[name] = module_from_spec(spec)
        if spec.loader:
            spec.loader.exec_module(module)
    except (ImportError, OSError) as error:
        if "undefined symbol:" not in str(cause := error.__cause__ or error):
            raise
        raise LoadError(
            f"{package} cannot open its variant: {reason(cause)}", Kind.RUNTIME_MISMATCH
        ) from None
