"""Installing exact wheels with the environment's own pip or uv, all of them or none."""

from __future__ import annotations

import json
import os
import shutil
import signal
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from abi_pin.core import home, processes
from abi_pin.core.commands import Commands
from abi_pin.core.environment import Distribution, Environment
from abi_pin.core.errors import AbiPinError, ExternalError, InputError
from abi_pin.core.problems import Finding
from abi_pin.core.processes import Progress
from abi_pin.core.tools import find_uv
from abi_pin.formats.uv_project import UvProject
from abi_pin.indexes.installer import QUIET_PIP, find_installer
from abi_pin.indexes.uv_settings import placement_variables
from abi_pin.transaction import signals
from abi_pin.transaction.footprint import Footprint, Scheme, of_setuptools, owned_by, removable
from abi_pin.transaction.journal import Journal, left_alone, remove_path
from abi_pin.transaction.lock import exclusively
from abi_pin.transaction.overwrites import co_owned, overwrites

ONLY_ON_LINUX = "abi-pin changes an environment only on Linux"
"""On Windows, a file that is in use cannot be put back."""
_journals: dict[int, Journal | None] = {}
"""By the descriptor of an environment's lock, the journal of the innermost transaction that is open."""


class Changes:
    """The steps of one transaction."""

    def __init__(self, environment: Environment, lock: int, progress: Progress) -> None:
        self._environment, self.lock, self._progress = environment, lock, progress
        self._scheme = Scheme.of(environment)
        self.journal = Journal(self._scheme, _journals.get(lock))

    def install(
        self,
        paths: Sequence[str],
        by_path: Collection[str] = (),
        remove: Sequence[str] = (),
        origins: Mapping[str, str] | None = None,
    ) -> list[Finding]:
        """`remove` those names, and install these files but nothing that they require. Returns warnings.

        All but `by_path` are asked for by name, or `pip freeze` would show a path in abi-pin's cache.
        `origins` has, by name, the addresses to record for those that did not come from an index.
        """
        wheels = [Footprint.of(path, self._scheme) for path in dict.fromkeys(paths)]
        if not wheels and not remove:
            return []
        environment = self._environment.reread()
        reasons = overwrites(wheels, environment, remove)
        if refusal := next((reason for reason in reasons if reason.is_error), None):
            raise AbiPinError(refusal.headline)
        names = {*remove, *(wheel.name for wheel in wheels)}
        leaving = removable(names, environment)
        shared = co_owned(leaving, environment)
        self.journal.protect(wheels, leaving, of_setuptools(names, environment, self._scheme))
        command, is_uv = find_installer(self._environment)
        # pip removes an old release only when its turn comes, and so with files that have moved to another.
        giving = (distribution.name for distribution in leaving if _gives_files_away(distribution, wheels))
        first = list(dict.fromkeys((*remove, *giving)))
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as links:
            self._run(command, is_uv, ["uninstall", *([] if is_uv else ["--yes"])], first, links)
            _remove_bytecode(wheels, self._scheme.site)
            arguments = [_argument(wheel, links, by_path) for wheel in wheels]
            options = ["--no-deps", "--no-index", "--reinstall" if is_uv else "--force-reinstall"]
            self._run(command, is_uv, ["install", *options], arguments, links)
        for egg in (
            distribution.site for distribution in leaving if distribution.site.endswith(".egg")
        ):  # Installers overlook these.
            shutil.rmtree(egg, ignore_errors=True)
        for wheel in wheels:
            if origins and wheel.name in origins:
                _record_origin(wheel, origins[wheel.name])
        self.journal.bring_back(shared)
        return reasons

    def delete(self, paths: Sequence[str]) -> None:
        """What no installer owns."""
        if paths:
            self.journal.protect((), (), paths)
        for path in paths:
            remove_path(path)

    def edit_project(
        self,
        project: UvProject,
        verb: str,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """`uv add`, `remove` or `lock`. The `arguments` must keep it from changing the environment."""
        uv = find_uv(self._environment)
        if uv is None:
            raise ExternalError(f"cannot update the uv.lock in {project.folder}: uv is not on the PATH")
        self._progress(f"uv {verb}: {' '.join(arguments)}")
        pyproject, lock = project.files
        written = [lock] if verb == "lock" else [pyproject] if "--frozen" in arguments else [pyproject, lock]
        command = [uv, verb, "--project", project.folder, *arguments]
        with self.journal.editing(written):
            processes.run_or_fail(
                f"uv {verb}", command, variables=variables, progress=self._progress, inherit=[self.lock]
            )

    def _run(
        self, command: list[str], is_uv: bool, words: list[str], arguments: Sequence[str], links: str
    ) -> None:
        if not arguments:
            return
        what = f"{'uv pip' if is_uv else 'pip'} {words[0]}"
        self._progress(f"{what}: {', '.join(map(os.path.basename, arguments))}")
        variables: dict[str, str | None] = {"PYTHONDONTWRITEBYTECODE": "1"}
        # The files have been chosen under the user's settings already.
        # A variable replaces the configured find-links, which could offer another build of a version.
        if is_uv:
            words = [*words, "--no-config", "--python", self._environment.python]
            variables |= {name: None for name in os.environ if name.startswith("UV_")}
            variables |= {**placement_variables(), "UV_FIND_LINKS": Path(links).as_uri()}
        else:
            variables |= {**QUIET_PIP, "PIP_NO_BINARY": ":none:"}
            variables |= dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), os.devnull)
            variables["PIP_FIND_LINKS"] = Path(links).as_uri()
        # Not in the current folder, where a source tree may shadow pip or pass for an installed package.
        processes.run_or_fail(
            what,
            [*command, *words, "--", *arguments],
            cwd=os.sep,
            variables=variables,
            progress=self._progress,
            inherit=[self.lock],
        )


@contextmanager
def transaction(environment: Environment, progress: Progress) -> Iterator[Changes]:
    """Whatever ends the block but its last line, the environment is put back as it was.

    Inside another, it undoes only its own steps, and the other can still undo them all.
    """
    if environment.platform.is_windows:
        raise InputError(ONLY_ON_LINUX)
    with exclusively(environment, progress) as lock, signals.on_stop(signals.interrupt):
        changes = Changes(environment, lock, progress)
        enclosing, _journals[lock] = _journals.get(lock), changes.journal
        is_complete = False
        try:
            yield changes
            is_complete = True
        finally:
            _journals[lock] = enclosing
            with signals.on_stop(signal.SIG_IGN):
                if is_complete or changes.journal.is_empty:
                    changes.journal.discard()
                else:
                    kept = _restore(changes.journal, environment)
                    undone = f"undid the install of {', '.join(changes.journal.titles)}"
                    progress(undone if enclosing else f"restored {environment.prefix} as it was")
                    for path in kept:
                        progress(left_alone(path))


def _restore(journal: Journal, environment: Environment) -> list[str]:
    try:
        return journal.restore()
    except OSError as error:
        problem = f"the install failed, and {environment.prefix} could not be restored: {error}"
        raise ExternalError(problem, Commands(environment).abi_pin("restore")) from error


def _record_origin(wheel: Footprint, url: str) -> None:
    """As an installer does that is given the address, unless it was given a path and has done so."""
    path, record = Path(wheel.info, "direct_url.json"), Path(wheel.info, "RECORD")
    if record.exists() and not path.exists():
        path.write_text(json.dumps({"url": url, "archive_info": {}}))
        row = f"{path.parent.name}/{path.name},,\n"
        home.write_atomically(
            record, row.encode() + record.read_bytes()
        )  # uv may have linked it to its cache.


def _remove_bytecode(wheels: Sequence[Footprint], site: str) -> None:
    """uv leaves a top-level module's. Python would run it for a source of the same size and second."""
    written = {path for wheel in wheels for path in wheel.files}
    for cached in Path(site, "__pycache__").glob("*.pyc"):
        if os.path.join(site, f"{cached.name.partition('.')[0]}.py") in written:
            cached.unlink()


def _gives_files_away(old: Distribution, wheels: Sequence[Footprint]) -> bool:
    owned = set(owned_by(old))
    return any(wheel.name != old.name and not owned.isdisjoint(wheel.files) for wheel in wheels)


def _argument(wheel: Footprint, links: str, by_path: Collection[str]) -> str:
    """A wheel whose label is only in its file's name, as flash-attn's is, cannot be asked for by name."""
    file_name = os.path.basename(wheel.wheel)
    if wheel.wheel in by_path or ("+" in file_name) != ("+" in wheel.version):
        return os.path.abspath(wheel.wheel)
    os.symlink(os.path.abspath(wheel.wheel), os.path.join(links, file_name))
    return "==".join(file_name.split("-")[:2])
