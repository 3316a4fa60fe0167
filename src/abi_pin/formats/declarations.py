"""What a project states that it requires, as far as that is known with no build.

https://packaging.python.org/en/latest/specifications/pyproject-toml/
https://packaging.python.org/en/latest/specifications/dependency-groups/
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.core.platform import Platform
from abi_pin.formats import requirements_file
from abi_pin.formats.requirements import applicable
from abi_pin.formats.requirements_file import Listed
from abi_pin.formats.shapes import misfit

MAIN = ""
"""The label of the list that is always installed. The others have such as `extra cpu` and `group dev`."""
_FILES = {"file": str | list}
_PROJECT = {
    **dict.fromkeys(("name?", "version?", "requires-python?"), str),
    **{key: [str] for key in ("dynamic?", "dependencies?")},
    "optional-dependencies?": {str: [str]},
}
_UV = {
    "sources?": {str: dict | list},
    "conflicts?": [[dict]],
    "default-groups?": list | str,
    "dev-dependencies?": [str],
    "workspace?": {"members?": [str]},
}
_TOOLS = {
    "uv?": _UV,
    "poetry?": {"dependencies?": dict, "group?": {str: {"dependencies?": dict}}},
    "setuptools?": {"dynamic?": {"dependencies?": _FILES, "optional-dependencies?": {str: _FILES}}},
}
_SHAPE = {"project?": _PROJECT, "dependency-groups?": {str: [str | dict]}, "tool?": _TOOLS}


def project_table(folder: str) -> dict[str, Any]:
    """Return `[project]`, which is empty where the folder has none."""
    return Declarations(folder).project


def condition_of(entry: Mapping[str, Any]) -> str:
    """Return the label of the list that one of uv's sources or conflicts is about, or `MAIN`."""
    kinds = (kind for kind in ("extra", "group") if kind in entry)
    return next((f"{kind} {normalize(str(entry[kind]))}" for kind in kinds), MAIN)


class Declarations:
    def __init__(self, folder: str) -> None:
        from abi_pin.core.variants.pyproject import read_pyproject

        self.folder, self.path = folder, os.path.normpath(os.path.join(folder, "pyproject.toml"))
        self.document = read_pyproject(folder) if os.path.isfile(self.path) else {}
        if (key := misfit(self.document, _SHAPE)) is not None:
            raise InputError(
                f"{self.path}: {key[1:]} is not of the type that the standard for this file gives it"
            )
        self.project: dict[str, Any] = self.document.get("project", {})
        self.tools: dict[str, Any] = self.document.get("tool", {})
        self._uv: dict[str, Any] = self.tools.get("uv", {})

    @cached_property
    def lists(self) -> dict[str, list[Listed]]:
        """By label. One that only a build would tell is not among them."""
        found = self._of_setup_cfg() if not self.project else {}
        dynamic = self.project.get("dynamic", ())
        files = self.tools.get("setuptools", {}).get("dynamic", {})
        if self.project and "dependencies" not in dynamic:
            found[MAIN] = self._listed(self.project.get("dependencies", ()))
        elif self.project and "dependencies" in files:
            found[MAIN] = self._in_files(files["dependencies"])
        elif not self.project and self._member_folders:
            found[MAIN] = [
                member.line for member in map(Declarations, self._member_folders) if member.project
            ]
        for name, lines in self.project.get("optional-dependencies", {}).items():
            found[f"extra {normalize(name)}"] = self._listed(lines)
        for name, entry in files.get("optional-dependencies", {}).items():
            found[f"extra {normalize(name)}"] = self._in_files(entry)
        for name in self._groups:
            found[f"group {name}"] = self._listed(self._group(name, ()))
        return found

    def may_have(self, label: str) -> bool:
        """Whether a build might give it a list that `lists` lacks."""
        key = "dependencies" if label == MAIN else "optional-dependencies"
        return label not in self.lists and (not self.project or key in self.project.get("dynamic", ()))

    @property
    def conflicts(self) -> list[set[str]]:
        return [set(map(condition_of, conflict)) for conflict in self._uv.get("conflicts", ())]

    @property
    def default_groups(self) -> list[str] | None:
        """The labels of those that `uv sync` installs unasked. None stands for all."""
        stated = self._uv.get("default-groups", ["dev"])
        return None if isinstance(stated, str) else [f"group {normalize(str(name))}" for name in stated]

    @cached_property
    def workspace(self) -> Declarations:
        """The root of uv's workspace that it belongs to, or else itself."""
        here = Path(os.path.abspath(self.folder))
        if "workspace" in self._uv:
            return self
        for parent in here.parents:
            if "workspace" in read_text(str(parent / "pyproject.toml")):
                root = Declarations(os.path.relpath(parent))
                if str(here) in map(os.path.abspath, root._member_folders):
                    return root
        return self

    @cached_property
    def with_workspace(self) -> list[Declarations]:
        """It, and the other projects of its workspace."""
        root, own = self.workspace, os.path.abspath(self.folder)
        others = (folder for folder in (root.folder, *root._member_folders) if os.path.abspath(folder) != own)
        return [self, *(member for member in map(Declarations, others) if member.lists)]

    @property
    def poetry_groups(self) -> dict[str, dict[str, Any]]:
        return dict(self.tools.get("poetry", {}).get("group", {}))

    @property
    def has_poetrys_lists(self) -> bool:
        """Whether Poetry's own tables add a package, or give one a source."""
        tables = (self.tools.get("poetry", {}), *self.poetry_groups.values())
        return any(name != "python" for table in tables for name in table.get("dependencies", ()))

    @property
    def is_for_uv(self) -> bool:
        return "uv" in self.workspace.tools or os.path.isfile(os.path.join(self.folder, "uv.toml"))

    @property
    def line(self) -> Listed:
        """One that asks for it."""
        return Listed(Path(os.path.abspath(self.folder)).as_uri(), self.path, 0)

    def lines(self, label: str, platform: Platform) -> list[Listed]:
        """Return a list, with the address of each package whose source in `[tool.uv]` is no index."""
        return [self._with_source(line, label, platform) for line in self.lists.get(label, ())]

    def _with_source(self, line: Listed, label: str, platform: Platform) -> Listed:
        for owner in (self, self.workspace) if "uv" in self.workspace.tools else (self,):
            sources = {normalize(name): value for name, value in owner._uv.get("sources", {}).items()}
            stated = sources.get(line.name or "", [])
            for source in stated if isinstance(stated, list) else [stated]:
                if not isinstance(source, dict) or condition_of(source) not in (MAIN, label):
                    continue
                if "marker" not in source or applicable([f"any; {source['marker']}"], platform):
                    requirement = line.requirement()
                    requirement.url = owner._address(requirement.name, source)
                    return line._replace(text=_at_address(requirement)) if requirement.url else line
        return line

    def _address(self, name: str, source: Mapping[str, Any]) -> str | None:
        if source.get("workspace"):
            by_name = {normalize(member.project.get("name", "")): member for member in self.with_workspace}
            return by_name[normalize(name)].line.text if normalize(name) in by_name else None
        if "path" in source:
            return Path(os.path.abspath(os.path.join(self.folder, str(source["path"])))).as_uri()
        return f"git+{source['git']}" if "git" in source else source.get("url")

    @cached_property
    def _member_folders(self) -> list[str]:
        import glob

        def matching(key: str) -> set[str]:
            patterns = map(str, self._uv.get("workspace", {}).get(key, ()))
            found = (glob.glob(os.path.join(glob.escape(self.folder), pattern)) for pattern in patterns)
            return {os.path.normpath(folder) for folders in found for folder in folders}

        return sorted(filter(os.path.isdir, matching("members") - matching("exclude")))

    @cached_property
    def _groups(self) -> dict[str, list[Any]]:
        groups = {
            normalize(name): group for name, group in self.document.get("dependency-groups", {}).items()
        }
        if "dev-dependencies" in self._uv:
            groups["dev"] = [*groups.get("dev", ()), *self._uv["dev-dependencies"]]
        return groups

    def _group(self, name: str, including: tuple[str, ...]) -> Iterator[str]:
        if name in including or name not in self._groups:
            raise InputError(f"{self.path}: the group {name[:80]!r} includes itself, or does not exist")
        for entry in self._groups[name]:
            if isinstance(entry, str):
                yield entry
            else:
                yield from self._group(normalize(str(entry.get("include-group"))), (*including, name))

    def _listed(self, texts: Iterable[str], path: str | None = None) -> list[Listed]:
        return [Listed(text.strip(), path or self.path, 0) for text in texts]

    def _in_files(self, entry: Mapping[str, Any]) -> list[Listed]:
        names = [entry["file"]] if isinstance(entry["file"], str) else map(str, entry["file"])
        paths = (os.path.normpath(os.path.join(self.folder, name)) for name in names)
        return requirements_file.read(paths).requirements

    def _of_setup_cfg(self) -> dict[str, list[Listed]]:
        import configparser

        path = os.path.normpath(os.path.join(self.folder, "setup.cfg"))
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path).removeprefix("\ufeff"))
        except configparser.Error as error:
            raise InputError(f"{path} is invalid ({type(error).__name__})") from None
        stated = {MAIN: parser.get("options", "install_requires", fallback=None)}
        if parser.has_section("options.extras_require"):
            stated |= {
                f"extra {normalize(name)}": text for name, text in parser.items("options.extras_require")
            }
        found = {}
        for label, text in stated.items():
            if text and text.startswith("file:"):
                found[label] = self._in_files({"file": text.removeprefix("file:").replace(",", " ").split()})
            elif text:
                found[label] = self._listed(
                    (line for *_, line in requirements_file.logical_lines(text)), path
                )
        return found


def _at_address(requirement: Requirement) -> str:
    requirement.specifier = SpecifierSet()
    return str(requirement)
