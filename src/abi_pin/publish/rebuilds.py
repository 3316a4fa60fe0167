"""conda packages that differ from the published ones only because their release has gained a line.

The matrix is in the base package, and few compilers give the same bytes twice. So adding a line changes
packages that need no change. The published ones stay, since they serve the new line as they are.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from abi_pin.binaries.package import is_manifest_name
from abi_pin.core.variants import store
from abi_pin.core.variants.manifest import Variant, parse_json
from abi_pin.core.variants.project import SHIPPED
from abi_pin.formats import archives, conda_package
from abi_pin.publish.items import Item
from abi_pin.publish.stores import Store

_OF_THE_MATRIX = ("matrix", "conda_matrix")
# A variant's manifest speaks for its files, and every loader that has shipped reads every variant.
_INCIDENTAL = re.compile(rf"\.dist-info/RECORD$|\.pyc$|(^|/)_\w+_abi_pin/|(^|/)\w+{re.escape(store.SUFFIX)}/")


class Contents(NamedTuple):
    essence: dict[str, object]
    """By path, what must not differ."""
    matrix: list[object]


def differences(place: Store, taken: Mapping[str, Item]) -> dict[str, str | None]:
    """By file name, the first path that differs from the published package, or None if that one can stay.

    `taken` is by key: the packages whose names are published with other bytes. The result is empty
    unless a line is being added, so that a changed binary is never passed over for no reason.
    """
    adds_lines = False
    found = {}
    for key, item in taken.items():
        with place.fetched(key) as path:
            old, new = _contents(path), _contents(item.path)
        adds_lines = adds_lines or old.matrix != new.matrix
        names = sorted({*old.essence, *new.essence})
        found[item.file_name] = next((n for n in names if old.essence.get(n) != new.essence.get(n)), None)
    return found if adds_lines else {}


def _contents(path: Path) -> Contents:
    found = Contents({}, [])
    with archives.reading(str(path)):
        for name, content in _members(path):
            if is_manifest_name(name):
                variant = Variant.parse(content, f"{name} in {path.name}")
                found.essence[name] = (
                    variant.sources_sha256,
                    variant.settings_sha256,
                    variant.gpu_architectures,
                )
            elif _INCIDENTAL.search(name):
                continue
            elif name.endswith(f"/{SHIPPED}"):
                found.essence[name] = _without_matrix(parse_json(content, f"{name} in {path.name}"), found)
            else:
                found.essence[name] = hashlib.sha256(content).digest()
    return found


def _without_matrix(value: object, found: Contents) -> object:
    if isinstance(value, list):
        return [_without_matrix(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    found.matrix.extend(value[key] for key in _OF_THE_MATRIX if key in value)
    return {key: _without_matrix(item, found) for key, item in value.items() if key not in _OF_THE_MATRIX}


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    archive = conda_package.CondaArchive(str(path))
    yield from ((conda_package.destination(name)[1], stream.read()) for name, _, stream in archive.files())
    needs = [sorted(archive.index().get(field) or ()) for field in ("depends", "constrains")]
    yield "info/index.json", json.dumps(needs).encode()
