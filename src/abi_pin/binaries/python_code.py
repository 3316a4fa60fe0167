"""What a package's Python code does. A comment or a docstring says nothing."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator
from functools import cache, cached_property, partial

from abi_pin.binaries.facts import Facts
from abi_pin.binaries.import_reach import ImportReach
from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment

SHAPE = {
    **dict.fromkeys(
        ("has_package", "opens_globally", "preloads", "checks_jaxlib", "compares_cuda_minors"), bool
    ),
    **{name: [str] for name in ("imports", "top_imports", "reopened", "named_stems")},
    "tested_for": [(str, str)],
    "version_label": str,
    "only_raises?": bool,
}
JAXLIB_MINIMUM = "_minimum_jaxlib_version"
_MODULES = [framework.module for framework in frameworks.every() if framework.module]
_TESTS_A_FRAMEWORK = re.compile(rf"hasattr\([^,]{{0,200}}\b({'|'.join(_MODULES)})\b".encode())
_LONG_STRING = rb'""".*?"""|' rb"'''.*?'''"
_SHORT_STRING = rb'"(?:\\.|[^"\\\n])*"|' rb"'(?:\\.|[^'\\\n])*'"
_REMARK_OR_STRING = re.compile(
    rb"(?sm)#[^\n]*|^[ \t]*r?(?:%b)|(%b|%b)" % (_LONG_STRING, _LONG_STRING, _SHORT_STRING)
)
"""The group is a string that is no docstring. Parsing a file for each of SciPy's binaries takes seconds."""


class PythonCode(Facts):
    def __init__(self, package: Package, environment: Environment) -> None:
        self._package, self._reach = package, ImportReach(package, environment)
        self._without_remarks = cache(partial(_REMARK_OR_STRING.sub, rb"\1"))

    @classmethod
    def of(cls, package: Package, environment: Environment) -> PythonCode:
        """The facts are the same for every environment, and `db matrix` judges a package against dozens."""
        if package.code is None:
            package.code = cls(package, environment)
            package.code.know(package.recorded_code)
        code: PythonCode = package.code
        return code

    @cached_property
    def has_package(self) -> bool:
        """Whether there is one to import. Of a bare binary, nothing can be said."""
        return self._reach.is_known

    @cached_property
    def imports(self) -> list[str]:
        """The dotted names that its import is sure to import."""
        return self._reach.imported

    @cached_property
    def top_imports(self) -> list[str]:
        """The frameworks that the first module of its namesake imports."""
        top = self._reach.source(self._reach.namesake, is_package=True)
        return [module for module in _MODULES if re.search(rf"(?m)^(import|from) {module}\b", top)]

    @cached_property
    def only_raises(self) -> bool:
        """Whether the import of its namesake ends in a `raise` that no condition guards."""
        top = self._reach.source(self._reach.namesake, is_package=True)
        nodes = _nodes(top) if re.search(r"(?m)^raise\b", top) else []
        return any(isinstance(node, ast.Raise) and node.col_offset == 0 for node in nodes)

    @cached_property
    def opens_globally(self) -> bool:
        return any("RTLD_GLOBAL" in _names(nodes) for nodes in self._files_with("RTLD_GLOBAL"))

    @cached_property
    def reopened(self) -> list[str]:
        """The frameworks that a file uses which also opens something globally."""
        used = (_names(nodes) for nodes in self._files_with("RTLD_GLOBAL"))
        return sorted(
            {module for names in used if "RTLD_GLOBAL" in names for module in _MODULES if module in names}
        )

    @cached_property
    def preloads(self) -> bool:
        """Whether it starts programs with a library of its own."""
        return any(
            re.match("LD_PRELOAD(=|$)", text)
            for nodes in self._files_with("LD_PRELOAD")
            for text in _words(nodes)
        )

    @cached_property
    def checks_jaxlib(self) -> bool:
        return any(JAXLIB_MINIMUM in _names(nodes) for nodes in self._files_with(JAXLIB_MINIMUM))

    @cached_property
    def named_stems(self) -> list[str]:
        """Those of its libraries that a string or a name holds. Nobody asks about its Python's modules."""
        own = tuple(f".cpython-{tag.partition('-')[0].removeprefix('cp')}-" for tag in self._package.tags)
        others = (binary for binary in self._package.binaries if not any(mark in binary.name for mark in own))
        return sorted({binary.stem for binary in others if self.names(binary)})

    @cached_property
    def tested_for(self) -> list[tuple[str, str]]:
        """Each framework that a file asks for an attribute, with each family of binaries that it names."""
        stems = {
            binary.unnumbered_stem
            for binary in self._package.binaries
            if re.search(r"\d", binary.name.partition(".so")[0])
        }
        found = set()
        testing = list(filter(_TESTS_A_FRAMEWORK.search, self._sources)) if stems else []
        for stem in (stem for stem in stems if stem.strip("_-")):
            for nodes in (_nodes(code) for code in testing if os.fsencode(stem) in code):
                calls = (
                    node
                    for node in nodes
                    if isinstance(node, ast.Call) and _names([node.func]) == {"hasattr"}
                )
                asked = _names(
                    [node for call in calls for argument in call.args[:1] for node in ast.walk(argument)]
                )
                if any(stem in text for text in _words(nodes)):
                    found |= {(module, stem) for module in _MODULES if module in asked}
        return sorted(found)

    @cached_property
    def version_label(self) -> str:
        """PyPI takes no label in a version, so a wheel from there has it only in its `version.py`."""
        code = self._reach.source(f"{self._reach.namesake}.version")
        stated = re.search(r"""(?m)^__version__\s*=\s*["'][\w.]+\+([\w.]+)""", code)
        return stated[1].lower() if stated else ""

    @cached_property
    def compares_cuda_minors(self) -> bool:
        """Whether its import refuses a framework of another CUDA minor release."""
        for code in self._sources:
            if b"cuda" in code and re.search(rb"version(\.| import )cuda", code):
                functions = (node for node in _nodes(code) if isinstance(node, ast.FunctionDef))
                if (
                    any(map(_raises_on_minor, functions))
                    and code.decode(errors="replace") in self._reach.modules
                ):
                    return True
        return False

    def tests_for(self, module: str | None, stem: str) -> bool:
        return any((module, stem) == tuple(pair) for pair in self.tested_for)

    def names(self, binary: Binary) -> bool:
        if "named_stems" in vars(self):
            return binary.stem in self.named_stems
        stem = os.fsencode(binary.stem)
        return any(stem in code and stem in self._without_remarks(code) for code in self._sources)

    def opens(self, binary: Binary) -> bool:
        """Whether its import is sure to import this binary."""
        return binary.name.endswith((".so", ".pyd")) and self._reach.module_of(binary) in self.imports

    def is_on_path(self, binary: Binary) -> bool:
        return self._reach.module_of(binary) is not None

    def _files_with(self, word: str) -> Iterator[list[ast.AST]]:
        """Yield the nodes of each file that has it. Parsing every file would take seconds."""
        return (_nodes(code) for code in self._sources if word.encode() in code)

    @cached_property
    def _sources(self) -> list[bytes]:
        """The smallest come first, since most searches end at the first file that has their word."""
        return sorted(self._package.python_sources(), key=len)


def _nodes(code: str | bytes) -> list[ast.AST]:
    """Return all but the strings that stand alone. A file that this Python cannot parse has none."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    alone = {
        node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    }
    return [node for node in nodes if node not in alone]


def _names(nodes: list[ast.AST]) -> set[str]:
    """Return the variables, attributes and imports among them, and the strings that could be one."""
    return {word for word in _words(nodes) if word.isidentifier()}


def _words(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        for field in ("id", "attr", "name", "module", "arg", "value"):
            if isinstance(word := getattr(node, field, None), str):
                yield word


def _raises_on_minor(function: ast.FunctionDef) -> bool:
    """Whether it reads `version.cuda`, and raises when what it made of a second part differs."""
    nodes, minors = list(ast.walk(function)), set()
    if not {"version", "cuda"} <= {part for word in _words(nodes) for part in word.split(".")}:
        return False
    for assignment in (node for node in nodes if isinstance(node, ast.Assign)):
        places = (part.slice for part in ast.walk(assignment.value) if isinstance(part, ast.Subscript))
        if any(isinstance(place, ast.Constant) and place.value == 1 for place in places):
            minors |= {target.id for target in assignment.targets if isinstance(target, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.If) and any(isinstance(statement, ast.Raise) for statement in node.body):
            test = list(ast.walk(node.test))
            if any(isinstance(part, ast.NotEq) for part in test) and minors & _names(test):
                return True
    return False
