"""The facts in a wheel's record of format 1, which kept raw constants, some sources, and sets of words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from abi_pin.binaries.constants import Constants
from abi_pin.binaries.package import Package
from abi_pin.binaries.python_code import JAXLIB_MINIMUM
from abi_pin.core.elf import Tables

CODE = {"words": [str], "mentions": [[int]], "sources": {str: str}}
ELF = {"has_sections": bool, "constants": str}


def constants_of(tables: Tables, elf: Mapping[str, Any]) -> Constants:
    data = elf["constants"].encode("latin-1")
    return Constants(tables, data, (0, len(data)) if elf["has_sections"] else None)


def add_code(package: Package, code: Mapping[str, Any]) -> None:
    """The facts that rest on its imports are extracted from the sources that it kept."""
    sources = {path: text.encode(errors="replace") for path, text in code["sources"].items()}
    files = [
        {word for number, word in enumerate(code["words"]) if number in each} for each in code["mentions"]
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
