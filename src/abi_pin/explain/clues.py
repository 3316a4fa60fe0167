"""The dynamic loader's own complaints in a pasted text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from abi_pin.core.link.names import soname_of
from abi_pin.examine.judge.symbols import brief, demangle
from abi_pin.explain.paste import Paste

_MOST = 40
_FILE = r"[^\s\x27\"`(),:;]*\.(?:so|dylib|pyd)(?:\.\d+)*"
_VERSIONED = r"(lib[\w+-]{1,60}\.so(?=\.[\d*])(?:\.\d+)*)"
_DLL = r"([\w+-]{1,60}\.dll)"
_SYMBOL = r"(?:[Uu]ndefined symbol|Symbol not found|symbol not found in flat namespace) :? \(?'(?=[\w$])"
_REFUSED = r"(?:incompatible|wrong) architecture|load command|code signature|Incompatible library version"
"""Why macOS did not load a library that it found."""


class Lack(Enum):
    SYMBOL = auto()
    LIBRARY = auto()
    VERSION = auto()


class Clue(NamedTuple):
    what: Lack
    name: str
    file: str = ""
    """The file that needs it, where the text says."""
    version: str = ""
    """The version at which a symbol is wanted."""
    folder: str = ""
    """Where a library was looked for."""
    copy: str = ""
    """The library that lacks a version, or in which macOS expected a symbol."""
    at: int = 0
    """Its place in the paste."""

    @property
    def file_name(self) -> str:
        return self.file.rpartition("/")[2] or "a library"

    @property
    def soname(self) -> str:
        """What a library is called on Linux: `libcublas.so.12` for `cublas64_12.dll`."""
        return re.sub(r"((?:\.\d+)*)\.dylib$", r".so\1", soname_of(self.name))

    @property
    def needs(self) -> str:
        """How a detail about a symbol begins."""
        return f"{self.file_name} needs {brief(self.name)}"


def find(paste: Paste) -> list[Clue]:
    """One for each name, in the order of the text."""
    found: dict[tuple[Lack, str], tuple[int, Clue]] = {}
    for reader in (_symbols, _versions, _libraries):
        for count, (at, clue) in enumerate(reader(paste)):
            found.setdefault((clue.what, clue.name), (at, clue))
            if len(found) >= _MOST or count > 100 * _MOST:
                break
    in_order = sorted(found.values(), key=lambda pair: pair[0])
    return [clue._replace(at=at) for at, clue in in_order]


def _symbols(paste: Paste) -> Iterator[tuple[int, Clue]]:
    for match in paste.find(_SYMBOL):
        name, end = _symbol_at(paste, match.end(), is_mach_o="found" in match[0])
        is_demangled = paste.text.startswith("::", end)
        is_prose = ":" not in match[0] and "_" not in name
        if not name or is_demangled or is_prose:
            continue
        file = _file_before(paste, match.start())
        clue = Clue(Lack.SYMBOL, name, file, version=_version_at(paste, end))
        yield match.start(), _with_sequel(clue, paste, end)
    for match in paste.find(r"symbol ([\w$]{1,2000}?),? version (\S{1,60}?) not defined in file"):
        file = _file_before(paste, match.start())
        yield match.start(), Clue(Lack.SYMBOL, match[1], file, version=match[2])
    for match in paste.find(r"Error relocating (\S{1,500}): ([\w$]{1,2000}): symbol not found"):  # musl
        yield match.start(), Clue(Lack.SYMBOL, match[2], match[1])


def _versions(paste: Paste) -> Iterator[tuple[int, Clue]]:
    pattern = rf"version '([A-Za-z][\w.+-]{{0,60}}?\d)' not found(?: \(required by ({_FILE}))?"
    for match in paste.find(pattern):
        name, file = match.groups("")
        copy = _file_before(paste, match.start())
        if copy or file or re.match(r"[A-Z]+_\d", name):
            yield match.start(), Clue(Lack.VERSION, name, file, copy=copy)


def _libraries(paste: Paste) -> Iterator[tuple[int, Clue]]:
    for match in paste.find(
        r": cannot open shared object file|=> not found|: No such file or directory \(needed"
    ):
        if path := _file_before(paste, match.start() + 1):
            folder, _, name = path.rpartition("/")
            yield match.start(), Clue(Lack.LIBRARY, name, folder=folder)
    for match in paste.find(
        rf"(?:load|find|open) (?:any of \{{|(?:dynamic |shared )?library )?'{_VERSIONED}"
        rf"|{_VERSIONED}\S{{0,20}} (?:is |was )?not found"
    ):
        sequel = paste.text[match.end() : match.end() + 200]
        if re.match(r"[\s'\".]*(?:Error)?:\s*\S+\s*(?:version|undefined symbol)", sequel):
            continue  # It is there, and the reason follows.
        yield match.start(), Clue(Lack.LIBRARY, match[1] or match[2])
    for match in paste.find(r"Error loading shared library (lib[\w.+-]{1,100}): No such"):  # musl
        yield match.start(), Clue(Lack.LIBRARY, match[1])
    for match in paste.find(
        r"dlopen\((\S{0,300}/)?([\w.+-]{1,100}\.(?:dylib|so)), \w+\): (?:tried: \S+ \(no such|image not)"
    ):
        yield match.start(), Clue(Lack.LIBRARY, match[2], folder=(match[1] or "").rstrip("/"))
    for match in paste.find(r"Library not loaded: '(\S{0,300}/)?([\w.+-]{1,100}?\.(?:dylib|so\b))"):
        if re.search(_REFUSED, paste.text[match.end() : match.end() + 3000]):
            continue
        file, folder = _file_before(paste, match.start()), (match[1] or "").rstrip("/")
        clue = Clue(Lack.LIBRARY, match[2], file, folder=folder)
        yield match.start(), _with_sequel(clue, paste, match.end())
    for match in paste.find(
        rf"(?i)(?:not|n't|unable to|failed to) (?:load|find|locate) (?:dynamic )?(?:library |module )?'{_DLL}"
        rf"|(?<![\w\\/.-]){_DLL}' (?:is |was )?(?:not found|missing)"
    ):
        yield match.start(), Clue(Lack.LIBRARY, match[1] or match[2])


def _with_sequel(clue: Clue, paste: Paste, at: int) -> Clue:
    """macOS names the files on the lines that follow."""
    sequel = paste.text[at : at + 1000]
    path = r":\s*(?:<\S{1,40}>\s*)?'?([^\s'(),]{1,400}?\.(?:so|dylib))"
    if referrer := re.match(rf"\W*Referenced from{path}", sequel):
        expected = re.search(rf"Expected in{path}", sequel)
        return clue._replace(file=clue.file or referrer[1], copy=expected[1] if expected else "")
    return clue


def _symbol_at(paste: Paste, start: int, *, is_mach_o: bool) -> tuple[str, int]:
    """The symbol and where it ends. It may run on over the ends of lines."""
    word = re.split(r"[^\w$]", paste.text[start : start + 4000], maxsplit=1)[0]
    endings = paste.endings(start, start + len(word))[:200]
    if word.startswith("__Z") or (is_mach_o and word.startswith("_")):  # Mach-O adds an underscore.
        start += 1
    if paste.text.startswith("_Z", start):
        end = _end_of_mangled_name(paste, start, endings)
    else:
        end = paste.end_of_word(start, endings[-1])
    return paste.text[start:end], end


def _end_of_mangled_name(paste: Paste, start: int, endings: list[int]) -> int:
    """The last ending at which it demangles."""
    end = None
    for before, after in pairwise([start, *endings]):
        # Most lower-case letters name a type, so a plain word would demangle as more parameters.
        is_word = re.fullmatch(r"[A-Z]?[a-z]{5,}", paste.text[before:after])
        is_sentence = re.match(r"[A-Z]?[a-z]+ ", paste.line_at(before))
        if end and (is_word or is_sentence):
            break
        name = paste.text[start:after]
        if demangle(name) != name:
            end = after
    return end or endings[0]


def _version_at(paste: Paste, at: int) -> str:
    match = re.match(r",\s*version\s*([A-Za-z_+]+[\w.]*?\d+(?:\.\d+)*)", paste.text[at : at + 80])
    return match[1] if match else ""


def _file_before(paste: Paste, at: int) -> str:
    start = max(at - 500, 0)
    words = list(re.finditer(r"[^\s'\"`(),:;]+", paste.text[start:at]))
    for word in reversed(words[-3:]):
        if re.fullmatch(_FILE, word[0]):
            return _path_within(paste, start + word.start(), start + word.end())
    return ""


def _path_within(paste: Paste, start: int, end: int) -> str:
    """A path or a library's name at the start of a line is not the end of the line before."""
    word = paste.text[start:end]
    has_begun = re.match(r"[/.~]|lib\w", word)
    for ending in paste.endings(start, end)[:-1]:
        rest = paste.text[ending:end]
        is_library = re.fullmatch(r"lib\w[^/]*", rest) and paste.text[ending - 1] != "/"
        if is_library or (not has_begun and re.match(r"/|lib\w", rest)):
            return rest
    return word
