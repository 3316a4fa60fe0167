"""The command that wrote a requirements file or a `pylock.toml`, as its first lines give it."""

from __future__ import annotations

import os
import re
import shlex
from itertools import pairwise
from typing import NamedTuple

from abi_pin.formats.text import decode

_MAKER = re.compile(r"(?m)^#\s+((?:uv export|uv pip compile|pip-compile)\b.*?)\s*$")
_OUTPUT = ("-o", "--output-file")
_OF_OTHER_FILES = ("-c", "--constraint", "--constraints", "--override", "--overrides", "-b")


class Maker(NamedTuple):
    words: list[str]
    """Without its output."""
    folder: str
    """Where it must have run."""

    @classmethod
    def of(cls, path: str) -> Maker | None:
        try:
            with open(path, "rb") as file:
                found = _MAKER.search(decode(file.read(4096), errors="replace"))
            if not found or not found[1].isprintable():
                return None
            words = shlex.split(re.sub(r"( --(?:output-file|overrides?|extra|group))=", r"\1 ", found[1]))
        except (OSError, ValueError):
            return None
        output = os.path.basename(path)
        for at, word in enumerate(words[:-1]):
            if word in _OUTPUT:
                words, output = [*words[:at], *words[at + 2 :]], words[at + 1]
                break
        whole, ending = os.path.abspath(path), os.sep + os.path.normpath(output)
        folder = whole.removesuffix(ending) if whole.endswith(ending) else os.path.dirname(whole)
        return cls(words, os.path.relpath(folder or os.sep))

    @property
    def is_export(self) -> bool:
        return self.words[:2] == ["uv", "export"]

    @property
    def inputs(self) -> list[str]:
        """The requirements files that it compiles."""
        named = []
        for before, word in pairwise(self.words):
            if before not in _OF_OTHER_FILES and word.endswith((".in", ".txt", ".toml", ".py", ".cfg")):
                named.append(word)
        if self.words[0] == "pip-compile" and not named:
            named = ["requirements.in"]
        return [self.path(word) for word in named if word.endswith((".in", ".txt")) and word[0] != "-"]

    def values(self, *options: str) -> list[str]:
        return [word for before, word in pairwise(self.words) if before in options]

    def path(self, word: str) -> str:
        return os.path.normpath(os.path.join(self.folder, word))
