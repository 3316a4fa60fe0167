"""The copy of `core/` that a wheel carries, so that its users need nothing of abi-pin's."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin import core
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.core.inert import lines
from abi_pin.core.variants.project import Project
from abi_pin.formats.wheel_writer import files_under

_OLDEST_PYTHON = ">=3.10"


def files(project: Project) -> dict[str, bytes]:
    return files_under(Path(core.__file__).parent, project.loader_name) | licence(project.loader_name)


def licence(folder: str) -> dict[str, bytes]:
    """Return abi-pin's licence, as a file of `folder`. In an sdist's backend it lies beside the code."""
    text = read_text(str(Path(core.__file__).parent.with_name("LICENSE")))
    with suppress(metadata.PackageNotFoundError):
        text = text or metadata.distribution("abi-pin").read_text("licenses/LICENSE") or ""
    return {f"{folder}/LICENSE": text.encode()} if text else {}


def requires_python(stated: SpecifierSet | None) -> SpecifierSet:
    """What the project states, narrowed to the Pythons that the loader runs on."""
    stated = stated or SpecifierSet()
    if any(f"3.{minor}.99" in stated for minor in range(10)):
        return stated & _OLDEST_PYTHON
    return stated


def require_independent(project: Project, requirements: Iterable[Requirement]) -> None:
    """Raise if the package's users would need abi-pin, whose name anybody could register on an index."""
    if any(normalize(requirement.name) == "abi-pin" for requirement in requirements):
        raise InputError(f"{project.name} carries its own loader: remove abi-pin from its dependencies")
    for path in _modules(project):
        if imports_abi_pin(read_text(str(path))):
            raise InputError(
                lines(
                    f"{path} imports abi_pin, which {project.name}'s users do not have. Write this instead:",
                    "try:",
                    f"    from {project.loader_name} import runtime",
                    "except ModuleNotFoundError:  # In a source checkout.",
                    "    from abi_pin import runtime",
                )
            )


def imports_abi_pin(code: str) -> bool:
    """Return whether the code fails where abi-pin is not installed."""
    try:
        return "abi_pin" in code and _imports_it([ast.parse(code)])
    except (SyntaxError, ValueError):
        return False  # Nor could Python run it.


def _imports_it(nodes: Iterable[ast.AST]) -> bool:
    """What only a type checker sees does not count, nor does either side of a `try` for an import."""
    for node in nodes:
        inside: Iterable[ast.AST] = ast.iter_child_nodes(node)
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            inside = node.orelse
        elif isinstance(node, ast.Try) and node.handlers and any(map(_imported, node.body)):
            inside = [*node.orelse, *node.finalbody]
        if "abi_pin" in (name.partition(".")[0] for name in _imported(node)) or _imports_it(inside):
            return True
    return False


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [node.module or ""]
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
        return [str(constant.value) for constant in node.args[:1] if isinstance(constant, ast.Constant)]
    return []


def _modules(project: Project) -> list[Path]:
    if project.whole:
        sources = map(Path, project.whole.files)
        paths = [project.root / path for path in sources if project.package in (*path.parts, path.stem)]
    else:
        paths = sorted(Path(project.package_dir).rglob("*"))
    return [path for path in paths if path.suffix == ".py"]
