"""Errors that are not the loader's, by their wordings in `phrases.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from abi_pin.core import frameworks
from abi_pin.examine.judge import claims
from abi_pin.explain import facts as reading
from abi_pin.explain.cause import Facts, Rank, Sign
from abi_pin.explain.paste import Paste
from abi_pin.explain.templates import data

_ORIGIN = r"['\"`]?\s*from\s*(?:partially\s*initialized\s*module\s*)?['\"](\w+)"


def findings(paste: Paste, facts: Facts) -> Iterator[Sign]:
    phrases = data("phrases")
    for error in phrases["error"]:
        if "if" in error and error["if"] not in facts:
            continue
        for pattern in error["patterns"]:
            pattern = re.sub(r"(?<!\?P)<(native|specifier)>", lambda name: phrases[name[1]], pattern)
            if match := paste.first(pattern):
                known = _facts_of(paste, match, {**facts, **error.get("facts", {})})
                yield Sign(
                    Rank[error["rank"].upper()], paste.quote(match), error["causes"], known, at=match.start()
                )
                break


def _facts_of(paste: Paste, match: re.Match[str], facts: Facts) -> Facts:
    named = {name: paste.group(match, name) for name, value in match.groupdict().items() if value}
    if origin := re.match(_ORIGIN, paste.text[match.end() : match.end() + 200]):
        named["module"] = origin[1]
    known = reading.of_error(paste, match.start(), {**facts, **named}, named.get("file", ""))
    if "module" in named and "installed" not in known:
        known |= reading.place_of(named["module"], paste)
    if "package" in known and not known.keys() & {"installed", "wheels_only"}:
        # It may be a folder of the user's own, and that name on an index someone else's.
        known["guess"] = known.pop("package")
    if statement := reading.imports_under_way(reading.frames(paste, match.start())):
        known["statement"] = statement
    if "provider" in known and paste.first(rf"in init {known['provider']}\."):
        known["own_provider"] = "yes"
    if _names_a_labelled_library(paste.line_at(match.start())):
        known["labelled"] = "yes"
    return known


def _names_a_labelled_library(line: str) -> bool:
    """Such as `libops_pt25.so`."""
    for name in re.findall(r"(?<![\w.+-])[\w.+-]+\.(?:so|dylib|dll)", line):
        if any(claims.read_label(name, framework) for framework in frameworks.every()):
            return True
    return False
