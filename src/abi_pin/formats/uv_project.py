"""A project whose `uv.lock` decides what an environment holds: `uv run` undoes any other change."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError

if TYPE_CHECKING:
    from abi_pin.formats.locks.uv import UvLock


class UvProject(NamedTuple):
    folder: str

    @classmethod
    def of(cls, environment: Environment) -> UvProject | None:
        stated = os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv"
        prefix, here = os.path.realpath(environment.prefix), Path(os.path.realpath(os.curdir))
        for folder in (*Path(environment.prefix).parents, here, *here.parents):
            project = cls(str(folder))
            if os.path.realpath(folder / stated) == prefix and all(map(os.path.isfile, project.files)):
                return project
        return None

    @property
    def files(self) -> list[str]:
        return [os.path.join(self.folder, name) for name in ("pyproject.toml", "uv.lock")]

    def read_lock(self) -> UvLock:
        from abi_pin.formats.locks import read_lock
        from abi_pin.formats.locks.uv import UvLock

        lock = read_lock(self.files[1])
        if not isinstance(lock, UvLock):
            raise InputError(f"{lock.path} was not written by uv")
        return lock
