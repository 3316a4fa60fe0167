"""Imports run one way, and what a built package carries needs only the standard library."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import abi_pin

ROOT = Path(abi_pin.__file__).parent
LAYERS = (
    *(
        "core",
        "windows",
        "errors",
        "",
        "runtime",
        "binaries",
        "formats",
        "indexes",
        "transaction",
        "database",
        "model",
        "spell",
    ),
    *("building", "examine", "explain", "solve", "apply", "commands", "release", "publish"),
    *("api", "backend", "cli", "__main__"),
)
"""Each may import only those before it. The empty name is `abi_pin` itself."""
PATHS = {
    ".".join(("abi_pin", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports(module):
    """Each module that it imports, even inside a function or only for its types, and whether relatively."""
    path = PATHS[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{base}.{alias.name}" for alias in node.names):
                yield name if name in PATHS else base, bool(node.level)


def layer(module):
    return LAYERS.index([*module.split("."), ""][1])


def test_imports_run_downwards():
    pairs = ((module, other) for module in PATHS for other, _ in imports(module) if other in PATHS)
    assert [pair for pair in pairs if layer(pair[1]) > layer(pair[0])] == []


def test_there_is_no_import_circle():
    graph = {module: {other for other, _ in imports(module) if other in PATHS} for module in PATHS}
    assert set(TopologicalSorter(graph).static_order()) == set(PATHS)


def test_the_core_works_under_any_name_with_nothing_installed():
    allowed = sys.stdlib_module_names | {"tomli", "tomllib"}
    for module in (each for each in PATHS if each.startswith("abi_pin.core")):
        for other, is_relative in imports(module):
            assert other.startswith("abi_pin.core") if is_relative else other.partition(".")[0] in allowed, (
                module
            )


def test_nothing_is_special_to_distcore():
    assert [module for module, path in PATHS.items() if "distcore" in path.read_text()] == []
