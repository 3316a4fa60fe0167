"""Walking the releases of any package, newest first, for those that fit the installed frameworks."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from abi_pin.core import frameworks, log
from abi_pin.core.environment import header_values
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.frameworks import Framework
from abi_pin.core.problems import Fact, Kind, Reason, Severity
from abi_pin.formats.opening import installed_package, open_package
from abi_pin.formats.package import header
from abi_pin.indexes import parallel
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.usable import python_refusal, usable_files
from abi_pin.resolve import examination, prereleases, source_builds, streaks
from abi_pin.resolve.candidate import Candidate, displacing_last
from abi_pin.resolve.context import Context, FrameworkNeeded
from abi_pin.resolve.examination import Examined
from abi_pin.resolve.limits import Limit
from abi_pin.resolve.namesakes import without_namesakes
from abi_pin.resolve.resolution import excluded, lacks_only_system_library
from abi_pin.resolve.streaks import Fault
from abi_pin.verdicts import claims, judge

_UNUSABLE = Fact.UNEXAMINED | Fact.UNUSABLE
_OTHER_BUILD = Fact.UNEXAMINED | Fact.OTHER_BUILD


class Releases:
    """One package's candidates. The walk reads only metadata, and `confirm` the wheels that are chosen."""

    def __init__(self, name: str, context: Context, *, asked: bool) -> None:
        self.name = name
        self._context = context
        self._asked = asked  # By the user. A mere dependency is left alone unless a framework is at stake.
        self._index = context.index_for(name)
        self._seen: dict[object, Candidate | Reason] = {}
        self.rejected: dict[str, Reason] = {}
        self.pins: dict[tuple[Version, Framework, claims.Pin], None] = {}
        """What the releases that were looked at require of a framework, in the order of the walk."""
        self._required: dict[IndexFile, tuple[str, ...]] = {}
        self._faults: dict[IndexFile, Fault | None] = {}
        self.failed: list[IndexFile] = []
        """The wheels that were downloaded, and that did not fit."""
        self.absent_framework: Framework | None = None
        self.framework_misfit: Reason | None = None
        """The framework does not fit the GPU or the driver, so no other release is tried."""

    def matching(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str] = ()
    ) -> Iterator[Candidate]:
        """The installed release, then wheels, then those that need another NumPy, then sdists."""
        versions: set[Version] = set()
        installed = self._installed(specifier, limits, extras)
        for candidate in displacing_last(itertools.chain(installed, self._listed(specifier, limits, extras))):
            if candidate.version not in versions:
                versions.add(candidate.version)
                yield candidate

    def look_ahead(self, specifier: SpecifierSet) -> None:
        """Fetch the page and the metadata that `matching` will begin with. It may run in another thread."""
        installed = self._context.environment.distributions.get(self.name)
        with suppress(AbiPinError, InvalidVersion):  # The walk reports it, if it gets that far.
            if installed and specifier.contains(Version(installed.version), prereleases=True):
                return
            for version in specifier.filter(self._releases):
                if wheels := usable_files(self._releases[version], self._context.environment).wheels:
                    self._index.metadata(wheels[0])
                    return

    def is_confirmed(self, candidate: Candidate) -> bool:
        return not candidate.is_presumed

    def is_delicate(self, candidate: Candidate) -> bool:
        """Whether it is among the likeliest not to fit, which are confirmed before the rest is fetched."""
        return self._asked or bool(self._pins(candidate.requires))

    def is_vouched_for(self, candidate: Candidate) -> bool:
        """Whether its metadata names one series of a framework, which is enough for advice."""
        return any(pin.series for _, pin in self._pins(candidate.requires))

    def confirm(self, wheel: IndexFile, specifier: SpecifierSet, limits: Sequence[Limit]) -> None:
        """Judge a chosen wheel. If it does not fit, go on through the older ones until one does."""
        if wheel.path:  # Reading each of the user's own files costs little.
            self._fault(wheel)
        else:
            is_free = partial(examination.is_at_hand, context=self._context)
            streaks.walk(wheel, self._older(wheel, specifier, limits), self._fault, self._pass_over, is_free)

    def _older(
        self, wheel: IndexFile, specifier: SpecifierSet, limits: Sequence[Limit]
    ) -> Iterator[IndexFile]:
        """The wheels that might still fit. One that is for the same other CUDA as a failed one cannot."""
        for candidate in self._listed(specifier, limits, ()):
            if candidate.file is None or not candidate.file.is_wheel:
                return
            if candidate.version > wheel.version or candidate.file == wheel:
                continue
            cuda = streaks.cuda_majors(candidate.requires)
            twins = (each for each, fault in self._faults.items() if fault and cuda and fault.cuda == cuda)
            if (twin := next(twins, None)) and candidate.is_presumed and not candidate.file.path:
                self._pass_over(candidate.file, twin)
            else:
                yield candidate.file

    def _fault(self, wheel: IndexFile) -> Fault | None:
        candidate = self._candidate(wheel)
        if isinstance(candidate, Candidate) and candidate.is_presumed:
            examined = self._examined(wheel, candidate)
            self._seen[wheel], self._faults[wheel] = examined.outcome, examined.fault
            if isinstance(examined.outcome, Reason):
                self.failed.append(wheel)
                if examined.outcome.is_error and Fact.OF_FRAMEWORK in examined.outcome.facts:
                    self.framework_misfit = examined.outcome
                self._reject(wheel.filename, examined.outcome)
        return self._faults.get(wheel)

    def _examined(self, wheel: IndexFile, candidate: Candidate) -> Examined:
        examined = examination.examine(wheel, candidate, self._context, asked=self._asked)
        if isinstance(examined.outcome, Reason) and self._context.watches_for_frameworks:
            linked = (frameworks.get(name).distributions[0] for name in examined.frameworks)
            if any(map(self._context.absent, linked)):
                raise FrameworkNeeded
        return examined

    def _pass_over(self, wheel: IndexFile, like: IndexFile) -> None:
        candidate, outcome = self._candidate(wheel), self._seen[like]
        if wheel.path or isinstance(candidate, Reason) or not candidate.is_presumed:
            return
        if isinstance(outcome, Candidate):
            self._seen[wheel] = candidate._replace(displaces=True)
        else:
            self._seen[wheel] = refusal = passed_over(like, outcome)
            self._reject(wheel.filename, refusal)

    def _installed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        distribution = self._context.environment.distributions.get(self.name)
        if distribution is None or self._context.is_restricted(self.name):
            return
        try:
            version = Version(distribution.version)
        except InvalidVersion:
            return
        if not specifier.contains(version, prereleases=True):
            return
        title = f"{self.name} {version} (installed)"
        if limit := _objecting([each for each in limits if each.is_configured], version):
            self._reject(title, excluded(str(limit)))
            return
        if objection := self._by_extras(version, distribution.headers("Requires-Dist"), extras):
            self._reject(title, excluded(objection, _OTHER_BUILD))
            return
        if "installed" not in self._seen:
            candidate = Candidate(
                self.name, version, "keep", tuple(distribution.headers("Requires-Dist")), "it is installed"
            )
            self._seen["installed"] = self._judged_in_place(candidate)
        yield from self._admit(title, self._seen["installed"])

    def _judged_in_place(self, candidate: Candidate) -> Candidate | Reason:
        if not self.is_delicate(candidate):
            return candidate
        with installed_package(self._context.environment, self.name) as package:
            verdict = judge(package, self._context.target)
        return examination.weigh(
            candidate, verdict, self._context, asked=self._asked, lenient=not self._asked
        )

    def _listed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        if self.framework_misfit:
            return
        sdists: list[IndexFile] = []
        postponed: list[IndexFile] = []
        newest_native: Version | None = None
        for version, wheels, sources in self._allowed(specifier, limits):
            permitted = [file for file in self._releases[version] if file.is_wheel and not file.forbidden]
            is_native = not all(file.is_pure for file in permitted)
            is_pure = bool(permitted) and not is_native
            waiting = sdists if not self._context.settings.policy.prefer_binary else []
            if is_pure and waiting and not newest_native and self._are_ordinary(waiting):
                yield from self._from_sdists(waiting, extras)
                waiting.clear()
            if is_pure and (waiting or (newest_native and self._needs_framework(wheels))):
                newer = newest_native or sdists[0].version
                reason = f"it is pure Python, so it and older releases are no stand-in for {newer}"
                self._reject(f"{self.name} {version}", excluded(reason))
                break
            if is_native:
                newest_native = newest_native or version
            for wheel in wheels:
                if objection := self._objection(wheel, extras):
                    self._reject(wheel.filename, objection)
                    self._read_ahead(version, specifier)
                    if objection.kind is Kind.EXCLUDED:
                        postponed.append(wheel)
                else:
                    yield from self._admit(wheel.filename, self._candidate(wheel))
                if self.absent_framework:
                    return
            if not (is_pure and wheels):
                sdists += sources[:1]
        for wheel in postponed:
            if self._may_fit_anyway(wheel, extras):
                yield from self._admit(wheel.filename, self._candidate(wheel))
        yield from self._from_sdists(self._not_outdone(sdists), extras)

    def _not_outdone(self, sdists: Sequence[IndexFile]) -> list[IndexFile]:
        """Where a wheel lacks only a library of the system's, building an older release is no cure."""
        for wheel in self.failed:
            if isinstance(refusal := self._seen[wheel], Reason) and lacks_only_system_library(refusal):
                return [each for each in sdists if each.version >= wheel.version]
        return list(sdists)

    def _read_ahead(self, version: Version, specifier: SpecifierSet) -> None:
        """Where the metadata rules one release out, it often does the next ones too."""
        older = (each for each in specifier.filter(self._releases) if each < version)
        usable = (usable_files(self._releases[each], self._context.environment).wheels for each in older)
        wheels = (wheel for each in usable for wheel in each if not wheel.version.local)
        ahead = list(itertools.islice(wheels, 1))
        if not ahead or ahead[0].path or ahead[0] in self._required:
            return

        def read(wheel: IndexFile) -> None:
            with suppress(AbiPinError):  # The walk reports it, if it gets that far.
                self._requires(wheel)

        if self._index.has_cheap_metadata:
            parallel.each(read, [*ahead, *itertools.islice(wheels, parallel.WIDTH - 1)])

    def _from_sdists(self, sdists: Sequence[IndexFile], extras: Collection[str]) -> Iterator[Candidate]:
        for sdist in sdists:
            yield from self._admit(sdist.filename, self._from_sdist(sdist, extras))
            if self.absent_framework or self._context.options.no_build:
                return

    def _are_ordinary(self, sdists: Sequence[IndexFile]) -> bool:
        """Whether they may be built and need no framework, so that an older release could do their job."""
        if self._context.options.no_build:
            return False
        return not any(self._pins(self._requires(sdist)) for sdist in sdists)

    @cached_property
    def _releases(self) -> dict[Version, list[IndexFile]]:
        """Each version's files, the best version first."""
        files = self._index.files(self.name) if self._asked else self._index.offered(self.name)
        files = without_namesakes(files, self._context, asked=self._asked)
        found: dict[Version, list[IndexFile]] = {}
        for file in sorted(files, key=lambda file: file.precedence):
            found.setdefault(file.version, []).append(file)
        return found

    def _allowed(
        self, specifier: SpecifierSet, limits: Sequence[Limit]
    ) -> Iterator[tuple[Version, list[IndexFile], list[IndexFile]]]:
        """Each version that may be installed, the best first, with the wheels and sdists that would do."""
        environment = self._context.environment
        asked = specifier & self._context.constraint_on(self.name)

        def is_usable(version: Version) -> bool:
            usable = usable_files(self._releases[version], environment, asked)
            return bool(usable.wheels or usable.sdists) and _objecting(limits, version) is None

        matching = list(specifier.filter(self._releases, prereleases=True))
        allowed = prereleases.in_order(matching, asked, self._context.prereleases_of(self.name), is_usable)
        allowed.sort(key=lambda version: self._releases[version][0].precedence)
        if matching and matching[0].is_prerelease and allowed[:1] != matching[:1]:
            self._reject(
                f"{self.name} {matching[0]}", excluded("it is a pre-release, which --pre would allow")
            )
        for version in allowed:
            title = f"{self.name} {version}"
            if limit := _objecting(limits, version):
                self._reject(title, excluded(str(limit)))
                continue
            self.rejected.pop(title, None)
            wheels, sdists, refusals = usable_files(self._releases[version], environment, asked)
            for subject, refusal in refusals.items():
                self._reject(subject, excluded(refusal, _UNUSABLE))
            yield version, wheels, sdists

    def _objection(self, wheel: IndexFile, extras: Collection[str]) -> Reason | None:
        try:
            detail = self._excluded(wheel, extras)
        except InputError as error:
            return examination.damaged(wheel, error)
        return excluded(detail, _OTHER_BUILD) if detail else None

    def _excluded(self, file: IndexFile, extras: Collection[str]) -> str | None:
        """What its label or its metadata says against it."""
        for each in self._context.target.imported_abis:
            label = claims.read_version_label(str(file.version), frameworks.get(each.name))
            if label and (objection := label.objection(each)):
                return f"its label says {objection.detail}"
        return self._by_pins(file.version, self._pins(self._requires(file), extras))

    def _by_extras(self, version: Version, requires: Sequence[str], extras: Collection[str]) -> str | None:
        """What the extras add. An installed release is judged as a whole for the rest."""
        without = self._pins(requires) if extras else []
        added = [each for each in self._pins(requires, extras) if each not in without] if extras else []
        return self._by_pins(version, added)

    def _by_pins(self, version: Version, pins: Sequence[tuple[Framework, claims.Pin]]) -> str | None:
        for framework, pin in pins:
            self.pins[version, framework, pin] = None
            if (abi := self._context.target.abi(framework.name)) is None:
                if self._context.watches_for_frameworks:
                    raise FrameworkNeeded
                self.absent_framework = framework
                return f"it requires {framework.name}, which is not installed"
            if not pin.admits(abi.version):
                return f"it requires {pin.text}, not {abi.version}"
        return None

    def _may_fit_anyway(self, wheel: IndexFile, extras: Collection[str]) -> bool:
        """A pin on another patch release still names this line. Anything else is unproven at best."""
        pins = self._pins(self._requires(wheel), extras) if not wheel.version.local else []
        if any(each.name in self._context.stack for each, _ in pins):
            return False  # An installer is to read the plan, and would refuse the pair.
        if self._context.options.allow_unproven:
            return not wheel.is_pure
        if wheel.version.local or wheel.is_pure:
            return False
        return all(
            (abi := self._context.target.abi(each.name)) and pin.series == abi.series for each, pin in pins
        )

    def _candidate(self, wheel: IndexFile) -> Candidate | Reason:
        if wheel not in self._seen:
            self._seen[wheel] = self._by_metadata(wheel)
        return self._seen[wheel]

    def _by_metadata(self, wheel: IndexFile) -> Candidate | Reason:
        if reason := self._other_python(wheel):
            return excluded(reason, _UNUSABLE)
        candidate = Candidate(
            self.name, wheel.version, "pick", self._requires(wheel), "it is required", wheel
        )
        return candidate._replace(is_presumed=self._asked or not wheel.is_pure)

    def _from_sdist(self, sdist: IndexFile, extras: Collection[str]) -> Candidate | Reason:
        # Nothing has been built against a framework that is not installed.
        if not self._context.stack and (wheel := source_builds.cached(self._index, sdist, self._context)):
            with open_package(wheel.path or "") as package:
                candidate = Candidate(self.name, sdist.version, "pick", package.requires, "", wheel)
                verdict = judge(package, self._context.target)
            result = examination.weigh(candidate, verdict, self._context, asked=self._asked, lenient=True)
            if isinstance(result, Candidate):
                return result._replace(reason=f"it was built from {sdist.filename} against this very build")
            return result
        if self._context.options.no_build:
            return excluded("it must be built, and --no-build forbids that", Fact.UNEXAMINED | Fact.UNBUILT)
        if reason := self._other_python(sdist):
            return excluded(reason, _UNUSABLE)
        if reason := self._excluded(sdist, extras):
            return excluded(reason, _OTHER_BUILD)
        label = self._context.label
        return Candidate(
            self.name, sdist.version, "build", self._requires(sdist), "no wheel fits", sdist, label
        )

    def _other_python(self, file: IndexFile) -> str | None:
        """A folder or a plain page does not state `Requires-Python`; the metadata does."""
        stated = header(self._index.metadata(file), "Requires-Python")
        return python_refusal(stated, self._context.environment)

    def _requires(self, file: IndexFile) -> tuple[str, ...]:
        if file not in self._required:
            self._required[file] = tuple(header_values(self._index.metadata(file), "Requires-Dist"))
        return self._required[file]

    def _pins(
        self, requires: Sequence[str], extras: Collection[str] = ()
    ) -> list[tuple[Framework, claims.Pin]]:
        environment = self._context.environment
        found = (
            (each, claims.read_pin(requires, each, environment, extras))
            for each in frameworks.every()
            if each.is_never_installed
        )
        return [(framework, pin) for framework, pin in found if pin]

    def _needs_framework(self, wheels: Sequence[IndexFile]) -> bool:
        return bool(
            self.pins or self.failed or any(self._pins(self._requires(wheel)) for wheel in wheels[:1])
        )

    def _admit(self, title: str, result: Candidate | Reason) -> Iterator[Candidate]:
        if isinstance(result, Candidate):
            result = self._context.ruled_out.get((self.name, str(result.version)), result)
        if isinstance(result, Candidate):
            self.rejected.pop(title, None)
            yield result
        else:
            self._reject(title, result)

    def _reject(self, title: str, refusal: Reason) -> None:
        log.debug("rejected %s: %s", title, refusal.detail)
        self.rejected[title] = refusal.about(title)


class UnjudgedReleases(Releases):
    """The wheels of a framework, or of what it requires. There is nothing yet to judge them against."""

    def _listed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        for _, wheels, _ in self._allowed(specifier, limits):
            for wheel in wheels:
                yield from self._admit(wheel.filename, self._candidate(wheel))

    def _installed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        """A framework that is asked for here has no usable libraries, whatever its metadata says."""
        return iter(()) if self._asked else super()._installed(specifier, limits, extras)

    def is_confirmed(self, candidate: Candidate) -> bool:
        return True

    def _pins(
        self, requires: Sequence[str], extras: Collection[str] = ()
    ) -> list[tuple[Framework, claims.Pin]]:
        return []


def _objecting(limits: Sequence[Limit], version: Version) -> Limit | None:
    return next((limit for limit in limits if not limit.admits(version)), None)


def passed_over(like: IndexFile, refusal: Reason) -> Reason:
    detail = f"it was not downloaded, and is taken to fail as {like.version} does: {refusal.detail}"
    return Reason(Severity.DOUBT, refusal.kind, detail, facts=refusal.facts | Fact.UNEXAMINED)
