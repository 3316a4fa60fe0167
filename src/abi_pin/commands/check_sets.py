"""Checking projects, locks and requirements: which sets of packages each argument stands for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from abi_pin.commands import projects
from abi_pin.commands.check_arguments import Arguments
from abi_pin.commands.package_check import CheckResult
from abi_pin.commands.set_reader import SetOptions, SetReader, aimed, as_set, nothing_in, titled
from abi_pin.commands.set_reports import Report
from abi_pin.commands.wanted import Wanted
from abi_pin.core import home
from abi_pin.core.commands import command_line
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.examine.reading import Wheels
from abi_pin.formats.declarations import MAIN, Declarations
from abi_pin.formats.locks import read_lock, selections
from abi_pin.formats.locks.locked import Lock
from abi_pin.formats.locks.poetry import PoetryLock
from abi_pin.formats.locks.pylock import PyLock
from abi_pin.formats.locks.selections import Selection
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.requirements_file import RequirementsFile, is_pylock
from abi_pin.indexes.policy import Policy
from abi_pin.spell import sets

if TYPE_CHECKING:
    from abi_pin.commands.conda_sets import CondaSets


def check_wholes(
    arguments: Arguments,
    files: Sequence[str],
    environment: Environment,
    options: SetOptions,
    progress: Progress,
) -> CheckResult:
    """Each project and file among the arguments by itself. The requirements and the `files` are one set."""
    locks = arguments.locks
    if len(files) == 1 and is_pylock(files[0]) and not arguments.requirements:
        locks, files = [*locks, *files], []
    conda = [*arguments.conda, *filter(projects.is_condas, files)]
    files = [path for path in files if path not in conda]
    with ExitStack() as cleanup:
        cleanup.enter_context(home.in_use())
        reader = SetReader(environment, options, cleanup, progress)
        reports = [report for folder in arguments.projects for report in _of_folder(reader, folder)]
        reports += [reader.lock(read_lock(path)) for path in locks]
        reports += [_conda(reader, path).report() for path in conda]
        reports += [reader.requirements([], [path]) for path in arguments.lists]
        if arguments.requirements or files:
            reports.append(reader.requirements(arguments.requirements, files))
    rows = tuple(row for report in reports for row in report.rows)
    wholes = tuple(whole for report in reports for whole in report.wholes)
    assumptions = dict.fromkeys(text for whole in wholes for text in whole.assumptions)
    return CheckResult(rows, tuple(assumptions), False, wholes)


def _of_folder(reader: SetReader, folder: str) -> Iterator[Report]:
    """Its conda file, and its lock or else what it declares and its `requirements.txt`. Each is in use."""
    project, covered = Declarations(folder), None
    listed = os.path.normpath(os.path.join(folder, projects.REQUIREMENTS))
    if path := projects.conda_file_of(folder):
        conda = _conda(reader, path)
        yield conda.report()
        covered = set(map(os.path.realpath, conda.covered))
    if path := projects.lock_of(project):
        lock = read_lock(path)
        yield reader.lock(lock)
        yield from _relocked(reader, lock, project)
        return
    is_declared = MAIN in project.lists and any(project.lists.values())
    if covered is not None and (os.path.realpath(folder) in covered or project.has_poetrys_lists):
        is_declared = False
    if is_declared and project.has_poetrys_lists:
        raise projects.only_poetry_knows(project)
    if is_declared:
        yield _declared(reader, project)
    is_included = any(line.file == listed for line in project.lists.get(MAIN, ()))
    if os.path.isfile(listed) and not (is_included or os.path.realpath(listed) in (covered or ())):
        yield reader.requirements([], [listed], project)
    elif not is_declared and covered is None:
        raise projects.undeclared(project)


def _conda(reader: SetReader, path: str) -> CondaSets:
    from abi_pin.commands.conda_sets import CondaSets  # It is slow to import.

    return CondaSets(reader, path)


def _relocked(reader: SetReader, lock: Lock, project: Declarations) -> Iterator[Report]:
    """Where the lock is out of date, `uv sync` makes another, and Poetry refuses it."""
    environment, _ = reader.with_python(lock.path, lock.requires_python)
    is_uv = isinstance(lock, UvLock)
    policy = reader.of_uv(project.folder, environment).policy if is_uv else Policy()
    why = (
        None if isinstance(lock, PyLock) else projects.why_stale(lock, project, policy, environment.platform)
    )
    if not why and isinstance(lock, PoetryLock) and not lock.was_made_from(project):
        why = f"{project.path} has changed since"
    if not why:
        return
    problem = f"{lock.path} is out of date: {why}"
    if not is_uv or MAIN not in project.lists:
        raise InputError(
            problem, fix=command_line(["uv" if is_uv else "poetry", "lock", "--directory", lock.folder])
        )
    reader.progress(f"Warning: {problem}. So what uv would lock again is checked too")
    yield _declared(reader, project, lock)


def _declared(reader: SetReader, project: Declarations, stale: Lock | None = None) -> Report:
    in_setup_cfg = (line.file for line in project.lists[MAIN] if line.file.endswith("setup.cfg"))
    path = next(in_setup_cfg, project.path)
    requires_python = project.project.get("requires-python")
    environment, assumptions = reader.with_python(path, requires_python)
    by_sources: dict[str, Wheels] = {}
    asked: dict[str, tuple[Wanted, Wheels]] = {}

    def solved(*labels: str, as_lock: str = "") -> Selection:
        settings = reader.of_project(project, environment, labels, is_for_uv=bool(stale))
        if stale:
            settings = settings._replace(policy=settings.policy._replace(preferred=stale.locked()))
        if (key := repr(settings.sole_indexes)) not in by_sources:
            by_sources[key] = reader.wheels(settings, environment)
        lines = projects.lines_of(project, labels, environment.platform, with_workspace=bool(as_lock))
        wanted, wheels = Wanted(lines, environment.platform, is_whole=False), by_sources[key]
        label = f"{as_lock}, as uv would lock it" if as_lock else ", ".join(labels)
        asked[label] = wanted, wheels
        packages = reader.taken(wanted, wheels, is_whole=False)
        return Selection(packages, label)

    found, left_out = selections.of_project(project, solved, environment.platform, is_locked=bool(stale))
    if not found:
        raise nothing_in(path, environment)
    every = []
    for selection in found:
        wanted, wheels = asked[selection.label]
        command = partial(sets.for_requirements, [path], RequirementsFile(wanted.lines, [], []))
        one = as_set(
            titled(path, selection),
            selection.packages,
            wanted,
            wheels,
            command,
            [*assumptions, *left_out],
        )
        every.append(one._replace(pythons=projects.python_range(requires_python)[:1]))
    return aimed(reader.judged(every), path)
