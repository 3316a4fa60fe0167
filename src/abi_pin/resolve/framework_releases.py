"""The releases of a framework that is yet to be chosen. Records say what each is, so none is downloaded."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.database import catalog
from abi_pin.database.errors import DatabaseError
from abi_pin.database.matching import is_special, record_for
from abi_pin.database.record import Record
from abi_pin.formats.matchspec import nearest_version
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.policy import Prereleases
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.resolve.builds import Build
from abi_pin.resolve.candidate import Candidate
from abi_pin.resolve.context import Context
from abi_pin.resolve.limits import Limit
from abi_pin.resolve.releases import UnjudgedReleases
from abi_pin.resolve.resolution import excluded
from abi_pin.verdicts import claims, gpu_fit

_MOST_RECORDED = 2
"""In one run, from servers."""


class FrameworkReleases(UnjudgedReleases):
    def __init__(self, framework: Framework, name: str, context: Context, *, records_any: bool) -> None:
        """With `records_any`, a public release of a series that has no record is a candidate too."""
        super().__init__(name, context, asked=True)
        self.framework = framework
        self._records_any = records_any
        self._builds: dict[IndexFile, Build | Reason | None] = {}
        self._recorded = 0
        self.has_unrecorded = False
        """Whether any release was passed over for want of a record."""

    def build_of(self, wheel: IndexFile) -> Build | None:
        """None for one that must be recorded first."""
        build = self._known(wheel)
        return build if isinstance(build, Build) else None

    def wheels(self, specifier: SpecifierSet, limits: Sequence[Limit]) -> Iterator[IndexFile]:
        """Those that would run on the machine, or may, the best first. No metadata is read."""

        def allowed() -> Iterator[IndexFile]:
            return (wheel for _, wheels, _ in self._allowed(specifier, limits) for wheel in wheels)

        # Where the user allows only builds for the CPU, that is what they want.
        wants_gpu = bool(self._context.environment.machine.gpus) and not all(map(self._is_for_cpu, allowed()))
        for wheel in allowed():
            build = self._known(wheel)
            if wants_gpu and self._is_for_cpu(wheel):
                build = Reason.error(Kind.GPU_ARCH, "it is a build for the CPU", facts=Fact.UNEXAMINED)
            elif build is None and not self._may_record(wheel, specifier):
                self.has_unrecorded = True
                add = self._context.target.fixes.abi_pin("db", "add", f"{self.name}=={wheel.version}")
                build = excluded(f"it has no record, which `{add}` makes", Fact.UNEXAMINED | Fact.UNRECORDED)
            if isinstance(build, Reason):
                self._reject(wheel.filename, build)
            else:
                yield wheel

    def rejected_for(self, version: Version) -> list[Reason]:
        """Why each release that is newer than the chosen one was not taken, as far as that is known."""
        newer = [file for each, files in self._releases.items() if each > version for file in files]
        subjects = {subject for file in newer for subject in (file.filename, f"{self.name} {file.version}")}
        return [reason for subject, reason in self.rejected.items() if subject in subjects]

    def is_confirmed(self, candidate: Candidate) -> bool:
        return candidate.file is None or self._known(candidate.file) is not None

    def confirm(self, wheel: IndexFile, specifier: SpecifierSet, limits: Sequence[Limit]) -> None:
        """Record it, once and for every later run."""
        from abi_pin.database.fetching import WheelRecorder

        environment = self._context.environment
        self._recorded += wheel.path is None
        self._context.progress(f"Recording {self.name} {wheel.version}, of which no record is known")
        recorder = WheelRecorder(self._index, minor_series(environment.python_version), environment.machine)
        try:
            ((record, _),) = catalog.add([recorder.from_file(wheel)])
        except (DatabaseError, DownloadLimitError, ExternalError):
            raise
        except AbiPinError as error:
            self._builds[wheel] = Reason.error(Kind.NOT_BUILT, f"it cannot be recorded: {error}")
            return
        self._builds[wheel] = self._on_machine(wheel, record)

    def _listed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        for wheel in self.wheels(specifier, limits):
            yield from self._admit(wheel.filename, self._candidate(wheel))

    def _may_record(self, wheel: IndexFile, specifier: SpecifierSet) -> bool:
        """That takes most of the wheel, and of the CUDA wheels that it requires."""
        if wheel.path:
            return True
        is_wanted = specifier.prereleases or self._context.prereleases_of(self.name) is Prereleases.ALLOW
        if (wheel.version.is_prerelease and not is_wanted) or self._recorded >= _MOST_RECORDED:
            return False
        return self._records_any or wheel.version.is_prerelease or is_special(wheel)

    def _known(self, wheel: IndexFile) -> Build | Reason | None:
        if wheel not in self._builds:
            if not self.framework.is_recordable:
                self._builds[wheel] = Build(self.framework, self.name, str(wheel.version), None, wheel)
            else:
                record = record_for(wheel, self._records)
                if record and record.gpu_code is None and self._context.environment.machine.gpus:
                    record = None  # It is of a format that cannot answer.
                self._builds[wheel] = self._on_machine(wheel, record) if record else None
        return self._builds[wheel]

    def _on_machine(self, wheel: IndexFile, record: Record) -> Build | Reason:
        build = Build(self.framework, self.name, str(wheel.version), record, wheel)
        reasons = gpu_fit.of_record(record, self._context.environment.machine, build.title)
        error = next((each for each in reasons if each.is_error), None)
        return error._replace(detail=error.headline) if error else build

    def _is_for_cpu(self, wheel: IndexFile) -> bool:
        build = self._known(wheel)
        if isinstance(build, Build) and build.record and not build.is_borrowed:
            return build.record.accelerator == "cpu"
        return claims.read_accelerator(wheel.version.local or "") == "cpu"

    @cached_property
    def _records(self) -> list[Record]:
        architecture = self._context.environment.machine.architecture
        return [each for each in catalog.builds(self.framework.name, architecture) if each.origin == "pip"]


class ChosenFramework(UnjudgedReleases):
    """The one build that everything else is to fit."""

    def __init__(self, build: Build, context: Context) -> None:
        super().__init__(build.name, context, asked=True)
        self._build = build

    def look_ahead(self, specifier: SpecifierSet) -> None:
        return

    def _listed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        build = self._build
        version = nearest_version(build.version)
        if not specifier.contains(version, prereleases=True):
            return
        reason = f"its record is {build.record.id}" if build.record else "it has no libraries to record"
        if build.file is None:
            yield Candidate(self.name, version, "keep", (), reason, None, build.label)
        else:
            requires = self._requires(build.file)
            yield Candidate(
                self.name, version, "pick", requires, reason, build.file, build.label, is_presumed=True
            )
