"""`poetry.lock`. It names each file and its hash, but not its address. From Poetry 2 on, it has markers."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Collection, Sequence
from urllib.parse import quote

from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.platform import Platform
from abi_pin.formats.declarations import Declarations
from abi_pin.formats.locks.locked import (
    Choices,
    Document,
    Lock,
    Locked,
    LockedFile,
    file_at,
    known_hashes,
    names_in,
    repeated,
)
from abi_pin.formats.wheel_tags import admits_python

_FIRST_KEYS = ("dependencies", "dev-dependencies", "source", "extras")
_FILES = [{"file": str, "hash?": str}]
_PACKAGE = {
    "name": str,
    "version": str,
    "python-versions?": str,
    "groups?": [str],
    "markers?": str | dict,
    "files?": _FILES,
    "dependencies?": dict,
    "source?": {"type?": str, "url?": str, "reference?": str},
}
_SHAPE = {
    "package?": [_PACKAGE],
    "extras?": dict,
    "metadata": {"python-versions?": str, "files?": {str: _FILES}},
}


class PoetryLock(Lock):
    versions = ("1", "2")

    def __init__(self, path: str, document: Document) -> None:
        super().__init__(path, document, _SHAPE, document["metadata"].get("lock-version", "1.0"))
        self.requires_python = _as_specifier(document["metadata"].get("python-versions", "*"))

    def was_made_from(self, project: Declarations) -> bool:
        """Poetry's own test: a digest of what the project asks for."""
        stated = self.document["metadata"].get("content-hash")
        return not stated or not project.document or stated in map(_digest, _digested(project))

    def choices(self, platform: Platform) -> Choices:
        entries = self.document.get("package", [])
        if not all("groups" in entry for entry in entries):
            return Choices()
        stated = Declarations(self.folder).poetry_groups
        optional = {f"group {normalize(name)}" for name, group in stated.items() if group.get("optional")}
        groups = [*dict.fromkeys(f"group {normalize(name)}" for entry in entries for name in entry["groups"])]
        extras = [f"extra {normalize(name)}" for name in self.document.get("extras", {})]
        markers = (text for entry in entries for text in _markers(entry).values())
        default = [label for label in groups if label not in optional]
        return Choices(default, [*groups, *extras], self.exclusive(platform, extras, markers))

    def select(self, platform: Platform, chosen: Sequence[str]) -> list[Locked]:
        entries = self.document.get("package", [])
        if not all("groups" in entry for entry in entries):
            return self._without_markers(entries, platform)
        extras, found = names_in(label for label in chosen if label.startswith("extra ")), []
        for entry in entries:
            markers = _markers(entry)
            asked = (name for name in markers if name == "main" or f"group {normalize(name)}" in chosen)
            if groups := [name for name in asked if self.holds(markers[name], platform, extras)]:
                group = "main" if "main" in groups else groups[0]
                found.append(self._package(entry, _list_options(group, markers[group], extras)))
        return found

    def _without_markers(self, entries: list[Document], platform: Platform) -> list[Locked]:
        python = platform.python
        usable = (
            entry for entry in entries if admits_python(_as_specifier(entry.get("python-versions")), python)
        )
        packages = [self._package(entry, ())._replace(is_certain=False) for entry in usable]
        if name := repeated(packages):
            raise InputError(
                f"{self.path} has several versions of {name}, and only Poetry 2 writes which is for here",
                fix="poetry lock",
            )
        return packages

    def _package(self, entry: Document, options: tuple[str, ...]) -> Locked:
        source = entry.get("source", {})
        stated = entry.get("files") or self.document["metadata"].get("files", {}).get(entry["name"], [])
        files = [LockedFile(file["file"], None, known_hashes([file.get("hash", "")])) for file in stated]
        index = name = None
        if source.get("type") in ("url", "file"):
            files = [file_at(self.address(source.get("url", "")), (file.get("hash", "") for file in stated))]
        elif source.get("type") == "legacy":
            name = source.get("reference", "")
            index = _with_login(source.get("url", ""), name)
        dependencies = tuple(map(normalize, entry.get("dependencies", ())))
        return self.package(
            entry,
            files=tuple(files) or None,
            index_url=index,
            index_name=name,
            dependencies=dependencies,
            options=options,
        )


def _digested(project: Declarations) -> list[Document]:
    """Return what Poetry 1 would digest, what 2.0 would, and what 2.3 would."""
    own = _only(project.tools.get("poetry", {}), *_FIRST_KEYS, "group")
    standard = _only(project.project, "requires-python", "dependencies", "optional-dependencies")
    tables = {"project": standard, "dependency-groups": project.document.get("dependency-groups")}
    present = {name: table for name, table in tables.items() if table}
    tool = {"tool": {"poetry": own}}
    return [dict.fromkeys(_FIRST_KEYS) | own, _only(present, "project") | tool, present | tool]


def _only(table: Document, *keys: str) -> Document:
    return {key: table[key] for key in keys if key in table}


def _digest(content: Document) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def _markers(entry: Document) -> dict[str, str]:
    """By group."""
    stated = entry.get("markers", "")
    return {
        name: str(stated.get(name, "") if isinstance(stated, dict) else stated) for name in entry["groups"]
    }


def _list_options(group: str, marker: str, chosen: Collection[str]) -> tuple[str, ...]:
    if group != "main":
        return "--group", group
    extras = (name for name in re.findall(r'extra == "([\w.-]+)"', marker) if normalize(name) in chosen)
    return next((("--optional", name) for name in extras), ())


def _as_specifier(constraint: str | None) -> str:
    """Poetry's `^3.10` and `~3.10`. What stays invalid admits every version."""
    text = re.sub(r"^\^(\d+)(\S*)$", r">=\1\2,==\1.*", (constraint or "").strip())
    text = re.sub(r"^~(\d+\.\d+)(\S*)$", r">=\1\2,==\1.*", text)
    return f"=={text}" if text[:1].isdigit() else text


def _with_login(url: str, source: str) -> str:
    """https://python-poetry.org/docs/repositories/#configuring-credentials"""
    stem = "POETRY_HTTP_BASIC_" + re.sub(r"[^A-Z0-9]", "_", source.upper())
    login = [quote(os.environ.get(f"{stem}_{part}", ""), "") for part in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(login)}@", 1) if any(login) else url
