"""Environments that abi-pin makes for itself, to build a matrix entry in."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from abi_pin.building.pep517 import unmet
from abi_pin.core import home
from abi_pin.core.compile import cuda
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError
from abi_pin.core.frameworks import ABI
from abi_pin.core.processes import Progress
from abi_pin.indexes import extras
from abi_pin.indexes.installer import Installer, create_environment
from abi_pin.indexes.places import Places
from abi_pin.release.conda.solving import DEFAULT_CHANNELS, Solver

_COMPLETE = ".complete"


class Provision:
    """A cached environment that has `requirements`, on this version of Python or else on abi-pin's own."""

    def __init__(
        self,
        requirements: Sequence[str],
        python: str | None,
        places: Places,
        variables: Mapping[str, str],
        progress: Progress,
    ) -> None:
        self._requirements, self._places, self._progress = requirements, places, progress
        self._variables = variables
        self._interpreter = _interpreter(python)
        self._key = [os.path.realpath(self._interpreter), repr(places), *sorted(requirements)]

    def solve(self) -> None:
        """Raise what installing would raise about the requirements, and install nothing."""
        if self._requirements and not _is_complete(_prefix(self._key)):
            with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
                installer = Installer(create_environment(scratch, self._interpreter), self._places)
                self._progress(f"solving {' '.join(self._requirements)}")
                installer.install(self._requirements, dry_run=True)

    def add_toolkit(self, environment: Environment, abi: ABI, needs_nvcc: bool) -> Environment:
        """Return `environment` with NVIDIA's wheels in it."""
        with home.locked(f"{_prefix(self._key)}.lock"):
            environment = environment.reread()
            if not cuda.has_toolkit_wheels(environment, abi, needs_nvcc):
                wanted = cuda.toolkit_wheels(environment, abi, needs_nvcc)
                Installer(environment, self._places, self._progress).install(wanted)
        return environment.reread()

    def add_requirements(self, environment: Environment, abi: ABI, requirements: Sequence[str]) -> None:
        """Those that only a project's backend knows, and its smoke test may import."""
        with home.locked(f"{_prefix(self._key)}.lock"):
            installer = Installer(environment, self._places, self._progress)
            held = [f"{abi.distribution}=={abi.version}"]
            installer.install(unmet(requirements, environment.reread()), constraints=held)

    def environment(self) -> Environment:
        def make(prefix: str) -> None:
            environment = create_environment(prefix, self._interpreter)
            if self._requirements:
                self._progress(f"provisioning {' '.join(self._requirements)}")
                Installer(environment, self._places, self._progress).install(self._requirements)

        return Environment.locate(cached_prefix(self._key, make)).using(self._variables)


def conda_prefix(specs: Sequence[str], progress: Progress) -> Path:
    """Return a cached folder that has these packages of conda-forge."""

    def make(prefix: str) -> None:
        extras.require(f"fetching {specs[0]}", "build", "rattler")
        progress(f"provisioning {', '.join(specs)}")
        Solver(DEFAULT_CHANNELS).install(specs, prefix)

    return Path(cached_prefix(tuple(specs), make))


def cached_prefix(key: Sequence[str], make: Callable[[str], None]) -> str:
    """The folder that `make` fills, once. One that was interrupted is made again."""
    prefix = _prefix(key)
    with home.locked(f"{prefix}.lock"):
        if not _is_complete(prefix):
            shutil.rmtree(prefix, ignore_errors=True)
            make(prefix)
            home.write_atomically(os.path.join(prefix, _COMPLETE), b"")
    return prefix


def _prefix(key: Sequence[str]) -> str:
    return os.path.join(home.folder("environments-v1"), hashlib.sha256(repr(key).encode()).hexdigest()[:16])


def _is_complete(prefix: str) -> bool:
    return os.path.exists(os.path.join(prefix, _COMPLETE))


def _interpreter(version: str | None) -> str:
    if version in (None, "{}.{}".format(*sys.version_info)):
        return sys.executable
    if found := shutil.which(f"python{version}"):
        return Environment.locate(found).python
    raise ExternalError(
        f"the matrix needs Python {version}, and python{version} is not on PATH",
        fix=f"uv python install {version}",
    )
