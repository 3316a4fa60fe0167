"""What a project's `pyproject.toml` states of it, with no build."""

from __future__ import annotations

import os
from typing import Any

from abi_pin.core.errors import InputError
from abi_pin.formats.shapes import misfit

_SHAPE = {
    "name?": str,
    "version?": str,
    "dynamic?": [str],
    "dependencies?": [str],
    "optional-dependencies?": {str: [str]},
}


def project_table(folder: str) -> dict[str, Any]:
    """Return `[project]`, which is empty where the folder has none."""
    from abi_pin.core.variants.pyproject import read_pyproject

    path = os.path.join(folder, "pyproject.toml")
    table: dict[str, Any] = read_pyproject(folder).get("project", {}) if os.path.isfile(path) else {}
    if (key := misfit(table, _SHAPE)) is not None:
        raise InputError(f"{path}: project{key} is not of the type that the standard for this file gives it")
    return table
