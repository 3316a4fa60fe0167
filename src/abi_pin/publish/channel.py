"""A static conda channel.

https://conda.org/learn/ceps/cep-0036
"""

from __future__ import annotations

import bz2
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import zstandard

from abi_pin.core.errors import InputError, require_format
from abi_pin.core.platform import CONDA_SUBDIRS
from abi_pin.core.variants.manifest import parse_json
from abi_pin.publish.items import Item
from abi_pin.publish.stores import Store

_REPODATA = "repodata.json"
_NEWEST_FORMAT = 2
# Clients prefer these to the plain file, so those that another tool has left must not fall behind.
_COPIES: dict[str, Callable[[bytes], bytes]] = {
    "repodata.json.bz2": bz2.compress,
    "current_repodata.json": bytes,
}
_CANNOT_UPDATE = ("repodata_shards.msgpack.zst", "repodata.jlap")


class StaticChannel:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.address = store.address

    def key(self, item: Item) -> str:
        return item.place

    def listed(self, items: Sequence[Item]) -> dict[str, str | None]:
        """The sha256 that the index has for each of these files that it lists, by the file's key."""
        found: dict[str, str | None] = {}
        for folder in {item.place.partition("/")[0] for item in items}:
            index = self._read(folder)
            records = {**index["packages"], **index["packages.conda"]}
            found |= {f"{folder}/{name}": record.get("sha256") for name, record in records.items()}
        return found

    def companions(self, item: Item) -> dict[str, bytes]:
        return {}

    def index(self, items: Sequence[Item]) -> None:
        """noarch comes first: clients need it to exist, and the other packages require what it holds."""
        folders = {item.place.partition("/")[0] for item in items}
        for folder in ("noarch", *sorted(folders - {"noarch"})):
            own = [item for item in items if item.place.startswith(f"{folder}/")]
            self._write(folder, partial(self._merged, folder, own))

    def is_yanked(self, item: Item) -> bool:
        return item.file_name in self._read(item.place.partition("/")[0]).get("removed", ())

    def find(self, file_name: str) -> list[str]:
        """The keys of the packages of that name, whether they are listed, withdrawn, or only there."""
        found = []
        for folder in ("noarch", *CONDA_SUBDIRS.values()):
            index = self._read(folder)
            is_named = file_name in index[_group(file_name)] or file_name in index.get("removed", ())
            if is_named or self.store.has(f"{folder}/{file_name}"):
                found.append(f"{folder}/{file_name}")
        return found

    def withdraw(self, key: str, *, delete: bool) -> None:
        """A package that is only among the `removed` can still be installed by its address."""
        folder, _, name = key.partition("/")

        def without(old: bytes | None) -> bytes:
            index = self._parse(old, folder)
            index[_group(name)].pop(name, None)
            others = set(index.get("removed", ())) - {name}
            index["removed"] = sorted(others if delete else {*others, name})
            return _dump(index)

        self._write(folder, without)
        if delete:
            self.store.delete(key)

    def _write(self, folder: str, change: Callable[[bytes | None], bytes]) -> None:
        source = f"{folder}/{_REPODATA}"
        self.store.update(source, change)
        self.store.derive(f"{source}.zst", source, zstandard.compress)
        for name, convert in _COPIES.items():
            if self.store.has(f"{folder}/{name}"):
                self.store.derive(f"{folder}/{name}", source, convert)
        for name in _CANNOT_UPDATE:
            self.store.delete(f"{folder}/{name}")

    def _merged(self, folder: str, items: Sequence[Item], old: bytes | None) -> bytes:
        index = self._parse(old, folder)
        for item in items:
            # What is listed already may have been patched since, on purpose.
            if item.file_name not in index.get("removed", ()):
                index[_group(item.file_name)].setdefault(item.file_name, item.record)
        if "base_url" not in index["info"]:  # With that, the files lie elsewhere.
            names = {item.name for item in items}
            for group in (index["packages"], index["packages.conda"]):
                for file_name, record in list(group.items()):
                    if record.get("name") in names and not self.store.has(f"{folder}/{file_name}"):
                        del group[file_name]
        return _dump(index)

    def _read(self, folder: str) -> dict[str, Any]:
        return self._parse(self.store.content(f"{folder}/{_REPODATA}"), folder)

    def _parse(self, content: bytes | None, folder: str) -> dict[str, Any]:
        where = f"{self.address}/{folder}/{_REPODATA}"
        stored = {} if content is None else parse_json(content, where)
        empty = {"info": {"subdir": folder}, "packages": {}, "packages.conda": {}, "repodata_version": 1}
        index: dict[str, Any] = {**empty, **stored} if isinstance(stored, dict) else {}
        groups = (index.get("packages"), index.get("packages.conda"))
        if not all(isinstance(g, dict) and all(isinstance(r, dict) for r in g.values()) for g in groups):
            raise InputError(f"{where} is not a channel's index")
        if not isinstance(index["info"], dict) or not isinstance(index.get("removed", []), list):
            raise InputError(f"{where} is not a channel's index")
        require_format(index["repodata_version"], _NEWEST_FORMAT, where)
        return index


def _group(file_name: str) -> str:
    return "packages.conda" if file_name.endswith(".conda") else "packages"


def _dump(index: dict[str, Any]) -> bytes:
    return json.dumps(index, indent=1, sort_keys=True).encode() + b"\n"
