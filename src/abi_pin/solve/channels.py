"""The candidates in conda's channels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.variants.project import SHIPPED
from abi_pin.examine.worlds import Installed
from abi_pin.formats.matchspec import MatchSpec
from abi_pin.formats.opening import archived_files
from abi_pin.formats.requirements import admits
from abi_pin.indexes.conda_files import CondaFile
from abi_pin.model.goal import Request
from abi_pin.model.member import Member, State
from abi_pin.solve.conda_transactions import held_by
from abi_pin.solve.lessons import excluded
from abi_pin.solve.search import Search


class ChannelBuilds:
    """Those of one package."""

    def __init__(self, request: Request, search: Search) -> None:
        self._request, self._search, self._world = request, search, search.world
        self._environment = search.world.environment
        self.reader = search.sources.conda_packages(request.channels)
        self._own_name = search.world.conda_name(request.name)

    def members(self) -> Iterator[Member]:
        """Yield the build that is there, those of the channels, and then one to build a variant from."""
        request, conda_packages = self._request, self._environment.conda_packages
        if self._own_name and not request.requirement.extras:
            yield self._world.members[request.name]
        name, files = self._found
        if name in conda_packages and name != self._own_name and self._world.is_environment:
            listed = Member(request.name, conda_packages[name][0], State.INSTALLED, self._installed)
            if self._installed.needs(
                listed
            ).conda_style:  # Else pip has replaced it, and conda does not know.
                yield listed
        elif self._own_name and request.requirement.extras:
            yield self._world.members[request.name]
        for file in files:
            if objection := self._excluded(file) or self._as_namesake(file):
                self._search.lessons.reject(request.name, file.filename, excluded(objection))
            else:
                yield Member(request.name, file.version, State.PLANNED, self.reader, conda=file)
        if request.name not in conda_packages and (shipping := self._buildable_base()):
            base = Member(request.name, shipping.version, State.PLANNED, conda=shipping)
            self._search.bases.add(base)
            yield base

    def of_framework(self, framework: Framework) -> list[CondaFile]:
        """Return its other releases for the same accelerator, the newest and the most alike first."""
        present = self._environment.conda_packages
        name = next(name for name in framework.conda_packages if name in present)
        version, build = present[name]
        files = [file for file in self._files(name) if ("cuda" in file.build) == ("cuda" in build)]
        versions, words = list(dict.fromkeys(file.version for file in files)), set(build.split("_"))
        files.sort(
            key=lambda file: (versions.index(file.version), -len(words & set(file.build.split("_")[:-1])))
        )
        return [file for file in files if file.version != version and not self._excluded(file)]

    @cached_property
    def _installed(self) -> Installed:
        return Installed(self._environment, self._found[0])

    @cached_property
    def _found(self) -> tuple[str, list[CondaFile]]:
        """conda has no extras: `name[torch]` is the package `name-torch`, if that depends on `name`."""
        request = self._request
        if request.folder or request.file:
            return "", []
        for extra in sorted(request.requirement.extras) or self._world.target.importable:
            adapters = self._files(f"{request.name}-{extra}")
            if any(request.name in file.needs for file in adapters):
                return adapters[0].name, [
                    file for file in adapters if admits(request.requirement, file.version)
                ]
        spellings = (
            self._own_name,
            request.requirement.name.lower(),
            request.name,
            request.name.replace("-", "_"),
        )
        for name in dict.fromkeys(filter(None, spellings)):
            if files := self._files(name):
                return name, [file for file in files if admits(request.requirement, file.version)]
        return request.name, []

    def _files(self, name: str) -> list[CondaFile]:
        return self.reader.channels.files(name, self._world.platform)

    def _buildable_base(self) -> CondaFile | None:
        """Return the base package of an abi-pin project, which ships the sources to build a variant from."""
        request = self._request
        if not self._search.goal.may_build or request.project:
            return None
        for file in self._files(request.name):
            # Only the build strings that abi-pin's recipes give are worth a download.
            is_ours = re.fullmatch(r"(base|\w+_(cpu|cuda\d*)_py\d+)_\d+", file.build)
            if not is_ours or not admits(request.requirement, file.version) or self._excluded(file):
                continue
            if any(path.endswith(f"/{SHIPPED}") for _, path, _ in archived_files(self.reader.open(file))):
                return file
        return None

    def _as_namesake(self, file: CondaFile) -> str | None:
        """A repair takes the channel's build for an extension that came from a file only if it is one too."""
        installed = self._environment.distributions.get(normalize(file.name))
        if not (self._request.is_repair and installed and installed.origin) or installed.installer == "conda":
            return None
        if any(name in framework.conda_packages for name in file.needs for framework in frameworks.every()):
            return None
        return "it needs no framework, so it may be another project"

    def _excluded(self, file: CondaFile) -> str | None:
        present = self._environment.conda_packages
        held = {**held_by(self._world, self._search.goal.frees), **self.reader.virtual}
        for spec in self.reader.specs(file):
            framework = frameworks.of_conda_package(spec.name)
            if spec.name == "__archspec":
                continue  # The tools name one processor differently, so the one that installs decides.
            if spec.name == "python" and "python" in present:
                series = minor_series(present["python"][0])
                if not any(spec.matches(f"{series}.{patch}") for patch in range(40)):
                    return f"it requires {spec.text}, not {series}"
            elif spec.name in held:
                if not spec.matches(*held[spec.name]):
                    return f"it requires {spec.text}, not {' '.join(held[spec.name])}"
            elif framework and spec.name in present and _is_other_flavour(spec, present[spec.name][1]):
                return f"it requires {spec.text}, which is for another accelerator"
            elif spec.text in file.depends and (objection := self._of_absent(spec)):
                return objection
        return None

    def _of_absent(self, spec: MatchSpec) -> str | None:
        if spec.name.startswith("__"):
            override = f"CONDA_OVERRIDE_{spec.name[2:].upper()}"
            return f"it requires {spec.text}, which this machine lacks, and {override} is not set"
        for abi in self._world.target.every_abi:
            if abi.origin == "pip" and spec.name in frameworks.get(abi.name).conda_packages:
                return f"it requires conda's {spec.name}, which would be installed over {abi.title}"
        return None


def _is_other_flavour(spec: MatchSpec, build: str) -> bool:
    return any(word in spec.build and word not in build for word in ("cpu", "cuda"))
