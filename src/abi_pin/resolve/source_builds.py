"""Wheels that were built here from source, cached by ABI so that no other framework ever gets one."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from abi_pin.core import home
from abi_pin.core.elf import ElfError
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks.abi import without_cuda
from abi_pin.core.frameworks.details import identity
from abi_pin.core.variants.accelerator import CudaUse
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.formats.opening import Package, open_package
from abi_pin.formats.wheel import WheelArchive
from abi_pin.indexes import listing
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.resolve.context import Context
from abi_pin.verdicts import INCOMPATIBLE, Verdict, judge

if TYPE_CHECKING:
    from abi_pin.building.build_log import BuildLog
    from abi_pin.building.source_survey import Survey

_CACHE = "wheels-v1"


def cached(index: Index, sdist: IndexFile, context: Context) -> IndexFile | None:
    """A wheel's folder is named for the sdist and the frameworks, and then for the build's settings."""
    stem = _stem(sdist.sha256 or file_sha256(index.download(sdist)), context)
    parents = [os.path.join(each, _CACHE) for each in home.readable_homes()]
    if not any(name.startswith(stem) for parent in parents for name in list_folder(parent)):
        return None
    keys = _keys(stem, survey_of(index.download(sdist)), context)
    folders = (os.path.join(parent, key) for parent in parents for key in keys)
    wheels = (
        listing.from_path(os.path.join(folder, name)) for folder in folders for name in list_folder(folder)
    )
    return next(filter(None, wheels), None)


def survey_of(sdist: str) -> Survey:
    return _survey(sdist, file_sha256(sdist))


@cache
def _survey(sdist: str, _sha256: str) -> Survey:
    from abi_pin.building.source_survey import survey
    from abi_pin.formats.sdist import unpack_sdist

    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        return survey(unpack_sdist(sdist, scratch))


def build_sdist(index: Index, sdist: IndexFile, context: Context) -> None:
    """Build the unmodified sdist into the cache, where `cached` finds it."""
    from abi_pin.formats.sdist import unpack_sdist

    path = index.download(sdist)
    stem = _stem(sdist.sha256 or file_sha256(path), context)
    anywhere, only_here, *_ = _keys(stem, survey_of(path), context)
    with home.locked(os.path.join(home.folder(_CACHE), f".{anywhere}.lock")):
        if cached(index, sdist, context) is None:
            wheel = _build(unpack_sdist(path, context.scratch()), sdist.filename, context)
            _keep(wheel, only_here if _names_the_environment(wheel, context) else anywhere)


def build_folder(folder: str, context: Context) -> str:
    """Build a copy of the project, since setuptools would reuse objects compiled for another ABI."""

    def leftovers(parent: str, names: list[str]) -> list[str]:
        if parent != folder:
            return []
        return [n for n in names if n == "build" or os.path.exists(os.path.join(parent, n, "pyvenv.cfg"))]

    copy = os.path.join(context.scratch(), os.path.basename(folder))
    wheel = _build(shutil.copytree(folder, copy, symlinks=True, ignore=leftovers), folder, context)
    return keep(wheel)


def keep(wheel: str | Path) -> str:
    """Move a wheel into the cache under its own hash, so that a pin file can name it."""
    return _keep(os.fspath(wheel), file_sha256(wheel)[:32])


def holds(path: str) -> bool:
    return any(path.startswith(os.path.join(each, _CACHE, "")) for each in home.readable_homes())


def true_label(wheel: str, label: str) -> str:
    """`label` is its framework's, but a build beside a CUDA framework may have had no use for CUDA."""
    if label == without_cuda(label):
        return label
    with open_package(wheel) as package, suppress(ElfError):
        if not CudaUse.of({each.path: each.open() for each in package.binaries}).has_trace:
            return without_cuda(label)
    return label


def _build(source: str, title: str, context: Context) -> str:
    from abi_pin.building.build_log import BuildError, BuildLog
    from abi_pin.building.build_setup import set_up
    from abi_pin.building.pep517 import build_wheel
    from abi_pin.building.source_survey import survey
    from abi_pin.explain.failed_build import explaining

    target, project = context.target, survey(source)
    setup = set_up(project, target)
    if setup.obstacle:
        raise setup.obstacle
    against = "".join(f" against {abi.title}" for abi in target.imported_abis[:1])
    context.progress(f"building {title}{against}")
    if setup.summary:
        context.progress(f"  using {setup.summary}")
    log = BuildLog(os.path.basename(source), context.progress)
    with explaining(target):
        wheel = build_wheel(source, target, context.scratch(), setup, log, places=context.places)
        with open_package(wheel) as package:
            verdict = judge(package, target)
            if verdict.verdict == INCOMPATIBLE:
                raise BuildError(f"{title} was built, but would not load: {verdict.summary}", log.path, ())
            _require_extension(wheel, project, verdict, title, log, context)
            _record(package, verdict, context)
    return wheel


def _require_extension(
    wheel: str, project: Survey, verdict: Verdict, title: str, log: BuildLog, context: Context
) -> None:
    """Some builds swallow the compiler's errors and report success. Others ship sources to compile later.

    One for several frameworks may have been told to leave one out.
    """
    with WheelArchive(wheel) as archive:
        shipped = {name.rpartition("/")[2] for name in archive.members}
    serves_one = not project.frameworks.isdisjoint(verdict.frameworks)
    for name, sources in project.framework_sources.items():
        if not context.target.abi(name) or name in verdict.frameworks or not shipped.isdisjoint(sources):
            continue
        lack = f"built nothing that links {name}, though it has sources for it, such as {sources[0]}"
        error = log.failure(f"{title} reported success, but {lack}")
        if error.excerpt or not serves_one:
            raise error
        context.progress(f"Warning: {title} {lack}")


def _names_the_environment(wheel: str, context: Context) -> bool:
    """CMake gives a binary the folder of each library that it links, such as this environment's MPI."""
    inside = os.path.join(context.environment.prefix, "")
    with open_package(wheel) as package:
        for binary in package.binaries:
            with suppress(ElfError):
                if inside in f"{binary.open().rpath}:{binary.open().runpath}":
                    return True
    return False


def _record(package: Package, verdict: Verdict, context: Context) -> None:
    from abi_pin.building.smoke import record

    linking = {row.path: row.frameworks for row in verdict.binaries}
    for binary in package.binaries:
        for abi in filter(None, map(context.target.abi, linking.get(binary.path, ()))):
            record("build", package.name, abi.label, binary.sha256, abi, None, context.progress)


def _keep(wheel: str, key: str) -> str:
    folder = os.path.join(home.folder(_CACHE), key)
    kept = os.path.join(folder, os.path.basename(wheel))
    os.makedirs(folder, exist_ok=True)
    with home.atomically(kept) as scratch:
        shutil.copyfile(wheel, scratch)
    return kept


def _stem(sdist_sha256: str, context: Context) -> str:
    abis = [identity(abi, context.target.build_ids(abi)) for abi in context.target.every_abi]
    inputs = [sdist_sha256, abis, context.environment.python_abi, context.target.machine.architecture]
    return _digest(inputs)[:32]


def _keys(stem: str, project: Survey, context: Context) -> list[str]:
    """That of a wheel which serves any environment with these frameworks, and that of one for this alone.

    0.1.0 kept no settings, so its wheel serves only where there are none.
    """
    from abi_pin.building.build_setup import set_up

    settings = set_up(project, context.target).key(context.environment)
    keys = [f"{stem}-{_digest(each)[:12]}" for each in (settings, [settings, context.environment.prefix])]
    _recipe, *chosen = settings
    return keys if any(chosen) else [*keys, stem]


def _digest(inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
