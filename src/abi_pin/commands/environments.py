"""Which environment a command is about, where the user names none."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from abi_pin.core import frameworks, tools
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress

is_own_first = True
"""Someone who runs `python -m abi_pin`, or calls the API, has chosen that Python. The command clears this."""
_OWN, _ON_PATH = "abi-pin's own environment", "the Python on PATH"


def find(
    python: str | os.PathLike[str] | None,
    progress: Progress,
    *,
    project: str = os.curdir,
    to_change: bool = False,
) -> Environment:
    if python is not None:
        return Environment.locate(python)
    place, what = next(_candidates(project))
    environment = Environment.locate(place)
    is_own = os.path.realpath(environment.prefix) == os.path.realpath(sys.prefix)
    if is_own and is_own_first:
        return environment  # It is as good as named.
    if is_own and what == _ON_PATH:
        what = _OWN
    if what == _ON_PATH and to_change:
        raise InputError(
            f"{environment.prefix} is only {what}, so it is not changed unless you name it",
            fix=f"add --python {environment.python}",
        )
    progress(f"Using {what}, {environment.prefix}")
    return environment


def _candidates(project: str) -> Iterator[tuple[str, str]]:
    if active := tools.active_prefix():
        yield active, "the active environment"
    if is_own_first:
        yield sys.executable, _OWN
    if prefix := _of_project(project):
        yield prefix, "the project's environment"
    if any(map(frameworks.never_installed, Environment.locate(sys.executable).distributions)):
        yield sys.executable, _OWN
    python = "python.exe" if os.name == "nt" else "bin/python"
    if os.path.isfile(base := os.path.join(os.environ.get("CONDA_PREFIX") or os.devnull, python)):
        yield base, "conda's base environment"
    with suppress(InputError):  # There may be none, or a version manager may lack the one that is pinned.
        yield Environment.locate((os.name != "nt" and shutil.which("python3")) or "python").python, _ON_PATH
    yield sys.executable, _OWN


def _of_project(folder: str) -> str | None:
    """Return the one in that folder, or in the nearest project around it that has one."""
    try:
        start = Path(os.path.abspath(folder))
    except FileNotFoundError:  # The current folder has been removed.
        return None
    manifests = ("pyproject.toml", "pixi.toml")
    projects = (path for path in start.parents if any(os.path.isfile(path / name) for name in manifests))
    for project in (start, *projects):
        for name in (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv", ".pixi/envs/default"):
            prefix = project / name
            if os.path.isfile(prefix / "pyvenv.cfg") or os.path.isdir(prefix / "conda-meta"):
                _refuse_script(prefix)
                return str(prefix)
    return None


def _refuse_script(prefix: Path) -> None:
    """A script in place of the interpreter would be run, and the folder may be a stranger's."""
    for python in filter(os.path.isfile, (prefix / "bin/python", prefix / "bin/python3")):
        with open(python, "rb") as file:
            if file.read(2) == b"#!":
                raise InputError(f"{python} is a script, so it is used only if --python names it")
