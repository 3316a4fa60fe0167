"""What a complaint of the loader means, from its text and the database alone."""

from __future__ import annotations

import posixpath
import re

from abi_pin.explain import facts as reading
from abi_pin.explain import missing_library, missing_symbol, missing_version
from abi_pin.explain.cause import Facts, Rank, Sign
from abi_pin.explain.clues import Clue, Lack
from abi_pin.explain.paste import Paste, is_warning


def finding(clue: Clue, paste: Paste, facts: Facts) -> Sign:
    if clue.what is Lack.SYMBOL:
        named = {**facts, "symbol": clue.name, "symbol_version": clue.version}
        known = reading.of_error(paste, clue.at, named, clue.file)
        headline = clue.needs
        causes = missing_symbol.causes(clue, known)
    elif clue.what is Lack.LIBRARY:
        path = posixpath.join(clue.folder, clue.name)
        named = {**facts, "library": clue.soname, "path": path}
        known = reading.of_error(paste, clue.at, named, clue.file or (path if clue.folder else ""))
        headline = f"{path} is not found."
        causes = missing_library.causes(clue, known)
    else:
        known = reading.of_error(paste, clue.at, facts, clue.file)
        headline = f"{clue.file_name} needs {clue.name}, which {clue.copy or 'the loaded copy'} lacks."
        causes = missing_version.causes(clue, known)
    return Sign(
        _rank(paste.line_at(clue.at), causes), headline, causes, known, frozenset([clue.name]), clue.at
    )


def _rank(line: str, causes: list[str]) -> Rank:
    if re.search(r"dso_loader|Could not load dynamic library|dlerror", line):
        return Rank.HINT  # TensorFlow logs each CUDA library that it looks for.
    if causes == ["absent-file"]:
        return Rank.SYMPTOM  # Of a build that failed, or one of several places that were tried.
    if is_warning(line):
        return Rank.WARNED
    return Rank.LOADER
