"""What an existing extension's files say about it. None of them is run."""

from __future__ import annotations

import ast
import configparser
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.files import read_text
from abi_pin.core.frameworks import Framework
from abi_pin.core.variants.ignored import ignored_paths
from abi_pin.core.variants.project import C_SUFFIXES, CXX_SUFFIXES
from abi_pin.core.variants.pyproject import read_pyproject
from abi_pin.core.variants.tree import source_files

_NATIVE = (*C_SUFFIXES, *CXX_SUFFIXES, ".cu")
_NOT_SHIPPED = ("test", "tests", "benchmark", "benchmarks", "docs", "examples", "third_party")


class Survey(NamedTuple):
    settings: dict[str, Any]
    """Its `pyproject.toml`, empty if there is none."""
    name: str | None
    version: str | None
    packages: list[str]
    """The folders of its top-level Python packages."""
    modules: list[str]
    """The top-level names of the extension modules that `setup.py` declares."""
    sources: list[str]
    framework: Framework | None
    has_backend: bool
    """Whether it can already build its native code."""


def survey(folder: str) -> Survey:
    files = source_files(folder, _NOT_SHIPPED, ignored_paths(folder))
    settings = read_pyproject(folder) if "pyproject.toml" in files else {}
    script, modules = _setup_script(read_text(os.path.join(folder, "setup.py")))
    static = settings.get("project")
    stated = {**_setup_configuration(folder), **script, **(static if isinstance(static, dict) else {})}
    texts = {key: value for key, value in stated.items() if isinstance(value, str)}
    inits = (re.fullmatch(r"((?:src/|python/)?[A-Za-z_]\w*)/__init__\.py", path) for path in files)
    packages = [match[1] for match in inits if match]
    name, version = texts.get("name"), texts.get("version") or _assigned_version(folder, packages)
    sources = [path for path in files if path.endswith(_NATIVE)]
    framework = _framework(
        folder, [path for path in files if path.endswith((*_NATIVE, ".h", ".hpp", ".cuh"))]
    )
    has_backend = "build-system" in settings or "setup.py" in files
    return Survey(settings, name, version, packages, modules, sources, framework, has_backend)


def _assigned_version(folder: str, packages: Sequence[str]) -> str | None:
    for package in packages:
        code = read_text(f"{folder}/{package}/__init__.py")
        if assigned := re.search(r"""(?m)^__version__ = ["']([\w.!]+)["']""", code):
            return assigned[1]
    return None


def _framework(folder: str, native: Sequence[str]) -> Framework | None:
    """The one whose headers are included most. A Python framework wins, as MPI is often used beside one."""
    texts = (read_text(os.path.join(folder, path)) for path in native)
    counts = Counter(framework for text in texts for framework in frameworks.included_by(text))
    found = [framework for framework in frameworks.every() if framework in counts]
    return max(found, key=lambda framework: (framework.is_imported, counts[framework]), default=None)


def _setup_script(text: str) -> tuple[dict[str, object], list[str]]:
    """The arguments of `setup()` that are constants, and the modules of the `...Extension()` calls."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}, []
    constants = {
        target.id: node.value.value
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def value(node: ast.expr) -> object:
        return node.value if isinstance(node, ast.Constant) else constants.get(getattr(node, "id", ""))

    arguments: dict[str, object] = {}
    modules = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        called = ast.unparse(call.func).rpartition(".")[2]
        keywords = {
            keyword.arg: found for keyword in call.keywords if keyword.arg and (found := value(keyword.value))
        }
        if called == "setup":
            arguments |= keywords
        elif called.endswith("Extension"):
            module = value(call.args[0]) if call.args else keywords.get("name")
            modules += [module.partition(".")[0]] if isinstance(module, str) else []
    return arguments, modules


def _setup_configuration(folder: str) -> dict[str, object]:
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        parser.read_string(read_text(os.path.join(folder, "setup.cfg")))
        return {
            key: text for key, text in parser.items("metadata") if not text.startswith(("attr:", "file:"))
        }
    return {}
