"""`uv.lock`. It is a graph: what is installed is what the project reaches along edges whose markers hold.

https://docs.astral.sh/uv/concepts/projects/layout/#the-lockfile
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from abi_pin.core.platform import Platform
from abi_pin.formats.declarations import Declarations
from abi_pin.formats.locks.locked import Choices, Document, Lock, Locked, LockedFile, file_at

_EDGE = {"name": str, "version?": str, "source?": dict, "marker?": str, "extra?": [str]}
_REQUIREMENT = {"name": str, "marker?": str, "extras?": [str]}
_FILE = {"url?": str, "path?": str, "filename?": str, "hash?": str}
_PACKAGE = {
    "name": str,
    "version?": str,
    "source": {str: str},
    "resolution-markers?": [str],
    "dependencies?": [_EDGE],
    "optional-dependencies?": {str: [_EDGE]},
    "dev-dependencies?": {str: [_EDGE]},
    "wheels?": [_FILE],
    "sdist?": _FILE,
    "metadata?": {"requires-dist?": [_REQUIREMENT], "requires-dev?": {str: [_REQUIREMENT]}},
}
_SHAPE = {
    "requires-python": str,
    "supported-markers?": [str],
    "conflicts?": [[{"package": str, "extra?": str, "group?": str}]],
    "manifest?": {
        "members?": [str],
        "requirements?": [_REQUIREMENT],
        "overrides?": [{"name?": str}],
        "dependency-groups?": {str: [_REQUIREMENT]},
    },
    "package?": [_PACKAGE],
}


class _List(NamedTuple):
    """One of a project's lists of requirements."""

    project: str
    kind: str = "project"
    """Or `extra`, or `group`."""
    name: str = ""

    @property
    def key(self) -> str:
        """What stands for it in a marker."""
        return "-".join(filter(None, (self.kind, str(len(self.project)), self.project, self.name)))


class UvLock(Lock):
    def __init__(self, path: str, document: Document) -> None:
        super().__init__(path, document, _SHAPE, document["version"])
        self.requires_python = document["requires-python"]
        self._manifest = document.get("manifest", {})
        self._by_name: dict[str, list[Document]] = {}
        for entry in document.get("package", ()):
            self._by_name.setdefault(entry["name"], []).append(entry)
        members = self._manifest.get("members", ())
        self._projects = [
            entry for entry in document.get("package", ()) if entry["name"] in members or _is_root(entry)
        ]
        if self._by_name and not self._projects and not self._manifest:
            raise self.invalid("it lacks the project itself")
        self._root = next((entry["name"] for entry in self._projects if _is_root(entry)), None)
        self._conflicts = [list(map(_list_of, conflict)) for conflict in document.get("conflicts", ())]
        origins = (*(origin for origin, _ in self._lists()), *itertools.chain(*self._conflicts))
        self._labels = {self._label(origin): origin for origin in origins}
        self._packages: dict[int, Locked] = {}

    def choices(self, platform: Platform) -> Choices:
        """A plain `uv sync` takes the root of a workspace, or every member where that is no project."""
        self.require_machine(self.document.get("supported-markers", ()), platform)
        groups, default = Declarations(self.folder).default_groups, []
        for origin in self._labels.values():
            is_asked = origin.project in ("", self._root) or (self._root is None and origin.kind == "project")
            if origin.kind == "group":
                is_asked = is_asked and (groups is None or f"group {origin.name}" in groups)
            if is_asked and origin.kind != "extra":
                default.append(self._label(origin))
        conflicts = [list(map(self._label, conflict)) for conflict in self._conflicts]
        return Choices(default, list(self._labels), conflicts)

    def select(self, platform: Platform, chosen: Sequence[str]) -> list[Locked] | None:
        """A member that requires an extra of another has thereby chosen it."""
        taken = [self._labels[label] for label in chosen if label in self._labels]
        contested = {origin for conflict in self._conflicts for origin in conflict}
        # An extra comes with its project, unless that conflicts with something and was not chosen.
        taken = [
            chosen_list for chosen_list in taken if _List(chosen_list.project) not in contested - set(taken)
        ]
        while True:
            packages, entered = self._reached(platform, taken, contested)
            if not (implied := [origin for origin in entered if origin in contested and origin not in taken]):
                return packages
            taken += implied
            if any(len(set(conflict) & set(taken)) > 1 for conflict in self._conflicts):
                return None

    def statements(self, name: str, platform: Platform) -> list[tuple[tuple[str, ...], str]]:
        """Return uv's options for each of the project's own lists that has `name`, and how it has it."""
        return [
            (self._options(origin), self._stated(origin, name, platform))
            for origin, edges in self._lists()
            if any(edge["name"] == name for edge in edges)
        ]

    def _label(self, origin: _List) -> str:
        if origin.kind == "project":
            return f"project {origin.project}"
        is_own = origin.project in ("", self._root)
        return f"{origin.kind} {origin.name}" + ("" if is_own else f" of {origin.project}")

    def _reached(
        self, platform: Platform, taken: Sequence[_List], contested: Collection[_List]
    ) -> tuple[list[Locked], list[_List]]:
        """Return the packages, and the members' lists that were entered on the way.

        It goes breadth first, so that a package counts for the first list that names it, or else leads to it.
        """
        chosen = {origin.key for origin in taken}
        exclusive = [origin for origin in taken if origin in contested]
        starts = {*taken, *(_List(origin.project) for origin in taken if origin.kind == "extra")}
        pending = [(origin, edge) for origin, edges in self._lists() if origin in starts for edge in edges]
        entered: list[_List] = []
        direct = {edge["name"] for _, edge in pending}
        extras: dict[int, set[str]] = {}
        found: dict[int, Locked] = {}
        for origin, edge in pending:
            if not self.holds(edge.get("marker"), platform, chosen):
                continue
            entry = self._end_of(edge, platform, chosen)
            if id(entry) not in found and entry not in self._projects:
                package = self._packages[id(entry)] = self._packages.get(id(entry)) or self._package(entry)
                # What differs between two extras must be added to one of them.
                home = exclusive[0] if exclusive and origin not in exclusive else origin
                stated = self._stated(home, entry["name"], platform)
                found[id(entry)] = package._replace(
                    options=self._options(home), requirement=stated, is_direct=entry["name"] in direct
                )
            for extra in ("", *edge.get("extra", ()), *edge.get("extras", ())):
                if extra not in extras.setdefault(id(entry), set()):
                    extras[id(entry)].add(extra)
                    pending += [(origin, edge) for edge in _edges(entry, extra)]
                    entered.append(_List(entry["name"], "extra" if extra else "project", extra))
        for key, package in found.items():
            extras[key] |= self._extras_asked_of(package.name)
        return [
            package._replace(extras=frozenset(extras[key] - {""})) for key, package in found.items()
        ], entered

    def _extras_asked_of(self, name: str) -> set[str]:
        """No edge has an extra that the locked release lacks, and another release may have it."""
        asked = set()
        for metadata in (project.get("metadata", {}) for project in self._projects):
            for listed in (metadata.get("requires-dist", []), *metadata.get("requires-dev", {}).values()):
                asked |= {
                    extra for edge in listed if edge["name"] == name for extra in edge.get("extras", ())
                }
        return asked

    def _lists(self) -> Iterator[tuple[_List, list[Document]]]:
        yield _List(""), self._manifest.get("requirements", [])
        for project in self._projects:
            yield _List(project["name"]), project.get("dependencies", [])
        for project in self._projects:
            for kind, key in (("extra", "optional-dependencies"), ("group", "dev-dependencies")):
                for name, edges in project.get(key, {}).items():
                    yield _List(project["name"], kind, name), edges
        for name, requirements in self._manifest.get("dependency-groups", {}).items():
            yield _List("", "group", name), requirements

    def _end_of(self, edge: Document, platform: Platform, chosen: Collection[str]) -> Document:
        """An edge states a version and a source only where the name alone would not do."""
        entries = self._by_name.get(edge["name"], [])
        for key in ("version", "source"):
            entries = [entry for entry in entries if key not in edge or entry.get(key) == edge[key]]
        if len(entries) > 1:
            entries = [
                entry
                for entry in entries
                if any(self.holds(marker, platform, chosen) for marker in entry.get("resolution-markers", ()))
            ]
        if not entries:
            raise self.invalid(f"it requires {edge['name'][:80]}, and does not lock it")
        return entries[0]

    def _package(self, entry: Document) -> Locked:
        source = entry["source"]
        registry = source.get("registry")
        index = self.address(registry) if registry else None
        stated = [*entry.get("wheels", ()), *([entry["sdist"]] if "sdist" in entry else ())]
        files = tuple(self._file(file, source) for file in stated)
        dependencies = tuple(edge["name"] for edge in entry.get("dependencies", ()))
        return self.package(
            entry,
            files=files if files or registry else None,
            index_url=index,
            dependencies=dependencies,
            is_overridden=any(
                override.get("name") == entry["name"] for override in self._manifest.get("overrides", ())
            ),
        )

    def _file(self, stated: Document, source: Document) -> LockedFile:
        if "path" in stated and "registry" in source:
            url = self.address(stated["path"], source["registry"])
        else:
            url = self.address(stated.get("url") or source.get("url") or source.get("path") or "")
        return file_at(url, [stated.get("hash", "")], stated.get("filename"))

    def _options(self, home: _List) -> tuple[str, ...]:
        flag = {"extra": "--optional", "group": "--group"}.get(home.kind)
        is_member = any(
            project["name"] == home.project and not _is_root(project) for project in self._projects
        )
        return (*((flag, home.name) if flag else ()), *(("--package", home.project) if is_member else ()))

    def _stated(self, home: _List, name: str, platform: Platform) -> str:
        """`uv add` replaces a requirement only if it is given the same marker."""
        project: Document = next((entry for entry in self._projects if entry["name"] == home.project), {})
        metadata = project.get("metadata", {})
        listed = metadata.get("requires-dist", [])
        if home.kind == "group":
            listed = metadata.get("requires-dev", {}).get(home.name, [])
        for edge in listed:
            marker = edge.get("marker", "")
            if edge["name"] != name or ("extra ==" in marker) != (home.kind == "extra"):
                continue
            if self.holds(marker, platform, [home.name]):
                own = re.sub(r"( and )?extra == '[\w.-]+'", "", marker)
                return f"{{}}; {own}" if own else "{}"
        return "{}"


def _is_root(entry: Document) -> bool:
    return "." in (entry["source"].get("virtual"), entry["source"].get("editable"))


def _list_of(item: Document) -> _List:
    kind = next((kind for kind in ("extra", "group") if kind in item), "project")
    return _List(item["package"], kind, item.get(kind, ""))


def _edges(entry: Document, extra: str) -> list[Document]:
    edges = entry.get("optional-dependencies", {}).get(extra, []) if extra else entry.get("dependencies", [])
    return list(edges)
