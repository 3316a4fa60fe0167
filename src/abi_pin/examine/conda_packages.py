"""Reading the members that a conda channel would supply."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.database import catalog
from abi_pin.database.matching import record_for_conda
from abi_pin.database.record import Record
from abi_pin.formats.matchspec import MatchSpec, Present, in_force
from abi_pin.formats.opening import open_package
from abi_pin.formats.package_kinds import TIED
from abi_pin.indexes.channels import Channels
from abi_pin.indexes.conda_files import CondaFile
from abi_pin.model.member import Member, State

_LARGEST_READ_WHOLE = 20 << 20


class CondaPackages:
    """A `Reader`. What they require is left to conda, but for a framework, and in a lock NumPy and jaxlib."""

    def __init__(
        self, channels: Channels, environment: Environment, virtual: Present, cleanup: ExitStack
    ) -> None:
        self.channels, self._environment, self.virtual, self._cleanup = (
            channels,
            environment,
            virtual,
            cleanup,
        )
        self._opened: dict[CondaFile, Package] = {}

    def requires(self, member: Member) -> tuple[str, ...]:
        lines = []
        if member.conda:
            for spec in self.specs(member.conda):
                framework = frameworks.of_conda_package(spec.name)
                is_own = framework is not None and framework is frameworks.never_installed(member.name)
                is_tied = spec.name in TIED and member.state is State.LOCKED
                if (is_tied or (framework and not is_own)) and not spec.text.endswith("<0.0a0"):
                    name = framework.distributions[0] if framework else spec.name
                    lines.append(f"{name}{spec.specifiers[0] if len(spec.specifiers) == 1 else ''}")
        return tuple(lines)

    def needs(self, member: Member) -> Package | None:
        """In a lock, only an extension is read. conda's solver answers for the rest."""
        file = member.conda
        if file is None or frameworks.of_conda_package(file.name):
            return None
        is_extension = file.subdir != "noarch" and any(map(frameworks.of_conda_package, file.needs))
        return self.open(file) if is_extension or member.is_planned else None

    outline = needs

    def open(self, file: CondaFile) -> Package:
        if file not in self._opened:
            package = self._cleanup.enter_context(open_package(self.channels.download(file)))
            # A channel mends a package's pins in its repodata, and leaves the archive as it was.
            package.requires = tuple(spec.text for spec in self.specs(file))
            package.companions = lambda: list(map(self.open, self._suppliers(file)))
            self._opened[file] = package
        return self._opened[file]

    def specs(self, file: CondaFile) -> list[MatchSpec]:
        return list(
            map(MatchSpec.parse, in_force((*file.depends, *file.constrains), self._environment, self.virtual))
        )

    def record(self, file: CondaFile, beside: Sequence[CondaFile] = ()) -> Record:
        """Return that of a framework. An unknown one is made now, with its parts that are `beside` it."""
        platform = self._environment.platform
        if known := record_for_conda(file, platform.architecture):
            return known
        from abi_pin.database.fetching import CondaRecorder

        self.channels.progress(f"Recording {file.filename}, of which no record is known")
        recorder = CondaRecorder(self.channels, minor_series(platform.python), platform, keep=False)
        return catalog.add([recorder.from_package(file, beside)])[0][0]

    def members(self, files: Sequence[CondaFile]) -> Iterator[Member]:
        """Yield the Python packages of a lock."""
        seen: set[Framework] = set()
        for file in sorted(files, key=lambda file: len(file.name)):  # `pytorch` before `pytorch-cpu`.
            framework = frameworks.of_conda_package(file.name)
            if framework in seen or not (file.distributions or "python" in file.needs):
                continue
            if framework:
                seen.add(framework)
            yield Member(distribution_of(file), file.version, State.LOCKED, self, conda=file)

    def _suppliers(self, file: CondaFile) -> Iterator[CondaFile]:
        """The libraries that it lacks may come with what it depends on."""
        pending, seen, present = [file], set(), self._environment.conda_packages
        for package in pending:
            for spec in (spec for spec in self.specs(package) if spec.name in package.needs):
                name = spec.name
                is_met = name in present and (spec.matches(*present[name]) or name.startswith("python"))
                if is_met or name in seen or name.startswith("__") or frameworks.of_conda_package(name):
                    continue
                if package is file or name.startswith("lib"):  # Further on, only libraries matter.
                    seen.add(name)
                    for match in self.channels.files(spec.text, self._environment.platform)[:1]:
                        pending.append(match)
                        yield match


class SuppliedLibraries:
    """The names of the shared libraries in a lock's conda packages. They are listed when first asked for."""

    def __init__(self, files: Sequence[CondaFile], channels: Channels) -> None:
        self._files, self._channels = files, channels

    def __contains__(self, name: object) -> bool:
        framework = frameworks.of_library(str(name))  # Its record answers for those.
        return not (framework and framework.is_never_installed) and f"lib/{name}" in self._paths

    @cached_property
    def _paths(self) -> set[str]:
        listed = self._channels.paths(filter(_may_supply, self._files))
        return {path for paths in listed.values() for path in paths}


def distribution_of(file: CondaFile) -> str:
    """Return its name on PyPI, as far as that can be told without reading it."""
    framework = frameworks.of_conda_package(file.name)
    return framework.distributions[0] if framework else normalize((*file.distributions, file.name)[0])


def _may_supply(file: CondaFile) -> bool:
    """The old format lists its files only when it is read whole, which only CUDA's libraries are worth."""
    if file.subdir == "noarch" or "python" in file.needs or frameworks.of_conda_package(file.name):
        return False
    is_cheap = file.filename.endswith(".conda") or (file.size or 0) <= _LARGEST_READ_WHOLE
    return is_cheap or file.name.startswith(("cu", "libcu", "libnv"))
