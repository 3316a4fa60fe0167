"""The messages that a framework's inline asserts leave in a binary that was compiled with its headers."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

CONDITION_KEPT = 24
"""How many of a condition's last characters are compared. Nothing marks where one starts in a binary."""

_MARK = b'INTERNAL ASSERT FAILED at "'
_PLACE = re.compile(rb'([^"\0]{1,4096})":(\d{1,9})')


class Assert(NamedTuple):
    header: str
    """Its path, as `header_name` gives it."""
    line: int
    condition: str
    """Its end, as `condition_end` gives it."""


def header_name(path: str) -> str | None:
    """A path from its last `include` folder on. None for any other file, such as a package's own source."""
    _, found, name = ("/" + posixpath.normpath(path.replace("\\", "/"))).rpartition("/include/")
    return name if found else None


def condition_end(text: str) -> str:
    return "".join(text.split())[-CONDITION_KEPT:]


def asserts_in(data: bytes | mmap, start: int, end: int) -> Iterator[Assert]:
    while (at := data.find(_MARK, start, end)) >= 0:
        before = data[max(start, at - 4 * CONDITION_KEPT) : at].decode("latin-1")
        start = at + len(_MARK)
        place = _PLACE.match(data, start, end)
        if place and (header := header_name(place[1].decode("latin-1"))):
            yield Assert(header, int(place[2]), condition_end(before))
