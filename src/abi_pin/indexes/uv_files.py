"""Finding and reading uv's configuration files.

https://docs.astral.sh/uv/concepts/configuration-files/
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from abi_pin.core.errors import InputError
from abi_pin.core.files import LARGEST_SETTINGS, read_bytes, read_text

_T = TypeVar("_T")
_E = TypeVar("_E", bound=Enum)
_WITH_VARIABLES = (
    *("exclude-newer", "index-strategy", "keyring-provider", "no-binary", "no-build", "no-sources"),
    *("offline", "prerelease", "require-hashes", "resolution", "torch-backend"),
)


class Table(NamedTuple):
    path: Path
    values: dict[str, Any]

    def get(self, key: str, kind: type[_T]) -> _T | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.invalid(key)
        return value

    def items(self, key: str, kind: type[_T]) -> list[_T]:
        found = self.get(key, list) or []
        if not all(isinstance(item, kind) for item in found):
            raise self.invalid(key)
        return found

    def table(self, key: str) -> Table:
        return Table(self.path, self.get(key, dict) or {})

    def place(self, address: str) -> str:
        """A relative path starts at the file that states it."""
        return address if "://" in address else str(self.path.parent / address)

    def invalid(self, key: str) -> InputError:
        """The value may hold a password, and is not quoted."""
        return InputError(f"uv's setting {key} in {self.path} has a value that abi-pin cannot read")


class Layers:
    """The variables, then each file's `[pip]` table, then each file's top level. The first wins."""

    def __init__(self, files: Sequence[Table]) -> None:
        self.files = files
        self.tables = [*(table.table("pip") for table in files), *files]

    def text(self, key: str) -> str | None:
        if key in _WITH_VARIABLES and (value := os.environ.get(variable_for(key))):
            return value
        for table in self.tables:
            if key in table.values:
                return str(table.values[key])
        return None

    def is_on(self, key: str) -> bool:
        if key in _WITH_VARIABLES and os.environ.get(variable_for(key)):
            return is_on(variable_for(key))
        return any(table.values[key] is True for table in self._stating(key)[:1])

    def is_set(self, key: str) -> bool:
        return (self.text(key) or "").lower() not in ("", "[]", "false", "0", "no", "off")

    def texts(self, key: str) -> list[tuple[Table, str]]:
        return [(table, text) for table in self.tables for text in table.items(key, str)]

    def _stating(self, key: str) -> list[Table]:
        return [table for table in self.tables if key in table.values]


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "t", "yes", "y", "on")


def configuration(inside: str | None = None) -> list[Table]:
    """The project's, the user's and the system's, in that order, for a uv that runs `inside` a folder."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        if not os.path.isfile(named):
            raise InputError(f"UV_CONFIG_FILE names {named}, which does not exist")
        return [_read(Path(named).absolute())]
    if is_on("UV_NO_CONFIG"):
        return []
    found = of_project(_start(inside))
    user, shared_by = (
        ("APPDATA", "PROGRAMDATA") if os.name == "nt" else ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS")
    )
    own = Path(os.environ.get(user) or os.path.expanduser("~/.config"), "uv/uv.toml")
    if os.path.isfile(own):
        found.append(_read(own))
    if is_on("UV_NO_SYSTEM_CONFIG"):
        return found
    for folder in (*(os.environ.get(shared_by) or "/etc/xdg").split(os.pathsep), "/etc"):
        if os.path.isfile(shared := Path(folder, "uv/uv.toml")):
            return [*found, _read(shared)]
    return found


def projects(inside: str | None = None) -> list[Table]:
    """The `[tool.uv]` of the project around a folder, by default the current one, and of its workspace."""
    start = _start(inside)
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "pyproject.toml"):
            tables = map(_tool_table, dict.fromkeys((folder, _workspace_of(folder))))
            return [table for table in tables if table]
    return []


def _start(inside: str | None) -> Path:
    if inside:
        return Path(os.path.abspath(inside))
    working = os.environ.get("UV_WORKING_DIR", "")
    return Path(os.path.abspath(os.path.join(working, os.environ.get("UV_PROJECT", ""))))


def of_project(start: Path) -> list[Table]:
    """Return the one file that configures uv in this folder, if there is one."""
    nearest = projects(str(start))
    if len(nearest) > 1 or any("workspace" in table.values for table in nearest):
        start = nearest[-1].path.parent
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "uv.toml"):
            return [_read(folder / "uv.toml")]
        if table := _tool_table(folder):
            return [table]
    return []


def _workspace_of(project: Path) -> Path:
    for folder in project.parents:
        if table := _tool_table(folder):
            workspace = table.table("workspace")
            if _lists(workspace, "members", project) and not _lists(workspace, "exclude", project):
                return folder
    return project


def _lists(workspace: Table, key: str, project: Path) -> bool:
    return any(project.match(workspace.place(pattern)) for pattern in workspace.items(key, str))


def _tool_table(folder: Path) -> Table | None:
    path = folder / "pyproject.toml"
    # Any other file is none of our business, valid or not.
    if not re.search(
        r"""(?m)(?:tool["']?\s*\.\s*|^[ \t]*|[{,]\s*)["']?uv["']?\s*[.=\]]""",
        read_text(str(path), LARGEST_SETTINGS),
    ):
        return None
    tool = _read(path).table("tool")
    return tool.table("uv") if "uv" in tool.values else None


def _read(path: Path) -> Table:
    from abi_pin.core.variants.pyproject import parse_pyproject

    content = read_bytes(path, LARGEST_SETTINGS)
    return Table(path, parse_pyproject(content, f"uv's configuration file {path}"))


def choice(kind: type[_E], key: str, text: str) -> _E:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"uv's setting {key} cannot be {text!r}") from None


def variable_for(key: str) -> str:
    return "UV_" + re.sub(r"[^A-Z0-9]", "_", key.upper())


def words(variable: str, separator: str | None = None) -> list[str]:
    return [word for word in os.environ.get(variable, "").split(separator) if word]
