"""Recording a build that is not installed: from a wheel, a conda package, an index or a channel."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.binaries.package import CONDA_SUFFIXES
from abi_pin.core import frameworks
from abi_pin.core.environment import header_values, normalize
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.files import list_folder
from abi_pin.core.platform import CONDA_SUBDIRS, WINDOWS, Platform
from abi_pin.database.snapshot import Snapshot
from abi_pin.database.unpacking import Prefix, artifact_at
from abi_pin.formats.matchspec import MatchSpec
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.requirements import marker_holds
from abi_pin.formats.wheel_tags import fits_architecture
from abi_pin.indexes import downloads, listing
from abi_pin.indexes.addresses import local_path, printable, split_login
from abi_pin.indexes.channels import Channels
from abi_pin.indexes.conda_files import CondaFile
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.usable import yank_refusal

# The wheels of the CUDA runtime, and the one that only lists them. Other requirements hold no library
# that a framework links against.


class WheelRecorder:
    """`python` is the version whose wheel is preferred, such as "3.11".

    Each file is downloaded whole, since a record names its hash, and is then deleted.
    `pinned` names the files to take where a requirement admits several.
    """

    def __init__(
        self,
        index: Index,
        python: str,
        machine: Platform,
        *,
        companions: bool = True,
        pinned: Collection[str] = (),
    ) -> None:
        self._index, self._python, self._architecture = index, python, machine.architecture
        self._companions, self._pinned = companions, pinned

    def wheels(self, name: str, specifier: SpecifierSet) -> list[IndexFile]:
        """The wheels that `specifier` admits, the best first. None is run, so any Python or glibc will do."""
        files = []
        for file in self._index.files(name):
            fits = any(fits_architecture(tag, self._architecture) for tag in file.tags)
            if fits and not yank_refusal(file, specifier):
                files.append(file)
        admitted = set(specifier.filter({file.version for file in files}))
        spelt = {clause.version for clause in specifier}
        own = "cp" + self._python.replace(".", "")

        def rank(file: IndexFile) -> tuple[object, ...]:
            # "==2.7.1" also admits "2.7.1+cpu", which sorts higher and is another build.
            first = file.filename in self._pinned, str(file.version) in spelt, file.version
            is_own = any(tag.abi == own or tag.abi == "none" for tag in file.tags)
            return *first, is_own, any(tag.platform != "any" for tag in file.tags), file.filename

        return sorted((file for file in files if file.version in admitted), key=rank, reverse=True)

    def from_requirement(self, text: str) -> Snapshot:
        requirement = parse_requirement(text)
        if requirement.url or frameworks.of_distribution(requirement.name) is None:
            raise InputError(
                f"{printable(text)} is neither an existing path nor a requirement on a framework"
            )
        if not (found := self.wheels(requirement.name, requirement.specifier)):
            raise AbiPinError(f"no {self._architecture} wheel of {text} is in {self._places}")
        return self.from_file(found[0])

    def from_path(self, path: str) -> Snapshot:
        if (file := listing.from_path(path)) is None:
            raise InputError(f"{path} is not named as a wheel must be")
        return self.from_file(file)

    def from_url(self, url: str) -> Snapshot:
        """The index must have been given `url` among its places, which is how it learns the login."""
        if (file := listing.from_url(split_login(url)[0])) is None:
            raise InputError(f"{printable(url)} is not named as a wheel must be")
        return self.from_file(file)

    def from_file(self, file: IndexFile) -> Snapshot:
        python = self._python
        for tag in file.tags:
            if named := re.fullmatch(r"cp3(\d+)[mt]?", tag.abi):
                python = f"3.{named[1]}"
            for architecture in (*CONDA_SUBDIRS, WINDOWS):
                if architecture in tag.platform:
                    self._architecture = architecture
        with tempfile.TemporaryDirectory(prefix="abi-pin-", ignore_cleanup_errors=True) as folder:
            prefix = Prefix(folder, Platform(self._architecture, None, python))
            waiting = list(self._runtime_requirements(self._unpack(file, prefix), (), python))
            metadata: dict[str, str] = {}
            followed: set[str] = set()
            # Breadth first, so that the framework's own pins decide.
            for requirement in waiting:
                name = normalize(requirement.name)
                if name not in metadata:
                    metadata[name] = self._unpack(self._companion(requirement, file), prefix)
                if (key := f"{name}{sorted(requirement.extras)}") not in followed:
                    followed.add(key)
                    waiting += self._runtime_requirements(metadata[name], requirement.extras, python)
            return prefix.capture()

    def _unpack(self, file: IndexFile, prefix: Prefix) -> str:
        self._index.progress(f"Reading {file.filename}")
        with self._index.borrowed(file) as path, open(path, "rb") as stream:
            return prefix.add_wheel(stream, artifact_at(path))

    def _runtime_requirements(
        self, metadata: str, extras: Iterable[str], python: str
    ) -> Iterator[Requirement]:
        if not self._companions:
            return
        target = {
            "python_version": python,
            "python_full_version": f"{python}.0",
            **Platform(self._architecture, None).markers,
        }
        for line in header_values(metadata, "Requires-Dist"):
            if is_nvidias(normalize(line)):
                requirement = parse_requirement(line)
                if marker_holds(requirement, target, extras):
                    yield requirement

    def _companion(self, requirement: Requirement, framework: IndexFile) -> IndexFile:
        if not (found := self.wheels(requirement.name, requirement.specifier)):
            raise AbiPinError(
                f"{framework.filename} needs {requirement.name}{requirement.specifier}, which is not in "
                f"{self._places}; with --no-deps the record is made without its CUDA libraries"
            )
        return found[0]

    @property
    def _places(self) -> str:
        return ", ".join(self._index.places) or "any place, since none is given"


class CondaRecorder:
    """A framework is split over several conda packages. The rest come from beside the first, or a channel."""

    def __init__(self, channels: Channels, python: str, machine: Platform, *, keep: bool = True) -> None:
        self._channels, self._python, self._machine, self._keep = channels, python, machine, keep

    def packages(self, spec: str) -> list[CondaFile]:
        """The best first: the newest version, for the preferred Python, and for the CPU."""
        found = self._channels.files(spec, self._machine)
        versions = list(dict.fromkeys(file.version for file in found))
        own = "py" + self._python.replace(".", "")
        return sorted(
            found, key=lambda f: (versions.index(f.version), own not in f.build, "cpu" not in f.build)
        )

    def from_requirement(self, spec: str) -> Snapshot:
        if not (found := self.packages(spec)):
            raise AbiPinError(f"no {self._machine.architecture} package in the channels matches {spec}")
        return self.from_package(found[0])

    def from_package(self, package: str | CondaFile, siblings: Sequence[str | CondaFile] = ()) -> Snapshot:
        filename = package if isinstance(package, str) else package.filename
        named = re.search(r"py3(\d+)", os.path.basename(filename))
        with tempfile.TemporaryDirectory(prefix="abi-pin-", ignore_cleanup_errors=True) as folder:
            prefix = Prefix(folder, self._machine._replace(python=f"3.{named[1]}" if named else self._python))
            waiting, taken = [package], set()
            for file in waiting:
                with self._fetched(file) as path:
                    self._channels.progress(f"Reading {os.path.basename(path)}")
                    index = prefix.add_conda_package(path)
                taken.add(index["name"])
                specs = [MatchSpec.parse(text) for text in index.get("depends") or ()]
                for name in dict.fromkeys(spec.name for spec in specs):
                    if name in _family(index["name"]) - taken:
                        taken.add(name)
                        own = [spec for spec in specs if spec.name == name]
                        waiting.append(self._part(own, siblings, filename, index.get("build_number")))
            return prefix.capture()

    def from_path(self, path: str) -> Snapshot:
        folder = os.path.dirname(os.path.abspath(path))
        return self.from_package(path, [os.path.join(folder, name) for name in list_folder(folder)])

    def _part(
        self, specs: Sequence[MatchSpec], siblings: Sequence[str | CondaFile], needed_by: str, number: object
    ) -> str | CondaFile:
        """`specs` may admit every flavour. The parts that were built together share a build number."""

        def fits(version: str, build: str) -> bool:
            return all(spec.matches(version, build) for spec in specs)

        spec = specs[0]
        beside = []
        for path in siblings:
            name, version, build = _named(path if isinstance(path, str) else path.filename)
            if name == spec.name and fits(version, build):
                beside.append((build.endswith(f"_{number}"), path))
        if beside:
            return max(beside, key=lambda pair: (pair[0], str(pair[1])))[1]
        found = [file for file in self.packages(spec.text) if fits(file.version, file.build)]
        if not found:
            raise AbiPinError(
                f"{needed_by} needs {spec.text}, which is neither beside it nor in the channels"
            )
        return min(found, key=lambda file: file.build_number != number)

    @contextmanager
    def _fetched(self, package: str | CondaFile) -> Iterator[str]:
        if isinstance(package, str):
            yield package
        elif self._keep or local_path(package.url):
            yield self._channels.download(package)
        else:
            with tempfile.TemporaryDirectory(prefix="abi-pin-") as folder:
                path = os.path.join(folder, package.filename)
                yield downloads.download_to(self._channels.transport(), package.url, path, package.hashes)


def _named(path: str) -> list[str]:
    """The name, version and build in a conda package's file name. All are empty for any other file."""
    for suffix in CONDA_SUFFIXES:
        parts = os.path.basename(path).removesuffix(suffix).rsplit("-", 2)
        if path.endswith(suffix) and len(parts) == 3:
            return parts
    return ["", "", ""]


def _family(package: str) -> set[str]:
    """The conda packages of the framework that `package` is a part of."""
    for framework in frameworks.every():
        if package in framework.conda_packages:
            return {*framework.conda_packages, *(name for name, _ in framework.unbundled)}
    return set()


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise InputError(f"{printable(text)} is neither an existing path nor a requirement") from error
