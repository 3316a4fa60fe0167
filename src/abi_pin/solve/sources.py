"""Where releases come from in one run, under the user's settings."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import home
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Finding
from abi_pin.examine.reading import Wheels
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.formats.requirements import applies
from abi_pin.indexes.addresses import file_url, local_path, printable
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import Places
from abi_pin.indexes.policy import Format, Stated

if TYPE_CHECKING:
    from abi_pin.core.variants.project import Project
    from abi_pin.examine.conda_packages import CondaPackages
    from abi_pin.examine.judge import Verdict
    from abi_pin.indexes.conda_files import CondaFile, CondaSet
    from abi_pin.model.skew import Statement


class Sources:
    """It outlives each solve, so it also keeps what holds for all of them: verdicts, builds and failures."""

    def __init__(self, wheels: Wheels, places: Places, listed_places: Sequence[tuple[str, str]] = ()) -> None:
        """`listed_places` are the options of the user's requirements files that name a place."""
        self.wheels, self.places, self.listed_places = wheels, places, listed_places
        self.index, self.cleanup = wheels.index, wheels.cleanup
        self.settings, self.progress = self.index.settings, self.index.progress
        self.explicit = self.index.explicit_only()
        self.channels: list[str] = []
        """conda's, as far as they have been asked."""
        self.dry_runs: dict[object, tuple[list[CondaFile], list[str]] | Exception] = {}
        """What conda would link and unlink, by what it was asked."""
        self._conda_packages: dict[tuple[str, ...], CondaPackages] = {}
        self.other_pythons: Sequence[str] = ()
        """Those that a release must admit too, since a project is locked for them."""
        self.own_indexes: dict[str, Index] = {}
        """By name, the places of a package that are not everybody's."""
        self.origins: dict[str, str] = {}
        """By name, the address of the one file that was asked for."""
        self.built: dict[str, str] = {}
        """By folder or repository, the wheel that was made of it."""
        self.projects: dict[str, Project] = {}
        """By folder, each project whose backend has been asked for its version."""
        self.failed: dict[tuple[str, str], Finding] = {}
        """By name and version, the releases that were installed here and did not work."""
        self.supposed: dict[Statement, list[Requirement]] = {}
        """What is being tried, so that a statement which failed may run."""
        self.namesakes: dict[str, str] = {}
        """By name, why an index may not replace a package that came from elsewhere."""
        self.verdicts: dict[object, Verdict | None] = {}
        self._confirmed: set[IndexFile] = set()

    @classmethod
    def of(
        cls,
        index: Index,
        environment: Environment,
        cleanup: ExitStack,
        places: Places,
        listed: Sequence[tuple[str, str]] = (),
    ) -> Sources:
        """Return those of a run that may install, and so keeps what it downloads."""
        cleanup.enter_context(home.in_use())
        return cls(Wheels(index, environment, cleanup, keep=True), places, listed)

    @cached_property
    def constraints(self) -> dict[str, list[tuple[str, Requirement]]]:
        """By package, the user's constraints, each after its origin."""
        found: dict[str, list[tuple[str, Requirement]]] = {}
        for origin, requirement in self._holding(self.settings.policy.constraints):
            found.setdefault(normalize(requirement.name), []).append((origin, requirement))
        return found

    @cached_property
    def overrides(self) -> dict[str, list[Requirement]]:
        """By package, what takes the place of any requirement on it."""
        found: dict[str, list[Requirement]] = {}
        for _, override in self._holding(self.settings.policy.overrides):
            found.setdefault(normalize(override.name), []).append(override)
        return found

    @cached_property
    def excluded(self) -> set[str]:
        return {
            normalize(requirement.name) for _, requirement in self._holding(self.settings.policy.excludes)
        }

    @cached_property
    def conda_set(self) -> CondaSet | None:
        """What a lock holds, where that decides on conda's packages, and no conda tool does."""
        environment = self.wheels.environment
        if (project := PixiProject.of(environment)) is None:
            return None
        from abi_pin.indexes import conda_locks

        return conda_locks.of_project(project, environment.platform)

    def conda_packages(self, channels: Sequence[str] = ()) -> CondaPackages:
        """Return the reader of these channels, of those asked before, and of the configured ones."""
        from abi_pin.examine.conda_packages import CondaPackages
        from abi_pin.indexes.channels import channels_of_environment
        from abi_pin.indexes.conda_files import virtual_packages

        self.channels = list(dict.fromkeys([*self.channels, *channels]))
        if (key := tuple(self.channels)) not in self._conda_packages:
            environment, locked = self.wheels.environment, self.conda_set
            found = channels_of_environment(environment, key, locked, self.progress, self.index.allowance)
            virtual = (locked.virtual_packages if locked else virtual_packages)(environment.platform)
            self._conda_packages[key] = CondaPackages(found, environment, virtual, self.cleanup)
        return self._conda_packages[key]

    def constraint_on(self, name: str) -> SpecifierSet:
        return SpecifierSet(
            ",".join(str(constraint.specifier) for _, constraint in self.constraints.get(name, ()))
        )

    def restrict(self, name: str, file: str) -> None:
        """Make one file the only candidate for `name`."""
        self.own_indexes[name] = self.index.of_file(file)
        self.origins[name] = file_url(path) if (path := local_path(file)) else printable(file)

    def is_restricted(self, name: str) -> bool:
        return name in self.origins

    def index_for(self, name: str) -> Index:
        if name in self.own_indexes:
            return self.own_indexes[name]
        is_unregistered = any(
            name == project or name.startswith(f"{project}-") for project in self._unregistered
        )
        return self.explicit if is_unregistered else self.index

    def not_found(self, name: str) -> str:
        index = self.index_for(name)
        places = ", ".join(index.places_for(name))
        if failure := index.failure(name):
            return f"{name} was not found in {places} ({failure})"
        if index.settings.sole_indexes.get(name, "") is None:
            return f"{name} has a source in [tool.uv.sources] that is not one index, so give its path or URL"
        return f"{name} was not found in {places}" if places else f"no place was given to look for {name} in"

    def require_buildable(self, name: str) -> None:
        """For a source folder. uv's `no-build` forbids even that, and pip's `only-binary` does not."""
        if self.settings.tool == "uv" and self.settings.policy.format_of(name) is Format.WHEEL:
            raise InputError(f"{name} must be built, and uv's no-build or only-binary forbids that")

    def require_supported(self, *, installs: bool, pins: bool = False) -> None:
        places = self.places
        is_stopped = {
            "resolve": True,
            "install": installs,
            "unpinned": installs or not pins,
            "indexes": not (places.index_url or places.no_index or self.settings.no_index),
        }
        for setting, why, stops in self.settings.unsupported:
            if is_stopped[stops]:
                raise InputError(f"abi-pin cannot honour {self.settings.tool}'s setting {setting}: {why}")

    def confirm(self, files: Iterable[IndexFile]) -> None:
        """In an environment of uv's, have uv agree to each wheel that is to be installed from an index."""
        wheels = [file for file in dict.fromkeys(files) if file.is_wheel and file.index_url is not None]
        wheels = [wheel for wheel in wheels if wheel not in self._confirmed]
        if wheels and self.settings.tool == "uv":
            from abi_pin.indexes.installer import Installer

            Installer(self.wheels.environment, self.places, self.progress).confirm(
                wheels, self.settings, self.listed_places
            )
            self._confirmed.update(wheels)

    def scratch(self) -> str:
        """Return a new folder that lasts until the run ends."""
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="abi-pin-"))

    def _holding(self, lines: Iterable[Stated]) -> Iterator[tuple[str, Requirement]]:
        for origin, line in lines:
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                raise InputError(
                    f"{origin} is invalid: {without_credentials(line)[:80]!r} is not a requirement"
                ) from None
            if applies(requirement, self.wheels.environment.platform):
                yield origin, requirement

    @cached_property
    def _unregistered(self) -> list[str]:
        from abi_pin.database.shipped import shipped_folder

        lines = read_text(os.path.join(shipped_folder(), "unregistered.txt")).splitlines()
        return [normalize(line) for line in lines if line and not line.startswith("#")]
