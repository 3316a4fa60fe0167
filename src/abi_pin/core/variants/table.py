"""Reading and validating the `[tool.abi-pin]` table of a `pyproject.toml`."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from .. import frameworks
from ..errors import ExternalError, InputError
from . import tree
from .ignored import ignored_paths, is_ignored
from .manifest import file_sha256, is_inside
from .project import AUTO, C_SUFFIXES, CXX_SUFFIXES, PEP517, Component, Project
from .pyproject import Table, read_pyproject

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".cuh")
_VERSION = r"(\d+!)?\d+(\.\d+)*(\.?(a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?"
_NAME = r"[a-z]([a-z0-9_-]*[a-z0-9])?"


def has_table(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "pyproject.toml")) and _table(folder) is not None


def wheelhouses(folder: str) -> list[str]:
    """The folders that the table in `folder` names under `find-links`."""
    table = _table(folder)
    return [os.path.join(folder, link) for link in table.texts("find-links")] if table else []


def read_project(folder: str, *, to_ship: bool = False) -> Project:
    """The project in `folder`, or the one that its table points to with `project`.

    Its version is empty where only its own backend knows that. With `to_ship`, git must answer.
    """
    folder = os.path.abspath(folder)
    table = _required_table(folder)
    if (inner := table.text("project")) is not None:
        table.texts("find-links")
        table.finish()
        folder = os.path.normpath(os.path.join(folder, inner))
        table = _required_table(folder)
    table.texts("find-links")
    about = Table(
        read_pyproject(folder).get("project", {}), os.path.join(folder, "pyproject.toml"), "project"
    )
    name = _stated("name", r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", "a distribution's name", about, table)
    version = _stated("version", _VERSION, "a version with no local part", about, table)
    if not name:
        about.fail("needs a static name")
    try:
        ignored = ignored_paths(folder, table.texts("ship-ignored"))
    except ExternalError:
        if to_ship:
            raise
        ignored = frozenset()
    package = table.text("package", r"[A-Za-z_]\w*", "a top-level package's name") or re.sub(
        r"[-.]+", "_", name.lower()
    )
    project = Project(name, version, package, _components(table, folder, ignored), folder, "")
    if not (version or project.whole):
        about.fail("needs a static version")
    if project.whole and len(project.components) > 1:
        table.fail(f'can have no other component beside one with builder = "{PEP517}"')
    pythons = table.texts("pythons")
    if not all(re.fullmatch(r"3\.\d+", python) for python in pythons):
        table.fail('pythons must be a list of versions such as "3.12"')
    number = table.get("conda-build-number", int, "a number") or 0
    if number < 0 or number is True:
        table.fail("conda-build-number must be a number, 0 or more")
    conda_requires = table.texts("conda-requires")
    project = project._replace(
        package_dir=os.path.join(folder, package) if project.whole else _package_dir(table, folder, package),
        pythons=pythons,
        conda_requires=conda_requires if "conda-requires" in list(table) else None,
        conda_build_number=number,
        ships_sources=table.get("ship-sources", bool, "true or false") is not False,
        ignored=ignored,
    )
    table.finish()
    return project


def enclosing_project(package_dir: str) -> Project | None:
    """The project whose `package-dir` is this folder."""
    folder = package_dir = os.path.realpath(package_dir)
    while (parent := os.path.dirname(folder)) != folder:
        folder = parent
        if (
            has_table(folder)
            and os.path.realpath((project := read_project(folder)).package_dir) == package_dir
        ):
            return project
    return None


def _table(folder: str) -> Table | None:
    tools = read_pyproject(folder).get("tool")
    if not isinstance(tools, dict) or "abi-pin" not in tools:
        return None
    return Table(tools["abi-pin"], os.path.join(folder, "pyproject.toml"), "tool.abi-pin")


def _required_table(folder: str) -> Table:
    if (table := _table(folder)) is None:
        raise InputError(f"{folder}/pyproject.toml has no [tool.abi-pin] table", fix="abi-pin init")
    return table


def _stated(key: str, pattern: str, expected: str, about: Table, table: Table) -> str:
    """A project whose `setup.py` knows these has no `[project]` table to give them."""
    standard, own = about.text(key, pattern, expected), table.text(key, pattern, expected)
    if standard and own:
        table.fail(f"repeats the {key} that [project] has")
    return standard or own or ""


def _package_dir(table: Table, root: str, package: str) -> str:
    stated = table.text("package-dir")
    choices = filter(is_inside, [stated] if stated else [f"src/{package}", package])
    folders = (os.path.normpath(os.path.join(root, choice)) for choice in choices)
    found = next((folder for folder in folders if os.path.isfile(os.path.join(folder, "__init__.py"))), None)
    if found is None or os.path.basename(found) != package:
        table.fail(f"package-dir must be a folder inside the project, named {package}, with an __init__.py")
    return found


def _components(table: Table, root: str, ignored: Collection[str]) -> dict[str, Component]:
    """Every component, each after those that it links."""
    declared = table.table("components")
    if declared is None or not list(declared):
        table.fail("declares no component: add a [tool.abi-pin.components.NAME] table")
    pending = {}
    for name in declared:
        if not re.fullmatch(_NAME, name):
            declared.fail(f"{name!r} cannot name a component: use lower-case letters, digits, - and _")
        pending[name] = _component(
            name, declared.table(name) or declared.fail(f"{name} must be a table"), root, ignored
        )
    ordered: dict[str, Component] = {}
    for name in _linking_order(pending, declared):
        component = pending[name]
        linked = [ordered[link] for link in component.links]
        for other in linked:
            if other.framework not in (None, component.framework) or other.extra not in (
                None,
                component.extra,
            ):
                declared.fail(f"{name} cannot link {other.name}, which has another framework or extra")
        ordered[name] = component._replace(sources_sha256=_digest(component, root, linked))
    return ordered


def _linking_order(components: dict[str, Component], declared: Table) -> list[str]:
    """As they are declared, but that each comes after those that it links."""
    for link in (link for component in components.values() for link in component.links):
        if link not in components:
            declared.fail(f"has no {link!r} to link")
    sorter = TopologicalSorter({name: component.links for name, component in components.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        declared.fail(f"link in a cycle: {', '.join(name for name in components if name in error.args[1])}")
    order: list[str] = []
    ready: set[str] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        order.append(next(name for name in components if name in ready))
        ready.remove(order[-1])
        sorter.done(order[-1])
    return order


def _component(name: str, table: Table, root: str, ignored: Collection[str]) -> Component:
    names = frameworks.LINKABLE
    framework = table.text("framework", "|".join(names), f"one of {', '.join(names)}")
    matrix, settings = _matrix(table, "matrix")
    conda_matrix, conda_settings = _matrix(table, "conda-matrix")
    common = Component(
        name=name,
        sources_sha256="",
        framework=framework,
        extra=table.text("extra", _NAME, "the name of an extra"),
        accelerator=_accelerator(table) or "cpu",
        cuda_archs=_cuda_archs(table),
        entry_settings=settings | conda_settings,
        default=table.get("default", bool, "true or false") is not False,
        matrix=matrix,
        conda_matrix=conda_matrix if "conda-matrix" in list(table) else None,
        smoke_test=table.text("smoke-test"),
        builder=table.text("builder", PEP517, f'"{PEP517}"'),
    )
    if (common.matrix or conda_matrix) and framework is None:
        table.fail("has a matrix, and so needs a framework")
    for own in common.entry_settings.values():
        if own.get("cuda_archs") and own.get("accelerator", common.accelerator) == "cpu":
            table.fail('has an entry with cuda-archs, which needs accelerator = "auto" or "cuda"')
    accelerators = {common.accelerator, *(own.get("accelerator") for own in common.entry_settings.values())}
    if common.cuda_archs and accelerators.isdisjoint((AUTO, "cuda")):
        table.fail('has cuda-archs, and so needs accelerator = "auto" or "cuda"')
    read = _built_by_backend if common.builder else _source_list
    return read(common, table, root, ignored)


def _accelerator(table: Table) -> str | None:
    return table.text("accelerator", f"cpu|cuda|{AUTO}", f'"cpu", "cuda" or "{AUTO}"')


def _cuda_archs(table: Table) -> list[str]:
    if not (stated := table.texts("cuda-archs")):
        return []
    from ..compile.architectures import parse_architectures

    try:
        return [str(architecture) for architecture in parse_architectures(stated, "cuda-archs")]
    except InputError as error:
        table.fail(str(error))


def _variables(table: Table) -> list[tuple[str, str]]:
    variables = table.get("environment", dict, "a table of strings") or {}
    for name, value in variables.items():
        if not (name.isidentifier() and isinstance(value, str) and "\0" not in value):
            table.fail("environment must be a table of strings")
    return sorted(variables.items())


def _built_by_backend(component: Component, table: Table, root: str, ignored: Collection[str]) -> Component:
    variables = _variables(table)
    files = tree.source_files(root, table.texts("exclude"), ignored)
    table.finish()
    return component._replace(
        extra=component.extra or component.framework or table.fail("needs a framework"),
        files=files,
        variables=variables,
    )


def _source_list(component: Component, table: Table, root: str, ignored: Collection[str]) -> Component:
    framework, since, stable_sources = component.framework, None, []
    if stable := table.table("stable"):
        if framework is None or not frameworks.get(framework).stable_prefixes:
            stable.fail(f"needs a framework that has a stable ABI, and {framework or 'none'} has not")
        since = stable.text("since", r"\d+\.\d+", 'a version such as "2.10"') or stable.fail("needs since")
        stable_sources = _sources(stable, root, ignored)
        stable.finish()
    component = component._replace(
        include_dirs=[os.path.normpath(folder) for folder in table.texts("include-dirs")],
        links=table.texts("links"),
        defines=table.texts("defines"),
        compile_args=table.texts("compile-args"),
        link_args=table.texts("link-args"),
        stable_since=since,
        stable_sources=stable_sources,
    )
    table.texts("sources")
    table.finish()
    for folder in component.include_dirs:
        if not is_inside(folder) or not os.path.isdir(os.path.join(root, folder)):
            table.fail(f"include-dirs names {folder!r}, which is not a folder inside the project")
    sources = _sources(table, root, ignored)
    files = {*sources, *stable_sources, *_headers(root, [*sources, *stable_sources], component.include_dirs)}
    return component._replace(
        sources=sources, files=sorted(path for path in files if not is_ignored(path, ignored, root))
    )


def _sources(table: Table, root: str, ignored: Collection[str]) -> list[str]:
    found: list[str] = []
    for pattern in table.texts("sources") or table.fail(
        "needs sources: a list of C or C++ files, or of globs"
    ):
        if not is_inside(pattern):
            table.fail(f"sources names {pattern!r}, which is outside the project")
        matches = sorted(glob.glob(pattern, root_dir=root, recursive=True))
        if not matches:
            table.fail(f"sources names {pattern!r}, which matches no file")
        kept = [os.path.normpath(path) for path in matches if not is_ignored(path, ignored, root)]
        found += kept or table.fail(f"sources names {pattern!r}, which git ignores: list it in ship-ignored")
    for path in found:
        if not path.endswith((*C_SUFFIXES, *CXX_SUFFIXES, ".cu")) or not os.path.isfile(
            os.path.join(root, path)
        ):
            table.fail(f"sources names {path!r}, which is not a C, C++ or CUDA file")
    return list(dict.fromkeys(found))


def _headers(root: str, sources: list[str], include_dirs: Iterable[str]) -> list[str]:
    beside = (
        os.path.join(folder, name)
        for folder in {os.path.dirname(source) for source in sources}
        for name in os.listdir(os.path.join(root, folder))
        if name.endswith(_HEADER_SUFFIXES)
    )
    included = (
        path
        for folder in include_dirs
        for path in glob.glob(os.path.join(glob.escape(folder), "**"), root_dir=root, recursive=True)
        # The root also holds what builds leave behind, so only its headers count.
        if folder != "." or path.endswith(_HEADER_SUFFIXES)
    )
    return [
        os.path.normpath(path) for path in (*beside, *included) if os.path.isfile(os.path.join(root, path))
    ]


def _matrix(table: Table, key: str) -> tuple[list[list[str]], dict[str, dict[str, Any]]]:
    """The requirements of each entry, and `Component.entry_settings`."""
    expected = "a list of requirements, or of lists of requirements, or of tables with requires"
    entries, settings = [], {}
    for number, entry in enumerate(table.get(key, list, expected) or []):
        if isinstance(entry, dict):
            own = table.item(key, entry)
            entry = own.get("requires", object, expected)
            stated: dict[str, Any] = {"accelerator": _accelerator(own), "cuda_archs": _cuda_archs(own)}
            stated["variables"] = _variables(own)
            if key == "matrix":  # The table ships with the sources, so it may hold no password.
                stated["index_url"] = own.text(
                    "index-url", r"(https?|file)://[^@\s]+", "a URL with no credentials"
                )
            own.finish()
            settings[f"{key}.{number}"] = {field: value for field, value in stated.items() if value}
        if isinstance(entry, str):
            entry = [entry]
        if not (isinstance(entry, list) and entry and all(map(_may_be_requirement, entry))):
            table.fail(f"{key} must be {expected}")
        entries.append(entry)
    return entries, settings


def _may_be_requirement(text: object) -> bool:
    return isinstance(text, str) and text[:1].isalnum() and text.isprintable()


def _digest(component: Component, root: str, linked: list[Component]) -> str:
    paths = [path for path in component.files if not (component.builder and tree.is_documentation(path))]
    files: dict[str, object] = {path: file_sha256(os.path.join(root, path)) for path in paths}
    inputs = {
        "files": files,
        "sources": [component.sources, component.stable_sources, component.stable_since],
        "options": [component.include_dirs, component.defines, component.compile_args, component.link_args],
        "target": [component.framework, component.accelerator],
        "links": [other.sources_sha256 for other in linked],
    }
    if component.builder:
        # A new line in the matrix must not outdate the variants of the others.
        settings = read_pyproject(root)
        own = settings["tool"].pop("abi-pin")
        files["pyproject.toml"] = [settings, own.get("version"), own.get("package"), component.variables]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()
