"""Commands that cmd and PowerShell both take."""

from __future__ import annotations

import re
from collections.abc import Sequence

_PLAIN = r"[\w.:/\\=+*-]+"


def command_line(words: Sequence[str]) -> str:
    """PowerShell takes a quoted first word for a string, so cmd is asked to call such a program.

    PowerShell then passes on only the quotes around a space, which a requirement may have before `<` or `>`.
    """
    if _quoted(words[0]) != words[0]:
        words = ["cmd", "/c", "call", *(re.sub("(?=[<>])", " ", word, count=1) for word in words)]
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """No way to write a double quotation mark serves both. In a line of Python, a single one will do."""
    if not word or re.fullmatch(_PLAIN, word):
        return word
    return '"{}"'.format(re.sub(r"(\\+)$", r"\1\1", word.replace('"', "'")))
