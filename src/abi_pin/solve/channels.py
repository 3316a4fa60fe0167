"""The candidates in conda's channels. What they require is left to the conda tool."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.target import Target
from abi_pin.core.tools import channels_of, find_conda
from abi_pin.core.variants.project import SHIPPED
from abi_pin.examine.worlds import Installed
from abi_pin.formats.matchspec import MatchSpec, in_force
from abi_pin.formats.opening import archived_files, open_package
from abi_pin.formats.requirements import admits
from abi_pin.indexes.channels import Channels, CondaFile, virtual_packages
from abi_pin.indexes.condarc import CondaSettings, read_condarc
from abi_pin.model.goal import Request
from abi_pin.model.member import Member, State
from abi_pin.solve.lessons import excluded
from abi_pin.solve.search import Search
from abi_pin.solve.sources import Sources


class ChannelBuilds:
    """Those of one package that was asked for. It is their `Reader` too."""

    def __init__(self, request: Request, search: Search) -> None:
        self._request, self._search, self._target = request, search, search.world.target
        self._environment = environment = search.world.environment
        self._channels = channels_for(request.channels, environment, search.sources)
        search.sources.channels += request.channels
        self._name, self._files = self._find()
        self._installed = Installed(environment, self._name)
        self._open = cache(self._open_now)

    def members(self) -> Iterator[Member]:
        """Yield the installed build, those of the channels, and then one from which to build a variant."""
        request, conda_packages = self._request, self._environment.conda_packages
        if self._name in conda_packages:
            yield Member(request.name, conda_packages[self._name][0], State.INSTALLED, self._installed)
        for file in self._files:
            if objection := _excluded(file, self._target) or self._as_namesake(file):
                self._search.lessons.reject(request.name, file.filename, excluded(objection))
            else:
                yield Member(request.name, file.version, State.PLANNED, self, conda=file)
        if request.name not in conda_packages and (shipping := self._buildable_base()):
            base = Member(request.name, shipping.version, State.PLANNED, conda=shipping)
            self._search.bases.add(base)
            yield base

    def requires(self, member: Member) -> tuple[str, ...]:
        return ()

    def needs(self, member: Member) -> Package | None:
        return self._open(member.conda) if member.conda else None

    outline = needs

    def _open_now(self, file: CondaFile) -> Package:
        package = self._search.sources.cleanup.enter_context(open_package(self._channels.download(file)))
        # A channel mends a package's pins in its repodata, and leaves the archive as it was.
        package.requires = tuple(_in_force((*file.depends, *file.constrains), self._environment))
        package.companions = lambda: list(map(self._open, self._suppliers(file)))
        return package

    def _find(self) -> tuple[str, list[CondaFile]]:
        """conda has no extras: `name[torch]` is the package `name-torch`, if that depends on `name`."""
        request, channels = self._request, self._channels
        if request.folder or request.file:
            return "", []
        for extra in sorted(request.requirement.extras) or self._target.importable:
            adapters = channels.files(f"{request.name}-{extra}")
            if any(request.name in _needs(file) for file in adapters):
                return adapters[0].name, [
                    file for file in adapters if admits(request.requirement, file.version)
                ]
        for name in dict.fromkeys([request.requirement.name.lower(), request.name]):
            if files := channels.files(name):
                return name, [file for file in files if admits(request.requirement, file.version)]
        return request.name, []

    def _buildable_base(self) -> CondaFile | None:
        """Return the base package of an abi-pin project, which ships the sources to build a variant from."""
        request = self._request
        for file in (
            self._channels.files(request.name) if self._search.goal.may_build and not request.project else ()
        ):
            # Only the build strings that abi-pin's recipes give are worth a download.
            is_ours = re.fullmatch(r"(base|\w+_(cpu|cuda\d*)_py\d+)_\d+", file.build)
            if not is_ours or not admits(request.requirement, file.version) or _excluded(file, self._target):
                continue
            if any(path.endswith(f"/{SHIPPED}") for _, path, _ in archived_files(self._open(file))):
                return file
        return None

    def _as_namesake(self, file: CondaFile) -> str | None:
        """A repair takes the channel's build for an extension that came from a file only if it is one too."""
        installed = self._environment.distributions.get(normalize(file.name))
        if not (self._request.is_repair and installed and installed.origin) or installed.installer == "conda":
            return None
        if any(name in framework.conda_packages for name in _needs(file) for framework in frameworks.every()):
            return None
        return "it needs no framework, so it may be another project"

    def _suppliers(self, file: CondaFile) -> Iterator[CondaFile]:
        """The libraries that it lacks may come with what it depends on."""
        pending, seen = [file], {*self._environment.conda_packages}
        seen |= {
            name for each in frameworks.every() if each.is_never_installed for name in each.conda_packages
        }
        for package in pending:
            for spec in _in_force(package.depends, self._environment):
                name = MatchSpec.parse(spec).name
                # Past the direct dependencies, only libraries matter.
                if name in seen or name.startswith("__") or not (package is file or name.startswith("lib")):
                    continue
                seen.add(name)
                if match := next(
                    (each for each in self._channels.files(spec) if not _excluded(each, self._target)), None
                ):
                    pending.append(match)
                    yield match


def channels_for(names: Sequence[str], environment: Environment, sources: Sources) -> Channels:
    return Channels(names, sources.progress, _settings(environment), sources.index.allowance)


def channels_to_install_from(names: Sequence[str], environment: Environment, sources: Sources) -> list[str]:
    """Where nothing is configured, new dependencies come from where the environment did."""
    own = () if _settings(environment).channels else channels_of(_held(environment), environment)
    return list(dict.fromkeys([*channels_for(names, environment, sources).wanted, *own]))


def held_specs(environment: Environment) -> list[str]:
    return [f"{name}=={version}={build}" for name, (version, build) in _held(environment).items()]


def _settings(environment: Environment) -> CondaSettings:
    return read_condarc(environment.prefix, find_conda(environment))


def _needs(file: CondaFile) -> list[str]:
    return [MatchSpec.parse(spec).name for spec in file.depends]


def _held(environment: Environment) -> dict[str, tuple[str, str]]:
    """The conda packages that must stay exactly as they are."""
    names = {"python", "python_abi", *(name for each in frameworks.every() for name in each.conda_packages)}
    return {name: found for name, found in environment.conda_packages.items() if name in names}


def _in_force(requires: Sequence[str], environment: Environment) -> list[str]:
    return in_force(requires, environment, virtual_packages())


def _excluded(file: CondaFile, target: Target) -> str | None:
    held = _held(target.environment) | virtual_packages()
    for spec in map(MatchSpec.parse, _in_force((*file.depends, *file.constrains), target.environment)):
        if spec.name == "__archspec":
            continue  # The tools name one processor differently, so the one that installs decides.
        if spec.name in held:
            version, build = held[spec.name]
            if not spec.matches(version, build):
                return f"it requires {spec.text}, not {version} {build}"
        elif spec.text in file.depends:
            if spec.name.startswith("__"):
                override = f"CONDA_OVERRIDE_{spec.name[2:].upper()}"
                return f"it requires {spec.text}, which this machine lacks, and {override} is not set"
            for abi in target.every_abi:
                if abi.origin == "pip" and spec.name in frameworks.get(abi.name).conda_packages:
                    return f"it requires conda's {spec.name}, which would be installed over {abi.title}"
    return None
