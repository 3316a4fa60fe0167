"""The project of a package that is imported from its checkout, which may hide an installed copy."""

from __future__ import annotations

import filecmp
import os
import sys
from importlib.util import find_spec

from ..commands import Commands
from ..environment import Environment
from ..problems import Kind
from ..variants.project import Project
from .failure import LoadError


def project_around(package: str, folder: str) -> Project | None:
    if sys.version_info >= (3, 11) or find_spec("tomli"):
        from ..variants.table import enclosing_project

        return enclosing_project(folder)
    # Python 3.10 cannot read the table by itself. The installed copy has it, if its sources are these.
    for site in sys.path:
        installed = Project.of_package(os.path.join(os.path.abspath(site), package))
        if installed and _has_sources_of(installed, folder):
            return installed
    detail = f"{package} is imported from {folder}, and Python 3.10 needs tomli to read its pyproject.toml"
    raise LoadError(detail, Kind.SHADOWED, Commands(Environment.current()).install("tomli"))


def _has_sources_of(installed: Project, folder: str) -> bool:
    while not os.path.isfile(os.path.join(folder, "pyproject.toml")) and folder != os.sep:
        folder = os.path.dirname(folder)
    files = {path for component in installed.components.values() for path in component.files}
    same, _, _ = filecmp.cmpfiles(installed.root, folder, files, shallow=False)
    return installed.ships_sources and len(same) == len(files)
