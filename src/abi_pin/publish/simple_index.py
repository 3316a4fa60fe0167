"""A static index of wheels and sdists, as HTML and as JSON, with each wheel's metadata beside it.

The JSON is the index, and the HTML is derived from it.
https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from typing import Any
from urllib.parse import quote

from abi_pin.core.errors import InputError, require_format
from abi_pin.core.variants.manifest import Variant, parse_json
from abi_pin.examine.judge.shipped_variants import variants_of
from abi_pin.formats.opening import open_package
from abi_pin.indexes import listing
from abi_pin.indexes.listing import IndexFile
from abi_pin.publish.items import Item
from abi_pin.publish.stores import Store

_API = "1.1"
_WITHDRAWN = "_withdrawn-binaries"


class StaticIndex:
    """It lies in `simple/`, unless the place itself is so named."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.root = "" if store.address.endswith("/simple") else "simple/"
        self.address = f"{store.address}/{self.root}".rstrip("/")

    def key(self, item: Item) -> str:
        return self.root + item.place

    def listed(self, items: Sequence[Item]) -> dict[str, str | None]:
        """The sha256 that the index has for each of these files that it lists, by the file's key."""
        self.projects()
        return {file.url: file.sha256 for name in {item.name for item in items} for file in self.files(name)}

    def companions(self, item: Item) -> dict[str, bytes]:
        return {f"{self.key(item)}.metadata": item.metadata} if item.kind == "wheel" else {}

    def projects(self) -> list[str]:
        return [entry["name"] for entry in self._read(self.root, "projects")["projects"]]

    def files(self, name: str) -> list[IndexFile]:
        """What the project's page lists. The `url` of each is its key."""
        found = []
        for entry in self._read(self._folder(name), "files")["files"]:
            if file := listing.from_name(
                entry["filename"], self._folder(name) + entry["filename"], labelled=True
            ):
                found.append(
                    file._replace(hashes=tuple(entry["hashes"].items()), yanked=bool(entry.get("yanked")))
                )
        return found

    def is_yanked(self, item: Item) -> bool:
        return any(file.yanked and file.filename == item.file_name for file in self.files(item.name))

    def variants_in(self, file: IndexFile) -> list[Variant]:
        with self.store.fetched(file.url) as path, open_package(path) as package:
            return variants_of(package)

    def index(self, items: Sequence[Item]) -> None:
        names = sorted({item.name for item in items})
        for name in names:
            self._write_page(self._folder(name), "files", partial(self._add_files, name, items))

        def add_projects(page: dict[str, Any]) -> None:
            projects = {name: {"name": name} for name in names} | {e["name"]: e for e in page["projects"]}
            page["projects"] = [projects[name] for name in sorted(projects)]

        self._write_page(self.root, "projects", add_projects)

    def withdrawn_binaries(self, name: str) -> dict[str, str]:
        """The file that was yanked for each binary, by the binary's sha256."""
        entries = self._read(self._folder(name), "files")["files"]
        return {binary: entry["filename"] for entry in entries for binary in entry.get(_WITHDRAWN, ())}

    def withdraw(self, file: IndexFile, reason: str, *, delete: bool, binaries: Sequence[str] = ()) -> None:
        """The pages go first, so that none leads to a file that is gone."""

        def change(page: dict[str, Any]) -> None:
            for entry in page["files"]:
                if entry["filename"] == file.filename:
                    entry["yanked"] = reason or True
                    entry |= {_WITHDRAWN: list(binaries)} if binaries else {}
            if delete:
                _set_files(page, [entry for entry in page["files"] if entry["filename"] != file.filename])

        self._write_page(self._folder(file.name), "files", change)
        if delete:
            self.store.delete(f"{file.url}.metadata")
            self.store.delete(file.url)

    def find(self, file_name: str) -> IndexFile | None:
        """The file of that name, if it is listed, or if it is still there after a deletion was cut short."""
        if (file := listing.from_name(file_name, "", labelled=True)) is None:
            return None
        file = file._replace(url=self._folder(file.name) + file_name)
        is_listed = any(listed.filename == file_name for listed in self.files(file.name))
        return file if is_listed or self.store.has(file.url) else None

    def _folder(self, name: str) -> str:
        return f"{self.root}{name}/"

    def _add_files(self, name: str, items: Sequence[Item], page: dict[str, Any]) -> None:
        """What is listed already may have been yanked since, or deleted by hand."""
        files = {item.file_name: _described(item) for item in items if item.name == name}
        for entry in page["files"]:
            lies_elsewhere = entry["url"] != quote(entry["filename"])
            if lies_elsewhere or self.store.has(self._folder(name) + entry["filename"]):
                files[entry["filename"]] = entry
        page["name"] = name
        _set_files(page, [files[name] for name in sorted(files)])

    def _write_page(self, folder: str, field: str, change: Callable[[dict[str, Any]], None]) -> None:
        def changed(old: bytes | None) -> bytes:
            page = self._parse(old, folder, field)
            change(page)
            return json.dumps(page, indent=1).encode() + b"\n"

        self.store.update(f"{folder}index.json", changed)
        # A bucket has no folders, but a key may end in a slash.
        for key in (f"{folder}index.html", *([] if self.store.serves_folders else [folder])):
            self.store.derive(key, f"{folder}index.json", _html)

    def _read(self, folder: str, field: str) -> dict[str, Any]:
        # In this order, since another publisher may be about to write the two.
        page = self.store.sha256(f"{folder}index.html")
        content = self.store.content(f"{folder}index.json")
        if content is None and page:
            raise InputError(
                f"{self.store.address}/{folder}index.html was written by another tool, and what it lists "
                "would be lost: publish to an empty place, with the old files among the artifacts"
            )
        return self._parse(content, folder, field)

    def _parse(self, content: bytes | None, folder: str, field: str) -> dict[str, Any]:
        where = f"{self.store.address}/{folder}index.json"
        page: Any = (
            {"meta": {"api-version": _API}, field: []} if content is None else parse_json(content, where)
        )
        try:
            require_format(int(page["meta"]["api-version"].partition(".")[0]), 1, where)
            _html(json.dumps({**page, field: page[field]}).encode())
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{where} is not a page of an index") from error
        return dict(page)


def _set_files(page: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    files = (listing.from_name(entry["filename"], "") for entry in entries)
    page["versions"] = sorted({str(file.version) for file in files if file})
    page["files"] = entries


def _described(item: Item) -> dict[str, Any]:
    file = {"filename": item.file_name, "url": quote(item.file_name), "hashes": {"sha256": item.sha256}}
    described: dict[str, Any] = {**file, "size": item.path.stat().st_size}
    for requirement in item.header("Requires-Python")[:1]:
        described["requires-python"] = requirement
    if item.kind == "wheel":
        # PEP 714: the old key, as a table, crashes some releases of pip. In HTML it is harmless.
        described["core-metadata"] = {"sha256": hashlib.sha256(item.metadata).hexdigest()}
    return described


def _html(content: bytes) -> bytes:
    page = json.loads(content)
    links = [
        ({"href": f"{quote(project['name'])}/"}, project["name"]) for project in page.get("projects", ())
    ]
    links += [(_attributes(file), file["filename"]) for file in page.get("files", ())]
    lines = [
        "<!DOCTYPE html>",
        f'<html><head><meta charset="utf-8"><meta name="pypi:repository-version" content="{_API}">',
        f"<title>{escape(page.get('name', 'Projects'))}</title></head><body>",
        *(
            "<a"
            + "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
            + f">{escape(text)}</a><br>"
            for attributes, text in links
        ),
        "</body></html>\n",
    ]
    return "\n".join(lines).encode()


def _attributes(file: dict[str, Any]) -> dict[str, str]:
    attributes = {"href": f"{file['url']}#sha256={file['hashes']['sha256']}"}
    if file.get("requires-python"):
        attributes["data-requires-python"] = file["requires-python"]
    if metadata := file.get("core-metadata"):
        attributes |= dict.fromkeys(
            ("data-core-metadata", "data-dist-info-metadata"), f"sha256={metadata['sha256']}"
        )
    if yanked := file.get("yanked"):
        attributes["data-yanked"] = "" if yanked is True else yanked
    return attributes
