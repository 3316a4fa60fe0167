"""Regenerating the records and the table of asserts that ship, from the real artifacts."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from functools import partial

from packaging.specifiers import SpecifierSet

from abi_pin.core import home
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.platform import WINDOWS, Platform
from abi_pin.core.processes import Progress
from abi_pin.database import assert_table, bundle, catalog
from abi_pin.database.fetching import CondaRecorder, WheelRecorder
from abi_pin.database.snapshot import Snapshot
from abi_pin.indexes.channels import Channels
from abi_pin.indexes.index import Index, IndexFile
from refresh_db import torch_headers

_MACHINE = Platform("x86_64", "2.28")
_PYTHON = "3.11"
# The last patch of each minor release that a line admits is recorded.
_WHEELS = (
    ("torch", ">=1.13"),
    ("tensorflow-cpu", ">=2.12"),
    ("mxnet", "==1.6.0"),
    ("mxnet", "~=1.7.0"),
    ("mxnet", "==1.9.1"),
)
_ARM = Platform("aarch64", "2.28")
_ARM_WHEELS = (("torch", ">=2.12"),)
_WINDOWS_WHEELS = (("torch", ">=2.4"),)
# Older releases put an assert's message together at run time, so a binary holds no line number.
_HEADERS = ("torch", ">=1.6")
_CHANNEL = "conda-forge"
# Builds of one conda TensorFlow differ in their abseil. This is the one that the solver picks.
_CONDA_PACKAGES = ("pytorch * cpu*", "tensorflow 2.19.1 cpu_py311h6ac8430_54")
# It exports no more than the MKL build does, so what links against it links against both.
_CONDA_FLAVOUR = "generic"


def refresh(folder: str, progress: Progress, again: Collection[str] = ()) -> None:
    """Bring the records in `folder` up to date.

    A record is kept if its artifact is still the wanted one, unless its id starts with one of `again`.
    """
    old = catalog.in_folder(folder, folder) if os.path.exists(os.path.join(folder, bundle.INDEX)) else []
    kept = {each.build["artifact"]["filename"]: each for each in bundle.unpack(old) if each.build["artifact"]}
    # CUDA wheels that are required by a range, and conda builds, stay the ones that were recorded.
    pinned = {*kept, *(each["filename"] for record in old for each in record.contents["companions"])}
    snapshots = []
    for filename, make in wanted(progress, pinned):
        snapshot = kept.get(filename)
        if snapshot is None or snapshot.build["id"].startswith(tuple(again)):
            snapshot = make()
        snapshots.append(snapshot)
    progress(f"Packing {len(snapshots)} records")
    files = bundle.write(snapshots, thorough=True)
    for name, content in files.items():
        os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
        home.write_atomically(os.path.join(folder, name), content)
    for part in ("builds", "symbols"):
        for name in list_folder(os.path.join(folder, part)):
            if f"{part}/{name}" not in files:
                os.unlink(os.path.join(folder, part, name))


def refresh_asserts(folder: str, index: Index) -> None:
    """Remake the table of asserts in `folder`, from every release: a patch may move a line."""
    name, specifier = _HEADERS
    headers: dict[str, assert_table.Headers] = {}
    for file in _public_wheels(WheelRecorder(index, _PYTHON, _MACHINE), index, name, specifier):
        if file.version.base_version not in headers and not file.version.is_prerelease:
            index.progress(f"Reading the headers of {file.filename}")
            with index.open(file) as stream:
                headers[file.version.base_version] = torch_headers.read_wheel(file.filename, stream)
    path = assert_table.path_in(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    home.write_atomically(path, assert_table.write(headers))


def _public_wheels(wheels: WheelRecorder, index: Index, name: str, specifier: str) -> list[IndexFile]:
    # A local version is some machine's own build, which nobody else could fetch.
    files = [file for file in wheels.wheels(name, SpecifierSet(specifier)) if not file.version.local]
    if not files:
        raise ExternalError(f"no wheel of {name}{specifier} is in {', '.join(index.places)}")
    return files


def wanted(progress: Progress, pinned: Collection[str]) -> Iterator[tuple[str, Callable[[], Snapshot]]]:
    """The file name of each artifact that should have a record, and how to make that record."""
    index = Index.from_settings(progress=progress)
    for machine, lines in (
        (_MACHINE, _WHEELS),
        (_ARM, _ARM_WHEELS),
        (Platform(WINDOWS, None), _WINDOWS_WHEELS),
    ):
        wheels = WheelRecorder(index, _PYTHON, machine, pinned=pinned)
        for name, specifier in lines:
            files = _public_wheels(wheels, index, name, specifier)
            files.sort(key=lambda file: file.version, reverse=True)
            # On Windows a release's own DLLs must be complete, and a patch release has mended that before.
            kind = str if machine.is_windows else minor_series
            for file in {kind(str(file.version)): file for file in reversed(files)}.values():
                yield file.filename, partial(wheels.from_file, file)
    conda = CondaRecorder(Channels([_CHANNEL], progress), _PYTHON, _MACHINE, keep=False)
    for spec in _CONDA_PACKAGES:
        packages = conda.packages(spec)
        for version in {minor_series(each.version): each.version for each in reversed(packages)}.values():
            package = min(
                (each for each in packages if each.version == version),
                key=lambda each: (
                    each.filename not in pinned,
                    "py" + _PYTHON.replace(".", "") not in each.build,
                    _CONDA_FLAVOUR not in each.build,
                ),
            )
            yield package.filename, partial(conda.from_package, package)
