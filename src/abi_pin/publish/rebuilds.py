"""Files that differ from the published ones only because their release was built again, with more lines.

The matrix is in the base package and the sdists, and few compilers give the same bytes twice. So adding a
line changes files that need no change. The published ones stay, since they serve the new line as they are.
"""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abi_pin.core.errors import InputError
from abi_pin.core.variants import store
from abi_pin.core.variants.manifest import Variant, parse_json
from abi_pin.core.variants.project import SHIPPED
from abi_pin.core.variants.pyproject import parse_pyproject
from abi_pin.formats import archives, conda_package, sdist
from abi_pin.formats.package import is_manifest_name
from abi_pin.formats.wheel import WheelArchive
from abi_pin.publish.items import Item, Role, role_of
from abi_pin.publish.stores import Store

_OF_THE_MATRIX = ("matrix", "conda-matrix", "conda_matrix", "pythons")
# A variant's manifest speaks for its files, and every loader that has shipped reads every variant.
_INCIDENTAL = re.compile(rf"\.dist-info/RECORD$|\.pyc$|(^|/)_\w+_abi_pin/|(^|/)\w+{re.escape(store.SUFFIX)}/")


class Contents(NamedTuple):
    essence: dict[str, object]
    """By path, what must not differ."""
    matrix: list[object]


def differences(
    place: Store, taken: Mapping[str, Item], items: Sequence[Item], variants: Mapping[str, Sequence[Variant]]
) -> dict[str, str | None]:
    """By file name, the first path that differs from the published file, or None if that one can stay.

    `taken` is by key: those of `items` whose names are published with other bytes. The result is empty
    unless a line is being added, so that a changed binary is never passed over for no reason.
    """
    adds_lines = any(
        role_of(each, variants) is Role.ALL_VARIANTS and ".post" in each.version for each in items
    )
    found = {}
    for key, item in taken.items():
        with place.fetched(key) as path:
            old, new = _contents(path, item.kind), _contents(item.path, item.kind)
        adds_lines = adds_lines or old.matrix != new.matrix
        names = sorted({*old.essence, *new.essence})
        found[item.file_name] = next((n for n in names if old.essence.get(n) != new.essence.get(n)), None)
    return found if adds_lines else {}


def _contents(path: Path, kind: str) -> Contents:
    found = Contents({}, [])
    with archives.reading(str(path)):
        for name, content in _members(path, kind):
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
            elif name.endswith("pyproject.toml") and (settings := _with_our_table(content)):
                settings["tool"]["abi-pin"] = _without_matrix(settings["tool"]["abi-pin"], found)
                found.essence[name] = settings
            else:
                found.essence[name] = hashlib.sha256(content).digest()
    return found


def _with_our_table(content: bytes) -> dict[str, Any] | None:
    try:
        settings = parse_pyproject(content, "pyproject.toml")
    except InputError:
        return None
    return settings if isinstance(settings.get("tool"), dict) and "abi-pin" in settings["tool"] else None


def _without_matrix(value: object, found: Contents) -> object:
    if isinstance(value, list):
        return [_without_matrix(each, found) for each in value]
    if not isinstance(value, dict):
        return value
    found.matrix.extend(value[key] for key in _OF_THE_MATRIX if key in value)
    return {key: _without_matrix(each, found) for key, each in value.items() if key not in _OF_THE_MATRIX}


def _members(path: Path, kind: str) -> Iterator[tuple[str, bytes]]:
    if kind == "wheel":
        with WheelArchive(str(path)) as wheel:
            yield from ((name, stream.read()) for name, stream in wheel.files())
    elif kind == "conda":
        archive = conda_package.CondaArchive(str(path))
        yield from (
            (conda_package.destination(name)[1], stream.read()) for name, _, stream in archive.files()
        )
        needs = [sorted(archive.index().get(field) or ()) for field in ("depends", "constrains")]
        yield "info/index.json", json.dumps(needs).encode()
    else:
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
            root = Path(sdist.unpack_sdist(str(path), scratch))
            files = filter(Path.is_file, sorted(root.rglob("*")))
            yield from ((str(file.relative_to(root)), file.read_bytes()) for file in files)
