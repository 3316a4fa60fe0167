"""Undoing what terminals, launchers, loggers and clipboards do to an error message."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from typing import BinaryIO

LARGEST = 8 << 20
"""Of a longer log, the start and the end are read."""

_SHORT = 100_000
_ESCAPE = (
    r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|␛|\ufffd)\[[\d;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|\[[\d;]{1,12}m"
)
_RANK = (
    r"\[(?:rank ?|default)?\d+(?:,\d+)?\](?:<std(?:err|out)>)?:?|\([\w .=-]{0,60}pid=\d+[^)]{0,60}\)"
    r"|(?:[a-z][a-z-]{1,20})?\d{1,5}: "
)
_DECORATION = r"\d{4}-\d\d-\d\dT[\d:.]+Z |#\d+ \d+\.\d+ |> |E {3}|[│┃]|ERROR [\d: -]{14} \[[\w.:/]+\] "


def read(file: BinaryIO) -> str:
    start = file.read(LARGEST // 2)
    end: deque[bytes] = deque(maxlen=8)
    while chunk := file.read(LARGEST // 16):
        end.append(chunk)
    return decode(start + b"".join(end))


def decode(content: bytes) -> str:
    """PowerShell redirects in UTF-16, with or without a mark."""
    for mark, encoding in (
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF16_LE, "utf-16"),
        (codecs.BOM_UTF16_BE, "utf-16"),
    ):
        if content.startswith(mark):
            return content.decode(encoding, "replace")
    even, odd = content[:4096:2].count(0), content[1:4096:2].count(0)
    if max(even, odd) > len(content[:4096]) // 4:
        return content.decode("utf-16-le" if odd > even else "utf-16-be", "replace")
    return content.decode("utf-8-sig", "replace")


def _telling(lines: list[str]) -> list[str]:
    """Of a long log, the surroundings of its first and last complaints. A rank's repeat counts once."""
    if sum(map(len, lines)) < _SHORT:
        return lines
    complains = re.compile(r"rror|ndefined|not |ail|arning|ismatch|ncompatible|ault|\.so\b").search
    firsts = {
        re.sub(r"^.{0,40}\d", "", line[:400]): at
        for at, line in reversed(list(enumerate(lines)))
        if complains(line)
    }
    found = sorted(firsts.values())
    loudest = [at for at in found if re.search(r"ndefined|shared object|not found", lines[at])][:100]
    kept = {near for at in (*found[:100], *loudest, *found[-200:]) for near in range(max(at - 4, 0), at + 5)}
    return [_shortened(lines[at]) for at in sorted(kept) if at < len(lines)]


def _shortened(line: str) -> str:
    return line if len(line) < 8000 else f"{line[:4000]} {line[-4000:]}"


class Paste:
    """The text with its line ends taken out, since any of them may have been put in by wrapping."""

    def __init__(self, text: str) -> None:
        text = re.sub(_ESCAPE, "", text).replace("%20", " ").replace("\xa0", " ").replace("\\n", "\n")
        text = text.translate({0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0: None})
        prefix = re.compile(rf"\s*(?:(?:({_RANK})|{_DECORATION})\s*){{0,4}}")
        by_rank: dict[str | None, list[str]] = {}
        rank = None
        for line in _telling(text.splitlines()):
            # What is left of "libc.so.6: version" after wrapping only looks like a rank's number.
            match = None if re.match(r"\d+: (cannot|undefined|version|symbol) ", line) else prefix.match(line)
            rank = (match and match[1]) or rank  # A line that the terminal has wrapped has no prefix.
            if rest := line[match.end() if match else 0 :].rstrip(" \t│┃"):
                by_rank.setdefault(rank, []).append(rest)
        self._lines = [line for lines in dict.fromkeys(map(tuple, by_rank.values())) for line in lines]
        self._ends = list(accumulate(map(len, self._lines)))
        self._widest = max(map(len, self._lines), default=0)
        self.text = "".join(self._lines)

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        """A space in `pattern` also matches none, where a line ended. A quotation mark is optional."""
        return re.finditer(pattern.replace(" ", r"\s{0,40}").replace("'", "[`'\"]?"), self.text)

    def line_at(self, at: int) -> str:
        return self._lines[min(bisect_right(self._ends, at), len(self._lines) - 1)]

    def endings(self, start: int, end: int) -> list[int]:
        """Where a word that seems to reach from `start` to `end` may really stop, the earliest first."""
        return [*self._ends[bisect_right(self._ends, start) : bisect_left(self._ends, end)], end]

    def is_wrapped(self, ending: int) -> bool:
        """Whether the line that stops here seems to have been cut at the terminal's edge."""
        width = len(self.line_at(ending - 1))
        following = self.line_at(ending)
        is_full = width >= 40 and width >= self._widest - 24
        return is_full and bool(
            re.match(
                r"[a-z_\d]\w*([,'\")]|$)|\w*[_\d]\w*([,'\")]|$)|[A-Z]+$|[A-Z]\w*[a-z][A-Z]\w*$", following
            )
        )
