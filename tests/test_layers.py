"""Imports run one way, and what a package's import can reach needs only the standard library."""

import ast
import sys
from pathlib import Path

import pytest

import abi_pin

ROOT = Path(abi_pin.__file__).parent
LAYERS = [
    {"runtime", "compile", "variants", "frameworks", "link", "elf", "environment"}
    | {"layout", "processes", "home", "errors", "__init__"},
    {"database", "sources", "requirements"},
    {"verdicts", "packing", "sdists", "installer", "pins"},
    {"resolve", "diagnose", "release"},
    {"cli", "backend", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted({path.relative_to(ROOT).parts[0] for path in ROOT.rglob("*.py")}))
def test_imports_run_downwards(part):
    name = part.removesuffix(".py")
    for path in [ROOT / part] if part.endswith(".py") else (ROOT / part).rglob("*.py"):
        assert "distcore" not in path.read_text(), path
        for top, *inner in imports(path):
            if top == "abi_pin" and inner and inner[0] in LEVEL and inner[0] != name:
                is_job = LEVEL[name] == 3
                assert LEVEL[inner[0]] <= LEVEL[name] - is_job, f"{path} imports {inner[0]}"
            elif top != "abi_pin" and LEVEL[name] == 0:
                assert top in sys.stdlib_module_names | {"tomli", "tomllib"}, f"{path} imports {top}"
