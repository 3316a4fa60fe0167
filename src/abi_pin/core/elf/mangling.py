"""What can be read off a mangled C++ name without a demangler, which the loader cannot afford.

https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling
https://gcc.gnu.org/onlinedocs/libstdc++/manual/using_dual_abi.html
"""

from __future__ import annotations

import re
from functools import lru_cache

# `re` compiles these on first use; most imports never need them.
_OUTER_NAME = r"_Z(?:T[VISTCHW]|G[VR]|T[hv][n\d_]+_|Z)*N[rVKRO]*(\d+)"
# Digits are a name's length, except in substitutions, parameters, literals, arrays and constructors.
_TOKEN = r"(?s)[ST][0-9A-Z]*_|L[a-z]n?\d+E|A\d+_|[CD]\d|S[a-z]|(\d+)|."


@lru_cache(maxsize=1 << 14)
def namespace(symbol: str) -> str | None:
    """The outermost namespace or class of `symbol`: `c10` for `c10::Error::what()`."""
    if symbol.startswith("?"):  # Microsoft's names run from the inside out. A template's is not read.
        match = re.match(r"\?(?:\?_?\w)?(?:\w+@)*?(\w+)@@", symbol)
        return match[1] if match else None
    if not (match := re.match(_OUTER_NAME, symbol)) or len(match[1]) > 4:
        return None
    return symbol[match.end() : match.end() + int(match[1])]


def abseil_namespace(symbol: str) -> str | None:
    """The inline namespace that names abseil's release, such as `lts_20230125`."""
    match = re.search(r"4absl(\d\d)(?=lts_)", symbol)
    return symbol[match.end() : match.end() + int(match[1])] if match else None


def plain_name(symbol: str) -> str:
    """The name of a function outside any namespace, whether it is a C or a C++ one."""
    return symbol[2:].lstrip("0123456789") if symbol.startswith("_Z") and symbol[2:3].isdigit() else symbol


def string_abi(symbol: str) -> bool | None:
    """True when `symbol` shows the CXX11 ABI, False when it shows the old `std::string`, else None."""
    if not symbol.startswith("_Z"):
        return None
    if "7__cxx11" in symbol or "B5cxx11" in symbol:
        return True
    if "Ss" not in symbol:
        return None
    token, at = re.compile(_TOKEN), 2
    while match := token.match(symbol, at):
        if match[0] == "Ss":
            return False
        at = min(match.end() + int((match[1] or "0")[:6]), len(symbol))
    return None
