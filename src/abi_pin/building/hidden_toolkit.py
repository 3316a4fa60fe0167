"""Runs in a build's own Python, to keep a framework from finding a CUDA toolkit that does not fit it.

torch takes `/usr/local/cuda` if that exists, and no variable can tell it that there is no toolkit.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def hide(module_name: str, setting: str) -> None:
    """Once that module is imported, its `setting` is None."""

    class Finder:
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path, target) if name == module_name else None
            if spec is None or spec.loader is None:
                return None
            execute = spec.loader.exec_module

            def execute_and_hide(module: ModuleType) -> None:
                execute(module)
                setattr(module, setting, None)

            spec.loader.exec_module = execute_and_hide  # type: ignore[method-assign]
            return spec

    sys.meta_path.insert(0, Finder())
