"""Wheels that were built here from source, cached by ABI so that no other framework ever gets one."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from pathlib import Path

from abi_pin.core import frameworks, home
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.frameworks.details import identity
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.formats.opening import Package, open_package
from abi_pin.formats.wheel import WheelArchive
from abi_pin.indexes import listing
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.resolve.context import Context
from abi_pin.verdicts import INCOMPATIBLE, Verdict, judge

_CACHE = "wheels-v1"
_INCIDENTAL = frozenset(("test", "tests", "example", "examples", "docs", "third_party"))
_NATIVE = (".cc", ".cpp", ".cxx", ".cu")


def cached(index: Index, sdist: IndexFile, context: Context) -> IndexFile | None:
    key = _key(sdist.sha256 or file_sha256(index.download(sdist)), context)
    folders = (os.path.join(each, _CACHE, key) for each in home.readable_homes())
    wheels = (
        listing.from_path(os.path.join(folder, name)) for folder in folders for name in list_folder(folder)
    )
    return next(filter(None, wheels), None)


def build_sdist(index: Index, sdist: IndexFile, context: Context) -> None:
    """Build the unmodified sdist into the cache, where `cached` finds it."""
    from abi_pin.formats.sdist import unpack_sdist

    path = index.download(sdist)
    key = _key(sdist.sha256 or file_sha256(path), context)
    with home.locked(os.path.join(home.folder(_CACHE), f".{key}.lock")):
        if cached(index, sdist, context) is None:
            _keep(_build(unpack_sdist(path, context.scratch()), sdist.filename, context), key)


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


def _build(source: str, title: str, context: Context) -> str:
    from abi_pin.building.pep517 import build_wheel

    target = context.target
    context.progress(
        f"building {title}" + "".join(f" against {abi.title}" for abi in context.target.imported_abis[:1])
    )
    wanted = _framework_sources(source)
    wheel = build_wheel(
        source, context.environment, context.scratch(), context.progress, places=context.places
    )
    with open_package(wheel) as package:
        verdict = judge(package, target)
        if verdict.verdict == INCOMPATIBLE:
            raise ExternalError(f"{title} was built, but would not load: {verdict.summary}")
        _require_extension(wheel, wanted, verdict, title, context)
        _record(package, verdict, context)
    return wheel


def _framework_sources(source: str) -> dict[str, list[str]]:
    """By framework, the names of the source files that include its headers."""
    found: dict[str, list[str]] = {}
    for path in Path(source).rglob("*"):
        if path.suffix not in _NATIVE or not _INCIDENTAL.isdisjoint(path.relative_to(source).parts):
            continue
        for framework in dict.fromkeys(frameworks.included_by(read_text(str(path)))):
            if framework.is_imported:
                found.setdefault(framework.name, []).append(path.name)
    return found


def _require_extension(
    wheel: str, wanted: dict[str, list[str]], verdict: Verdict, title: str, context: Context
) -> None:
    """Some builds swallow the compiler's errors and report success. Others ship sources to compile later."""
    with WheelArchive(wheel) as archive:
        shipped = {name.rpartition("/")[2] for name in archive.members}
    for name, sources in wanted.items():
        if context.target.abi(name) and name not in verdict.frameworks and shipped.isdisjoint(sources):
            problem = f"{title} reported success, but built nothing that links {name}"
            raise ExternalError(f"{problem}, though it has sources for it, such as {sources[0]}")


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


def _key(sdist_sha256: str, context: Context) -> str:
    abis = [identity(abi, context.target.build_ids(abi)) for abi in context.target.every_abi]
    inputs = [sdist_sha256, abis, context.environment.python_abi, context.target.machine.architecture]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]
