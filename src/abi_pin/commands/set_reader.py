"""Reading a lock or some requirements as the sets of packages that an installer would take."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.commands import projects, requested, set_reports
from abi_pin.commands.package_check import Checked, with_fixes
from abi_pin.commands.set_reports import Command, PackageSet, Report, with_fix
from abi_pin.commands.wanted import Wanted, lines_of_lock
from abi_pin.core import frameworks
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
from abi_pin.formats.declarations import Declarations
from abi_pin.formats.locks import selections
from abi_pin.formats.locks.locked import Lock, Locked
from abi_pin.formats.locks.poetry import PoetryLock
from abi_pin.formats.locks.selections import Selection
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.made_by import Maker
from abi_pin.formats.requirements_file import Listed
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


class SetReader:
    def __init__(
        self, environment: Environment, options: SetOptions, cleanup: ExitStack, progress: Progress
    ) -> None:
        self.environment, self._options = environment, options
        self.cleanup, self.progress = cleanup, progress
        self.places, self.allowance = options.places, options.allowance
        # One that is only described follows the configuration of the one that is here.
        self.here = Environment.locate(environment.python) if environment.is_imagined else environment
        self._against = worlds.recorded(options.against, imagined(environment)) if options.against else None
        framework = self._against.stands_in_for if self._against else None
        self._held = framework.distributions if framework else ()

    def lock(self, lock: Lock) -> Report:
        path = lock.path
        environment, assumptions = self.with_python(path, lock.requires_python)
        settings = (
            self.of_uv(lock.folder, environment) if isinstance(lock, UvLock) else settings_of(self.here)
        )
        found, left_out = selections.of_lock(lock, environment.platform)
        if not found:
            raise nothing_in(path, environment)
        wheels, command = self.wheels(settings, environment), partial(sets.for_lock, lock)
        assumptions += left_out
        # uv ignores a package's upper bound on Python, and Poetry does not.
        pythons = projects.python_range(lock.requires_python)[: 2 if isinstance(lock, PoetryLock) else 1]
        every = [
            PackageSet(
                titled(path, selection),
                selection.packages,
                wheels,
                Basis.LOCK,
                command,
                assumptions,
                (),
                pythons,
            )
            for selection in found
        ]
        return aimed(self.judged(every), path)

    def requirements(
        self, texts: Sequence[str], paths: Sequence[str], project: Declarations | None = None
    ) -> Report:
        """`texts` are those of the command line, and `paths` the files of `-r`. They are one set."""
        environment, assumptions = imagined(self.environment), list[str]()
        if project:
            environment, assumptions = self.with_python(project.path, project.project.get("requires-python"))
        found, settings = read_requirements(paths, self._settings_for(paths, project), self.progress)
        lines = [*(Listed(text, "the command line", 0) for text in texts), *found.requirements]
        for option in (option for option in found.options if option.name == "pylock"):
            lines += lines_of_lock(option.value, environment)
        is_whole = not texts and found.requires_hashes
        is_exported = not texts and all(map(Maker.of, paths))
        wanted = Wanted(lines, environment.platform, is_whole=is_whole or is_exported)
        title = without_credentials(" ".join([*texts, *paths]))
        if not wanted.requirements and wanted.unknown:
            raise projects.undeclared(next(iter(wanted.projects.values())))
        if not wanted.requirements and not wanted.from_sources:
            raise nothing_in(title, environment)
        wheels = self.wheels(settings, environment)
        by_name = {normalize(name_in(text)): text for text in texts}
        is_a_set = paths or self._against or wanted.from_sources or wanted.projects
        if not (
            is_a_set
            or set(wanted.names) - by_name.keys()
            or any(map(frameworks.never_installed, wanted.names))
        ):
            here = worlds.installed(self.environment)
            if here.target.imported_abis:
                newest = {name: requested.newest(name, wanted, wheels) for name in wanted.names}
                return Report([_beside(here, by_name[name], newest[name], wheels) for name in newest], [])
        packages = self.taken(wanted, wheels, is_whole=is_whole)
        command: Command = partial(sets.for_requirements, paths, found._replace(requirements=wanted.lines))
        if texts:
            command = partial(self._install_command, by_name, paths)
        report = self.judged([as_set(title, packages, wanted, wheels, command, assumptions, by_name)])
        for at, row in enumerate(report.rows):
            report.rows[at] = row._replace(target=without_credentials(by_name.get(row.verdict.name, title)))
        return report

    def taken(self, wanted: Wanted, wheels: Wheels, *, is_whole: bool) -> list[Locked]:
        return requested.taken(wanted, wheels, self._options.places, is_whole=is_whole, held=self._held)

    def judged(self, every: Sequence[PackageSet]) -> Report:
        return set_reports.judged(every, self._options.places, self._against, self._options.skipped)

    def _install_command(
        self, by_name: dict[str, str], paths: Sequence[str], edits: Sequence[Edit], _: World
    ) -> str:
        asked = dict(by_name)
        for edit in (edit for edit in edits if edit.specifier and (edit.is_needed or edit.name in asked)):
            asked[edit.name] = edit.in_place_of(Requirement(by_name.get(edit.name, edit.name)))
        files = (word for path in paths for word in ("-r", path))
        speller = Speller(Target(self.environment))
        if self._against:  # Installed here, they would meet another framework.
            return speller.abi_pin("resolve", *asked.values(), *files)
        return speller.pin(*asked.values(), *files)

    def with_python(self, path: str, requires_python: str | None) -> tuple[Environment, list[str]]:
        may_choose = self._options.may_choose_python
        return projects.with_python(self.environment, path, requires_python, may_choose=may_choose)

    def _settings_for(self, paths: Sequence[str], project: Declarations | None) -> Settings:
        """A file that uv wrote was solved under the overrides of its project and of its command."""
        settings = self.of_project(project, self.here, None) if project else settings_of(self.here)
        for maker in (maker for maker in map(Maker.of, paths) if maker and maker.words[0] == "uv"):
            own, policy = self.of_uv(maker.folder, locks=maker.words[1] != "pip").policy, settings.policy
            files = [maker.path(word) for word in maker.values("--override", "--overrides")]
            policy = policy._replace(
                overrides=(*policy.overrides, *own.overrides),
                excludes=(*policy.excludes, *own.excludes),
                rewrites=(*policy.rewrites, *own.rewrites),
                override_files=(*policy.override_files, *filter(os.path.isfile, files)),
            )
            settings = settings._replace(policy=policy)
        return settings

    def of_project(
        self,
        project: Declarations,
        environment: Environment,
        chosen: Sequence[str] | None,
        *,
        is_for_uv: bool = False,
    ) -> Settings:
        """With no `chosen` lists, they are for a requirements file that lies in the project."""
        if not (is_for_uv or project.is_for_uv or is_managed_by_uv(self.here)):
            return settings_of(self.here)
        members = [member.folder for member in project.with_workspace]
        return self.of_uv(project.folder, environment, chosen or (), members, locks=chosen is not None)

    def of_uv(
        self,
        folder: str,
        environment: Environment | None = None,
        chosen: Sequence[str] | None = None,
        members: Sequence[str] = (),
        *,
        locks: bool = True,
    ) -> Settings:
        from abi_pin.indexes.uv_settings import read_uv_settings

        found = read_uv_settings(environment or self.here, members, inside=folder, chosen=chosen, locks=locks)
        policy = found.policy._replace(constraints=(*found.policy.constraints, *found.policy.guard))
        return found._replace(prefix=self.here.prefix, policy=policy)

    def wheels(self, settings: Settings, environment: Environment) -> Wheels:
        options = self._options
        index = Index.from_settings(options.places, environment, self.progress, settings, options.allowance)
        index.only_checks = True
        return Wheels(index, environment, self.cleanup, keep=False)


def titled(path: str, selection: Selection) -> str:
    return f"{path} ({selection.label})" if selection.label else path


def aimed(report: Report, path: str) -> Report:
    return report._replace(rows=[row._replace(target=path) for row in report.rows])


def as_set(
    title: str,
    packages: Sequence[Locked],
    wanted: Wanted,
    wheels: Wheels,
    command: Command,
    assumptions: Sequence[str],
    named: Collection[str] = (),
) -> PackageSet:
    unknown = [f"{text} requires nothing more, which only a build would tell" for text in wanted.unknown]
    for setting, _, stops in wheels.index.settings.unsupported:
        if stops in ("resolve", "indexes") and setting != "resolution":
            unknown.append(f"the setting {setting}, which is not followed, changes nothing")
    named = {*named, *(package.name for package in wanted.from_sources if package.name in wanted.projects)}
    return PackageSet(title, packages, wheels, Basis.REQUIREMENTS, command, [*assumptions, *unknown], named)


def _beside(world: World, text: str, locked: Locked, wheels: Wheels) -> Checked:
    """Judge a requirement as its wheel would be judged, against the installed framework."""
    text, file = without_credentials(text), wheels.chosen(locked)
    member = Member(locked.name, locked.version or "", State.LOCKED, wheels, file, locked=locked)
    if package := member.needs():
        package.source = text
        stale = (Finding.note(Kind.ASSUMPTION, f"Assumed: {assumption}") for assumption in wheels.assumptions)
        return Checked(text, with_fixes(verdict_on_package(package, world).with_reasons(*stale), world))
    fix = Speller(world.target).resolve(text if file else locked.name)
    return Checked(text, with_fix(without_wheel(member, world), fix))


def nothing_in(title: str, environment: Environment) -> InputError:
    """An export that failed leaves an empty file, which must not pass."""
    platform = f"Python {environment.platform.python} on {environment.platform.tag}"
    return InputError(f"there is nothing to check: {title} names no package to install for {platform}")
