"""A project's source distributions, the same bytes every time.

https://packaging.python.org/en/latest/specifications/source-distribution-format/
"""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from abi_pin.building import wheels
from abi_pin.core.errors import InputError
from abi_pin.core.variants.manifest import is_inside
from abi_pin.core.variants.naming import all_variants_name
from abi_pin.core.variants.project import Project
from abi_pin.formats.wheel_writer import stem, tar, write_if_changed

_POINTER = """[build-system]
requires = ["abi-pin"]
build-backend = "abi_pin.backend"

[project]
name = {name}
version = {version}
dependencies = [{base}]

[tool.abi-pin]
project = "source"
extra = {extra}
"""


class Sdist(NamedTuple):
    name: str
    version: str
    files: Mapping[str, bytes]

    def write(self, folder: str | os.PathLike[str]) -> Path:
        top = stem(self.name, self.version)
        content = tar({f"{top}/{name}": data for name, data in self.files.items()})
        return write_if_changed(Path(folder, f"{top}.tar.gz"), gzip.compress(content, mtime=0))


def base_sdist(project: Project) -> Sdist:
    files = {**source_files(project), "PKG-INFO": wheels.info_files(project)["METADATA"]}
    return Sdist(project.name, project.version, files)


def extra_sdist(project: Project, extra: str) -> Sdist:
    """It stands in for the all-variants wheel, and builds the one variant that its target needs."""
    name = all_variants_name(project, extra)
    values = {"name": name, "version": project.version, "base": f"{project.name}=={project.version}"}
    pointer = _POINTER.format(**{key: json.dumps(text) for key, text in {**values, "extra": extra}.items()})
    files = {f"source/{path}": data for path, data in source_files(project).items()}
    metadata = wheels.all_variants_wheel(project, extra, []).info["METADATA"]
    return Sdist(name, project.version, {**files, "pyproject.toml": pointer.encode(), "PKG-INFO": metadata})


def source_files(project: Project) -> dict[str, bytes]:
    """All that building the project reads, by its path from the project's root."""
    paths = {"pyproject.toml", *(path for each in project.components.values() for path in each.files)}
    files = {}
    if not project.whole:
        metadata = wheels.declared_metadata(project)
        described = [getattr(metadata.readme, "file", None), getattr(metadata.license, "file", None)]
        paths |= {os.path.relpath(path, project.root) for path in described if path}
        paths |= {path.as_posix() for path in metadata.license_files or ()}
        files = wheels.python_files(project, os.path.relpath(project.package_dir, project.root))
    for path in sorted(paths):
        if not is_inside(path):
            raise InputError(
                f"{project.name} names {path}, which is outside the project: no sdist can hold it"
            )
        files[path] = Path(project.root, path).read_bytes()
    return dict(sorted(files.items()))
