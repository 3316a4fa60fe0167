"""The candidates of a framework that is to be chosen. Records say what each is, so none is downloaded."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import tools
from abi_pin.core.commands import Commands
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.database import catalog
from abi_pin.database.errors import DatabaseError
from abi_pin.database.matching import is_special, record_for, record_for_conda
from abi_pin.database.record import Record
from abi_pin.examine.judge import claims, gpu_fit
from abi_pin.formats.matchspec import nearest_version
from abi_pin.indexes.conda_files import CondaFile
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.policy import Prereleases
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.model.goal import Prefer, Request
from abi_pin.model.member import Member, State
from abi_pin.solve.lessons import Rank, excluded, title_of
from abi_pin.solve.listing import Listing

_MOST_RECORDED = 2
"""In one solve, from servers."""


class FrameworkBuilds:
    def __init__(self, listing: Listing, framework: Framework) -> None:
        self._listing, self._search, self.framework = listing, listing.search, framework
        self._platform = listing.search.world.platform
        self._present = listing.search.world.members.get(listing.name)
        self._known: dict[IndexFile | CondaFile | None, Record | None] = {}
        self._recorded = 0
        self.refused: dict[Member, Finding] = {}
        self._is_upgrade = listing.search.goal.prefer is Prefer.NEWEST

    def matching(self, specifier: SpecifierSet) -> Iterator[Member]:
        """Yield those that would run on the platform, or may, the best first. No metadata is read."""
        # Where the user allows only builds for the CPU, that is what they want.
        wants_gpu = bool(self._platform.gpus) and not all(map(self._is_for_cpu, self._allowed(specifier)))
        for build in self._allowed(specifier):
            refusal = self._search.lessons.out.get(build) or self._misfit(build)
            if wants_gpu and self._is_for_cpu(build):
                refusal = Finding.error(Kind.GPU_ARCH, "it is a build for the CPU", facts=Fact.UNEXAMINED)
            elif refusal is None and self.lacks_record(build) and not self._may_record(build, specifier):
                wanted = build.conda.address if build.conda else f"{build.name}=={build.version}"
                add = Commands(self._search.world.environment).abi_pin("db", "add", wanted)
                refusal = excluded(
                    f"it has no record, which `{add}` makes", Fact.UNEXAMINED | Fact.UNRECORDED
                )
            if refusal:
                self._listing.reject(title_of(build), refusal)
                self.refused[build] = refusal
            else:
                yield build

    def lacks_record(self, build: Member) -> bool:
        return build.record is None and self.framework.is_recordable_for(self._platform.architecture)

    def record(self, build: Member) -> None:
        """Record it, once and for every later run."""
        from abi_pin.database.fetching import WheelRecorder

        if build.conda:
            self._recorded += 1
            self._known[build.conda] = self._search.sources.conda_packages().record(build.conda)
            return
        assert build.file is not None
        self._recorded += build.file.path is None
        self._search.sources.progress(f"Recording {build.title}, of which no record is known")
        recorder = WheelRecorder(self._listing.index, minor_series(self._platform.python), self._platform)
        try:
            ((self._known[build.file], _),) = catalog.add([recorder.from_file(build.file)])
        except (DatabaseError, DownloadLimitError, ExternalError):
            raise
        except AbiPinError as error:
            self._search.lessons.out[build] = Finding.error(Kind.NOT_BUILT, f"it cannot be recorded: {error}")

    def _allowed(self, specifier: SpecifierSet) -> Iterator[Member]:
        if self._search.world.has_from_conda(self.framework):
            for file in (file for file in self._in_channels if nearest_version(file.version) in specifier):
                if file not in self._known:
                    self._known[file] = record_for_conda(file, self._platform.architecture)
                yield Member(
                    self._listing.name, file.version, State.PLANNED, record=self._known[file], conda=file
                )
            return
        versions = self._listing.versions(specifier)
        present = self._present
        if present and not any(clause.operator == "==" and "+" in clause.version for clause in specifier):
            # In place of one that is there: the same label, unless the user names another.
            label = present.version.partition("+")[2] or None
            versions = [
                version for version in versions if version.local == label and str(version) != present.version
            ]
        if present and not self._is_upgrade:  # The next newer series comes first, and the older ones last.
            series = numbers(present.version)[:2]
            newer = sorted(
                (version for version in versions if version.release[:2] >= series),
                key=lambda version: version.release[:2],
            )
            versions = [*newer, *(version for version in versions if version not in newer)]
        for version in versions:
            for wheel in self._listing.usable(version, specifier)[0]:
                yield wheel._replace(record=self._record_of(wheel))

    def _record_of(self, wheel: Member) -> Record | None:
        if (
            wheel.file
            and wheel.file not in self._known
            and self.framework.is_recordable_for(self._platform.architecture)
        ):
            record = record_for(wheel.file, self._records, borrows=self._search.world.is_environment)
            can_answer = record and (record.gpu_code is not None or not self._platform.gpus)
            self._known[wheel.file] = record if can_answer else None
        return self._known.get(wheel.file)

    def _may_record(self, build: Member, specifier: SpecifierSet) -> bool:
        """That takes most of the wheel, and of the CUDA wheels that it requires."""
        wheel = build.file
        if wheel is None:  # It is conda's.
            is_open = self._search.lessons.may_resort_to(Rank.UNRECORDED, build.name)
            return is_open and self._recorded < _MOST_RECORDED
        if wheel.path:
            return True
        is_wanted = specifier.prereleases or self._search.prereleases_of(build.name) is Prereleases.ALLOW
        if (wheel.version.is_prerelease and not is_wanted) or self._recorded >= _MOST_RECORDED:
            return False
        if self._present and not self._is_upgrade:  # Mere advice is not worth gigabytes.
            return is_special(wheel) and wheel.version.local in (None, "cpu")
        return (
            wheel.version.is_prerelease
            or is_special(wheel)
            or self._search.lessons.may_resort_to(Rank.UNRECORDED, build.name)
        )

    def _misfit(self, build: Member) -> Finding | None:
        reasons = gpu_fit.of_record(build.record, self._platform, build.title) if build.record else []
        return next((reason._replace(detail=reason.headline) for reason in reasons if reason.is_error), None)

    def _is_for_cpu(self, build: Member) -> bool:
        if build.record and not build.has_borrowed_record:
            return build.record.accelerator == "cpu"
        label = build.conda.build if build.conda else build.version.partition("+")[2]
        return claims.read_accelerator(label) == "cpu"

    @cached_property
    def _in_channels(self) -> list[CondaFile]:
        from abi_pin.solve.channels import ChannelBuilds

        channel = tools.channel_for((), self._search.world.environment)
        request = Request(Requirement(self._listing.name), channels=[channel])
        return ChannelBuilds(request, self._search).of_framework(self.framework)

    @cached_property
    def _records(self) -> list[Record]:
        records = catalog.builds(self.framework.name, self._platform.architecture)
        return [record for record in records if record.origin == "pip"]
