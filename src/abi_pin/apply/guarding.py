"""The files by which an environment's installers are told of its guard."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from packaging.requirements import Requirement

from abi_pin.core import frameworks, tools
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.platform import Platform
from abi_pin.formats import guard_file, guard_marks
from abi_pin.formats.guard_file import Bound, GuardFile
from abi_pin.formats.locks import selections
from abi_pin.formats.locks.locked import Lock, Locked
from abi_pin.formats.pixi_project import DEFAULT, PixiProject
from abi_pin.formats.requirements import admits
from abi_pin.formats.uv_project import UvProject
from abi_pin.indexes import pip_settings, uv_files
from abi_pin.transaction.changes import Changes

PINNED = "conda-meta/pinned"


class Guard:
    def __init__(self, environment: Environment) -> None:
        self._environment, self._prefix = environment, environment.prefix
        self.path, self.address = guard_file.path_in(self._prefix), guard_file.address_in(self._prefix)
        self.file = GuardFile.read(self.path)
        self.project, self.pixi = UvProject.of(environment), PixiProject.of(environment)
        self.left_out: list[Bound] = []
        """The bounds that the project's lock does not keep, and that would so stop `uv sync`."""

    def texts(self, new: GuardFile | None) -> dict[str, str | None]:
        """Return what each file is to hold, or None if it is to go. With no `new` guard, as it was before."""
        by_path = {}
        for name, text in self._texts_in_prefix(new).items():
            path = os.path.join(self._prefix, name)
            if path == self.path or not os.path.islink(path):  # A link may lead to a file that others share.
                by_path[path] = text
        if self.project:
            by_path[self.project.files[0]] = self._pyproject(self.project, new.bounds if new else ())
        if self.pixi:
            by_path[self.pixi.manifest] = self._manifest(self.pixi, is_guarded=new is not None)
        return by_path

    def _texts_in_prefix(self, new: GuardFile | None) -> dict[str, str | None]:
        old = self.file or GuardFile((), ())
        pips = pip_settings.file_in(self._prefix)
        bare = {
            pips: guard_marks.without_pips(self._own(pips) or "", old.inherited),
            PINNED: _without(self._own(PINNED) or "", old.pinned),
        }
        made = [name for name in bare if not bare[name] and (name in old.made or self._own(name) is None)]
        texts: dict[str, str | None] = {**bare, **dict.fromkeys([*made, guard_file.NAME])}
        if new is None:
            return texts
        theirs = pip_settings.configured_constraints(self._prefix)
        texts[pips] = told = guard_marks.telling_pip(bare[pips], [*theirs, self.address])
        ours = next(line for line in told.split("\n") if self.address in line).split()
        inherited = [address for address in theirs if address in ours]
        pins = [] if self.pixi else self._conda_pins(bare[PINNED])
        if pins:
            texts[PINNED] = guard_marks.with_lines(bare[PINNED], pins)
        made = [name for name in made if texts[name] is not None]
        texts[guard_file.NAME] = new._replace(pinned=pins, made=made, inherited=inherited).text
        return texts

    def outdated(self, new: GuardFile | None) -> dict[str, str | None]:
        return {path: text for path, text in self.texts(new).items() if text != _text(path)}

    def write(self, texts: dict[str, str | None], changes: Changes | None) -> None:
        """In place, so that each file keeps its owner and its mode. The journal has a copy.

        Windows has no journal, so there the guard's own file comes first and goes last.
        """
        order = sorted(texts, key=lambda path: (path == self.path) * (1 if texts[path] is None else -1))
        with changes.journal.editing(list(texts)) if changes else nullcontext():
            for path, text in ((path, texts[path]) for path in order):
                if text is None:
                    os.unlink(path)
                else:
                    Path(path).write_bytes(text.encode(errors="surrogateescape"))

    def lift(self, changes: Changes) -> None:
        """Take away what would stop a project or conda from moving. The guard is written again afterwards."""
        texts: dict[str, str | None] = {}
        if self.project:
            texts[self.project.files[0]] = self._pyproject(self.project, ())
        if self.pixi:
            texts[self.pixi.manifest] = self._manifest(self.pixi, is_guarded=False)
        if self.file and self.file.pinned and (pinned := self._own(PINNED)):
            texts[os.path.join(self._prefix, PINNED)] = _without(pinned, self.file.pinned)
        if texts := {path: text for path, text in texts.items() if text != _text(path)}:
            self.write(texts, changes)

    def _own(self, name: str) -> str | None:
        return _text(os.path.join(self._prefix, name))

    def _conda_pins(self, text: str) -> list[str]:
        """micromamba refuses a comment there, so the guard's own file remembers these."""
        environment = self._environment
        pins = (
            "=".join((name, *environment.conda_packages[name]))
            for name in tools.conda_frameworks(environment)
        )
        return [pin for pin in pins if pin not in text.split()]

    def _manifest(self, project: PixiProject, *, is_guarded: bool) -> str:
        """pixi constrains only conda's packages, and does so in every environment that has the feature."""
        environment, bare = self._environment, guard_marks.without_pixis(_text(project.manifest) or "")
        builds = {name: environment.conda_packages[name] for name in tools.conda_frameworks(environment)}
        if not (is_guarded and builds and project.takes_constraints(environment)):
            return bare
        subdir, lock = environment.platform.conda_subdir, _text(project.files[1]) or ""
        locked = {
            filename for name in builds for filename in re.findall(rf"/{subdir}/({name}-\d[^/\s]*)", lock)
        }
        feature = project.sole_feature() or (DEFAULT if len(locked) == len(builds) else None)
        table = feature and project.table(feature, f"target.{subdir}.constraints")
        return (table and guard_marks.telling_pixi(bare, table, builds)) or bare

    def _pyproject(self, project: UvProject, bounds: Sequence[Bound]) -> str:
        bare = guard_marks.without_uvs(_text(project.files[0]) or "")
        folder = Path(project.folder)
        # With a table of its own, the project would no longer follow a `uv.toml` further up.
        if not bounds or any(table.path.parent != folder for table in uv_files.of_project(folder)):
            return bare
        lock, platform = project.read_lock(), self._environment.platform
        installs, _ = selections.of_lock(lock, platform)
        self.left_out = [
            bound for bound in bounds if any(_breaks(bound, selection.packages) for selection in installs)
        ]
        if any(frameworks.never_installed(bound.name) for bound in self.left_out):
            return bare  # Its extras choose between builds of the framework, and each bound is for only one.
        kept = [bound for bound in bounds if bound not in self.left_out]
        return guard_marks.telling_uv(bare, kept, _marker(lock, platform)) or bare


def _breaks(bound: Bound, packages: Iterable[Locked]) -> bool:
    versions = (package.version for package in packages if package.name == bound.name)
    return not all(
        admits(Requirement(bound.name + bound.specifier), version) for version in versions if version
    )


def _marker(lock: Lock, platform: Platform) -> str:
    """A lock is for every platform, and may have another framework for another Python."""
    marker = "sys_platform == '{sys_platform}' and platform_machine == '{platform_machine}'".format_map(
        platform.markers
    )
    for name, versions in lock.locked().items():
        if frameworks.never_installed(name) and len({version.partition("+")[0] for version in versions}) > 1:
            return f"{marker} and python_version == '{minor_series(platform.python)}'"
    return marker


def _without(text: str, lines: Collection[str]) -> str:
    return "\n".join(line for line in text.split("\n") if line.strip() not in lines)


def _text(path: str) -> str | None:
    """Whatever its encoding, the same bytes are written back."""
    return Path(path).read_bytes().decode(errors="surrogateescape") if os.path.isfile(path) else None
