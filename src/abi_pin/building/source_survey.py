"""What a project's files say about its build, without running any of them."""

from __future__ import annotations

import ast
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.files import read_text
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.core.variants.project import CXX_SUFFIXES

_INCIDENTAL = frozenset(("test", "tests", "example", "examples", "docs", "third_party"))
_MAY_BE_NATIVE = (*CXX_SUFFIXES, ".cu", ".c", ".pyx", ".rs", ".gz")
"""An sdist may carry its sources as an archive of their own."""
_HEADERS = (".h", ".hh", ".hpp", ".cuh")
# Python counts by its path, as `setup.py`, `hatch_build.py` and `op_builder/adam.py` do.
_BUILD_SCRIPT = re.compile(
    r"(setup|build|backend).*\.py$|\.(cmake|mk)$|(^|/)(pyproject\.toml|CMakeLists\.txt|meson\.build|Makefile)$"
)
_VARIABLE = re.compile(r"""(?:["']|ENV\{|\$[({]|ifn?def )([A-Z][A-Z0-9_]{2,})["'})\n]""")


class Survey(NamedTuple):
    framework_sources: Mapping[str, Sequence[str]] = {}
    """By framework, the names of the source files that include its headers."""
    frameworks: frozenset[str] = frozenset()
    """Those that a source or a header includes."""
    has_native_sources: bool = False
    has_kernels: bool = False
    requires_cuda: bool = False
    """Its build declares no way to do without."""
    variables: frozenset[str] = frozenset()
    """The names in its build scripts that may be those of environment variables."""


def survey(source: str, files: Iterable[str] | None = None) -> Survey:
    """`files` are paths from the folder `source`. By default, all that are there."""
    sources: dict[str, list[str]] = {}
    included: set[str] = set()
    suffixes: set[str] = set()
    variables: set[str] = set()
    for file in sorted(map(Path, _files_in(source) if files is None else files)):
        path = os.path.join(source, file)
        if not os.path.isfile(path) or not all(map(_is_essential, file.parent.parts)):
            continue
        suffixes.add(file.suffix)
        if _BUILD_SCRIPT.search(file.as_posix()):
            variables.update(_VARIABLE.findall(read_text(path)))
        elif file.suffix in (*CXX_SUFFIXES, ".cu", *_HEADERS):
            used = {
                framework.name
                for framework in frameworks.included_by(read_text(path))
                if framework.is_imported
            }
            included |= used
            if file.suffix not in _HEADERS:
                for framework in sorted(used):
                    sources.setdefault(framework, []).append(file.name)
    return Survey(
        sources,
        frozenset(included),
        has_native_sources=not suffixes.isdisjoint(_MAY_BE_NATIVE),
        has_kernels=".cu" in suffixes,
        requires_cuda=".cu" in suffixes and _declares_only_cuda(source),
        variables=frozenset(variables),
    )


def survey_of(sdist: str) -> Survey:
    return _of_sdist(sdist, file_sha256(sdist))


@cache
def _of_sdist(sdist: str, _sha256: str) -> Survey:
    from abi_pin.formats.sdist import unpack_sdist

    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        return survey(unpack_sdist(sdist, scratch))


def _files_in(source: str) -> Iterator[str]:
    for folder, folders, names in os.walk(source):
        folders[:] = filter(_is_essential, folders)
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        for name in names:
            yield os.path.relpath(os.path.join(folder, name), source)


def _is_essential(folder: str) -> bool:
    return folder not in _INCIDENTAL and not folder.startswith(".")


def _declares_only_cuda(source: str) -> bool:
    used = _names_used(read_text(os.path.join(source, "setup.py")))
    if "CUDAExtension" in used:
        return used.isdisjoint(("CppExtension", "Extension", "is_available"))
    cmake, meson = (read_text(os.path.join(source, name)) for name in ("CMakeLists.txt", "meson.build"))
    return bool(re.search(r"(?im)^project\s*\([^)]*[\s'\[,]cuda[\s')]", f"{cmake}\n{meson}"))


def _names_used(code: str) -> set[str]:
    """An import is no use: flash-attn imports `CppExtension`, and has no such extension."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return attributes | {node.id for node in nodes if isinstance(node, ast.Name)}
