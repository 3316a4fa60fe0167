"""Reading a `pyproject.toml`, and any of its tables key by key."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NoReturn

from ..errors import InputError
from ..files import LARGEST_SETTINGS, read_bytes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Table:
    """One TOML table, read key by key. A key that nobody asks for is a typing mistake."""

    def __init__(self, values: object, file: str, title: str) -> None:
        self._file, self._title, self._asked = file, title, list[str]()
        if not isinstance(values, dict):
            self.fail("must be a table")
        self._values: dict[str, Any] = values

    def __iter__(self) -> Any:
        return iter(self._values)

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"{self._file}: [{self._title}] {problem}")

    def get(self, key: str, kind: type, expected: str) -> Any:
        self._asked.append(key)
        if key in self._values and not isinstance(self._values[key], kind):
            self.fail(f"{key} must be {expected}")
        return self._values.get(key)

    def text(self, key: str, pattern: str = r"(?s).+", expected: str = "a string") -> str | None:
        value: str | None = self.get(key, str, expected)
        if value is not None and not re.fullmatch(pattern, value):
            self.fail(f"{key} must be {expected}, not {value!r}")
        return value

    def texts(self, key: str) -> list[str]:
        values: list[str] = self.get(key, list, "a list of strings") or []
        if not all(isinstance(value, str) and value and "\0" not in value for value in values):
            self.fail(f"{key} must be a list of strings")
        return values

    def table(self, key: str) -> Table | None:
        values = self.get(key, dict, "a table")
        return None if values is None else Table(values, self._file, f"{self._title}.{key}")

    def item(self, key: str, values: object) -> Table:
        """A table that lies in the list `key`."""
        return Table(values, self._file, f"{self._title}.{key}")

    def finish(self) -> None:
        for key in (key for key in self._values if key not in self._asked):
            import difflib

            close = difflib.get_close_matches(key, self._asked, 1)
            hint = (
                f"did you mean {close[0]!r}?"
                if close
                else f"it takes {', '.join(dict.fromkeys(self._asked))}"
            )
            self.fail(f"has an unknown key {key!r}: {hint}")


def read_pyproject(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, "pyproject.toml")
    try:
        return parse_pyproject(read_bytes(path, LARGEST_SETTINGS), path)
    except OSError as error:
        raise InputError(
            f"{folder} is not a project: cannot read its pyproject.toml: {error.strerror}"
        ) from error


def parse_pyproject(content: bytes, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
