"""A variant, and the `variant.json` that describes it."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any, NamedTuple

from ..errors import InputError, require_format
from ..files import read_bytes
from ..frameworks.abi import Line, make_label

FILE_NAME = "variant.json"
FORMAT = 1

_LONGEST_NAME = 255
_NOTHING = type(None)
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("project", "package", "component", "label", "series", "machine", "accelerator"), str),
    **dict.fromkeys(("library", "sources_sha256", "compiler"), str),
    **dict.fromkeys(("framework", "python"), (str, _NOTHING)),
    "cxx11_abi": (bool, _NOTHING),
    "stable": bool,
    "files": dict,
    "links": list,
    "built_against": (dict, _NOTHING),
}


class Variant(NamedTuple):
    """One component built for one line."""

    project: str
    package: str
    component: str
    label: str
    framework: str | None
    series: str
    """The framework's major.minor. For a stable variant, the oldest that it runs on."""
    cxx11_abi: bool | None
    machine: str
    accelerator: str
    """What the variant needs, so `cpu` fits a CUDA build of the framework too."""
    stable: bool
    python: str | None
    """The interpreter's ABI tag, if the variant is a Python extension module."""
    library: str
    """The one of `files` to load."""
    files: dict[str, str]
    """The sha256 of each file, by its path inside `folder`."""
    links: list[str]
    """The components that must be loaded first."""
    sources_sha256: str
    built_against: dict[str, Any] | None
    """The identity of the framework's build: its version, origin and build-ids."""
    compiler: str
    folder: str = ""
    """Where it was read from. Not part of the manifest."""
    gpu_architectures: tuple[str, ...] = ()
    """As they were read from its files, such as `sm_80`. Older manifests do not say."""
    settings_sha256: str = ""
    """Of the variables that its entry of the matrix sets, if any."""
    in_place: bool = False
    """Whether its files lie in site-packages itself, as in a conda package that has no other variant."""

    @property
    def title(self) -> str:
        return f"{self.project}'s {self.component} component ({self.label})"

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.library)

    @property
    def sha256(self) -> str:
        return self.files[self.library]

    @property
    def folder_name(self) -> str:
        return f"{self.component}-{self.label}" + (f"-{self.python}" if self.python else "")

    @property
    def line(self) -> Line:
        return Line((self.series,), self.cxx11_abi, self.accelerator, and_later=self.stable)

    @property
    def derived_label(self) -> str:
        """The label that the other fields call for."""
        return make_label(self.framework, self.series, self.cxx11_abi, self.accelerator, self.stable)

    def to_json(self) -> dict[str, Any]:
        data = {"format": FORMAT, **{field: getattr(self, field) for field in _TYPES}}
        if self.gpu_architectures:
            data["gpu_architectures"] = list(self.gpu_architectures)
        if self.settings_sha256:
            data["settings_sha256"] = self.settings_sha256
        if self.in_place:
            data["in_place"] = True
        return data

    def manifest(self) -> bytes:
        return (json.dumps(self.to_json(), indent=1, sort_keys=True) + "\n").encode()

    @classmethod
    def from_json(cls, data: object, where: str, folder: str = "") -> Variant:
        if not isinstance(data, dict):
            raise InputError(f"{where} is not a variant's manifest")
        require_format(data.get("format"), FORMAT, where)
        for field, expected in _TYPES.items():
            if field not in data or not isinstance(data[field], expected):
                raise InputError(f"{where} has no valid {field!r}")
        architectures = data.get("gpu_architectures", [])
        if not isinstance(architectures, list) or not all(isinstance(name, str) for name in architectures):
            raise InputError(f"{where} has no valid 'gpu_architectures'")
        if in_place := data.get("in_place") is True:  # The manifest is three folders down.
            folder = os.path.dirname(os.path.dirname(os.path.dirname(folder)))
        variant = cls(
            **{field: data[field] for field in _TYPES},
            folder=folder,
            gpu_architectures=tuple(architectures),
            settings_sha256=str(data.get("settings_sha256", "")),
            in_place=in_place,
        )
        texts = (*variant.files.values(), *variant.links)
        if variant.library not in variant.files or not all(isinstance(text, str) for text in texts):
            raise InputError(f"{where} does not list its files and links properly")
        names = (variant.project, variant.package, variant.folder_name, variant.series, variant.machine)
        others = (variant.accelerator, variant.framework or "", *variant.links, *architectures)
        if not all(map(_is_name, (*names, *others))):
            raise InputError(f"{where} has a name that is too long, or that holds a control character")
        if "/" in variant.folder_name + variant.package or not all(map(is_inside, variant.files)):
            raise InputError(f"{where} names a file outside its folder")
        return variant

    @classmethod
    def parse(cls, content: bytes, where: str, folder: str = "") -> Variant:
        return cls.from_json(parse_json(content, where), where, folder)

    @classmethod
    def read(cls, folder: str) -> Variant:
        path = os.path.join(folder, FILE_NAME)
        try:
            return cls.parse(read_bytes(path), path, folder)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error


def parse_json(content: bytes, where: str) -> object:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}") from error


def is_inside(path: str) -> bool:
    """Whether a relative path stays inside the folder that it is joined to."""
    if not path or "\0" in path or not is_encodable(path):
        return False
    return not path.startswith("/") and ".." not in path.split("/")


def is_encodable(text: str) -> bool:
    """JSON can hold half of a surrogate pair, which no file name, terminal or database takes."""
    try:
        text.encode(errors="surrogateescape")
    except UnicodeError:
        return False
    return True


def _is_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and text.isprintable()


def file_sha256(path: str | os.PathLike[str]) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()
