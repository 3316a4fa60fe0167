"""Reading mangled names: what a missing symbol is, and how the nearest export differs from it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from abi_pin.link import Library

_MOST_CANDIDATES = 3000
_LONGEST_NAME = 2000
"""Substitutions let a short name stand for an exponentially long one."""
_INLINE = r"\b(?:lts_[\d_]+|v\d[\d_]*|_V\d+|__\d+|__ndk1|[A-Z]+_\d[\w]*_NS)::"
_STRINGS = (
    (
        r"std::(?:__cxx11::)?basic_string<char, std::char_traits<char>, std::allocator<char>\s?>",
        "std::string",
    ),
    (r", std::allocator<[\w:\s*]+(?:<[\w:\s*,]+>)?\s?>\s?(?=>)", ""),
)


class Near(NamedTuple):
    """An export with the same name as a missing symbol."""

    symbol: str
    difference: str
    """`string-abi`, `inline-namespace` or `signature`."""
    words: str


def demangle(symbol: str) -> str:
    """`symbol` as a programmer would write it, or as it is when it is no C++ name."""
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST_NAME or _may_explode(symbol):
        return symbol
    text = _demangled(symbol) or symbol
    for pattern, short in _STRINGS:
        text = re.sub(
            pattern, "std::__cxx11::string" if short and "__cxx11::basic_s" in text else short, text
        )
    return text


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
    return text if len(text) <= most else f"{text[: most - 3]}..."


def tagged_twins(symbol: str) -> list[str]:
    """What an old-ABI function that returns a string could be called in the CXX11 ABI."""
    ends = [at for at, letter in enumerate(symbol) if letter in "EI"][:8] if symbol.startswith("_ZN") else []
    return [f"{symbol[:at]}B5cxx11{symbol[at:]}" for at in ends]


def is_of_device(symbol: str) -> bool:
    """Whether it lies in a namespace such as `c10::cuda`, or is a C function that is named for one."""
    return bool(re.match(r"_Z(T[VIS])?NK?\d+[a-z]\w{1,5}?\d(cuda|hip|xpu)|[a-z_]*_cuda_", symbol))


def nearest(symbol: str, libraries: Iterable[Library]) -> Near | None:
    """The export that `symbol` was most likely meant to be."""
    wanted = demangle(symbol)
    if wanted == symbol:
        return None
    name = qualified_name(wanted)
    candidates = [
        export
        for library in libraries
        for prefix in _prefixes(symbol)
        for export in library.exports_with_prefix(prefix)
    ]
    last = re.findall(r"\w+", name)[-1:]
    likely = [each for each in candidates if "operator" in name or all(word in each for word in last)]
    same = {demangle(export): export for export in sorted(likely[:_MOST_CANDIDATES], reverse=True)}
    same = {
        text: export for text, export in same.items() if qualified_name(text) == name and export != symbol
    }
    for text, export in same.items():
        if text != wanted and _without_string_abi(text) == _without_string_abi(wanted):
            return Near(export, "string-abi", "the other string ABI")
    for text, export in same.items():
        if text != wanted and re.sub(_INLINE, "", text) == re.sub(_INLINE, "", wanted):
            have, want = (set(re.findall(_INLINE, each)) for each in (text, wanted))
            names = (", ".join(sorted(n[:-2] for n in each)) or "none" for each in (have - want, want - have))
            return Near(export, "inline-namespace", "the inline namespace {}, not {}".format(*names))
    if not same:
        return None
    words = set(re.findall(r"\w+", wanted))
    closest = min(
        same, key=lambda text: (len(words ^ set(re.findall(r"\w+", text))), abs(len(text) - len(wanted)))
    )
    return Near(same[closest], "signature", "another signature")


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
    at = start = match.end() if match else 0
    while (length := re.match(r"\d{1,4}", symbol[at : at + 4])) and match:
        name = symbol[at + length.end() : at + length.end() + int(length[0])]
        if re.match(_INLINE, f"{name}::"):
            break
        at += length.end() + len(name)
        if not match[2]:
            break
    if match is None or at == start:
        return []
    return [match[1] + nested + symbol[start:at] for nested in (("N", "NK") if match[2] else ("",))]


def qualified_name(text: str) -> str:
    """Without its parameters, return type, template arguments, ABI tags and inline namespaces."""
    text = re.sub(rf"\[abi:\w+\]|{_INLINE}|\(anonymous namespace\)", "", text)
    text, replaced = (
        re.sub(r"operator[^\w\s(]+|operator\(\)", lambda m: "operator" + m[0].encode().hex(), text),
        1,
    )
    while replaced:
        text, replaced = re.subn(r"<[^<>]*>", "", text)
    head = text.partition("(")[0]
    return head if " for " in head else head.rpartition(" ")[2]


def _without_string_abi(text: str) -> str:
    return text.replace("[abi:cxx11]", "").replace("__cxx11::", "").replace(" >", ">")
