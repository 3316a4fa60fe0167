"""Reading mangled names: what a missing symbol is, and how the nearest export differs from it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from abi_pin.core import inert
from abi_pin.core.link import Library
from abi_pin.core.problems import Word

_MOST_CANDIDATES = 3000
_LONGEST_NAME = 2000
"""Substitutions let a short name stand for an exponentially long one."""
_INLINE = r"\b(?:lts_[\d_]+|v\d[\d_]*|_V\d+|__\d+|__ndk1|[A-Z]+_\d[\w]*_NS)::"
_STRING = r"std::(?:__cxx11::)?basic_string<char, std::char_traits<char>, std::allocator<char>\s?>"
_ALLOCATOR = r", std::allocator<[\w:\s*]+(?:<[\w:\s*,]+>)?\s?>\s?(?=>)"


class Difference(Word):
    STRING_ABI = "string-abi"
    INLINE_NAMESPACE = "inline-namespace"
    SIGNATURE = "signature"


class Near(NamedTuple):
    """An export with the same name as a missing symbol."""

    symbol: str
    difference: Difference
    words: str


def demangle(symbol: str) -> str:
    """`symbol` as a programmer would write it, or as it is when it is no C++ name."""
    if symbol.startswith("?") and len(symbol) <= _LONGEST_NAME:
        return _of_microsoft(symbol)
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST_NAME or _may_explode(symbol):
        return symbol
    text = _demangled(symbol) or symbol
    string = "std::__cxx11::string" if "__cxx11::basic_s" in text else "std::string"
    return re.sub(_ALLOCATOR, "", re.sub(_STRING, string, text))


def _of_microsoft(symbol: str) -> str:
    try:
        from pycxxfilt import demangle as run

        text = run(symbol) or symbol
    except (ImportError, ValueError):
        return symbol
    text = re.sub(r"(?:public|protected|private): |\b(?:class|struct|enum|__cdecl|virtual) ", "", text)
    return re.sub(_ALLOCATOR, "", re.sub(_STRING, "std::string", text))


def _demangled(symbol: str) -> str | None:
    try:
        from pycxxfilt import itanium_demangle as run

        refusal: tuple[type[Exception], ...] = (ValueError,)
    except ImportError:  # pycxxfilt has no release for Python 3.10. cxxfilt calls the system's libstdc++.
        from cxxfilt import Error
        from cxxfilt import demangle as run  # type: ignore[no-redef]

        refusal = (Error, ValueError)
    try:
        text: str | None = run(symbol)
    except refusal:
        return None
    return text


def brief(symbol: str, most: int = 200) -> str:
    text = demangle(symbol)
    if text == symbol:
        text = inert.quoted(symbol)
    return text if len(text) <= most else f"{text[: most - 3]}..."


def tagged_twins(symbol: str) -> list[str]:
    """What an old-ABI function that returns a string could be called in the CXX11 ABI."""
    if not symbol.startswith("_ZN"):
        return []
    ends = [at for at, letter in enumerate(symbol) if letter in "EI"]
    return [f"{symbol[:at]}B5cxx11{symbol[at:]}" for at in ends[:8]]


def is_of_device(symbol: str) -> bool:
    """Whether it lies in a namespace such as `c10::cuda`, or is a C function that is named for one."""
    return bool(re.match(r"_Z(T[VIS])?NK?\d+[a-z]\w{1,5}?\d(cuda|hip|xpu)|[a-z_]*_cuda_", symbol))


def nearest(symbol: str, libraries: Iterable[Library]) -> Near | None:
    """The export that `symbol` was most likely meant to be."""
    wanted = demangle(symbol)
    if wanted == symbol:
        return None
    namesakes = _namesakes(symbol, qualified_name(wanted), libraries)
    if not namesakes:
        return None
    differing = [text for text in namesakes if text != wanted]
    for text in differing:
        if without_string_abi(text) == without_string_abi(wanted):
            return Near(namesakes[text], Difference.STRING_ABI, "the other string ABI")
    for text in differing:
        if re.sub(_INLINE, "", text) == re.sub(_INLINE, "", wanted):
            words = f"the inline namespace {_inline_only(text, wanted)}, not {_inline_only(wanted, text)}"
            return Near(namesakes[text], Difference.INLINE_NAMESPACE, words)
    closest = min(namesakes, key=lambda text: _distance(text, wanted))
    return Near(namesakes[closest], Difference.SIGNATURE, "another signature")


def _namesakes(symbol: str, name: str, libraries: Iterable[Library]) -> dict[str, str]:
    """The other exports that have the qualified `name`, by their demangled forms."""
    prefixes = _prefixes(symbol)
    candidates: list[str] = []
    for library in libraries:
        for prefix in prefixes:
            candidates += library.exports_with_prefix(prefix)
    words = re.findall(r"\w+", name)
    if words and "operator" not in name:  # An operator's name is not spelt out when it is mangled.
        candidates = [export for export in candidates if words[-1] in export]
    exports = {demangle(export): export for export in sorted(candidates[:_MOST_CANDIDATES], reverse=True)}
    return {
        text: export for text, export in exports.items() if export != symbol and qualified_name(text) == name
    }


def _inline_only(text: str, other: str) -> str:
    """The inline namespaces that `text` has and `other` lacks."""
    names = set(re.findall(_INLINE, text)) - set(re.findall(_INLINE, other))
    return ", ".join(sorted(name.removesuffix("::") for name in names)) or "none"


def _distance(text: str, other: str) -> tuple[int, int]:
    unshared = set(re.findall(r"\w+", text)) ^ set(re.findall(r"\w+", other))
    return len(unshared), abs(len(text) - len(other))


def _may_explode(symbol: str) -> bool:
    """Whether expanding its substitutions could take more than a moment.

    Each template's arguments multiply the length by at most the number of substitutions among them.
    """
    growth = 1.0
    for part in symbol.split("E"):
        growth *= max(len(re.findall(r"[ST][0-9A-Z]{0,2}_", part)), 1)
    return growth > 1e6


def _prefixes(symbol: str) -> list[str]:
    """How the exports of the same name begin, whether or not they are const."""
    match = re.match(r"(_Z(?:T[VIS])?)(N[rVKRO]*)?", symbol)
    if match is None:
        return []
    head, is_nested = match.groups()
    at = match.end()
    while length := re.match(r"\d{1,4}", symbol[at : at + 4]):
        start = at + length.end()
        name = symbol[start : start + int(length[0])]
        if re.match(_INLINE, f"{name}::"):
            break
        at = start + len(name)
        if not is_nested:
            break
    path = symbol[match.end() : at]
    if not path:
        return []
    if is_nested:
        return [f"{head}N{path}", f"{head}NK{path}"]
    return [head + path]


def qualified_name(text: str) -> str:
    """Without its parameters, return type, template arguments, ABI tags and inline namespaces."""
    text = re.sub(rf"\[abi:\w+\]|{_INLINE}|\(anonymous namespace\)", "", text)
    # An operator's brackets must not be taken for those of parameters or template arguments.
    text = re.sub(r"operator[^\w\s(]+|operator\(\)", lambda match: f"operator{match[0].encode().hex()}", text)
    replaced = 1
    while replaced:
        text, replaced = re.subn(r"<[^<>]*>", "", text)
    head = text.partition("(")[0]
    return head if " for " in head else head.rpartition(" ")[2]


def without_string_abi(text: str) -> str:
    return text.replace("[abi:cxx11]", "").replace("__cxx11::", "").replace(" >", ">")
