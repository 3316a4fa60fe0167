"""The packages of a lock, read as far as judging them takes, and the target that they would make."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import Distribution, Environment, normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.link import Process
from abi_pin.database import catalog
from abi_pin.database.matching import record_for
from abi_pin.database.record import Record
from abi_pin.formats.locks.locked import Locked
from abi_pin.formats.package import Package
from abi_pin.formats.requirements import applicable, is_exact
from abi_pin.indexes import parallel
from abi_pin.indexes.index import IndexFile
from abi_pin.locks.wheels import Wheels
from abi_pin.resolve.builds import Build, StackTarget
from abi_pin.verdicts.described import emptied


class Entry(NamedTuple):
    locked: Locked
    file: IndexFile | None
    """None where it has none for the machine, or comes from its sources."""
    requires: tuple[str, ...] = ()
    package: Package | None = None
    """Its wheel. None for a framework and its parts, which the framework's record stands for."""
    is_judged: bool = False
    is_skipped: bool = False


class Contents(NamedTuple):
    entries: dict[str, Entry]
    builds: dict[str, Build]
    """By framework."""
    parts: dict[str, set[str]]
    """By framework, the packages that it brings."""

    @classmethod
    def read(
        cls, packages: Sequence[Locked], wheels: Wheels, against: Build | None, skipped: Collection[str]
    ) -> Contents:
        """`against` takes the place of the lock's own build of that framework."""
        contents = cls(
            {
                each.name: Entry(each, wheels.chosen(each), is_skipped=each.name in skipped)
                for each in packages
            },
            {},
            {},
        )
        for name, entry in contents.entries.items():
            framework = frameworks.never_installed(name)
            if framework and entry.file and entry.file.is_wheel:
                contents.entries[name] = entry._replace(
                    requires=wheels.requirements(entry.locked, entry.file)
                )
                contents._add_build(framework, name, wheels, against)
        if against:
            contents = contents.with_build(against)
        brought = {name for names in contents.parts.values() for name in names}

        def read(name: str) -> None:
            contents.entries[name] = _opened(contents.entries[name], wheels)

        parallel.each(read, [name for name in contents.entries if name not in brought])
        return contents

    def with_build(self, build: Build) -> Contents:
        """In place of its own build of that framework, and of all that came with that."""
        name = build.framework.name
        entries = {key: each for key, each in self.entries.items() if key not in self.parts.get(name, ())}
        entries[build.name] = Entry(Locked(build.name, build.version, ()), None)
        parts = {build.name, *companions_of(build.record)}
        return Contents(entries, {**self.builds, name: build}, {**self.parts, name: parts})

    def with_entry(self, entry: Entry) -> Contents:
        return self._replace(entries={**self.entries, entry.locked.name: entry})

    def _add_build(self, framework: Framework, name: str, wheels: Wheels, against: Build | None) -> None:
        """A framework may come as a wheel that only requires another, which has its libraries."""
        entry = self.entries[name]
        assert entry.file is not None
        required = applicable(entry.requires, wheels.environment)
        parts = self.parts.setdefault(framework.name, set())
        parts |= {name, *(normalize(each.name) for each in required if _is_pin(each.specifier))}
        inner = (normalize(each.name) for each in required)
        if any(framework.owns_distribution(each) and each in self.entries for each in inner):
            return
        if against and against.framework is framework:
            return
        record = _record(framework, entry, self.entries.values(), wheels) if framework.is_recordable else None
        self.builds[framework.name] = Build(framework, name, str(entry.file.version), record, entry.file)
        parts |= companions_of(record).keys()


class LockedTarget(StackTarget):
    """An environment that has these packages and no other."""

    knows_system = False

    def __init__(self, contents: Contents, like: Environment) -> None:
        environment = emptied(like)
        environment.distributions = _distributions(contents, environment)
        super().__init__(environment, contents.builds.values())
        packages = (entry.package for entry in contents.entries.values() if entry.package)
        self._overlay = {
            binary.location(environment): binary.open for each in packages for binary in each.binaries
        }
        self._with_packages: dict[Process, Process] = {}

    def process(self, imported: Iterable[str] = ()) -> Process:
        bare = super().process(imported)
        if bare not in self._with_packages:
            self._with_packages[bare] = bare.copy(bare.files.with_overlay(self._overlay))
        return self._with_packages[bare]


class LockedDistribution(Distribution):
    """One that is not on the disk."""

    def __init__(self, site: str, name: str, version: str, requires: Sequence[str], files: list[str]) -> None:
        self.site, self.name, self.version = site, name, version
        self.info = os.path.join(site, f"{name}-{version}.dist-info")
        self.metadata = "".join(f"Requires-Dist: {line}\n" for line in requires)
        self.files = files


def companions_of(record: Record | None) -> dict[str, str]:
    """The version of each of NVIDIA's wheels that was recorded with it, by its name."""
    filenames = (each["filename"] for each in record.contents["companions"]) if record else ()
    return {normalize(name.split("-")[0]): name.split("-")[1] for name in filenames if name.endswith(".whl")}


def known_record(framework: Framework, wheel: IndexFile, environment: Environment) -> Record | None:
    known = catalog.builds(framework.name, environment.machine.architecture)
    return record_for(wheel, [each for each in known if each.origin == "pip"], borrows=False)


def _is_pin(specifier: SpecifierSet) -> bool:
    """To one release, or as in `~=3.9.0` to its patches."""
    return is_exact(specifier) or any(
        each.operator == "~=" and each.version.count(".") > 1 for each in specifier
    )


def _opened(entry: Entry, wheels: Wheels) -> Entry:
    locked, file = entry.locked, entry.file
    if file is None or not file.is_wheel:
        requires = locked.dependencies
        if requires is None:
            requires = wheels.requirements(locked, file) if file else ()
        return entry._replace(requires=requires)
    is_only_a_supplier = entry.is_skipped or _is_a_toolkits(file)
    if file.is_pure or is_only_a_supplier:
        package = wheels.outline(locked, file)
        if is_only_a_supplier or not package.binaries:
            return entry._replace(
                requires=package.requires, package=package, is_judged=not is_only_a_supplier
            )
    package = wheels.whole(locked, file)
    return Entry(locked, file, package.requires, package, is_judged=True)


def _is_a_toolkits(file: IndexFile) -> bool:
    """NVIDIA's libraries take gigabytes, and matter only to what needs them."""
    return (
        file.name.startswith("nvidia-") and not file.is_pure and all(tag.abi == "none" for tag in file.tags)
    )


def _record(framework: Framework, entry: Entry, others: Iterable[Entry], wheels: Wheels) -> Record:
    """One that is not known is made now, with the lock's own NVIDIA wheels."""
    assert entry.file is not None
    environment = wheels.environment
    if record := known_record(framework, entry.file, environment):
        return record
    from abi_pin.database.fetching import WheelRecorder, is_runtime_wheel

    locked = [
        wheels.located(each.locked, each.file)
        for each in others
        if each.file and is_runtime_wheel(each.locked.name)
    ]
    index = wheels.index_for(entry.locked, *locked)
    recorder = WheelRecorder(
        index,
        minor_series(environment.python_version),
        environment.machine,
        pinned=[each.filename for each in locked],
    )
    index.progress(f"Recording {entry.locked.title}, of which no record is known")
    return catalog.add([recorder.from_file(wheels.located(entry.locked, entry.file))])[0][0]


def _distributions(contents: Contents, environment: Environment) -> dict[str, Distribution]:
    recorded: Mapping[str, list[str]] = {
        name: [path for path in build.record.files if not path.startswith(f"{build.framework.module}/")]
        for build in contents.builds.values()
        if build.record
        for name in companions_of(build.record)
    }
    found: dict[str, Distribution] = {}
    for name, entry in contents.entries.items():
        if entry.package:
            files = [binary.location(environment) for binary in entry.package.binaries]
        else:
            files = recorded.get(name, [])
        found[name] = LockedDistribution(
            environment.site, name, entry.locked.version or "0", entry.requires, files
        )
    return found
