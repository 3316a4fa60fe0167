"""A project's source distribution, the same bytes every time.

https://packaging.python.org/en/latest/specifications/source-distribution-format/
"""

from __future__ import annotations

import gzip
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import abi_pin
from abi_pin.building import carried_loader, repacking, stub_wheel, wheels
from abi_pin.core.environment import name_in, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.variants.manifest import Variant, is_inside
from abi_pin.core.variants.project import Project
from abi_pin.core.variants.pyproject import parse_pyproject, read_pyproject
from abi_pin.formats.wheel_writer import files_under, stem, tar, write_if_changed

_BACKEND = "_abi_pin_backend"
_ITS_LAYERS = ("__init__.py", "errors.py", "backend.py", "core", "formats", "indexes", "database", "building")
_ITS_DEPENDENCIES = ("packaging", "pyproject-metadata")
_TOML_READER = "tomli>=2; python_version < '3.11'"


class Sdist(NamedTuple):
    name: str
    version: str
    files: Mapping[str, bytes]

    def write(self, folder: str | os.PathLike[str]) -> Path:
        top = stem(self.name, self.version)
        content = tar({f"{top}/{name}": data for name, data in self.files.items()})
        return write_if_changed(Path(folder, f"{top}.tar.gz"), gzip.compress(content, mtime=0))


def project_sdist(project: Project, version: str, sample: Variant | None = None) -> Sdist:
    """Return the files that the variants were built from, with a backend if the project has none.

    Where the project's own backend builds it, only a `sample` knows the metadata.
    """
    files = as_if_tracked(source_files(project))
    if sample:  # It builds the project as it is, so it serves Pythons that the loader does not.
        info = stub_wheel.info_files(sample, version, project.extras, has_loader=False)
    else:
        info = wheels.info_files(project, version)
    files["PKG-INFO"] = info["METADATA"]
    if not project.whole or version != project.version:
        files["pyproject.toml"] = _edited_pyproject(project, version)
    if not project.whole:
        files |= {f"{_BACKEND}/{name}": content for name, content in _backend_files().items()}
    return Sdist(project.name, version, files)


def as_if_tracked(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return a copy's files. setuptools-scm takes all that git tracks as data, and a copy has no git."""
    settings = b"".join(files.get(name, b"") for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    manifest, everything = files.get("MANIFEST.in", b""), b"graft .\n"
    if not re.search(rb"setuptools[-_]scm", settings) or manifest.startswith(everything):
        return files
    return {**files, "MANIFEST.in": everything + manifest}


def _backend_files() -> dict[str, bytes]:
    """An sdist that required abi-pin would run the code of whoever registered that name."""
    own = files_under(Path(abi_pin.__file__).parent, "abi_pin")
    files = {name: content for name, content in own.items() if name.split("/")[1] in _ITS_LAYERS}
    files |= carried_loader.licence("abi_pin")
    for wheel in map(repacking.installed_wheel, _ITS_DEPENDENCIES):
        files |= wheel.members()
    return files


def has_sdist(project: Project, version: str) -> bool:
    """Return whether an sdist can be made that builds this version. pip refuses one that builds another."""
    if not project.ships_sources:
        return False
    return version == project.version or "version" in read_pyproject(project.root).get("project", {})


def _edited_pyproject(project: Project, version: str) -> bytes:
    """Return `pyproject.toml` with this version and the carried backend, and the rest as it is."""
    path, wanted = Path(project.root, "pyproject.toml"), read_pyproject(project.root)
    wanted["project"]["version"] = version
    its_version = rf"""(?ms)(^\[project\].*?^\s*version\s*=\s*["']){re.escape(project.version)}"""
    text = re.sub(its_version, rf"\g<1>{version}", path.read_text("utf-8-sig"), count=1)
    if not project.whole:
        stated = wanted.get("build-system", {}).get("requires", [])
        others = [line for line in stated if normalize(name_in(line)) not in ("abi-pin", "tomli")]
        wanted["build-system"] = table = {
            "requires": [*others, _TOML_READER],
            "build-backend": "abi_pin.backend",
            "backend-path": [_BACKEND],
        }
        text = re.sub(r"(?ms)^\[build-system\].*?(?=^\[|\Z)", "", text).rstrip() + "\n\n[build-system]\n"
        text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
    with suppress(InputError):
        if parse_pyproject(text.encode(), str(path)) == wanted:
            return text.encode()
    raise InputError(f"{path} must begin [build-system] and [project] each on a line of its own")


def source_files(project: Project) -> dict[str, bytes]:
    """All that building the project reads, by its path from the project's root."""
    paths = {
        "pyproject.toml",
        *(path for component in project.components.values() for path in component.files),
    }
    paths.update(wheels.licence_files(project))
    files = {}
    if not project.whole:
        if readme := getattr(wheels.declared_metadata(project).readme, "file", None):
            paths.add(os.path.relpath(readme, project.root))
        files = wheels.python_files(project, os.path.relpath(project.package_dir, project.root))
    for path in sorted(paths):
        if not is_inside(path):
            raise InputError(
                f"{project.name} names {path}, which is outside the project: no sdist can hold it"
            )
        files[path] = Path(project.root, path).read_bytes()
    return dict(sorted(files.items()))
