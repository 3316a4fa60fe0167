"""Changing a conda environment through micromamba, mamba or conda, and undoing that with no network."""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from abi_pin.core import home, processes
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.log import without_credentials
from abi_pin.core.processes import Progress
from abi_pin.core.tools import CONDA_PROGRAMS, find_conda
from abi_pin.formats.conda_package import parse_record
from abi_pin.indexes.condarc import variables_for_mamba
from abi_pin.transaction import signals

_CONDAS_REFUSALS = ("UnsatisfiableError", "LibMambaUnsatisfiableError", "PackagesNotFoundError")


class Linked(NamedTuple):
    """An installed package, as `conda-meta` has it."""

    name: str
    url: str
    """With its md5, as an explicit file lists it. Empty if the record does not say."""
    files: frozenset[str]
    cached_at: tuple[str, ...]
    """Where the tool's cache had it, unpacked and packed."""


class CondaTool:
    def __init__(self, environment: Environment, lock: int, progress: Progress) -> None:
        self._lock = lock
        self._prefix = environment.prefix
        self._progress = progress
        program = find_conda(environment)
        if program is None:
            raise ExternalError(
                f"cannot install into {self._prefix}: none of {', '.join(CONDA_PROGRAMS)} is on PATH"
            )
        self._program = program

    def change(self, verb: str, arguments: Sequence[str], channels: Sequence[str]) -> None:
        """One transaction of the tool's. `channels` come before those that it is configured with."""
        # Not on the command line, which conda copies into the environment's history, credentials and all.
        variables = {"CONDA_CHANNELS": ",".join(channels), **variables_for_mamba()}
        command = self._command(verb, "--json", *arguments)
        with signals.postponed():  # Killed, the tool would leave files that no record lists.
            finished = self._run(command, variables)
        if finished.status == 0:
            return
        path = processes.save_log("conda", f"$ {shlex.join(command)}\n{finished.output}")
        report = _report_in(finished.output)
        cause = without_credentials(
            " ".join((_cause(report) or finished.first_error or finished.ending).split())
        )
        tool = os.path.basename(self._program)
        if report.get("solver_problems") or report.get("exception_name") in _CONDAS_REFUSALS:
            raise AbiPinError(f"{tool} cannot solve the environment: {cause} (log: {path})")
        raise ExternalError(f"{tool} {verb} failed: {cause} (log: {path})")

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block raises, every conda package is put back to the build that it has now."""
        before = self._linked()
        with signals.on_stop(signals.interrupt):
            try:
                yield
            except BaseException as failure:
                with signals.on_stop(signal.SIG_IGN):
                    self._undo(before, failure)
                raise

    def _undo(self, before: Mapping[str, Linked], failure: BaseException) -> None:
        now = self._linked()
        new = [package for key, package in now.items() if key not in before]
        # Removing a package deletes its files, even those that it wrote over another's.
        written = frozenset[str]().union(*(package.files for package in new))
        harmed = [each for key, each in before.items() if key in now and not written.isdisjoint(each.files)]
        lost = [*harmed, *(package for key, package in before.items() if key not in now)]
        commands = self._undoing([*new, *harmed], lost)
        if not commands:
            return
        self._progress("undoing the conda install")

        def not_undone(why: str, left: Sequence[Sequence[str]]) -> ExternalError:
            what = str(failure) if isinstance(failure, Exception) else "the install was interrupted"
            return ExternalError(
                f"{what}. The install is not undone: {why}", " && ".join(map(shlex.join, left))
            )

        for package in lost:
            if not package.url or not any(map(os.path.exists, package.cached_at)):
                raise not_undone(f"conda's cache no longer has the earlier {package.name}", commands)
        for done, command in enumerate(commands):
            finished = self._run([*command, "--offline"])
            if finished.status != 0:
                raise not_undone(without_credentials(finished.last_line) or finished.ending, commands[done:])

    def _undoing(self, unwanted: Sequence[Linked], lost: Sequence[Linked]) -> list[list[str]]:
        """Neither command solves, so neither needs a channel. micromamba's `--revision` needs them all."""
        commands = []
        if unwanted:
            commands.append(self._command("remove", "--force", *(package.name for package in unwanted)))
        if urls := [package.url for package in lost if package.url]:
            explicit = os.path.join(home.folder("logs"), f"conda-undo-{os.urandom(4).hex()}.txt")
            home.write_atomically(explicit, "\n".join(["@EXPLICIT", *urls, ""]).encode())
            commands.append(self._command("install", "--file", explicit))
        return commands

    def _run(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> processes.Finished:
        return processes.run(command, variables=variables, progress=self._progress, inherit=[self._lock])

    def _command(self, verb: str, *arguments: str) -> list[str]:
        return [self._program, verb, "--yes", "--prefix", self._prefix, *arguments]

    def _linked(self) -> dict[str, Linked]:
        """By name, version and build."""
        folder = os.path.join(self._prefix, "conda-meta")
        found = {}
        for name in list_folder(folder):
            if name.endswith(".json"):
                path = os.path.join(folder, name)
                found[name] = _describe(parse_record(read_text(path), path))
        return found


def _describe(record: Mapping[str, Any]) -> Linked:
    url = str(record.get("url") or "")
    if url and record.get("md5"):
        url += f"#{record['md5']}"
    cached_at = (str(record.get(key) or "") for key in ("extracted_package_dir", "package_tarball_full_path"))
    return Linked(record["name"], url, frozenset(record.get("files") or ()), tuple(cached_at))


def _report_in(output: str) -> dict[str, Any]:
    """The JSON object that the tool printed, among its warnings."""
    for start in re.finditer(r"(?m)^\0?(?=\{$)", output):
        try:
            report: dict[str, Any] = json.JSONDecoder().raw_decode(output, start.end())[0]
        except ValueError:
            continue
        return report
    return {}


def _cause(report: Mapping[str, Any]) -> str:
    if problems := report.get("solver_problems"):
        return "; ".join(map(str, problems))
    for entry in report.get("log_history") or ():
        if entry.get("level") in ("error", "critical"):
            return str(entry.get("message"))
    return str(report.get("message") or "")
