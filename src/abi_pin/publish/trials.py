"""Installing from a staged place as its users will: a dry run, or for real in a copy of an environment.

Whoever publishes holds the keys to do so. So a trial builds nobody's sdist, and no program gets those keys.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote

from packaging.version import InvalidVersion, Version

from abi_pin.apply.import_test import modules_in
from abi_pin.building.smoke import run_snippet
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.platform import this_platform
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants import store
from abi_pin.core.variants.manifest import Variant
from abi_pin.database import catalog
from abi_pin.formats.built_package import project_in
from abi_pin.indexes.addresses import printable
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.index import Index
from abi_pin.indexes.installer import Installer, create_environment
from abi_pin.indexes.places import Places
from abi_pin.indexes.usable import usable_files
from abi_pin.publish import servers, unbuilt
from abi_pin.publish.environment_copy import as_if_installed, link_the_rest
from abi_pin.publish.items import Item
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.release.conda.solving import Solver, UnsolvableError

Variants = Mapping[str, Sequence[Variant]]
"""By the file's name."""
_KEYS = ("AWS_", "TWINE_", "UV_PUBLISH_", "ACTIONS_", "GITHUB_TOKEN", "RATTLER_AUTH_", *servers.KEYS)
"""How the variables begin that an installer does not get. It keeps those for its own indexes."""
_FOR_IMPORTS = ("PATH", "LANG", "LC_", "LD_", "TMPDIR", "CUDA_", "NVIDIA_")
"""How the only variables begin that an import gets, since it runs the code of every dependency."""


class TrialError(AbiPinError):
    """What a user would meet."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"nothing was published, since {problem}")


class Request(NamedTuple):
    """One install that a user would ask for."""

    item: Item
    extra: str
    variants: Sequence[Variant]
    """Those of this publication that it brings."""

    @property
    def name(self) -> str:
        return f"{self.item.name}[{self.extra}]" if self.extra else self.item.name

    @property
    def text(self) -> str:
        return f"{self.name}=={self.item.version}"


class WheelTrials(NamedTuple):
    place: StaticIndex
    address: str
    items: Sequence[Item]
    variants: Variants
    progress: Progress
    skipped: Sequence[str] = ()

    def dry_run(self, owner: Environment) -> None:
        """In an environment that has only the framework. `owner` lends its Python, installer and settings."""
        requests = self._requests(owner)
        if not requests:
            return
        with _empty(owner) as clean, as_if_installed(clean, self._frameworks()):
            for request in requests:
                self._install(request, clean, owner, dry_run=True)

    def in_copy_of(self, original: Environment) -> None:
        requests = self._requests(original)
        ours = self._own_distributions(original)
        others = {
            name: distribution.version
            for name, distribution in original.distributions.items()
            if name not in ours
        }
        held = [f"{name}=={version}" for name, version in others.items() if frameworks.never_installed(name)]
        for request in _for_its_frameworks(requests, original):
            with _empty(original) as copy:
                with as_if_installed(copy, others):
                    is_installed = self._install(request, copy, original, constraints=held)
                if is_installed:
                    link_the_rest(original, copy, ours)
                    _import(request, copy.reread(), self.progress)

    def _install(
        self,
        request: Request,
        environment: Environment,
        owner: Environment,
        constraints: Sequence[str] = (),
        *,
        dry_run: bool = False,
    ) -> bool:
        """Return whether it could be tried."""
        variables: dict[str, str | None] = {name: None for name in os.environ if name.startswith(_KEYS)}
        if not dry_run:
            variables |= {"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}
        url = f"{self.address}/{self.place.root}"
        places = Places(extra_index_urls=[url], skipped=self.skipped)
        if settings_of(owner).no_index:
            places = Places(
                find_links=[f"{url}{name}/" for name in self.place.projects()], skipped=self.skipped
            )
        held = dict(self._with_namesakes(owner))
        # pip 23.2 cannot meet a request for an extra with a constraint that is an address.
        own = held.pop(request.item.name, None)
        wanted = f"{request.name} @ {own}" if own else request.text
        constraints = [*constraints, *(f"{name} @ {file}" for name, file in held.items())]

        index = Index.from_settings(places, environment=owner)
        stated = map(str, request.item.requirements)
        sources = unbuilt.find(stated, [request.extra], index, environment.reread())
        for name, version in sources.items():
            if version is None:
                self.progress(f"note: no install is tried of {request.text}, since it would build {name}")
                return False
            self.progress(f"note: {name} {version} has no wheel, so the trial counts it as installed")
        installer = Installer(environment, places, self.progress, on_behalf_of=owner, variables=variables)
        try:
            with as_if_installed(environment, {name: str(version) for name, version in sources.items()}):
                installer.install([wanted], constraints=constraints, dry_run=dry_run, only_wheels=True)
        except ExternalError as error:
            where = "a clean environment" if dry_run else f"a copy of {owner.prefix}"
            raise TrialError(f"{where} cannot install {request.text}: {error}") from error
        return True

    def _with_namesakes(self, owner: Environment) -> Iterator[tuple[str, str]]:
        """Each name for which pip might take, and so run, another index's file, with the address of ours."""
        others = Index.from_settings(Places(skipped=self.skipped), owner)
        for name, item in self._newest(owner).items():
            hashes, release = {file.sha256 for file in self.place.files(name)}, item.file.version.base_version
            rivals = (file for file in others.offered(name) if file.sha256 not in hashes)
            if rival := next((file for file in rivals if file.version >= Version(release)), None):
                self.progress(
                    f"warning: another {rival.filename} is at {printable(rival.page)}. "
                    "With --extra-index-url, pip may take that in place of yours"
                )
                yield name, f"{self.address}/{quote(self.place.key(item))}"

    def _newest(self, environment: Environment) -> dict[str, Item]:
        """Return the wheel of each name that an installer would take there."""
        wheels = {
            item.file._replace(requires_python=next(iter(item.header("Requires-Python")), None)): item
            for item in self.items
            if item.kind == "wheel" and not item.label
        }
        return {
            file.name: wheels[file] for file in reversed(usable_files(wheels, environment.platform).wheels)
        }

    def _requests(self, environment: Environment) -> list[Request]:
        """Return the newest of each name, once with each extra that has variants."""
        newest = self._newest(environment)
        if untried := sorted({item.name for item in self.items if item.kind == "wheel"} - newest.keys()):
            self.progress(
                f"note: no install is tried of {', '.join(untried)}, which has no wheel for this Python"
            )
        requests = []
        for item in newest.values():
            project, held = project_in(item.path), self.variants[item.file_name]
            by_extra: dict[str, list[Variant]] = {}
            for variant in held:
                extra = project.component(variant.component).extra if project else None
                by_extra.setdefault(extra or "", []).append(variant)
            common = by_extra.pop("", [])
            requests += [Request(item, extra, [*common, *own]) for extra, own in by_extra.items()]
            if not by_extra:
                requests.append(Request(item, "", common))
        return requests

    def _frameworks(self) -> dict[str, str]:
        """A release of each that the wheels require. Users have theirs, and a dry run may download one."""
        builds = [(v.framework, str((v.built_against or {}).get("version"))) for v in self._every_variant()]
        builds += ((record.name, record.version) for record in reversed(catalog.builds()))
        required = [
            requirement
            for item in self.items
            for requirement in item.requirements
            if frameworks.never_installed(requirement.name)
        ]
        found = {}
        for name in {normalize(requirement.name) for requirement in required}:
            framework = frameworks.of_distribution(name)
            versions = [version for of, version in builds if framework and of == framework.name]
            for requirement in (
                requirement for requirement in required if normalize(requirement.name) == name
            ):
                versions = list(requirement.specifier.filter(versions, prereleases=True))
            with suppress(IndexError, InvalidVersion):  # The installer is left to find one.
                found[name] = str(Version(versions[0]))
        return found

    def _every_variant(self) -> list[Variant]:
        return [variant for item in self.items for variant in self.variants.get(item.file_name, ())]

    def _own_distributions(self, environment: Environment) -> set[str]:
        """What is installed of these projects must not stand in for what is published."""
        variants = self._every_variant()
        names = {item.name for item in self.items} | {normalize(variant.project) for variant in variants}
        for package in {variant.package for variant in variants}:
            names.update(map(normalize, store.carriers(package, environment.site)))
        return names


def solve_channel(channels: Sequence[str], items: Sequence[Item], variants: Variants) -> None:
    """Raise unless each package can be installed beside the framework of its line."""
    solver = Solver(channels, fresh=True)
    for item in items:
        if item.record is None or item.record["subdir"] not in ("noarch", this_platform().conda_subdir):
            continue
        held = variants[item.file_name]
        specs = [f"{item.name} =={item.version} {item.record['build']}"]
        if len(held) == 1:
            for variant in held:
                if variant.framework and (framework := frameworks.get(variant.framework)).needs_evidence:
                    versions = f">={variant.series}" if variant.stable else f"{variant.series}.*"
                    specs.append(f"{framework.conda_packages[0]} {versions}")
        try:
            solver.solve(specs, cuda=any(variant.accelerator != "cpu" for variant in held))
        except UnsolvableError as error:
            raise TrialError(f"{item.file_name} cannot be installed: {error}") from error


def try_channel(
    channels: Sequence[str],
    items: Sequence[Item],
    variants: Variants,
    original: Environment,
    progress: Progress,
) -> None:
    """Its copy has the very builds of its Python and its frameworks. The solver adds the rest."""
    names = ["python", *(name for framework in frameworks.every() for name in framework.conda_packages)]
    installed = original.conda_packages
    held = [f"{name} =={' '.join(installed[name])}" for name in names if name in installed]
    requests = {item.name: Request(item, "", variants[item.file_name]) for item in items}
    for request in _for_its_frameworks(list(requests.values()), original):
        spec = f"{request.item.name} =={request.item.version}"
        bases = {
            normalize(variant.project) for variant in request.variants
        }  # A part does not require its base.
        progress(f"installing {spec} in a copy of {original.prefix}")
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as prefix:
            try:
                Solver(channels, fresh=True).install([spec, *bases, *held], prefix)
            except UnsolvableError as error:
                raise TrialError(f"a copy of {original.prefix} cannot install {spec}: {error}") from error
            _import(request, Environment.locate(prefix), progress)


def _for_its_frameworks(requests: Sequence[Request], environment: Environment) -> list[Request]:
    """Of a project's extras, a user takes those for the frameworks that they have."""
    target = Target(environment)
    absent = {
        framework.name
        for framework in frameworks.every()
        if framework.is_never_installed and not target.abis(framework.name)
    }
    usable = [request for request in requests if absent.isdisjoint(v.framework for v in request.variants)]
    if not usable:
        raise TrialError(
            f"nothing that was given is for {environment.prefix}, by its Python and its frameworks"
        )
    return usable


def _import(request: Request, environment: Environment, progress: Progress) -> None:
    """With an empty cache and no building, only a published variant can load."""
    target = Target(environment)
    packages = dict.fromkeys(variant.package for variant in request.variants)
    modules = list(packages) or modules_in(environment, request.item.name)
    lines = [f"import {module}" for module in modules]
    for variant in request.variants:
        if not variant.in_place and (variant.framework is None or target.abis(variant.framework)):
            loader = f"_{variant.package}_abi_pin"
            lines.append(
                f"from {loader} import runtime; runtime.load({variant.package!r}, {variant.component!r})"
            )
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as empty:
        variables: dict[str, str | None] = {
            name: None for name in os.environ if not name.startswith(_FOR_IMPORTS)
        }
        variables |= {"HOME": empty, "ABI_PIN_HOME": empty, "ABI_PIN_NO_BUILD": "1"}
        code = "\n".join(dict.fromkeys(lines))
        run = run_snippet(code, environment, "", cwd=empty, variables=variables, progress=progress)
    if run.failure:
        raise TrialError(f"{request.text} was installed in a copy, and its import failed: {run.failure}")
    folders = re.findall(rf"{re.escape(store.SUFFIX)}/[^/\n]+/([^/\n]+)/", "\n".join(run.mapped))
    loaded = f", with {', '.join(sorted(set(folders)))}" if folders else ""
    progress(f"{request.text} installs and imports{loaded}")


@contextmanager
def _empty(like: Environment) -> Iterator[Environment]:
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as prefix:
        yield create_environment(prefix, like.python)
