"""Undoing what terminals, launchers, loggers and clipboards do to an error message."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, chain
from typing import BinaryIO

from abi_pin.core.errors import InputError
from abi_pin.formats.text import decode

_LARGEST_LOG = 1 << 30
LARGEST = 8 << 20
"""Of a longer log, the start and the end are read."""

_SHORT = 100_000
_WIDEST = 8000
_LONGEST_QUOTE = 160
_MOST_KEPT = 600_000
_ESCAPE = (
    r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|␛|\ufffd)\[[\d;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|\[[\d;]{1,12}m"
)
_RANK = (
    r"\[(?:rank ?|default)?\d+(?:,\d+)?\](?:<std(?:err|out)>)?:?|\([\w .=-]{0,60}pid=\d+[^)]{0,60}\)"
    r"|(?:[a-z][a-z-]{1,20})?\d{1,5}: "
)
_DECORATION = r"\d{4}-\d\d-\d\dT[\d:.]+Z |#\d+ \d+\.\d+ |> |E {3}|[│┃]|ERROR [\d: -]{14} \[[\w.:/]+\] "
_PREFIX = re.compile(rf"\s*(?:(?:(?P<rank>{_RANK})|{_DECORATION})\s*){{0,4}}")
_COMPLAINT = re.compile(r"rror|ndefined|not |ail|arning|ismatch|ncompatible|ault|atal|nable|\.so\b")
_LOUD = re.compile(r"ndefined|shared object|not found")
_REST_OF_NAME = r"[a-z_\d]\w*([,'\")]|$)|\w*[_\d]\w*([,'\")]|$)|[A-Z]+$|[A-Z]\w*[a-z][A-Z]\w*$"


def read(file: BinaryIO) -> str:
    start = file.read(LARGEST // 2)
    end: deque[bytes] = deque(maxlen=8)
    size = len(start)
    while chunk := file.read(LARGEST // 16):
        end.append(chunk)
        if (size := size + len(chunk)) > _LARGEST_LOG:
            raise InputError(f"the log is refused: it is larger than {_LARGEST_LOG >> 30} GiB")
    return decode(start + b"".join(end), "replace")


def is_shortened(path: str) -> bool:
    """Whether its author left a part out, or put a placeholder such as `<user>` in."""
    return bool(re.search(r"\.\.\.|…|\*\*\*|<[A-Za-z][\w -]{0,40}>|/path/to/", path))


def is_warning(line: str) -> bool:
    return bool(re.search(r"(?i)\bwarn|\wWarning", line))


def _lines(text: str) -> list[str]:
    if len(text) > LARGEST:
        text = text[: LARGEST // 2] + text[-LARGEST // 2 :]
    return list(filter(str.strip, _plain(text).splitlines()))


def _telling(lines: list[str]) -> list[str]:
    """Of a long log, the surroundings of its first and last complaints. A rank's repeat counts once."""
    if sum(map(len, lines)) < _SHORT:
        return lines
    firsts: dict[str, int] = {}
    for at, line in enumerate(lines):
        if _COMPLAINT.search(line):
            firsts.setdefault(re.sub(r"^.{0,40}\d", "", line[:400]), at)
    found = list(firsts.values())
    loudest = [at for at in found if _LOUD.search(lines[at])]
    kept: set[int] = set()
    for at in (*found[:100], *loudest[:100], *found[-200:]):
        kept.update(range(max(at - 4, 0), min(at + 5, len(lines))))
    width = _WIDEST
    while sum(min(len(lines[at]), width) for at in kept) > _MOST_KEPT:
        width = width * 3 // 4
    return [_shortened(lines[at], width) for at in sorted(kept)]


def _shortened(line: str, width: int) -> str:
    """Its start, and its end or the surroundings of the loader's complaint."""
    if len(line) <= width:
        return line
    half = width // 2
    start = len(line) - half
    if complaint := _LOUD.search(line, half):
        start = min(max(complaint.start() - half // 4, half), start)
    if start == half:
        return line[:width]
    return f"{line[:half]} {line[start : start + half]}"


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """No repeat is left without a bound: in one long word, each would take quadratic time."""
    pattern = re.sub(r"(\\[wS]|\])\+", r"\1{1,500}", pattern)
    pattern = re.sub(r"(\\[wS]|\])\*", r"\1{0,500}", pattern)
    return re.compile(pattern.replace(" ", r"\s{0,40}").replace("'", "[`'\"]?"))


def _plain(text: str) -> str:
    """Without colours, escapes and typographic quotation marks."""
    text = re.sub(_ESCAPE, "", text).replace("%20", " ").replace("\xa0", " ")
    if not re.search(r":(?<=\b[A-Za-z]:)\\", text):  # In a Windows path, \n begins a name.
        text = text.replace("\\n", "\n")
    return text.translate({0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0: None})


def _untangled(lines: list[str]) -> list[str]:
    """Each rank's lines together, without their prefixes. Ranks that say the same count once."""
    by_rank: dict[str | None, list[str]] = {}
    rank = None
    for line in lines:
        # What is left of "libc.so.6: version" after wrapping only looks like a rank's number.
        is_remnant = re.match(r"\d+: (cannot|undefined|version|symbol) ", line)
        prefix = _PREFIX.match(line)
        if prefix and not is_remnant:
            rank = prefix["rank"] or rank  # A line that the terminal has wrapped has no prefix.
            line = line[prefix.end() :]
        if rest := line.rstrip(" \t│┃"):
            by_rank.setdefault(rank, []).append(rest)
    distinct = dict.fromkeys(map(tuple, by_rank.values()))
    return list(chain.from_iterable(distinct))


class Paste:
    """The text with its line ends taken out, since any of them may have been put in by wrapping."""

    def __init__(self, text: str) -> None:
        self._lines = _untangled(_telling(_lines(text)))
        self._ends = list(accumulate(map(len, self._lines)))
        self._widest = max(map(len, self._lines), default=0)
        self.text = "".join(self._lines)

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        """A space in `pattern` also matches none, where a line ended. A quotation mark is optional."""
        return _compiled(pattern).finditer(self.text)

    def first(self, pattern: str) -> re.Match[str] | None:
        return next(self.find(pattern), None)

    def line_at(self, at: int) -> str:
        return self._lines[min(bisect_right(self._ends, at), len(self._lines) - 1)]

    def line_before(self, at: int) -> str:
        """Python underlines the statement that failed, and that line does not count."""
        number = bisect_right(self._ends, at)
        before = [line for line in self._lines[max(number - 2, 0) : number] if line.strip("^~")]
        return before[-1] if before else ""

    def group(self, match: re.Match[str], name: int | str) -> str:
        """What a group matched, without what it ran on into on the next line."""
        return self.text[match.start(name) : self.end_of_word(*match.span(name))]

    def end_of_word(self, start: int, end: int) -> int:
        for ending in self.endings(start, end)[:-1]:
            if not self.is_wrapped(ending):
                return ending
        return end

    def quote(self, match: re.Match[str]) -> str:
        line = self.line_at(match.start())
        if len(line) <= _LONGEST_QUOTE:
            return f'"{line}"'
        start = max(line.find(match[0][:12]) - 60, 0)
        end = start + _LONGEST_QUOTE
        excerpt = line[start:end]
        if start > 0:
            excerpt = f"...{excerpt}"
        if end < len(line):
            excerpt = f"{excerpt}..."
        return f'"{excerpt}"'

    def endings(self, start: int, end: int) -> list[int]:
        """Where a word that seems to reach from `start` to `end` may really stop, the earliest first."""
        return [*self._ends[bisect_right(self._ends, start) : bisect_left(self._ends, end)], end]

    def is_wrapped(self, ending: int) -> bool:
        """Whether the line that stops here seems to have been cut at the terminal's edge."""
        width = len(self.line_at(ending - 1))
        is_full = width >= 40 and width >= self._widest - 24
        return is_full and bool(re.match(_REST_OF_NAME, self.line_at(ending)))
