"""A record in memory, whole: what is captured, checked, and written to each kind of storage."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.gpu_code import GpuCode
from abi_pin.core.variants.manifest import is_encodable


class Artifact(NamedTuple):
    filename: str
    sha256: str


class Snapshot(NamedTuple):
    build: dict[str, Any]
    """Its entry in the index."""
    contents: dict[str, Any]
    exports: list[list[str]]
    """The sorted names of each group of exports of each file, in the order of `contents`."""


# A shape is a type, a pattern for a string, a tuple of alternatives, [shape of each item],
# [shape, shape, ...] for a fixed list, {key: shape}, or {str: shape of each value}.
_WORD = re.compile(r"[!-~]{1,200}")
_PATH = re.compile(r"[^/\0][^\0]*")
_TEXT_OR_NONE = (str, None)
_ARTIFACT = {"filename": re.compile(r"[^/]+"), "sha256": re.compile(r"[0-9a-f]{64}")}
_BUILD = {
    "id": re.compile(r"[A-Za-z0-9][\w.+-]{0,199}", re.ASCII),
    **dict.fromkeys(("name", "version", "accelerator", "machine", "origin", "distribution"), _WORD),
    "series": re.compile(r"\d{1,9}\.\d{1,9}"),
    "cxx11_abi": (bool, None),
    "python": (_WORD, None),
    "exported_symbols": int,
    "artifact": (_ARTIFACT, None),
}
_FILE = {
    "paths": [_PATH],
    **dict.fromkeys(("soname", "build_id", "rpath", "runpath"), (re.compile(r"[^\0]*"), None)),
    "needed": [re.compile(r"[^\0]*")],
    "needed_versions": {str: [str]},
    "defined_versions": [str],
    "exports": [[_TEXT_OR_NONE, bool, int]],
}
_CONTENTS = {
    **dict.fromkeys(("compiler", "cxx_standard", "glibc", "glibcxx", "cxxabi"), _TEXT_OR_NONE),
    "extras": {str: _TEXT_OR_NONE},
    "location": _PATH,
    "libraries": [_PATH],
    "opened": [[_PATH, bool]],
    "companions": [_ARTIFACT],
    "files": [_FILE],
}
_CUDA_CONTENTS = {**_CONTENTS, "gpu_code": {str: {str: int}}}
"""From format 2 on."""


def is_build(value: object) -> bool:
    """Whether an index entry from elsewhere can be used."""
    return _fits(value, _BUILD)


def flaw(snapshot: Snapshot) -> str | None:
    """What is wrong with a record, in itself."""
    build, contents, exports = snapshot
    if not is_build(build) or not _fits(contents, (_CONTENTS, _CUDA_CONTENTS)):
        return "it is not laid out as a record"
    try:
        for stored in contents.get("gpu_code", {}).values():
            GpuCode.from_json(stored)
    except ValueError as error:
        return str(error)
    if build["name"] not in frameworks.NAMES or not frameworks.get(build["name"]).is_recordable:
        return f"this abi-pin knows no framework named {build['name']}"
    paths = {path for file in contents["files"] for path in file["paths"]}
    named = {*contents["libraries"], *(path for path, _ in contents["opened"])}
    if not contents["libraries"] or named - paths or not all(file["paths"] for file in contents["files"]):
        return "it names a library that it does not hold"
    if [count for file in contents["files"] for _, _, count in file["exports"]] != list(map(len, exports)):
        return "its exports are not as many as it says"
    if build["id"] != identifier(snapshot):
        return "its libraries are not those that its id was made from"
    return None


def identifier(snapshot: Snapshot) -> str:
    """The same for one build however it was come by. The exports count, since a build-id is optional."""
    import hashlib
    import json

    build, contents, exports = snapshot
    own, groups = [], iter(exports)
    for file in contents["files"]:
        names = [next(groups) for _ in file["exports"]]
        if not set(file["paths"]).isdisjoint(contents["libraries"]):
            own.append((file["build_id"], names))
    stated = [build[key] for key in ("distribution", "version", "origin", "accelerator")]
    digest = hashlib.sha256(json.dumps([*stated, build["machine"], own]).encode()).hexdigest()
    return re.sub(r"[^A-Za-z0-9.+-]", "_", "-".join(stated))[:150] + f"-{digest[:8]}"


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, tuple):
        return any(_fits(value, alternative) for alternative in shape)
    if isinstance(shape, re.Pattern):
        return _fits(value, str) and shape.fullmatch(value) is not None
    if shape is str:
        return isinstance(value, str) and is_encodable(value)
    if isinstance(shape, list):
        shapes = shape * len(value) if isinstance(value, list) and len(shape) == 1 else shape
        return isinstance(value, list) and len(value) == len(shapes) and all(map(_fits, value, shapes))
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return False
        fields = dict.fromkeys(value, shape[str]) if str in shape else shape
        return value.keys() == fields.keys() and all(
            _fits([key, value[key]], [str, fields[key]]) for key in fields
        )
    return value is None if shape is None else type(value) is shape
