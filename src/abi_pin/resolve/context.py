"""What every step of one resolution shares: the environment, the options and the places to look."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks, home
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import read_text
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.problems import Kind, Reason
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.indexes.addresses import file_url, local_path, printable
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import Places
from abi_pin.indexes.policy import Format, Prereleases
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance
from abi_pin.resolve.builds import Build, StackTarget
from abi_pin.resolve.limits import Limit, configured, installed_requirements

if TYPE_CHECKING:
    from abi_pin.verdicts import Verdict


class Options(NamedTuple):
    install: bool = False
    no_build: bool = False
    allow_unproven: bool = False
    places: Places = Places()
    channels: Sequence[str] = ()
    pin: str | None = None
    pre: bool = False
    no_import: bool = False
    import_timeout: float = 120
    allowance: Allowance | None = None
    requirement_files: Sequence[str] = ()
    against: str | None = None
    is_repair: bool = False
    chooses_frameworks: bool = True
    """False for a repair, which never brings one in."""
    repeated: Sequence[str] = ()
    """The arguments that say what was asked for, for a Fix that asks again."""
    listed_places: Sequence[tuple[str, str]] = ()
    """The options of the requirements files that name a place, with their values."""


class FrameworkNeeded(Exception):
    """A release needs a framework that is not there, so that has to be chosen first."""


class Context:
    def __init__(
        self,
        environment: Environment,
        options: Options,
        cleanup: ExitStack,
        progress: Progress,
        settings: Settings | None = None,
    ) -> None:
        self.environment = environment
        self.options = options
        self.progress = progress
        self.cleanup = cleanup
        self.places = options.places
        cleanup.enter_context(home.in_use())
        self.index = Index.from_settings(self.places, environment, progress, settings, options.allowance)
        self.settings = self.index.settings
        _require_supported(self.settings, options)
        self.explicit = self.index.explicit_only()
        self._only: dict[str, Index] = {}
        self.origins: dict[str, str] = {}
        """By name, the address of the one file that was asked for."""
        self._confirmed: set[IndexFile] = set()
        self.ruled_out: dict[tuple[str, str], Reason] = {}
        """By name and version, the releases that were installed here and failed."""
        self.namesakes: dict[str, str] = {}
        """By name, why an index may not replace a package that came from elsewhere."""
        self.verdicts: dict[object, Verdict] = {}
        self.stack: Mapping[str, Build] = {}
        """By framework, the builds that are taken to be installed."""
        self.watches_for_frameworks = False
        self._targets: dict[tuple[Environment, frozenset[Build]], Target] = {}

    def varied(self, **options: Any) -> Context:
        """The same places and failures, with other options."""
        twin = copy.copy(self)
        twin.options = self.options._replace(**options)
        return twin

    def assuming(self, builds: Mapping[str, Build]) -> Context:
        twin = copy.copy(self)
        twin.stack = {**self.stack, **builds}
        return twin

    def watching_for_frameworks(self) -> Context:
        """One in which `FrameworkNeeded` is raised, where a release would be rejected for lack of one."""
        twin = copy.copy(self)
        twin.watches_for_frameworks = True
        return twin

    def holding_release_of(self, name: str) -> Context:
        twin = copy.copy(self)
        held = Requirement(f"{name}==={self.environment.distributions[name].version}")
        twin.constraints = {**self.constraints, name: [*self.constraints.get(name, ()), ("the repair", held)]}
        return twin

    def refresh(self) -> None:
        """Forget what was read of the environment, after an installer has run."""
        self.environment = self.environment.reread()
        self.__dict__.pop("holding", None)
        self._targets = {}

    @property
    def target(self) -> Target:
        key = self.environment, frozenset(self.stack.values())
        if key not in self._targets:
            self._targets[key] = StackTarget(self.environment, self.stack.values())
        return self._targets[key]

    @property
    def label(self) -> str | None:
        """What a build from source would be for."""
        return next((abi.label for abi in self.target.imported_abis), None)

    def confirm(self, files: Iterable[IndexFile]) -> None:
        """In an environment of uv's, have uv agree to each wheel that is to be installed from an index."""
        wheels = [file for file in files if file.is_wheel and file.index_url is not None]
        wheels = [wheel for wheel in dict.fromkeys(wheels) if wheel not in self._confirmed]
        if wheels and self.settings.tool == "uv":
            from abi_pin.indexes.installer import Installer

            listed = self.options.listed_places
            Installer(self.environment, self.places, self.progress).confirm(wheels, self.settings, listed)
            self._confirmed.update(wheels)

    def again(self, *words: str, otherwise: Sequence[str] = ()) -> str:
        """Return the `resolve` command of this run with more words. A repair has none, but `otherwise`."""
        return self.target.fixes.abi_pin("resolve", *(self.options.repeated or otherwise), *words)

    def restrict(self, name: str, file: str) -> None:
        """Make one file the only candidate for `name`."""
        self._only[name] = self.index.of_file(file)
        self.origins[name] = file_url(path) if (path := local_path(file)) else printable(file)

    @cached_property
    def constraints(self) -> dict[str, list[tuple[str, Requirement]]]:
        """By package, the user's constraints, each after its origin."""
        found: dict[str, list[tuple[str, Requirement]]] = {}
        for origin, requirement in configured(self.settings.policy.constraints, self.environment):
            found.setdefault(normalize(requirement.name), []).append((origin, requirement))
        return found

    @cached_property
    def overrides(self) -> dict[str, list[Requirement]]:
        found: dict[str, list[Requirement]] = {}
        for _, override in configured(self.settings.policy.overrides, self.environment):
            found.setdefault(normalize(override.name), []).append(override)
        return found

    @cached_property
    def holding(self) -> list[tuple[str, Limit]]:
        """What the installed packages require, and the user does not override."""
        return [
            each for each in installed_requirements(self.environment) if each[1].name not in self.overrides
        ]

    def constraint_on(self, name: str) -> SpecifierSet:
        return SpecifierSet(",".join(str(each.specifier) for _, each in self.constraints.get(name, ())))

    def prereleases_of(self, name: str) -> Prereleases:
        if self.options.pre or self.is_restricted(name):
            return Prereleases.ALLOW
        return self.settings.policy.prereleases_of(name)

    def require_buildable(self, name: str) -> None:
        """For a source folder. uv's `no-build` forbids even that, and pip's `only-binary` does not."""
        if self.settings.tool == "uv" and self.settings.policy.format_of(name) is Format.WHEEL:
            raise InputError(f"{name} must be built, and uv's no-build or only-binary forbids that")

    def is_restricted(self, name: str) -> bool:
        return name in self._only

    def index_for(self, name: str) -> Index:
        if name in self._only:
            return self._only[name]
        unregistered = any(name == each or name.startswith(f"{each}-") for each in self._unregistered)
        return self.explicit if unregistered else self.index

    def held(self, name: str) -> ABI | None:
        """The installed framework that a requirement on `name` stands for, under any of its names."""
        framework = frameworks.of_distribution(name)
        abis = self.target.abis(framework.name) if framework else []
        return next((abi for abi in abis if abi.origin != "system"), None)

    def absent(self, name: str) -> Framework | None:
        """The framework that `name` is, if it is the user's choice and is not there."""
        framework = frameworks.never_installed(name)
        return framework if framework and not self.held(name) else None

    def build_named(self, name: str) -> Build | None:
        return next((each for each in self.stack.values() if each.name == name), None)

    def accepts(self, verdict: Verdict) -> bool:
        """Whether a package with this verdict may be picked."""
        from abi_pin.verdicts import COMPATIBLE, UNPROVEN

        # Native code that links no framework has no ABI to prove.
        nothing_to_prove = not verdict.frameworks and verdict.kind == Kind.NO_EVIDENCE
        may_be_unproven = self.options.allow_unproven or nothing_to_prove
        return verdict.verdict == COMPATIBLE or (verdict.verdict == UNPROVEN and may_be_unproven)

    def variant_of(self, verdict: Verdict) -> str | None:
        """The label of the package's own variant, else that of the framework that it links."""
        linked = (abi.label for abi in map(self.target.abi, verdict.frameworks) if abi)
        return next(iter(verdict.variants), next(linked, None))

    def scratch(self) -> str:
        """A new folder that lasts until the resolution ends."""
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="abi-pin-"))

    @cached_property
    def _unregistered(self) -> list[str]:
        from abi_pin.database.shipped import shipped_folder

        lines = read_text(os.path.join(shipped_folder(), "unregistered.txt")).splitlines()
        return [normalize(line) for line in lines if line and not line.startswith("#")]


def _require_supported(settings: Settings, options: Options) -> None:
    is_stopped = {
        "resolve": True,
        "install": options.install,
        "unpinned": options.install or not options.pin,
        "indexes": not (options.places.index_url or options.places.no_index or settings.no_index),
    }
    for each in settings.unsupported:
        if is_stopped[each.stops]:
            raise InputError(f"abi-pin cannot honour {settings.tool}'s setting {each.setting}: {each.why}")
