"""The dynamic loader's own complaints in a pasted text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from abi_pin.diagnose.paste import Paste
from abi_pin.verdicts.symbols import demangle

_MOST = 40
_FILE = r"[^\s\x27\"`(),:;]*\.(?:so|dylib|pyd)(?:\.\d+)*"
_VERSIONED = r"(lib[\w+-]{1,60}\.so(?=\.[\d*])(?:\.\d+)*)"
_SYMBOL = r"(?:[Uu]ndefined symbol|Symbol not found|symbol not found in flat namespace) :? '(?=[\w$])"


class Clue(NamedTuple):
    what: str
    """`symbol`, `library` or `version`."""
    name: str
    file: str
    """The file that needs it, where the text says."""
    library: str
    """For a version, the copy that lacks it. For a symbol, its version. For a library, its folder."""
    line: str

    @property
    def file_name(self) -> str:
        return self.file.rpartition("/")[2] or "a library"


def find(paste: Paste) -> list[Clue]:
    found: dict[tuple[str, str], tuple[int, Clue]] = {}
    for reader in (_symbols, _versions, _libraries):
        for count, (at, clue) in enumerate(reader(paste)):
            found.setdefault((clue.what, clue.name), (at, clue))
            if len(found) >= _MOST or count > 100 * _MOST:
                break
    return [clue for _, clue in sorted(found.values())]


def _symbols(paste: Paste) -> Iterator[tuple[int, Clue]]:
    for match in paste.find(_SYMBOL):
        name, end = _symbol_at(paste, match.end())
        version = re.match(r",\s*version\s*([A-Za-z_+]+[\w.]*?\d+(?:\.\d+)*)", paste.text[end : end + 80])
        is_demangled = paste.text.startswith("::", end)
        if name and not is_demangled and (":" in match[0] or "_" in name):
            file = _file_before(paste, match.start())
            yield (
                match.start(),
                Clue("symbol", name, file, version[1] if version else "", paste.line_at(match.start())),
            )
    for match in paste.find(r"symbol ([\w$]{1,2000}?),? version (\S{1,60}?) not defined in file"):
        file = _file_before(paste, match.start())
        yield match.start(), Clue("symbol", match[1], file, match[2], paste.line_at(match.start()))
    for match in paste.find(r"Error relocating (\S{1,500}): ([\w$]{1,2000}): symbol not found"):  # musl
        yield match.start(), Clue("symbol", match[2], match[1], "", paste.line_at(match.start()))


def _versions(paste: Paste) -> Iterator[tuple[int, Clue]]:
    for match in paste.find(
        rf"version '([A-Za-z][\w.+-]{{0,60}}?\d)' not found(?: \(required by ({_FILE}))?"
    ):
        library = _file_before(paste, match.start())
        if library or match[2] or re.match(r"[A-Z]+_\d", match[1]):
            yield (
                match.start(),
                Clue("version", match[1], match[2] or "", library, paste.line_at(match.start())),
            )


def _libraries(paste: Paste) -> Iterator[tuple[int, Clue]]:
    for match in paste.find(
        r": cannot open shared object file|=> not found|: No such file or directory \(needed"
    ):
        if path := _file_before(paste, match.start() + 1):
            folder, _, name = path.rpartition("/")
            yield match.start(), Clue("library", name, "", folder, paste.line_at(match.start()))
    for match in paste.find(
        rf"(?:load|find|open) (?:any of \{{|(?:dynamic |shared )?library )?'{_VERSIONED}"
        rf"|{_VERSIONED}\S{{0,8}} (?:is |was )?not found"
    ):
        yield match.start(), Clue("library", match[1] or match[2], "", "", paste.line_at(match.start()))
    for match in paste.find(r"Library not loaded: (\S{0,300}/)?(lib[\w.+-]{1,100}?)\.dylib"):
        yield (
            match.start(),
            Clue("library", f"{match[2].partition('.')[0]}.so", "", "", paste.line_at(match.start())),
        )


def _symbol_at(paste: Paste, start: int) -> tuple[str, int]:
    word = re.match(r"[\w$]*", paste.text[start : start + 4000])
    endings = paste.endings(start, start + (word.end() if word else 0))[:200]
    start += paste.text.startswith("__Z", start)  # Mach-O adds an underscore.
    end = endings[0]
    if not paste.text.startswith("_Z", start):
        end = next((each for each in endings[:-1] if not paste.is_wrapped(each)), endings[-1])
        return paste.text[start:end], end
    is_whole = False
    for before, after in zip([start, *endings], endings, strict=False):
        # Most lower-case letters name a type, so a plain word would demangle as more parameters.
        piece, line = paste.text[before:after], paste.line_at(before)
        if is_whole and (re.fullmatch(r"[A-Z]?[a-z]{5,}", piece) or re.match(r"[A-Z]?[a-z]+ ", line)):
            break
        if demangle(paste.text[start:after]) != paste.text[start:after]:
            end, is_whole = after, True
    return paste.text[start:end], end


def _file_before(paste: Paste, at: int) -> str:
    start = max(at - 500, 0)
    words = list(re.finditer(r"[^\s'\"`(),:;]+", paste.text[start:at]))
    for word in reversed(words[-3:]):
        if re.fullmatch(_FILE, word[0]):
            first, end = start + word.start(), start + word.end()
            # A path or a library's name at the start of a line is not the end of the line before.
            starts = [
                s for s in paste.endings(first, end)[:-1] if re.match(r"/|lib\w", paste.text[s : s + 4])
            ]
            is_whole = re.match(r"[/.~]|lib\w", word[0])
            return paste.text[first if is_whole or not starts else starts[0] : end]
    return ""
