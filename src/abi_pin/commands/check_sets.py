"""Reading a project, a lock or some requirements as the sets of packages that an installer would take."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.commands import projects, requested, set_reports
from abi_pin.commands.check_arguments import Arguments
from abi_pin.commands.package_check import Checked, CheckResult, with_fixes
from abi_pin.commands.requested import Wanted
from abi_pin.commands.set_reports import Command, PackageSet, Report, with_fix
from abi_pin.core import frameworks, home
from abi_pin.core.commands import command_line
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.examine import worlds
from abi_pin.examine.elsewhere import imagined
from abi_pin.examine.members import verdict_on_package, without_wheel
from abi_pin.examine.reading import Wheels
from abi_pin.formats.declarations import MAIN, Declarations
from abi_pin.formats.locks import read_lock, selections
from abi_pin.formats.locks.locked import Lock, Locked
from abi_pin.formats.locks.pylock import PyLock
from abi_pin.formats.locks.selections import Selection
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.made_by import Maker
from abi_pin.formats.requirements_file import Listed, RequirementsFile, is_pylock
from abi_pin.indexes.configuration import is_managed_by_uv, settings_of
from abi_pin.indexes.constraint_files import read_requirements
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance
from abi_pin.model.member import Member, State
from abi_pin.model.world import Basis, World
from abi_pin.spell import sets
from abi_pin.spell.sets import Edit
from abi_pin.spell.speller import Speller


class SetOptions(NamedTuple):
    against: str | None
    places: Places
    allowance: Allowance
    skipped: Collection[str]
    """The names of packages that are not to be judged."""
    may_choose_python: bool
    """Whether a project is judged for its own Python, where the environment has another."""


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
    with ExitStack() as cleanup:
        cleanup.enter_context(home.in_use())
        gate = _Gate(environment, options, cleanup, progress)
        reports = [report for folder in arguments.projects for report in gate.project(folder)]
        reports += [gate.lock(read_lock(path)) for path in locks]
        reports += [gate.requirements([], [path]) for path in arguments.lists]
        if arguments.requirements or files:
            reports.append(gate.requirements(arguments.requirements, files))
    rows = tuple(row for report in reports for row in report.rows)
    wholes = tuple(whole for report in reports for whole in report.wholes)
    assumptions = dict.fromkeys(text for whole in wholes for text in whole.assumptions)
    return CheckResult(rows, tuple(assumptions), False, wholes)


class _Gate:
    def __init__(
        self, environment: Environment, options: SetOptions, cleanup: ExitStack, progress: Progress
    ) -> None:
        self._environment, self._options = environment, options
        self._cleanup, self._progress = cleanup, progress
        # One that is only described follows the configuration of the one that is here.
        self._here = Environment.locate(environment.python) if environment.is_imagined else environment
        self._against = worlds.recorded(options.against, imagined(environment)) if options.against else None
        framework = self._against.stands_in_for if self._against else None
        self._held = framework.distributions if framework else ()

    def project(self, folder: str) -> Iterator[Report]:
        """Its lock. Or else what it declares, and its `requirements.txt`: people install either."""
        project = Declarations(folder)
        if path := projects.lock_of(project):
            lock = read_lock(path)
            yield self.lock(lock)
            yield from self._relocked(lock, project)
            return
        listed = os.path.normpath(os.path.join(folder, projects.REQUIREMENTS))
        is_declared = MAIN in project.lists and any(project.lists.values())
        if is_declared:
            yield self._declared(project)
        is_included = any(line.file == listed for line in project.lists.get(MAIN, ()))
        if os.path.isfile(listed) and not is_included:
            yield self.requirements([], [listed], project)
        elif not is_declared:
            raise _undeclared(project)

    def lock(self, lock: Lock) -> Report:
        path = lock.path
        environment, assumptions = self._with_python(path, lock.requires_python)
        settings = (
            self._of_uv(lock.folder, environment) if isinstance(lock, UvLock) else settings_of(self._here)
        )
        found, left_out = selections.of_lock(lock, environment.platform)
        if not found:
            raise _nothing_in(path, environment)
        wheels, command = self._wheels(settings, environment), partial(sets.for_lock, lock)
        assumptions += left_out
        every = [
            PackageSet(_title(path, each), each.packages, wheels, Basis.LOCK, command, assumptions)
            for each in found
        ]
        return _aimed(self._judged(every), path)

    def requirements(
        self, texts: Sequence[str], paths: Sequence[str], project: Declarations | None = None
    ) -> Report:
        """`texts` are those of the command line, and `paths` the files of `-r`. They are one set."""
        environment, assumptions = imagined(self._environment), list[str]()
        if project:
            environment, assumptions = self._with_python(project.path, project.project.get("requires-python"))
        found, settings = read_requirements(paths, self._settings_for(paths, project), self._progress)
        lines = [*(Listed(text, "the command line", 0) for text in texts), *found.requirements]
        for option in (option for option in found.options if option.name == "pylock"):
            lines += requested.lines_of_lock(option.value, environment)
        is_whole = not texts and found.requires_hashes
        is_exported = not texts and all(map(Maker.of, paths))
        wanted = Wanted(lines, environment.platform, is_whole=is_whole or is_exported)
        title = without_credentials(" ".join([*texts, *paths]))
        if not wanted.requirements and wanted.unknown:
            raise _undeclared(next(iter(wanted.projects.values())))
        if not wanted.requirements and not wanted.from_sources:
            raise _nothing_in(title, environment)
        wheels = self._wheels(settings, environment)
        by_name = {normalize(name_in(text)): text for text in texts}
        is_a_set = paths or self._against or wanted.from_sources or wanted.projects
        if not (
            is_a_set
            or set(wanted.names) - by_name.keys()
            or any(map(frameworks.never_installed, wanted.names))
        ):
            here = worlds.installed(self._environment)
            if here.target.imported_abis:
                newest = {name: requested.newest(name, wanted, wheels) for name in wanted.names}
                return Report([_beside(here, by_name[name], newest[name], wheels) for name in newest], [])
        packages = requested.taken(wanted, wheels, self._options.places, is_whole=is_whole, held=self._held)
        command: Command = partial(sets.for_requirements, paths, found._replace(requirements=wanted.lines))
        if texts:
            command = partial(self._install_command, by_name, paths)
        report = self._judged([_as_set(title, packages, wanted, wheels, command, assumptions, by_name)])
        for at, row in enumerate(report.rows):
            report.rows[at] = row._replace(target=without_credentials(by_name.get(row.verdict.name, title)))
        return report

    def _relocked(self, lock: Lock, project: Declarations) -> Iterator[Report]:
        """Where the lock is out of date, `uv sync` makes another, and Poetry refuses it."""
        if isinstance(lock, PyLock):
            return
        environment, _ = self._with_python(lock.path, lock.requires_python)
        overridden = (
            self._of_uv(project.folder, environment).policy.overridden if isinstance(lock, UvLock) else ()
        )
        lacking = projects.unlocked(project, lock.locked(), environment.platform)
        if requirement := next((each for each in lacking if normalize(each.name) not in overridden), None):
            problem = f"{lock.path} is out of date: it lacks {requirement}, which {project.path} requires"
            if not isinstance(lock, UvLock) or MAIN not in project.lists:
                tool = "uv" if isinstance(lock, UvLock) else "poetry"
                raise InputError(problem, fix=command_line([tool, "lock", "--directory", lock.folder]))
            self._progress(f"Warning: {problem}. So what uv would lock again is checked too")
            yield self._declared(project, lock)

    def _declared(self, project: Declarations, stale: Lock | None = None) -> Report:
        """With no lock, each extra and group is solved by itself, as its install would be."""
        path = next((line.file for line in project.lists[MAIN] if line.number == 0), project.path)
        environment, assumptions = self._with_python(path, project.project.get("requires-python"))
        by_sources: dict[str, Wheels] = {}
        asked: dict[str, tuple[Wanted, Wheels]] = {}

        def solved(*labels: str) -> Selection:
            settings = self._of_project(project, environment, labels)
            if stale:
                settings = self._of_uv(project.folder, environment, labels)
                settings = settings._replace(policy=settings.policy._replace(preferred=stale.locked()))
            if (key := repr(settings.sole_indexes)) not in by_sources:
                by_sources[key] = self._wheels(settings, environment)
            lines = [Listed(Path(os.path.abspath(project.folder)).as_uri(), path, 0)]
            lines += [line for label in labels for line in project.lines(label, environment.platform)]
            wanted, wheels = Wanted(lines, environment.platform, is_whole=False), by_sources[key]
            asked[", ".join(labels)] = wanted, wheels
            packages = requested.taken(wanted, wheels, self._options.places, is_whole=False, held=self._held)
            return Selection(packages, ", ".join(labels))

        found, left_out = selections.of_project(project, solved, environment.platform)
        if not found:
            raise _nothing_in(path, environment)
        every = []
        for selection in found:
            wanted, wheels = asked[selection.label]
            command = partial(sets.for_requirements, [path], RequirementsFile(wanted.lines, [], []))
            title = _title(path, selection)
            every.append(
                _as_set(title, selection.packages, wanted, wheels, command, [*assumptions, *left_out])
            )
        return _aimed(self._judged(every), path)

    def _judged(self, every: Sequence[PackageSet]) -> Report:
        return set_reports.judged(every, self._options.places, self._against, self._options.skipped)

    def _install_command(
        self, by_name: dict[str, str], paths: Sequence[str], edits: Sequence[Edit], _: World
    ) -> str:
        asked = dict(by_name)
        for edit in (edit for edit in edits if edit.specifier and (edit.is_needed or edit.name in asked)):
            asked[edit.name] = edit.in_place_of(Requirement(by_name.get(edit.name, edit.name)))
        files = (word for path in paths for word in ("-r", path))
        return Speller(Target(self._here)).pin(*asked.values(), *files)

    def _with_python(self, path: str, requires_python: str | None) -> tuple[Environment, list[str]]:
        may_choose = self._options.may_choose_python
        return projects.with_python(self._environment, path, requires_python, may_choose=may_choose)

    def _settings_for(self, paths: Sequence[str], project: Declarations | None) -> Settings:
        """A file that uv wrote was solved under the overrides of its project and of its command."""
        settings = self._of_project(project, self._here, ()) if project else settings_of(self._here)
        for maker in (maker for maker in map(Maker.of, paths) if maker and maker.words[0] == "uv"):
            own, policy = self._of_uv(maker.folder, self._here).policy, settings.policy
            files = [maker.path(word) for word in maker.values("--override", "--overrides")]
            policy = policy._replace(
                overrides=(*policy.overrides, *own.overrides),
                excludes=(*policy.excludes, *own.excludes),
                rewrites=(*policy.rewrites, *own.rewrites),
                override_files=(*policy.override_files, *filter(os.path.isfile, files)),
            )
            settings = settings._replace(policy=policy)
        return settings

    def _of_project(self, project: Declarations, environment: Environment, chosen: Sequence[str]) -> Settings:
        has_settings = "uv" in project.workspace.tools or os.path.isfile(
            os.path.join(project.folder, "uv.toml")
        )
        if has_settings or is_managed_by_uv(self._here):
            return self._of_uv(project.folder, environment, chosen)
        return settings_of(self._here)

    def _of_uv(self, folder: str, environment: Environment, chosen: Sequence[str] | None = None) -> Settings:
        from abi_pin.indexes.uv_settings import read_uv_settings

        return read_uv_settings(environment, inside=folder, chosen=chosen)._replace(prefix=self._here.prefix)

    def _wheels(self, settings: Settings, environment: Environment) -> Wheels:
        options = self._options
        index = Index.from_settings(
            options.places, environment, self._progress, settings._replace(unsupported=()), options.allowance
        )
        index.only_checks = True
        return Wheels(index, environment, self._cleanup, keep=False)


def _title(path: str, selection: Selection) -> str:
    return f"{path} ({selection.label})" if selection.label else path


def _aimed(report: Report, path: str) -> Report:
    return report._replace(rows=[row._replace(target=path) for row in report.rows])


def _as_set(
    title: str,
    packages: Sequence[Locked],
    wanted: Wanted,
    wheels: Wheels,
    command: Command,
    assumptions: Sequence[str],
    named: Collection[str] = (),
) -> PackageSet:
    unknown = [f"{text} requires nothing more, which only a build would tell" for text in wanted.unknown]
    named = {*named, *(package.name for package in wanted.from_sources if package.name in wanted.projects)}
    return PackageSet(title, packages, wheels, Basis.REQUIREMENTS, command, [*assumptions, *unknown], named)


def _undeclared(project: Declarations) -> InputError:
    if not project.may_have(MAIN):
        return InputError(f"there is nothing to check: {project.path} names no package to install")
    if "poetry" in project.tools:
        return InputError(f"only Poetry knows what it would install for {project.path}", fix="poetry lock")
    return InputError(
        f"only a build would tell what {os.path.abspath(project.folder)} requires: "
        "lock it, or name a requirements file"
    )


def _beside(world: World, text: str, locked: Locked, wheels: Wheels) -> Checked:
    """Judge a requirement as its wheel would be judged, against the installed framework."""
    text, file = without_credentials(text), wheels.chosen(locked)
    member = Member(locked.name, locked.version or "", State.LOCKED, wheels, file, locked=locked)
    if package := member.needs():
        package.source = text
        stale = (Finding.note(Kind.ASSUMPTION, f"Assumed: {each}") for each in wheels.assumptions)
        return Checked(text, with_fixes(verdict_on_package(package, world).with_reasons(*stale), world))
    fix = Speller(world.target).resolve(text if file else locked.name)
    return Checked(text, with_fix(without_wheel(member, world), fix))


def _nothing_in(title: str, environment: Environment) -> InputError:
    """An export that failed leaves an empty file, which must not pass."""
    platform = f"Python {environment.platform.python} on {environment.platform.tag}"
    return InputError(f"there is nothing to check: {title} names no package to install for {platform}")
