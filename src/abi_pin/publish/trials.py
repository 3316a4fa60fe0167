"""Installing from a published place as its users will: a dry run, or for real in a copy of an environment."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from abi_pin.building.smoke import run_snippet
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants import store
from abi_pin.core.variants.manifest import Variant
from abi_pin.database import catalog
from abi_pin.formats.wheel_tags import admits_python, tag_rank
from abi_pin.indexes.addresses import printable
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.index import Index
from abi_pin.indexes.installer import Installer, create_environment
from abi_pin.indexes.places import Places
from abi_pin.indexes.usable import usable_files
from abi_pin.publish import serving
from abi_pin.publish.environment_copy import as_if_installed, link_the_rest
from abi_pin.publish.items import Item, Role, role_of
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.release.conda.solving import Solver, UnsolvableError
from abi_pin.resolve.import_test import Importer

Variants = Mapping[str, Sequence[Variant]]
"""By the file's name."""


class TrialError(AbiPinError):
    """What a user would meet."""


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
    items: Sequence[Item]
    variants: Variants
    progress: Progress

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
        others = {name: each.version for name, each in original.distributions.items() if name not in ours}
        held = [f"{name}=={version}" for name, version in others.items() if frameworks.never_installed(name)]
        for request in _for_its_frameworks(requests, original):
            with _empty(original) as copy:
                with as_if_installed(copy, others):
                    self._install(request, copy, original, constraints=held)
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
    ) -> None:
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        variables = dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, (direct, serving.HOST))))
        if not dry_run:
            variables |= {"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}
        with serving.served(self.place.store) as address:
            url = f"{address}/{self.place.root}"
            places = Places(extra_index_urls=[url])
            if settings_of(owner).no_index:
                page = "index.html" if self.place.store.serves_folders else ""
                places = Places(find_links=[f"{url}{name}/{page}" for name in self.place.projects()])
            held = {
                name: f"{address}/{quote(key)}" for name, key in self._with_namesakes(request.item, owner)
            }
            # pip 23.2 cannot meet a request for an extra with a constraint that is an address.
            own = held.pop(request.item.name, None)
            wanted = f"{request.name} @ {own}" if own else request.text
            constraints = [*constraints, *(f"{name} @ {file}" for name, file in held.items())]
            installer = Installer(environment, places, self.progress, on_behalf_of=owner, variables=variables)
            try:
                installer.install([wanted], constraints=constraints, dry_run=dry_run)
            except ExternalError as error:
                where = "a clean environment" if dry_run else f"a copy of {owner.prefix}"
                raise TrialError(f"{where} cannot install {request.text}: {error}") from error

    def _with_namesakes(self, item: Item, owner: Environment) -> Iterator[tuple[str, str]]:
        """Each name for which pip might take, and so run, another index's file, with the key of ours."""
        others, release = Index.from_settings(environment=owner), item.file.version.base_version
        for name in self.place.projects():
            if name != item.name and not name.startswith(f"{item.name}-"):
                continue
            files = [each for each in self.place.files(name) if each.version.base_version == release]
            if name == item.name:
                files = [each for each in files if each.version == item.file.version]
            usable = usable_files(files, owner, SpecifierSet(f"=={item.version}"))
            if (ours := next(iter(usable.wheels or usable.sdists), None)) is None:
                continue
            hashes = {each.sha256 for each in files}
            rivals = (each for each in others.offered(name) if each.sha256 not in hashes)
            if rival := next((each for each in rivals if each.version >= Version(release)), None):
                self.progress(
                    f"warning: another {rival.filename} is at {printable(rival.page)}. "
                    "With --extra-index-url, pip may take that in place of yours"
                )
                yield name, ours.url

    def _requests(self, environment: Environment) -> list[Request]:
        """The newest of each name, with each extra that brings variants. Its other wheels come with it."""
        wheels = [each for each in self.items if each.kind == "wheel" and each.name != "abi-pin"]
        fitting = [each for each in wheels if self._is_for(each, environment)]
        newest = {each.name: each for each in sorted(fitting, key=lambda each: each.file.version)}
        if untried := sorted({each.name for each in wheels} - newest.keys()):
            self.progress(
                f"note: no install is tried of {', '.join(untried)}, for another Python or platform"
            )
        carriers = {n: each for n, each in newest.items() if role_of(each, self.variants) is not Role.BASE}
        owners = {
            name: normalize(self.variants[each.file_name][0].project) for name, each in carriers.items()
        }
        requests = []
        for name, item in newest.items():
            own = self.variants[item.file_name]
            extras = [
                each for each in item.header("Provides-Extra") if f"{name}-{normalize(each)}" in carriers
            ]
            for extra in extras:
                brought = self.variants[carriers[f"{name}-{normalize(extra)}"].file_name]
                requests.append(Request(item, extra, [*own, *brought]))
            if not extras and owners.get(name) not in newest:
                requests.append(Request(item, "", own))
        return requests

    def _is_for(self, item: Item, environment: Environment) -> bool:
        """A base wheel may be for every Python, and require variants that were built for some."""
        if not admits_python(next(iter(item.header("Requires-Python")), None), environment.python_version):
            return False
        needed = (normalize(each.name) for each in item.requirements if each.marker is None)
        own = (self.place.files(name) for name in needed if name.startswith(f"{item.name}-"))
        for files in ([item.file], *own):
            if files and all(tag_rank(file.tags, environment) is None for file in files):
                return False
        return True

    def _frameworks(self) -> dict[str, str]:
        """A release of each that the wheels require. Users have theirs, and a dry run may download one."""
        builds = [(v.framework, str((v.built_against or {}).get("version"))) for v in self._every_variant()]
        builds += ((record.name, record.version) for record in reversed(catalog.builds()))
        required = [
            each for item in self.items for each in item.requirements if frameworks.never_installed(each.name)
        ]
        found = {}
        for name in {normalize(each.name) for each in required}:
            framework = frameworks.of_distribution(name)
            versions = [version for of, version in builds if framework and of == framework.name]
            for requirement in (each for each in required if normalize(each.name) == name):
                versions = list(requirement.specifier.filter(versions, prereleases=True))
            with suppress(IndexError, InvalidVersion):  # The installer is left to find one.
                found[name] = str(Version(versions[0]))
        return found

    def _every_variant(self) -> list[Variant]:
        return [variant for item in self.items for variant in self.variants.get(item.file_name, ())]

    def _own_distributions(self, environment: Environment) -> set[str]:
        """What is installed of these projects must not stand in for what is published."""
        variants = self._every_variant()
        names = {each.name for each in self.items} | {normalize(each.project) for each in variants}
        for package in {each.package for each in variants}:
            names.update(map(normalize, store.carriers(package, environment.site)))
        return names


def try_channel(
    channels: Sequence[str],
    items: Sequence[Item],
    variants: Variants,
    original: Environment,
    progress: Progress,
) -> None:
    """Its copy has the very builds of its Python and its frameworks. The solver adds the rest."""
    names = ["python", *(name for each in frameworks.every() for name in each.conda_packages)]
    installed = original.conda_packages
    held = [f"{name} =={' '.join(installed[name])}" for name in names if name in installed]
    requests = {}
    for item in items:
        own = variants[item.file_name]
        if item.name != "abi-pin":
            requests[item.name] = Request(item, "", own)
    for request in _for_its_frameworks(list(requests.values()), original):
        spec = f"{request.item.name} =={request.item.version}"
        bases = {normalize(each.project) for each in request.variants}  # A part does not require its base.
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
        each.name for each in frameworks.every() if each.is_never_installed and not target.abis(each.name)
    }
    usable = [each for each in requests if absent.isdisjoint(v.framework for v in each.variants)]
    if not usable:
        raise TrialError(
            f"nothing that was given is for {environment.prefix}, by its Python and its frameworks"
        )
    return usable


def _import(request: Request, environment: Environment, progress: Progress) -> None:
    """With an empty cache and no building, only a published variant can load."""
    target = Target(environment)
    packages = dict.fromkeys(each.package for each in request.variants)
    modules = list(packages) or Importer(environment, 0, progress).modules(request.item.name)
    lines = [f"import {module}" for module in modules]
    for each in request.variants:
        if each.framework is None or target.abis(each.framework):
            loader = f"_{each.package}_abi_pin"
            loader = loader if environment.find_package(loader) else "abi_pin"
            lines.append(f"from {loader} import runtime; runtime.load({each.package!r}, {each.component!r})")
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as empty:
        variables = {"ABI_PIN_HOME": empty, "ABI_PIN_NO_BUILD": "1", "ABI_PIN_VARIANT": "", "PYTHONPATH": ""}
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
