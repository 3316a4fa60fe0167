"""Reading the wheels of members that are not installed: by their records, where there are any."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from abi_pin.binaries.package import Package, header
from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, header_values
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.database import needs_store
from abi_pin.examine import wheel_records
from abi_pin.formats.needs_record import RecordedPackage
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.requirements import required_name
from abi_pin.indexes import answers, downloads, listing, parallel
from abi_pin.indexes.addresses import local_path, printable
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.places import identity, routed
from abi_pin.indexes.usable import usable_files
from abi_pin.model.member import Member

if TYPE_CHECKING:
    from abi_pin.database.record import Record
    from abi_pin.formats.locks.locked import Locked

_STALE = "The indexes cannot be reached, and would give what they gave when they were last asked."


class Wheels:
    """A `Reader`. A file that its lock gives no address has an empty `url`, until `located` finds it."""

    def __init__(self, index: Index, environment: Environment, cleanup: ExitStack, *, keep: bool) -> None:
        """Without `keep`, nothing will be installed, so a wheel is deleted once it has its record."""
        self.index, self.environment = index, environment
        self.cleanup, self._keep = cleanup, keep
        self._opened: dict[tuple[IndexFile, bool], Package] = {}
        self._required: dict[IndexFile, tuple[str, ...]] = {}
        self.assumptions: tuple[str, ...] = ()

    def requires(self, member: Member) -> tuple[str, ...]:
        locked, file = member.locked, member.file
        if locked and locked.dependencies is not None and not (file and file.is_wheel):
            return locked.dependencies
        if file and file not in self._required:
            lines = self._read_requirements(member, file)
            for _, _, added, dropped in self.index.settings.policy.rewrites_of(member.name, member.version):
                kept = (line for line in lines if dropped is not None and required_name(line) not in dropped)
                lines = (*kept, *added)
            self._required[file] = lines
        return self._required[file] if file else ()

    def outline(self, member: Member) -> Package | None:
        file = member.file
        if file is None or not file.is_wheel:
            return None
        if (file, True) in self._opened:
            return self._opened[file, True]
        if (file, False) not in self._opened:
            whole = cache(partial(self._whole, member, file))
            found: Package | None = wheel_records.recorded_outline(file.sha256, file.filename, whole)
            if found is None and member.locked and file.sha256 and not file.path:
                stored = self._unchecked(wheel_records.read_outline, member, file)
                found = RecordedPackage(stored, file.filename, whole)
            elif found is None:
                found = wheel_records.open_outline(self.located(member), self.index, self.environment)
            self._opened[file, False] = self.cleanup.enter_context(found)
        return self._opened[file, False]

    def needs(self, member: Member) -> Package | None:
        file = member.file
        if file is None or not file.is_wheel:
            return None
        is_outline_enough = file.is_pure and not (self._keep or member.may_be_placeholder)
        if is_outline_enough and (outline := self.outline(member)) and not outline.binaries:
            return outline
        return self._whole(member, file)

    def fetch(self, members: Iterable[Member]) -> None:
        """Get all of these at once, so that `needs` need not wait for each."""
        if self._keep:
            wheels = [member.file for member in members if member.file and member.file.is_wheel]
            self.index.download_all([wheel for wheel in wheels if not self.is_at_hand(wheel)])
            return
        members = list(members)
        files = (member.file for member in members if member.file and not _is_only_described(member))
        sizes = {file.filename: file.size for file in files if wheel_records.will_be_downloaded(file)}
        with self.index.tally.batch(sizes):
            parallel.each(self._open_or_describe, members)
        if sizes:
            parallel.return_memory()

    def is_at_hand(self, wheel: IndexFile) -> bool:
        sha256 = None if wheel.path else wheel_records.sha256_of(wheel, self.index)
        return bool(wheel.path or wheel_records.recorded(sha256, wheel.filename))

    def has_sources_for_frameworks(self, member: Member) -> bool:
        """Whether an sdist holds CUDA code, or includes a framework's headers."""
        from abi_pin.building.source_survey import survey_of

        def ask() -> bool:
            survey = survey_of(self.index.download(self.located(member)))
            return survey.has_kernels or bool(survey.framework_sources)

        return self.fact_of(member, ask)

    def fact_of(self, member: Member, ask: Callable[[], bool]) -> bool:
        """Return what `ask` says of a member's file. The answer is kept for good if the file has a hash."""
        assert member.file is not None
        seconds = float("inf") if member.file.hashes else 0
        question = ask.__qualname__, member.file.filename, member.file.hashes
        return bool(self.remembered(question, ask, bool, seconds))

    def remembered(
        self,
        question: object,
        ask: Callable[[], Any],
        shape: Any,
        seconds: float,
        holds: Callable[[Any], bool] = lambda _: True,
    ) -> Any:
        return answers.remembered(question, ask, shape, seconds, self._on_stale, holds)

    def chosen(self, package: Locked) -> IndexFile | None:
        """Return the best wheel for the platform, else the sdist."""
        files = []
        is_proxied = package.index_url and routed(package.index_url, self.index.settings) != package.index_url
        for locked in package.files or ():
            if file := listing.from_name(locked.filename, "" if is_proxied else locked.url or ""):
                files.append(file._replace(hashes=locked.hashes))
        wheels, sdists, _ = usable_files(files, self.environment.platform)
        return next(iter(wheels or sdists), None)

    def index_for(self, package: Locked) -> Index:
        """Return the place that it is locked from."""
        self.index.places_for(package.name)  # That gives the connection the logins of the configured places.
        if package.index_url is None:
            return self.index
        if is_flat(package.index_url, package.name):
            return self.index.at(find_links=[package.index_url])
        return self.index.at([package.index_url])

    def located(self, member: Member) -> IndexFile:
        file = member.file
        assert file is not None
        index = self.index_for(member.locked) if member.locked else self.index
        if file.url:
            return file
        release = index.releases(member.name, is_needed=True).get(file.version)
        if release:
            for listed in release.files:
                if listed.filename != file.filename:
                    continue
                if file.sha256 and listed.sha256 not in (None, file.sha256):
                    raise InputError(
                        f"the lock has another sha256 for {file.filename} than {printable(listed.page)} has"
                    )
                return listed._replace(hashes=file.hashes or listed.hashes)
        places = ", ".join(index.places_for(member.name)) or "any place, since none is given"
        raise ExternalError(f"{file.filename} is not in {places}")

    def record(self, build: Member, others: Sequence[Member]) -> Record:
        """Return that of a locked framework. An unknown one is made now, with the lock's NVIDIA wheels."""
        from abi_pin.database import catalog
        from abi_pin.database.matching import record_for

        framework, platform = frameworks.of_distribution(build.name), self.environment.platform
        assert framework is not None and build.file is not None
        known = [
            recorded
            for recorded in catalog.builds(framework.name, platform.architecture)
            if recorded.origin == "pip"
        ]
        if record := record_for(build.file, known, borrows=False):
            return record
        from abi_pin.database.fetching import WheelRecorder

        parts = [self.located(member) for member in others if member.file and is_nvidias(member.name)]
        wheel = self.located(build)
        links = [
            part.url + "".join(f"#{name}={digest}" for name, digest in part.hashes[:1]) for part in parts
        ]
        index = self.index.at(find_links=links) if links or not build.locked else self.index_for(build.locked)
        recorder = WheelRecorder(
            index, minor_series(platform.python), platform, pinned=[part.filename for part in parts]
        )
        index.progress(f"Recording {build.title}, of which no record is known")
        return catalog.add([recorder.from_file(wheel)])[0][0]

    def _open_or_describe(self, member: Member) -> None:
        if _is_only_described(member):
            self.outline(member)
        elif not frameworks.never_installed(member.name):
            self.needs(member)
        self.requires(member)

    def _read_requirements(self, member: Member, file: IndexFile) -> tuple[str, ...]:
        if member.locked is None:
            return requirements_of(file, self.index)[0]
        if package := self._opened.get((file, True)) or self._opened.get((file, False)):
            return package.requires
        if (known := wheel_records.recorded_requirements(file)) is not None:
            return known
        return tuple(self._unchecked(wheel_records.read_requirements, member, file)["requires"])

    def _whole(self, member: Member, file: IndexFile) -> Package:
        if (file, True) not in self._opened:
            found = None if file.path else wheel_records.recorded(file.sha256, file.filename)
            if found is None or found.may_mislead:
                found = answers.renewed(found, partial(self._open_wheel, member), self._on_stale)
            self._opened[file, True] = self.cleanup.enter_context(found)
        return self._opened[file, True]

    def _open_wheel(self, member: Member) -> Package:
        if self._keep:  # With the bar, and within the limit.
            self.fetch([member])
        return wheel_records.open_wheel(self.located(member), self.index, self.environment, keep=self._keep)

    def _unchecked(
        self, read: Callable[[IndexFile, Index, str], dict[str, Any]], member: Member, file: IndexFile
    ) -> Any:
        """What is read of part of a file serves for a day, and only for the place that it came from."""
        if file.sha256 is None:
            return read(self.located(member), self.index, "")
        address = (member.locked and member.locked.index_url) or file.url
        alias = needs_store.alias(
            read.__name__, identity(address) if address else self.index.places, file.sha256
        )
        old = needs_store.find(alias)
        if old and 0 <= needs_store.age(alias) < downloads.DAY:
            return old
        return answers.renewed(old, lambda: read(self.located(member), self.index, alias), self._on_stale)

    def _on_stale(self) -> None:
        self.assumptions = (_STALE,)


def requirements_of(file: IndexFile, index: Index) -> tuple[tuple[str, ...], str | None]:
    """Return its `Requires-Dist` lines, and its `Requires-Python`."""
    if shipped := wheel_records.shipped_metadata(file):
        return tuple(shipped["requires"]), shipped["requires_python"]
    metadata = index.metadata(file)
    return tuple(header_values(metadata, "Requires-Dist")), header(metadata, "Requires-Python")


def _is_only_described(member: Member) -> bool:
    return member.is_skipped or is_nvidias(member.name)


def is_flat(index: str, name: str) -> bool:
    """uv writes a folder of wheels as it does an index."""
    path = local_path(index)
    return path is not None and not os.path.isdir(os.path.join(path, name))
