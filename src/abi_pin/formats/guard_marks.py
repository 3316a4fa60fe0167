"""Adding a guard's lines to a user's `pip.conf` or project's manifest, and taking them out byte for byte.

Only whole lines are added, and a comment marks each, so the user may edit all around them. A library that
writes these formats would drop the comments of the one, and could not undo its edit of the other.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.formats.guard_file import NAME, Bound, path_in
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.formats.uv_project import UvProject

MARK = "# abi-pin guard"
UV_KEY = "constraint-dependencies"
_ADDED = f"{MARK} added: "
_OPENING = f"  {MARK} added the next lines"
_ENTRY = re.compile(rf'^[ \t]*"([^"\n]*)",?[ \t]*{MARK}: ')


def has_guard(environment: Environment) -> bool:
    """Also in part: somebody may have deleted its file, or made a project's environment anew."""
    project = UvProject.of(environment) or PixiProject.of(environment)
    marked = [os.path.join(environment.prefix, "pip.conf"), *(project.files[:1] if project else ())]
    texts = (read_text(path) for path in marked)
    return os.path.exists(path_in(environment.prefix)) or any(MARK in text or NAME in text for text in texts)


def with_lines(text: str, added: Sequence[str], after: int | None = None) -> str:
    """Return `text` with more lines, after the one of this number or else at its end."""
    lines, ending = text.split("\n"), "\r" * ("\r\n" in text)
    at = len(lines) - (lines[-1] == "") if after is None else after + 1
    new = [line + ending for line in added]
    if at == len(lines):
        new[-1:] = added[-1:]
    return "\n".join([*lines[:at], *new, *lines[at:]])


def telling_pip(text: str, addresses: Sequence[str]) -> str:
    """Return a `pip.conf` whose `[install]` has these among its constraints."""
    lines, value = text.split("\n"), " ".join(addresses)
    header = next(
        (at for at, line in enumerate(lines) if line.strip("\ufeff \t").startswith("[install]")), None
    )
    if header is None:
        return with_lines(text, _marked("[install]", f"constraint = {value}"))
    section = list(_section(lines, header))
    for at in section:
        if re.match(r"(?i)\s*(--)?constraint\s*[=:]", lines[at]):
            stated = re.split(r"[\s=]", " ".join(lines[number] for number in section))
            lacking = (address for address in addresses if address not in stated)
            return with_lines(text, _marked(f"{_indent(lines[at])}    {' '.join(lacking)}"), at)
    # A line that is indented more deeply than ours would continue it.
    indent = next((_indent(line) for line in lines[header + 1 :] if _has_content(line)), "")
    return with_lines(text, _marked(f"{indent}constraint = {value}"), header)


def without_pips(text: str, inherited: Collection[str] = ()) -> str:
    """A line that the user has changed, or whose mark `pip config set` dropped, loses only our words."""
    lines = text.split("\n")
    for at in reversed([at for at, line in enumerate(lines) if line.startswith(_ADDED)]):
        added = lines.pop(at).removeprefix(_ADDED).strip()
        if at < len(lines) and lines[at].strip() == added and not _is_built_on(lines, at):
            del lines[at]
    ours = "|".join([rf"[^\s=]*{re.escape(NAME)}", *map(re.escape, inherited)])
    return "\n".join(
        re.sub(rf"[ \t]*(?<![^\s=])({ours})(?!\S)", "", line) if NAME in line else line for line in lines
    )


def telling_uv(text: str, bounds: Sequence[Bound], marker: str) -> str | None:
    """Return a `pyproject.toml` with these among uv's constraints. None if it has no place for such lines."""
    wanted = [f"{bound.name}{bound.specifier} ; {marker}" for bound in bounds]
    entries = [
        f"    {json.dumps(line)},  {MARK}: {bound.comment}"
        for line, bound in zip(wanted, bounds, strict=True)
    ]
    for attempt in _attempts(text, entries):
        if _uv_constraints(attempt) == [*wanted, *_uv_constraints(text)] and without_uvs(attempt) == text:
            return attempt
    return None


def without_uvs(text: str) -> str:
    """The list and the table go too, unless the user has put something in them."""
    if MARK not in text:
        return text
    lines = [line for line in text.split("\n") if not _ENTRY.match(line)]
    array, table = rf"{UV_KEY}\s*=\s*\[|\]", r"\[tool\.uv\]"
    for start in (f"{array}|{table}", array):
        fewer = [line for line in lines if not re.fullmatch(rf"\s*({start})\s*{MARK}\s*", line)]
        if _meaning("\n".join(fewer)) == _meaning("\n".join(lines)):
            lines = fewer
    return re.sub(rf"(?m){_OPENING}\r?\n|[ \t]*{MARK}(?=\r?$)", "", "\n".join(lines))


def telling_pixi(text: str, table: str, builds: Mapping[str, tuple[str, str]]) -> str | None:
    """Return a manifest whose `table` holds these conda packages. None if it has no place for such lines."""
    entries = [
        f'{name} = {{ version = "=={version}", build = "{build}" }}  {MARK}: the installed framework'
        for name, (version, build) in builds.items()
    ]
    headers = re.finditer(rf"(?m)^\s*?\[{re.escape(table)}\]", text)
    attempts = [with_lines(text, entries, text.count("\n", 0, header.end())) for header in headers]
    attempts.append(with_lines(text, [f"[{table}]  {MARK}", *entries]))
    return next(
        (attempt for attempt in attempts if _meaning(attempt) and without_pixis(attempt) == text), None
    )


def without_pixis(text: str) -> str:
    """The table goes too, unless the user has put something in it."""
    lines = [line for line in text.split("\n") if not re.match(rf"[\w-]+ = \{{.*{MARK}: ", line)]
    fewer = [line for line in lines if not re.fullmatch(rf"\[.*\]\s*{MARK}\s*", line)]
    if _meaning("\n".join(fewer)) == _meaning("\n".join(lines)):
        lines = fewer
    return re.sub(rf"(?m)[ \t]*{MARK}(?=\r?$)", "", "\n".join(lines))


def uv_lines(text: str) -> list[str]:
    """Return the constraints that are a guard's."""
    return re.findall(_ENTRY.pattern, text, re.MULTILINE)


def _uv_constraints(text: str) -> list[Any]:
    return list(_meaning(text).get("tool", {}).get("uv", {}).get(UV_KEY, ()))


def _attempts(text: str, entries: Sequence[str]) -> Iterator[str]:
    """Yield it with the entries in each place that may be the right one."""
    for key in re.finditer(rf"""{UV_KEY}["']?[ \t]*=[ \t]*\[([ \t]*(#.*)?\r?\n)?""", text):
        if key[1]:
            yield with_lines(text, entries, text.count("\n", 0, key.start()))
        else:
            ending = "\r\n" if "\r\n" in text else "\n"
            yield text[: key.end()] + ending.join([_OPENING, *entries, text[key.end() :]])
    setting = [f"{UV_KEY} = [  {MARK}", *entries, f"]  {MARK}"]
    for header in re.finditer(r"""(?m)^\W*\[\W*tool\W+uv["' \t]*\]""", text):
        yield with_lines(text, setting, text.count("\n", 0, header.end()))
    yield with_lines(text, [f"[tool.uv]  {MARK}", *setting])


def _meaning(text: str) -> dict[str, Any]:
    """Return its values, less what is empty. One that is invalid has none."""
    from abi_pin.core.variants.pyproject import parse_pyproject

    def pruned(table: dict[str, Any]) -> dict[str, Any]:
        values = {key: pruned(value) if isinstance(value, dict) else value for key, value in table.items()}
        return {key: value for key, value in values.items() if value not in ({}, [])}

    with suppress(InputError):
        return pruned(parse_pyproject(text.encode(errors="surrogateescape"), "pyproject.toml"))
    return {}


def _marked(*lines: str) -> list[str]:
    """pip's format has no comment at the end of a line."""
    return [written for line in lines for written in (_ADDED + line.strip(), line)]


def _is_built_on(lines: Sequence[str], at: int) -> bool:
    following = next(_section(lines, at), None)
    if following is None or lines[at].startswith("["):
        return following is not None
    is_key = lines[at].lstrip().startswith("constraint")
    return is_key and len(_indent(lines[following])) > len(_indent(lines[at]))


def _section(lines: Sequence[str], after: int) -> Iterator[int]:
    """Yield the number of each line with content, up to the next header."""
    for at in range(after + 1, len(lines)):
        if lines[at].lstrip().startswith("["):
            return
        if _has_content(lines[at]):
            yield at


def _has_content(line: str) -> bool:
    return line.strip()[:1] not in ("", "#", ";")


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())
