"""Making a record of an installed build. Artifacts are unpacked into a prefix, and come this way too."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from abi_pin.core import frameworks, gpu_code
from abi_pin.core.elf import ElfError, File
from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks import ABI, details
from abi_pin.core.link import Files, Process
from abi_pin.core.platform import WINDOWS, of_windows
from abi_pin.database.snapshot import Artifact, Snapshot, identifier

_DETAILS = ("compiler", "cxx_standard", "glibc", "glibcxx", "cxxabi", "extras")


def recordable(environment: Environment) -> list[ABI]:
    """The builds that are Python packages. A record's paths start from site-packages."""
    return [
        abi
        for framework in frameworks.every()
        if framework.is_recordable_for(environment.platform.architecture)
        for abi in framework.builds_in(environment)
    ]


def is_linkable_name(name: str) -> bool:
    """Whether other binaries can name this file as a library that they need."""
    return re.fullmatch(r"lib.*\.so(\.[\w.]+)?|.+\.dll", name) is not None


def capture(abi: ABI, artifacts: Sequence[Artifact] = ()) -> Snapshot:
    """The build's own libraries and those that come with it in site-packages. None of the system's."""
    site = os.path.dirname(abi.location)
    framework = frameworks.get(abi.name)
    folders = set(map(os.path.dirname, abi.libraries))
    if abi.origin == "conda":  # The package holds only links to the libraries in the prefix.
        folders.add(os.path.dirname(os.path.dirname(site)))

    unbundled = tuple(prefix for _, prefix in framework.unbundled)

    def is_foreign(path: str) -> bool:
        folder, name = os.path.split(path)
        is_own = framework.owns_library(name) or name.startswith(unbundled)
        return not (path.startswith(site + os.sep) or (folder in folders and is_own))

    def relative(path: str) -> str:
        return os.path.relpath(path, site).replace(os.sep, "/")

    process = Process(Files(hidden=is_foreign), abi.machine, library_path="")
    if abi.machine == WINDOWS:
        process = of_windows("loader").WindowsProcess(process.files, WINDOWS, "")
    framework.load(abi, process)
    loaded = [
        os.path.normpath(mapped.path)
        for mapped in process.loaded.values()
        if isinstance(mapped.library, File)
    ]
    paths_of: dict[File, list[str]] = {}
    for path in sorted({*abi.libraries, *loaded, *_neighbours(site, loaded, folders)}, key=relative):
        try:
            library = process.files.open(path)
        except ElfError:
            continue  # A linker script, or a library for another word size.
        if isinstance(library, File) and library.machine == abi.machine:
            paths_of.setdefault(library, []).append(relative(path))
    described = [_describe(library, paths) for library, paths in paths_of.items()]
    probed = details.describe(abi)
    contents = {
        **{key: probed[key] for key in _DETAILS},
        "location": relative(abi.location),
        "libraries": [relative(path) for path in abi.libraries],
        "opened": [[relative(path), globally] for path, globally in dict.fromkeys(process.opened)],
        "companions": [artifact._asdict() for artifact in artifacts[1:]],
        "files": [file for file, _ in described],
    }
    if abi.accelerator.startswith("cuda"):
        contents["gpu_code"] = {name: code.to_json() for name, code in gpu_code.of_framework(abi).items()}
    python = re.search(r"/python3\.(\d+)|\.cp3(\d+)t?-win", " ".join([site, *loaded]))
    build = {
        **{key: value for key, value in abi._asdict().items() if key not in ("location", "libraries")},
        "python": python and f"3.{python[1] or python[2]}",
        "exported_symbols": probed["exported_symbols"],
        "artifact": artifacts[0]._asdict() if artifacts else None,
    }
    snapshot = Snapshot(build, contents, [names for _, groups in described for names in groups])
    return snapshot._replace(build={"id": identifier(snapshot), **build})


def _neighbours(site: str, loaded: list[str], folders: set[str]) -> Iterator[str]:
    """The libraries that the import leaves unloaded, but that an extension's rpath can reach."""
    for top in {os.path.relpath(path, site).partition(os.sep)[0] for path in loaded} - {os.pardir}:
        for folder, _, names in os.walk(os.path.join(site, top)):
            yield from (os.path.join(folder, name) for name in names if is_linkable_name(name))
    for folder in folders:
        names = list_folder(folder)
        yield from (os.path.join(folder, name) for name in names if is_linkable_name(name))


def _describe(library: File, paths: list[str]) -> tuple[dict[str, Any], list[list[str]]]:
    groups: dict[tuple[str, bool], set[str]] = {}
    for name, version, default in library.versioned_exports():
        groups.setdefault((version or "", default), set()).add(name)
    keys = sorted(groups)
    needed_versions: dict[str, list[str]] = {}
    for name, version in sorted(library.needed_versions):
        needed_versions.setdefault(name, []).append(version)
    file = {
        "paths": paths,
        "soname": library.soname,
        "build_id": library.build_id,
        "needed": list(library.needed),
        "rpath": library.rpath,
        "runpath": library.runpath,
        "needed_versions": needed_versions,
        "defined_versions": sorted(library.defined_versions),
        "exports": [[version or None, default, len(groups[version, default])] for version, default in keys],
    }
    return file, [sorted(groups[key]) for key in keys]
