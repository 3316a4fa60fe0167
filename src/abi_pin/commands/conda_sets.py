"""Checking conda's and pixi's files: the conda packages of each environment, with PyPI's on top."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from abi_pin.commands import requested
from abi_pin.commands.set_reader import SetReader, aimed
from abi_pin.commands.set_reports import Command, PackageSet, Report
from abi_pin.commands.wanted import Wanted
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.core.platform import Platform
from abi_pin.examine import elsewhere
from abi_pin.examine.conda_packages import CondaPackages, SuppliedLibraries, distribution_of
from abi_pin.examine.judge import drivers
from abi_pin.examine.reading import Wheels
from abi_pin.formats import requirements_file
from abi_pin.formats.locks.locked import Locked
from abi_pin.formats.matchspec import MatchSpec, Present
from abi_pin.formats.pixi_project import DEFAULT, PixiProject
from abi_pin.formats.requirements import admits, applicable
from abi_pin.formats.requirements_file import Listed, RequirementsFile, read_local
from abi_pin.indexes import conda_locks
from abi_pin.indexes.channels import Channels, Unsolvable
from abi_pin.indexes.conda_files import CondaSet, virtual_packages
from abi_pin.indexes.conda_locks import EnvironmentFile
from abi_pin.indexes.condarc import DEFAULTS, read_condarc
from abi_pin.indexes.configuration import settings_of, settings_of_pixi
from abi_pin.indexes.constraint_files import with_requirements
from abi_pin.indexes.settings import Settings
from abi_pin.model.member import Member, State
from abi_pin.model.world import Basis, World
from abi_pin.spell import conda_sets as spelling
from abi_pin.spell.sets import Edit
from abi_pin.spell.speller import pixi

_ASSUMED = "conda's libraries have all that is asked of them, since only their names are read"


class CondaSets:
    def __init__(self, reader: SetReader, path: str) -> None:
        self._reader, self._path, self._platform = reader, path, reader.environment.platform
        self._condarc = read_condarc(os.devnull)
        self.covered: list[str] = []
        """The folders and the requirements files that it installs."""

    def report(self) -> Report:
        if self._platform.is_windows:
            raise InputError(
                f"{self._path} is conda's, and those are judged only for Linux", "add --platform linux_x86_64"
            )
        every = [package_set for package_set in self._sets() if package_set]
        if not every:
            subdir = self._platform.conda_subdir
            raise InputError(f"there is nothing to check: {self._path} has no conda Python for {subdir}")
        return aimed(self._reader.judged(every), self._path)

    def _sets(self) -> list[PackageSet | None]:
        """Its content tells which kind it is, so it may have any name."""
        path, platform = self._path, self._platform
        keys = {
            line.partition(":")[0].strip()
            for line in conda_locks.text_of(path).split("\n")
            if line[:1] != " "
        }
        in_words = partial(spelling.in_words, path)
        if "@EXPLICIT" in keys:
            found = conda_locks.of_explicit(path, platform)
            files = self._channels(found.channels).described(found.files, platform) if found.files else []
            return [self._set(found._replace(files=files), in_words)]
        if "metadata" in keys:
            found, sources = conda_locks.of_conda_lock(path, platform)
            if len(sources) != 1 or not (
                sources[0].endswith((".yml", ".yaml")) and os.path.isfile(sources[0])
            ):
                return [self._set(found, in_words)]
            file = conda_locks.read_environment(sources[0])
            command = partial(spelling.for_conda_lock, path, file, _pip_part(file))
            return [self._set(found._replace(specs=[line.text for line in file.specs]), command)]
        if "dependencies" in keys or ("environments" not in keys and not path.endswith(".lock")):
            return [self._solved(conda_locks.read_environment(path))]
        return self._of_pixi(in_words)

    def _of_pixi(self, in_words: Command) -> list[PackageSet | None]:
        every, manifest = [], PixiProject.at(os.path.dirname(self._path))
        for found in conda_locks.of_pixi(self._path, self._platform):
            project = manifest._replace(environment=found.label) if manifest else None
            if project is None:
                every.append(self._set(found, in_words))
                continue
            _require_current(project, found, self._platform)
            self.covered = [os.path.dirname(project.manifest) or os.curdir]
            one = self._set(found, partial(_for_one, project), settings_of_pixi(project))
            every.append(one and one._replace(command_for_all=partial(spelling.for_pixi, project)))
        return every

    def _solved(self, file: EnvironmentFile) -> PackageSet | None:
        """As `conda env create` does: conda's packages first, and then `pip install -U`."""
        settings, pip = self._condarc, _pip_part(file)
        configured = [] if "nodefaults" in file.channels else settings.channels
        specs = [line.text for line in file.specs] + ["pip"] * bool(file.pip)
        own = [spec.rpartition("::")[0] for spec in specs if "::" in spec]
        names = [name for name in dict.fromkeys([*file.channels, *configured, *own]) if name != "nodefaults"]
        if not specs:
            return None
        channels = self._channels(names or [DEFAULTS])
        try:
            files = channels.solve(specs, self._platform, _machine(self._platform))
        except Unsolvable as error:
            raise Unsolvable(f"conda cannot solve {file.path}: {error}") from None
        command = partial(spelling.for_environment, file, pip)
        one = self._set(CondaSet(files, names, (), specs), command, with_requirements(pip, self._settings))
        if one and DEFAULTS in names and not settings.places(DEFAULTS):
            assumed = f"conda takes nothing from {DEFAULTS}, since no default_channels says where that is"
            one = one._replace(assumptions=[*one.assumptions, assumed])
        return self._with_pips(one, pip) if one and file.pip else one

    def _with_pips(self, one: PackageSet, pip: RequirementsFile) -> PackageSet:
        """pip keeps a package of conda's, unless it is named or a requirement excludes it."""
        wheels, is_whole = one.wheels, pip.requires_hashes
        wanted = Wanted(pip.requirements, wheels.environment.platform, is_whole=is_whole)
        self.covered = [line.file for line in pip.requirements]
        self.covered += [project.folder for project in wanted.projects.values()]
        named = {line.name for line in pip.requirements}
        held = {member.name: member for member in one.beneath if _stays(member, wanted, named)}
        while True:
            packages = requested.taken(
                wanted, wheels, self._reader.places, is_whole=is_whole, held=list(held)
            )
            if not (displaced := set(_displaced(packages, held, wheels))):
                break
            held = {name: member for name, member in held.items() if name not in displaced}
        unknown = [f"{text} requires nothing more, which only a build would tell" for text in wanted.unknown]
        one = one._replace(packages=packages, basis=Basis.REQUIREMENTS, beneath=list(held.values()))
        return one._replace(assumptions=[*one.assumptions, *unknown])

    def _set(self, found: CondaSet, command: Command, settings: Settings | None = None) -> PackageSet | None:
        if "python" not in found.present:
            return None
        reader, channels = (
            self._reader,
            self._channels(found.channels or [file.channel for file in found.files]),
        )
        environment = elsewhere.with_conda(
            reader.environment, found.present, SuppliedLibraries(found.files, channels)
        )
        packages = CondaPackages(
            channels, environment, found.virtual_packages(environment.platform), reader.cleanup
        )
        beneath, of_pypi = [], {package.name for package in found.wheels}
        for member in packages.members(found.files):
            framework = frameworks.never_installed(member.name)
            if framework and framework.is_recordable and member.conda and member.name not in of_pypi:
                record = packages.record(member.conda, found.files)
                # Old builds tell Python, and so pip, a version such as 2.1.2.post4.
                is_same = record.version.startswith(f"{member.version}.post")
                member = member._replace(record=record, version=record.version if is_same else member.version)
            beneath.append(member)
        title = self._path if found.label in ("", DEFAULT) else f"{self._path} (environment {found.label})"
        wheels = reader.wheels(settings or self._settings, environment)
        return PackageSet(
            title, found.wheels, wheels, Basis.LOCK, command, [_ASSUMED], conda=found, beneath=beneath
        )

    def _channels(self, names: Sequence[str]) -> Channels:
        settings = self._condarc._replace(channels=())
        return Channels(names, self._reader.progress, settings, self._reader.allowance)

    @property
    def _settings(self) -> Settings:
        return settings_of(self._reader.here)


def _for_one(project: PixiProject, edits: Sequence[Edit], world: World) -> str:
    return spelling.for_pixi(project, {project.environment: edits}, world)


def _stays(member: Member, wanted: Wanted, named: Collection[str | None]) -> bool:
    name = member.name
    is_met = all(
        admits(requirement, member.version) and not requirement.url for requirement in wanted.of_name(name)
    )
    return is_met and (name not in named or wanted.is_pinned(name))


def _displaced(packages: Sequence[Locked], held: Mapping[str, Member], wheels: Wheels) -> Iterator[str]:
    """Not a framework: a wheel that would replace conda's is at fault."""
    for package in packages:
        member = Member(package.name, "", State.LOCKED, wheels, wheels.chosen(package), locked=package)
        for requirement in applicable(member.requires, wheels.environment.platform, package.extras or ()):
            name = normalize(requirement.name)
            if name in held and not (
                admits(requirement, held[name].version) or frameworks.never_installed(name)
            ):
                yield name


def _pip_part(file: EnvironmentFile) -> RequirementsFile:
    """conda hands those lines to pip as a requirements file, in the file's own folder."""
    text = "\n".join(" ".join(line.text.split()) for line in file.pip).encode()
    found = requirements_file.read([file.path], lambda path: text if path == file.path else read_local(path))
    return found._replace(requirements=[_in_place(line, file) for line in found.requirements])


def _in_place(line: Listed, file: EnvironmentFile) -> Listed:
    if line.file == file.path:
        line = line._replace(number=file.pip[line.number - 1].number, last_number=0)
    if line.is_address and ":" not in line.text and not line.text.startswith(("/", "~")):
        return line._replace(text=os.path.join(os.curdir, os.path.dirname(file.path), line.text))
    return line


def _machine(platform: Platform) -> Present:
    """Where a GPU or a driver is described, conda would take the builds for CUDA."""
    found = dict(virtual_packages(platform))
    if platform.gpus == ():
        found.pop("__cuda", None)
    elif (platform.gpus or platform.driver) and not os.environ.get("CONDA_OVERRIDE_CUDA"):
        found["__cuda"] = drivers.newest_cuda(platform.driver), "0"
    return found


def _require_current(project: PixiProject, found: CondaSet, platform: Platform) -> None:
    """Else pixi would lock again before it installs anything."""
    versions = {package.name: package.version for package in found.wheels}
    names = {name for file in found.files for name in (distribution_of(file), *file.distributions)}
    has_overrides = "dependency-overrides" in read_text(project.manifest)
    for statement in (
        statement for statement in project.statements(platform.conda_subdir) if statement.is_plain
    ):
        spec, name = MatchSpec.parse(statement.spec), normalize(statement.name)
        if statement.is_condas:
            present = found.present.get(statement.name)
            holds = (
                spec.matches(*present)
                if present
                else statement.table == "constraints" or statement.name[:2] == "__"
            )
        elif version := versions.get(name):
            holds = spec.matches(version.partition("+")[0]) or spec.matches(version) or has_overrides
        else:  # A conda package may stand for a wheel.
            holds = name in versions or name in names
        if not holds:
            why = f"it lacks {statement.name}{statement.versions}, which {project.manifest} asks for"
            raise InputError(f"{project.files[1]} is out of date: {why}", fix=pixi(project, "lock"))
