"""A remedy or a plan as one command, for the tool that manages an environment."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from abi_pin.core import frameworks, tools
from abi_pin.core.commands import Commands, command_line, with_places
from abi_pin.core.elf import ElfError
from abi_pin.core.environment import name_in
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.problems import Finding, Remedy, Step, Verb
from abi_pin.core.system_packages import from_the_system
from abi_pin.core.target import Target
from abi_pin.core.wheel_pages import Page, index_of_label, pages_for
from abi_pin.formats.pixi_project import DEFAULT, PixiProject
from abi_pin.formats.requirements import required_name
from abi_pin.formats.uv_project import UvProject

if TYPE_CHECKING:
    from abi_pin.formats.locks.uv import UvLock

_TOGETHER = (Verb.INSTALL, Verb.UPDATE, Verb.REPLACE, Verb.DELETE, Verb.SYSTEM)
"""Steps of these verbs that follow each other make one command."""


class Speller(Commands):
    def __init__(self, target: Target) -> None:
        super().__init__(target.environment)
        self._target = target

    def spell(self, remedy: Remedy) -> str | None:
        commands: list[str] = []
        for (verb, _), group in groupby(remedy, lambda step: (step.verb, step.by_conda)):
            steps = list(group)
            commands += [self._together(steps)] if verb in _TOGETHER else map(self._alone, steps)
        return " && ".join(commands) or None

    def filled(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Return these with the `fix` of each."""
        return tuple(finding._replace(fix=finding.fix or self.spell(finding.remedy)) for finding in findings)

    def switch(self, abi: ABI, version: str, *places: str) -> str:
        """To another release of a framework, with its extensions. `version` is such as `==2.7.*`."""
        if (framework := frameworks.get(abi.name)).is_recordable and framework.is_never_installed:
            return self.abi_pin("upgrade", f"{framework.distribution_of(abi)}{version}", "--yes", *places)
        return f"{super().switch(abi, version)} && {self.abi_pin('doctor', '--fix')}"

    def by_hand(self, changes: Iterable[tuple[str, str, str | None]]) -> str | None:
        """Return what carries out a solved plan, given the verb, the name and the version of each change."""
        rows = [row for row in changes if row[0] != Verb.KEEP]
        removed = [name for verb, name, _ in rows if verb == Verb.REMOVE]
        wanted = {
            f"{name}=={version}": verb for verb, name, version in rows if version and verb != Verb.REMOVE
        }
        labelled = (index_of_label(name, version) for _, name, version in rows if version)
        options = [
            word for index in list(filter(None, labelled))[:1] for word in ("--extra-index-url", index[1])
        ]
        options += ["--force-reinstall"] * (Verb.REINSTALL in wanted.values())
        if wanted and self._project and not removed:
            return self.pin(*wanted)
        commands = [self.pip("uninstall", "-y", *removed)] if removed else []
        commands += [self.pip("install", "--no-deps", *options, *wanted)] if wanted else []
        return " && ".join(commands) or None

    def pin(self, *requirements: str) -> str:
        """These, for good: a uv project takes them among its dependencies."""
        if self._pixi and not any(word.startswith("-") for word in requirements):
            return self._by_pixi("add", "--pypi", *requirements)
        if self._project is None:
            return super().pin(*requirements)
        return self._in_project(
            "add", *("--index" if word == "--index-url" else word for word in requirements)
        )

    def install(self, *requirements: str, by_conda: bool = False) -> str:
        """What requires no framework. Anything else must go through `resolve`."""
        if self._pixi:
            return self.conda("install", *requirements) if by_conda else self.pin(*requirements)
        locked = self._lock.locked() if self._lock else {}
        if self._project and not by_conda and not all(required_name(line) in locked for line in requirements):
            return self.pin(*requirements)
        return super().install(*requirements, by_conda=by_conda)

    def conda(self, verb: str, *words: str, prefix: str | None = None) -> str:
        if self._pixi is None or prefix:
            return super().conda(verb, *words, prefix=prefix)
        specs = [word for word in words if not word.startswith("-")]
        if "--force-reinstall" in words or verb == "update":
            verb = "update" if verb == "update" else "reinstall"
            return pixi(self._pixi, verb, "--environment", self._pixi.environment, *map(name_in, specs))
        return self._by_pixi("add" if verb == "install" else verb, *specs)

    def resolve(self, *requirements: str, by_conda: bool = False) -> str:
        """Only its binaries tell which release fits: abi-pin chooses, and the user's tool installs."""
        by_conda = by_conda and not self.is_for_a_record
        places = ["--channel", tools.channel_for((), self.environment)] if by_conda else []
        if not by_conda:
            for requirement in requirements:
                for page in self.pages(required_name(requirement))[:1]:
                    places += [page.option, page.address]
        return self.abi_pin("resolve", *requirements, *places, "--install")

    def pages(self, name: str, version: str | None = None) -> list[Page]:
        """Return the pages with builds of `name` for this torch, by default of the installed version."""
        installed = self.environment.distributions
        torch = None
        with suppress(ElfError):
            torch = self._target.abi("torch")
        torch_version = installed["torch"].version if "torch" in installed else ""
        torch_version = torch.version if torch else torch_version
        version = version or (installed[name].version if name in installed else None)
        pages = pages_for(name, version, torch_version, torch) if torch_version else []
        asks_indexes = ("--no-index",) not in self.environment.places
        return [page for page in pages if asks_indexes or page.option == "--find-links"]

    def _together(self, steps: Sequence[Step]) -> str:
        first, wanted = steps[0], [step.wanted for step in steps]
        match first.verb:
            case Verb.INSTALL:
                return self.install(*wanted, by_conda=first.by_conda)
            case Verb.UPDATE:  # conda's `install` leaves a package that is there.
                return self.conda("update", *wanted)
            case Verb.DELETE if self.environment.platform.is_windows:
                return self.python("-c", "import shutil, sys; [*map(shutil.rmtree, sys.argv[1:])]", *wanted)
            case Verb.DELETE:
                return shlex.join(["rm", "-r", *wanted])
            case Verb.SYSTEM if self.environment.platform.is_windows:
                return f"winget install {first.package}"
            case Verb.SYSTEM:
                return from_the_system(list(dict.fromkeys(step.package for step in steps)), wanted)
        # Only a repair checks that an index which the user names has the same project.
        if (
            first.is_foreign
            and not self.is_for_a_record
            and (first.by_conda or not self.pages(first.package))
        ):
            return self.abi_pin("doctor", "--fix")
        return self.resolve(*wanted, by_conda=first.by_conda)

    def _alone(self, step: Step) -> str:
        match step.verb:
            case Verb.REMOVE:
                return self._remove(step)
            case Verb.REINSTALL:
                return self._reinstall(step)
            case Verb.RESTORE:
                return self.abi_pin("restore")
            case Verb.SET:
                return (
                    f"export {step.package}={shlex.quote(step.wanted)}"
                    if step.wanted
                    else f"unset {step.package}"
                )
            case Verb.MOVE if self.environment.platform.is_windows:
                return command_line(["move", step.package, step.wanted])
            case Verb.MOVE:
                return shlex.join(["mv", "-n", step.package, step.wanted])
            case Verb.REBUILD:
                return self.pip("install", "--no-build-isolation", "--no-deps", "-e", step.wanted)
            case Verb.PROBE:
                return self.abi_pin("probe")
            case Verb.SMOKE:
                return self.abi_pin("check", step.wanted, "--smoke", "CODE_THAT_RUNS_AN_OPERATION")
        return self.abi_pin("db", "add", step.wanted)

    def _remove(self, step: Step) -> str:
        name = step.package
        if step.by_conda:
            return self.conda("remove", "--force", name)
        statements = self._lock.statements(name, self.environment.platform) if self._lock else []
        unlisting = [self._in_project("remove", "--no-sync", *options, name) for options, _ in statements]
        return " && ".join([*unlisting, self.pip("uninstall", "-y", name)])

    def _reinstall(self, step: Step) -> str:
        if step.by_conda:
            return self.conda("install", "--force-reinstall", "--no-deps", step.wanted)
        index = index_of_label(step.package, step.wanted.partition("==")[2])
        if step.is_foreign and not index:
            return self.abi_pin("doctor", "--fix")
        return self.pip("install", "--force-reinstall", "--no-deps", step.wanted, *index)

    @cached_property
    def _pixi(self) -> PixiProject | None:
        return PixiProject.of(self.environment)

    def _by_pixi(self, *words: str) -> str:
        assert self._pixi is not None
        feature = None if self._pixi.environment == DEFAULT else self._pixi.sole_feature()
        return pixi(self._pixi, *words, *(["--feature", feature] if feature else []))

    @cached_property
    def _project(self) -> UvProject | None:
        return UvProject.of(self.environment)

    @cached_property
    def _lock(self) -> UvLock | None:
        with suppress(InputError):  # A report is worth having even in the middle of a merge.
            return self._project.read_lock() if self._project else None
        return None

    def _in_project(self, *words: str) -> str:
        if words[0] == "add":
            words = with_places(words, self.environment)
        if self._project and os.path.realpath(self._project.folder) != os.path.realpath(os.curdir):
            words += ("--project", self._project.folder)
        return command_line(["uv", *words])


def pixi(project: PixiProject, *words: str) -> str:
    is_here = os.path.realpath(os.path.dirname(project.manifest)) == os.path.realpath(os.curdir)
    return command_line(["pixi", *words, *([] if is_here else ["--manifest-path", project.manifest])])


def in_turn(*commands: str | None) -> str | None:
    """Return one after the other. If one is None, so is the whole."""
    return " && ".join(filter(None, commands)) if all(commands) else None
