"""Finding a project, the file that says what it installs, and its Python."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from abi_pin.core.commands import command_line
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_bytes
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.platform import Platform
from abi_pin.formats.text import decode
from abi_pin.formats.wheel_tags import admits_python

if TYPE_CHECKING:
    from abi_pin.formats.declarations import Declarations
    from abi_pin.formats.locks.locked import Lock
    from abi_pin.formats.requirements_file import Listed
    from abi_pin.indexes.policy import Policy

LOCKS = ("uv.lock", "poetry.lock", "pylock.toml")
REQUIREMENTS = "requirements.txt"
_OWN_FILES = (*LOCKS, "pyproject.toml")
_OF_CONDA = ("pixi.lock", "conda-lock.yml", "environment.yml", "environment.yaml")
_FILES = (*_OWN_FILES, *_OF_CONDA, "pixi.toml", REQUIREMENTS, "setup.cfg", "setup.py")


def is_project(folder: str | Path) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in _FILES)


def around(folder: str) -> str:
    """Return the nearest project, within the repository if there is one."""
    start = Path(os.path.abspath(folder))
    for candidate in (start, *start.parents):
        if is_project(candidate):
            return os.path.join(os.path.relpath(candidate), "")
        if os.path.exists(candidate / ".git"):
            break
    raise InputError(
        f"name something to check: no lock, pyproject.toml, environment.yml or {REQUIREMENTS} is here"
    )


def folder_meant(arguments: Sequence[str]) -> str:
    """Return that of the first project or lock among them, or else the current one."""
    for argument in arguments:
        if os.path.basename(argument) in _OWN_FILES:
            return os.path.dirname(argument) or os.curdir
        if "/" in argument and is_project(argument):
            return argument
    return os.curdir


def lock_of(project: Declarations) -> str | None:
    paths = [os.path.join(project.workspace.folder, LOCKS[0])]
    paths += [os.path.join(project.folder, name) for name in LOCKS]
    return next(map(os.path.normpath, filter(os.path.isfile, paths)), None)


def conda_file_of(folder: str) -> str | None:
    from abi_pin.formats.pixi_project import PixiProject

    project = PixiProject.at(folder)
    if project and project.manifest.endswith("pixi.toml") and not os.path.isfile(project.files[1]):
        fix = command_line(["pixi", "lock", "--manifest-path", project.manifest])
        raise InputError(f"only pixi knows what it would install for {project.manifest}", fix=fix)
    paths = (os.path.normpath(os.path.join(folder, name)) for name in _OF_CONDA)
    return next(filter(os.path.isfile, paths), None)


def is_condas(path: str) -> bool:
    """`ruamel.yaml` could be a package, so only a file or a known name is one of conda's or pixi's."""
    if os.path.basename(path) in _OF_CONDA:
        return True
    if not os.path.isfile(path) or not path.endswith((".yml", ".yaml", ".txt", ".lock")):
        return False
    text = decode(read_bytes(path), errors="replace")
    return path.endswith("ml") or bool(re.search(r"(?:^|[\r\n])(@EXPLICIT|environments:)\s", text))


def why_stale(lock: Lock, project: Declarations, policy: Policy, platform: Platform) -> str | None:
    """Return something that the project or its workspace asks of an index, and the lock does not give."""
    from abi_pin.formats.requirements import admits, applicable, required_name

    locked = lock.locked()
    names = {normalize(member.project.get("name", "")) for member in project.with_workspace}
    asked = [
        (stated.line, stated.origin, False)
        for stated in policy.constraints
        if "-dependencies" in stated.origin
    ]
    scoped = {name for rewrite in policy.rewrites for name in rewrite.dropped or ()}
    asked += [(line, origin, False) for origin, line in policy.overrides if required_name(line) not in scoped]
    for member in project.with_workspace:
        lines = (line for label in member.lists for line in member.lines(label, platform))
        names_left = names | policy.overridden
        asked += [(line.text, member.path, True) for line in lines if line.name not in names_left]
    for text, origin, is_required in asked:
        for requirement in applicable([text], platform):
            versions = locked.get(normalize(requirement.name), ())
            if requirement.url or not (versions or is_required):
                continue
            if not any(not version or admits(requirement, version) for version in versions):
                return f"it lacks {requirement}, which {origin} asks for"
    return None


def lines_of(
    project: Declarations, labels: Sequence[str], platform: Platform, *, with_workspace: bool
) -> list[Listed]:
    """Return those of these lists. The rest of its workspace comes with all that conflicts with nothing."""
    lines = [project.line, *(line for label in labels for line in project.lines(label, platform))]
    if not with_workspace:
        return lines
    for member in project.with_workspace[1:]:
        contested = set().union(*member.conflicts)
        for label in (label for label in member.lists if label in labels or label not in contested):
            lines += [member.line, *member.lines(label, platform)]
    return lines


def python_range(requires_python: str | None) -> list[str]:
    """Return the oldest and the newest that it admits. 4.0 stands for those that are yet to come."""
    if not requires_python:
        return []
    rising = (f"3.{minor}.{patch}" for minor in range(6, 40) for patch in range(30))
    falling = ("4.0.0", *(f"3.{minor}.0" for minor in range(39, 5, -1)))
    ends = (
        next(filter(partial(admits_python, requires_python), versions), None)
        for versions in (rising, falling)
    )
    return list(filter(None, ends))


def with_python(
    environment: Environment, path: str, requires_python: str | None, *, may_choose: bool
) -> tuple[Environment, list[str]]:
    """Return an empty one with the Python that the project at `path` is installed for, and why that."""
    from abi_pin.examine.elsewhere import imagined

    platform, reasons = environment.platform, []
    if may_choose and (pinned := _pinned(os.path.dirname(path), platform)):
        platform, file = pinned
        reasons = [f"Python is {platform.python}, as {file} says"]
    if not admits_python(requires_python, platform.python):
        own = numbers(platform.python)[1]
        minors = (own, *range(8, 40)) if may_choose else (own,)
        versions = (f"3.{minor}.{patch}" for minor in minors for patch in range(30))
        oldest = next((version for version in versions if admits_python(requires_python, version)), None)
        if oldest is None:
            problem = f"{path} requires Python {requires_python}, not {platform.python}"
            raise InputError(f"{problem}: name another with --python-version")
        platform = platform._replace(python=oldest)
        reasons = [f"Python is {oldest}, for {path} requires {requires_python}. See --python-version"]
    if platform == environment.platform:
        return imagined(environment), []
    return imagined(environment, platform), reasons


def _pinned(folder: str, platform: Platform) -> tuple[Platform, str] | None:
    """Read the nearest `.python-version`, as far up as the folders are a project's."""
    start = Path(os.path.abspath(folder))
    paths = (place / ".python-version" for place in (start, *filter(is_project, start.parents)))
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return None
    text = decode(read_bytes(path), errors="replace")
    if not (
        stated := re.search(r"(?m)^\s*(?:c?python[-@]?)?(3\.\d{1,2})(\.\d{1,3})?(t|\+freethreaded)?", text)
    ):
        return None
    series, patch, threading = stated.groups()
    version = (
        platform.python if not patch and series == minor_series(platform.python) else series + (patch or ".0")
    )
    return platform._replace(python=version, is_free_threaded=bool(threading)), os.path.relpath(path)


def only_poetry_knows(project: Declarations) -> InputError:
    return InputError(f"only Poetry knows what it would install for {project.path}", fix="poetry lock")


def undeclared(project: Declarations) -> InputError:
    from abi_pin.formats.declarations import MAIN

    if not project.may_have(MAIN):
        return InputError(f"there is nothing to check: {project.path} names no package to install")
    if "poetry" in project.tools:
        return only_poetry_knows(project)
    return InputError(
        f"only a build would tell what {os.path.abspath(project.folder)} requires: "
        "lock it, or name a requirements file"
    )
