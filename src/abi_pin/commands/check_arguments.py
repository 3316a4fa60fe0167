"""Which of `check`'s arguments are projects, lock files, requirements files and requirements."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from abi_pin.binaries.package import CONDA_SUFFIXES
from abi_pin.commands.projects import is_condas, is_project
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, name_in, normalize

_NAME = r"\s*([A-Za-z0-9][\w.-]*)\s*"
_REQUIREMENT = _NAME + r"(\[[\w, .-]*\]|[=~!]=|[<>]|=\s*\d|@\s*[\w+]+:)"
_FILES = (".whl", ".so", ".dll", ".pyd", *CONDA_SUFFIXES)
_OF_PROJECTS = ("pyproject.toml", "setup.cfg", "setup.py", "pixi.toml")
_LOCK = r"(uv|poetry)\.lock|pylock(\.[^.]+)?\.toml"


class Arguments(NamedTuple):
    packages: list[str]
    """Files, folders and installed names, each to be judged in the environment."""
    projects: list[str]
    locks: list[str]
    lists: list[str]
    """Requirements files, each to be judged by itself."""
    requirements: list[str]
    conda: list[str]
    """conda's and pixi's files."""

    @classmethod
    def of(cls, given: Iterable[str], environment: Environment, *, is_smoke: bool) -> Arguments:
        """Beside a requirement, a bare name is one too, unless the environment is meant and has it."""
        found = cls([], [], [], [], [], [])
        for argument in given:
            is_installed = "/" not in argument and normalize(argument) in environment.distributions
            if os.path.basename(argument) in _OF_PROJECTS and os.path.isfile(argument):
                found.projects.append(os.path.dirname(argument) or os.curdir)
            elif is_project(argument) and not (is_installed or is_smoke):
                found.projects.append(argument)
            else:
                found._list_for(argument).append(argument)
        if not found.requirements:
            return found
        is_whole = any(frameworks.of_distribution(name_in(line)) for line in found.requirements)
        for argument in list(found.packages):
            if not re.fullmatch(_NAME, argument) or os.path.exists(argument) or argument.endswith(_FILES):
                continue
            if is_whole or normalize(argument) not in environment.distributions:
                found.packages.remove(argument)
                found.requirements.append(argument)
        return found

    def _list_for(self, argument: str) -> list[str]:
        """`zc.lock` could be an installed package, so only a file or a known name is a lock."""
        name = os.path.basename(argument).lower()
        has_extras = argument.endswith("]") and is_project(argument.rpartition("[")[0])
        if not os.path.exists(argument) and (has_extras or re.match(_REQUIREMENT, argument)):
            return self.requirements
        if is_condas(argument):
            return self.conda
        is_path = os.path.isfile(argument) or ("/" in argument and not os.path.exists(argument))
        if re.fullmatch(_LOCK, name) or (is_path and name.endswith((".lock", ".toml"))):
            return self.locks
        if name.endswith((".txt", ".in")) and (is_path or name.startswith("requirements")):
            return self.lists
        return self.packages
