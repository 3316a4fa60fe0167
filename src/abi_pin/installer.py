"""Installing is left to the environment's own pip or uv."""

from __future__ import annotations

import glob
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from abi_pin import processes
from abi_pin.environment import Environment
from abi_pin.errors import ExternalError
from abi_pin.processes import Progress


class Places(NamedTuple):
    """Where the installer looks, beyond what its own configuration says."""

    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    no_index: bool = False


class Installer:
    def __init__(
        self, environment: Environment, places: Places | None = None, progress: Progress = processes.silent
    ) -> None:
        self._environment = environment
        self._places = places or Places()
        self._progress = progress
        self._command, self._is_uv = _find(environment)

    def install(
        self,
        requirements: Sequence[str],
        *,
        constraints: Sequence[str] = (),
        no_deps: bool = False,
        reinstall: bool = False,
        dry_run: bool = False,
    ) -> None:
        """Install requirements or wheel files."""
        options = [option for option, wanted in (("--no-deps", no_deps), ("--dry-run", dry_run)) if wanted]
        if reinstall:
            options.append("--reinstall" if self._is_uv else "--force-reinstall")
        if self._places.no_index or (no_deps and all(map(os.path.isabs, requirements))):
            options.append("--no-index")
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
            if constraints:
                with open(os.path.join(scratch, "held.txt"), "w") as file:
                    file.write("\n".join(constraints) + "\n")
                options += ["--constraint", file.name]
            self._run("install", options, requirements, scratch)

    def uninstall(self, names: Sequence[str]) -> None:
        self._run("uninstall", [] if self._is_uv else ["--yes"], names, os.sep)

    def _run(self, verb: str, options: list[str], arguments: Sequence[str], cwd: str) -> None:
        if not arguments:
            return
        tool = "uv pip" if self._is_uv else "pip"
        names = processes.without_credentials(
            ", ".join(os.path.basename(each) if os.path.isabs(each) else each for each in arguments)
        )
        self._progress(f"{tool} {verb}: {names}")
        target = ["--python", self._environment.python] if self._is_uv else []
        command = [*self._command, verb, *target, *options, "--", *arguments]
        processes.run_or_fail(
            f"{tool} {verb}", command, cwd=cwd, variables=self._variables(), progress=self._progress
        )

    def _variables(self) -> Mapping[str, str]:
        """Addresses may hold credentials, which any user could read in a command line."""
        places = self._places
        links = [_as_url(link) for link in places.find_links]
        if self._is_uv:
            stated = {
                "UV_INDEX_URL": places.index_url,
                "UV_EXTRA_INDEX_URL": " ".join(places.extra_index_urls),
                "UV_FIND_LINKS": ",".join(links),
            }
        else:
            stated = {
                "PIP_INDEX_URL": places.index_url,
                "PIP_EXTRA_INDEX_URL": " ".join(places.extra_index_urls),
                "PIP_FIND_LINKS": " ".join([*links, *os.environ.get("PIP_FIND_LINKS", "").split()]),
                "PIP_DISABLE_PIP_VERSION_CHECK": "1",
                "PIP_NO_INPUT": "1",
            }
        return {name: value for name, value in stated.items() if value}


def create_environment(prefix: str, python: str) -> Environment:
    """A new, empty virtual environment of the interpreter `python`."""
    processes.run_or_fail(
        "creating an environment", [python, "-m", "venv", "--without-pip", prefix], cwd=os.sep
    )
    return Environment.locate(prefix)


def _as_url(link: str) -> str:
    from pathlib import Path

    return link if "://" in link else Path(link).absolute().as_uri()


def _find(environment: Environment) -> tuple[list[str], bool]:
    """The environment's pip, else a uv, else a pip that abi-pin's own Python has."""
    if environment.find_package("pip"):
        return [environment.python, "-m", "pip"], False
    folders = [
        os.path.dirname(environment.python),
        os.environ.get("PATH", ""),
        os.path.dirname(sys.executable),
    ]
    if uv := shutil.which("uv", path=":".join(folders)):
        return [uv, "pip"], True
    if Environment.current().find_package("pip"):
        return [sys.executable, "-m", "pip", "--python", environment.python], False
    for wheel in glob.glob(os.path.join(sysconfig.get_path("stdlib"), "ensurepip/_bundled/pip-*.whl")):
        return [environment.python, os.path.join(wheel, "pip")], False
    raise ExternalError(
        f"{environment.prefix} has neither pip nor uv", fix=f"{environment.python} -m ensurepip"
    )
