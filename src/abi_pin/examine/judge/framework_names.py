"""Whether a package with no binaries imports a name that the installed framework does not have.

It is a guess from text, so it only doubts, and it passes over a module that may make names as it runs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache

from abi_pin.core import frameworks
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.frameworks import Framework
from abi_pin.core.problems import Finding
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.requirements import required_name

_MAKES_NAMES = re.compile(
    r"import \*|def __getattr__|globals\(\)|locals\(\)|vars\(\)|exec\(|setattr\(|__path__|sys\.modules"
)


def objections(case: Case) -> Iterator[Finding]:
    for abi in case.target.imported_abis:
        framework = frameworks.get(abi.name)
        if case.target.is_recorded(abi.name) or framework is case.own_framework or not _uses(case, framework):
            continue
        inside = [name for name in case.code.imports if name.startswith(f"{framework.module}.")]
        if absent := absent_names(inside, abi.location):
            detail = f"Its Python code imports {listed(absent)}, which {abi.title} does not have"
            yield Finding.doubt(framework.mismatch_kind, detail, case.remedy)


def _uses(case: Case, framework: Framework) -> bool:
    """Following the imports of every package would take too long."""
    if any(framework.owns_distribution(required_name(line)) for line in case.package.requires):
        return True
    return framework.module in case.code.top_imports


def absent_names(names: list[str], folder: str) -> list[str]:
    """Those of the dotted `names` that the package in `folder` is seen to lack."""

    @cache
    def defined_in(path: str) -> set[str] | None:
        code = read_text(os.path.join(path, "__init__.py")) or read_text(f"{path}.py")
        if not code or _MAKES_NAMES.search(code):
            return None
        return {*re.findall(r"\w+", code), *(entry.partition(".")[0] for entry in list_folder(path))}

    absent = []
    for name in names:
        _, *between, last = name.split(".")
        defined = defined_in(os.path.join(folder, *between))
        if defined is not None and last not in defined and not last.startswith("__"):
            absent.append(name)
    return absent
