"""`pylock.toml`.

https://packaging.python.org/en/latest/specifications/pylock-toml/
"""

from __future__ import annotations

from collections.abc import Sequence

from abi_pin.core.environment import normalize
from abi_pin.core.platform import Platform
from abi_pin.formats.locks.locked import Choices, Document, Lock, Locked, LockedFile, file_at, names_in

_FILE = {"name?": str, "url?": str, "path?": str, "hashes?": {str: str}}
_PACKAGE = {
    "name": str,
    "version?": str,
    "marker?": str,
    "index?": str,
    "dependencies?": [{"name?": str}],
    "wheels?": [_FILE],
    "sdist?": _FILE,
    "archive?": _FILE,
    "directory?": {"path": str},
}
_SHAPE = {
    "created-by?": str,
    "requires-python?": str,
    "environments?": [str],
    "extras?": [str],
    "dependency-groups?": [str],
    "default-groups?": [str],
    "packages?": [_PACKAGE],
}


class PyLock(Lock):
    def __init__(self, path: str, document: Document) -> None:
        super().__init__(path, document, _SHAPE, document["lock-version"])
        self.creator: str = document.get("created-by", "")
        self.requires_python = document.get("requires-python")

    def choices(self, platform: Platform) -> Choices:
        document = self.document
        self.require_machine(document.get("environments", ()), platform)
        default = [f"group {normalize(name)}" for name in document.get("default-groups", ())]
        labels = [f"extra {normalize(name)}" for name in document.get("extras", ())]
        labels += [f"group {normalize(name)}" for name in document.get("dependency-groups", ())]
        labels = [label for label in labels if label not in default]
        markers = (entry.get("marker", "") for entry in document.get("packages", ()))
        return Choices(default, [*default, *labels], self.exclusive(platform, labels, markers))

    def select(self, platform: Platform, chosen: Sequence[str]) -> list[Locked]:
        entries = (entry for entry in self.document.get("packages", ()) if not _is_the_project(entry))
        names = names_in(chosen)
        return [self._package(entry) for entry in entries if self.holds(entry.get("marker"), platform, names)]

    def _package(self, entry: Document) -> Locked:
        stated = [*entry.get("wheels", ()), *(entry[key] for key in ("sdist", "archive") if key in entry)]
        files = None if "vcs" in entry or "directory" in entry else tuple(map(self._file, stated))
        dependencies = tuple(normalize(edge.get("name", "")) for edge in entry.get("dependencies", ()))
        return self.package(
            entry, files=files, index_url=entry.get("index"), dependencies=dependencies or None
        )

    def _file(self, stated: Document) -> LockedFile:
        if not (place := stated.get("path") or stated.get("url")):
            raise self.invalid("one of its files has neither a url nor a path")
        hashes = (f"{algorithm}:{digest}" for algorithm, digest in stated.get("hashes", {}).items())
        return file_at(self.address(place), hashes, stated.get("name"))


def _is_the_project(entry: Document) -> bool:
    return entry.get("directory", {}).get("path") in (".", "./", "")
