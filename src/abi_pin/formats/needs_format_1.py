"""The facts in a wheel's record of format 1, which kept raw constants, some sources, and sets of words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from abi_pin.binaries.constants import Constants
from abi_pin.binaries.package import Package
from abi_pin.binaries.python_code import JAXLIB_MINIMUM
from abi_pin.core.elf import Tables
from abi_pin.formats.package_kinds import NUMPY
from abi_pin.formats.requirements import required_name

CODE = {"words": [str], "mentions": [[int]], "sources": {str: str}}
ELF = {"has_sections": bool, "constants": str}


def constants_of(tables: Tables, elf: Mapping[str, Any]) -> Constants:
    data = elf["constants"].encode("latin-1")
    return Constants(tables, data, (0, len(data)) if elf["has_sections"] else None)


def add_code(package: Package, code: Mapping[str, Any]) -> None:
    """The facts that rest on its imports are extracted from the sources that it kept."""
    sources = {path: text.encode(errors="replace") for path, text in code["sources"].items()}
    files = [
        {word for number, word in enumerate(code["words"]) if number in numbers}
        for numbers in code["mentions"]
    ]
    anywhere = set[str]().union(*files)
    tests = (
        (word.removeprefix("hasattr("), words)
        for words in files
        for word in words
        if word.startswith("hasattr(")
    )
    package.read_source = sources.get
    package.recorded_code = {
        "opens_globally": "RTLD_GLOBAL" in anywhere,
        "reopened": [word.removesuffix(".") for words in files if "RTLD_GLOBAL" in words for word in words],
        "preloads": "LD_PRELOAD" in anywhere,
        "checks_jaxlib": JAXLIB_MINIMUM in anywhere,
        "named_stems": sorted(anywhere),
        "tested_for": [(module, stem) for module, words in tests for stem in words],
    }


def may_mislead(stored: Mapping[str, Any]) -> bool:
    """Its words may have stood in a comment, and it did not keep what shows Cython's use of NumPy."""
    mentioned = set[int]().union(*stored["code"]["mentions"])
    words = (word for number, word in enumerate(stored["code"]["words"]) if number in mentioned)
    if any(word.startswith(("RTLD_GLOBAL", "LD_PRELOAD", "hasattr(")) for word in words):
        return True
    modules = (binary["elf"] for binary in stored["binaries"] if "elf" in binary)
    may_be_cythons = (elf for elf in modules if ["PyImport_AddModule", None, False] in elf["imports"])
    uses_numpy = any(required_name(line) == NUMPY for line in stored["requires"])
    return uses_numpy and any("_ARRAY_API" not in elf["constants"] for elf in may_be_cythons)
