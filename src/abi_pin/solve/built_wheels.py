"""Wheels that were built here from source, cached by ABI so that no other framework ever gets one."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from abi_pin.core import home
from abi_pin.core.elf import ElfError
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks.abi import without_cuda
from abi_pin.core.frameworks.details import identity
from abi_pin.core.target import Target
from abi_pin.core.variants.accelerator import CudaUse
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.formats.opening import open_package
from abi_pin.indexes import listing
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.model.world import World

FOLDER = "wheels-v1"


def cached(index: Index, sdist: IndexFile, world: World) -> IndexFile | None:
    """A wheel's folder is named for the sdist and the frameworks, and then for the build's settings."""
    if world.stand_ins or not world.is_environment:  # Nothing was built against what is not installed.
        return None
    stem = _stem(index, sdist, world.target)
    parents = [os.path.join(folder, FOLDER) for folder in home.readable_homes()]
    if not any(name.startswith(stem) for parent in parents for name in list_folder(parent)):
        return None
    folders = (os.path.join(parent, key) for parent in parents for key in keys(index, sdist, world.target))
    wheels = (
        listing.from_path(os.path.join(folder, name)) for folder in folders for name in list_folder(folder)
    )
    return next(filter(None, wheels), None)


def keys(index: Index, sdist: IndexFile, target: Target) -> list[str]:
    """Return that of a wheel for any environment with these frameworks, and then for this one alone.

    0.1.0 kept no settings, so its wheel serves only where there are none.
    """
    from abi_pin.building.build_setup import set_up
    from abi_pin.building.source_survey import survey_of

    stem, environment = _stem(index, sdist, target), target.environment
    settings = set_up(survey_of(index.download(sdist)), target).key(environment)
    found = [f"{stem}-{_digest(inputs)[:12]}" for inputs in (settings, [settings, environment.prefix])]
    _recipe, *chosen = settings
    return found if any(chosen) else [*found, stem]


def keep(wheel: str | Path, key: str | None = None) -> str:
    """Copy a wheel into the cache, by default under its own hash, so that a pin file can name it."""
    folder = os.path.join(home.folder(FOLDER), key or file_sha256(wheel)[:32])
    kept = os.path.join(folder, os.path.basename(wheel))
    os.makedirs(folder, exist_ok=True)
    with home.atomically(kept) as scratch:
        shutil.copyfile(wheel, scratch)
    return kept


def holds(path: str | None) -> bool:
    return path is not None and any(
        path.startswith(os.path.join(folder, FOLDER, "")) for folder in home.readable_homes()
    )


def true_label(wheel: str, label: str) -> str:
    """`label` is its framework's, but a build beside a CUDA framework may have had no use for CUDA."""
    if label == without_cuda(label):
        return label
    with open_package(wheel) as package, suppress(ElfError):
        if not CudaUse.of({binary.path: binary.file() for binary in package.binaries}).has_trace:
            return without_cuda(label)
    return label


def _stem(index: Index, sdist: IndexFile, target: Target) -> str:
    abis = [identity(abi, target.build_ids(abi)) for abi in target.every_abi]
    sha256 = sdist.sha256 or file_sha256(index.download(sdist))
    inputs = [sha256, abis, target.platform.python_abi, target.platform.architecture]
    configured = index.settings.policy.build_of(sdist.name)
    return _digest([*inputs, configured] if any(configured) else inputs)[:32]


def _digest(inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()
