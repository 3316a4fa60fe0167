"""Commands that cmd and PowerShell both take."""

from __future__ import annotations

import re
from collections.abc import Sequence

_PLAIN = r"[\w.:/\\=+*-]+"


def command_line(words: Sequence[str]) -> str:
    """PowerShell reads a quoted first word as a string, so only the parts of a program's path are quoted."""
    program, *rest = words
    return " ".join(["\\".join(map(_quoted, program.split("\\"))), *map(_quoted, rest)])


def _quoted(word: str) -> str:
    """No way to write a double quotation mark serves both. In a line of Python, a single one will do."""
    if not word or re.fullmatch(_PLAIN, word):
        return word
    return '"{}"'.format(re.sub(r"(\\+)$", r"\1\1", word.replace('"', "'")))
