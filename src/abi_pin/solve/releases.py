"""The candidates of an ordinary package, the best first. Only metadata is read."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from abi_pin.core import frameworks
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.database import extensions
from abi_pin.examine.judge import claims
from abi_pin.examine.known_releases import by_record
from abi_pin.examine.requirements import excluding
from abi_pin.examine.wheel_records import shipped_metadata
from abi_pin.formats.matchspec import nearest_version
from abi_pin.formats.package_kinds import TIED
from abi_pin.formats.requirements import applicable, required_name
from abi_pin.model.member import Member
from abi_pin.solve import built_wheels
from abi_pin.solve.lessons import Rank, excluded, lacks_only_system_library, title_of
from abi_pin.solve.listing import Listing

_OTHER_BUILD = Fact.UNEXAMINED | Fact.OTHER_BUILD


class Releases:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._name = listing, listing.name
        self._search, self._lessons, self._world = (
            listing.search,
            listing.search.lessons,
            listing.search.world,
        )
        self.pins: dict[tuple[str, Framework, claims.Pin], None] = {}
        """What the versions that were looked at require of a framework, in the order of the walk."""
        self.absent: claims.Pin | None = None
        """Its requirement on a framework that is not there, and may not come."""
        self.cautions: dict[Member, Finding] = {}
        """What the user must be told if this one is taken."""
        self.twins: set[Member] = set()
        self._by_record: set[Member] = set()

    @property
    def failed(self) -> list[Member]:
        """The wheels that were read, and did not fit."""
        return [member for member in self._lessons.out if member.name == self._name and member.is_planned]

    def matching(self, specifier: SpecifierSet, extras: Collection[str] = ()) -> Iterator[Member]:
        later: list[tuple[Rank, Member]] = []
        for rank, member in self.ranked(specifier, extras):
            if rank is Rank.FIRST:
                yield member
            else:
                later.append((rank, member))
        sdists = [member for rank, member in later if rank is Rank.BUILD]
        own_version = self._world.version_of(self._name)  # If it must be a twin, then of the same release.
        later.sort(key=lambda ranked: not (ranked[0] is Rank.TWIN and ranked[1].version == own_version))
        for rank in sorted({rank for rank, _ in later}):
            if rank is Rank.BUILD:
                yield from self._builds(sdists, extras)
                continue
            # Any wheel that may fit is better than a build.
            is_due = rank < Rank.UNREAD or (rank is Rank.UNREAD and any(self._builds(sdists, extras)))
            if is_due or self._lessons.may_resort_to(rank, self._name):
                members = [member for own, member in later if own is rank]
                yield from sorted(members, key=self._is_for_another_series) if rank is Rank.TWIN else members

    def _is_for_another_series(self, twin: Member) -> bool:
        """Whether its compiled wheel is known to be. Then its Python code may not run here either."""
        return any(by_record(twin, abi) for abi in self._world.target.imported_abis)

    def ranked(self, specifier: SpecifierSet, extras: Collection[str] = ()) -> Iterator[tuple[Rank, Member]]:
        """Yield the release that is there, and then the others, each after its rank."""
        present = self._present(specifier)
        must_go = False
        if present:
            rank = self._rank_of_present(present, extras)
            must_go = rank is not Rank.FIRST
            if rank:
                yield rank, present
        if self._name in self._lessons.hopeless:
            return
        versions = self._listing.versions(specifier)
        own = numbers(present.version) if present and must_go else ()
        if own and own[0] > 0:  # A new major version may break the user's own code.
            versions.sort(key=lambda version: not (version.major == own[0] and version.release >= own))
        for rank, member in self._listed(versions, specifier, extras):
            if must_go and rank < Rank.DISPLACES and self._displaces(member):
                rank = Rank.DISPLACES
            yield rank, member

    def _present(self, specifier: SpecifierSet) -> Member | None:
        present = self._world.members.get(self._name)
        if present is None or self._search.sources.is_restricted(self._name):
            return None
        if present.version and not specifier.contains(nearest_version(present.version), prereleases=True):
            return None
        for limit in self._lessons.limits[self._name]:
            if limit.is_configured and not limit.admits(present.version):
                self._listing.reject(title_of(present), excluded(str(limit)))
                return None
        return present

    def _rank_of_present(self, present: Member, extras: Collection[str]) -> Rank | None:
        """Its own pins are weighed with its binaries. Those of the extras are new."""
        if extras:
            own, with_extras = self._search.pins(present), self._search.pins(present, extras)
            added = {framework: pin for framework, pin in with_extras.items() if own.get(framework) != pin}
            if objection := self._by_pins(present, added):
                self._listing.reject(title_of(present), excluded(objection, _OTHER_BUILD))
                return None
        rank = self._learnt(present, Rank.FIRST)
        if rank is Rank.FIRST and self._search.is_asked(self._name) and self._displaces(present):
            return Rank.DISPLACES
        return rank

    def _listed(
        self, versions: Sequence[Version], specifier: SpecifierSet, extras: Collection[str]
    ) -> Iterator[tuple[Rank, Member]]:
        sdists: list[Member] = []
        compiled: list[Version] = []
        newest_stand_in: Version | None = None
        may_build_first = not self._search.sources.settings.policy.prefer_binary
        for position, version in enumerate(versions):
            wheels, own_sdists = self._listing.usable(version, specifier)
            is_pure = bool(wheels) and not self._listing.is_compiled(version)
            newer = next((other for other in compiled if other > version), None)
            if self._listing.is_compiled(version):
                compiled.append(version)
            # An installer would build the newer release. If that needs a framework, this one is no answer.
            is_behind_sdist = is_pure and sdists and may_build_first and newer is None
            if is_behind_sdist and self._may_build(sdists[0]) and not any(map(self._search.pins, sdists)):
                yield from ((Rank.FIRST, member) for member in self._builds(sdists, extras))
                sdists = []
            if is_pure and ((sdists and may_build_first) or (newer and self._needs_framework(wheels))):
                reason = f"it is pure Python, so it is no stand-in for {newer or sdists[0].version}"
                self._listing.reject(f"{self._name} {version}", excluded(reason))
                newest_stand_in = newest_stand_in or version
                continue
            if wheels and not is_pure and self._is_outdated(wheels[0], compiled):
                continue
            if not self._world.is_environment:  # An installer takes the first. An address can name a twin.
                wheels[1:] = [wheel for wheel in wheels[1:] if wheel.is_pure]
            yield from self._ranked(wheels, extras, versions[position + 1 :])
            if wheels and self.absent:
                return
            has_pure_wheel = any(wheel.is_pure for wheel in wheels)
            if not has_pure_wheel and (newest_stand_in is None or version > newest_stand_in):
                sdists += own_sdists if self._world.is_environment or not wheels else []
        yield from ((Rank.BUILD, sdist) for sdist in sdists)

    def _is_outdated(self, wheel: Member, compiled: Sequence[Version]) -> bool:
        """Whether only a loose tag lets `wheel` install here, and a later release predates this Python."""
        file = wheel.file
        assert file is not None
        if not self.failed or any(tag.abi != "none" for tag in file.tags):
            return False
        later = (version for version in compiled if version > file.version)
        if outdated := next(filter(self._listing.predates_python, later), None):
            reason = f"its tag names no Python, and even {outdated} was built only for older ones"
            self._listing.reject(title_of(wheel), excluded(reason))
        return outdated is not None

    def _ranked(
        self, wheels: Sequence[Member], extras: Collection[str], later: Sequence[Version]
    ) -> Iterator[tuple[Rank, Member]]:
        """Yield those of one release's wheels that may do."""
        for wheel in wheels:
            if rank := self._rank(wheel, wheels[0], extras, later):
                yield rank, wheel
            if self.absent:
                return

    def _rank(
        self, wheel: Member, best: Member, extras: Collection[str], later: Sequence[Version]
    ) -> Rank | None:
        assert wheel.file is not None and best.file is not None
        objection, rank = self._by_label(wheel), Rank.FIRST
        if objection is None:
            if not self._listing.is_readable(wheel):
                return None
            objection = self._by_pins(wheel, self._search.pins(wheel, extras))
        if objection:
            self._listing.reject(title_of(wheel), excluded(objection, _OTHER_BUILD))
            self._listing.read_ahead(later)
            if not self._is_for_another_patch(wheel, extras):
                return None
            rank = self._caution(wheel, Rank.OTHER_PATCH, f"{objection}, so `pip check` will mention it")
        elif wheel.file.is_pure and not best.file.is_pure:
            if self._search.goal.reproves:  # Staying with the old framework is better than lacking operators.
                present = self._world.members.get(self._name)
                if not (present and (package := present.needs())) or package.binaries:
                    return None
            self.twins.add(wheel)
            rank = self._caution(
                wheel, Rank.TWIN, f"it is pure Python, and lacks the compiled code of {best.file.filename}"
            )
        elif self._search.goal.examined is None and (objection := self._by_extra(wheel)):
            self._listing.read_ahead(later)
            rank = self._caution(wheel, Rank.SWITCHES_OFF, objection)
            if self._search.mends_import:  # It may import only by doing without the framework.
                return None
        self._pass_over_by_record(wheel)
        return self._learnt(wheel, rank)

    def _pass_over_by_record(self, wheel: Member) -> None:
        """Another Python's wheel of the release has a record. This one is read only if nothing else fits."""
        file, lessons = wheel.file, self._lessons
        if file is None or wheel in self._by_record or wheel.name not in extensions.names():
            return
        self._by_record.add(wheel)
        if file.is_pure or file.path or shipped_metadata(file):
            return
        for abi in self._world.target.imported_abis:
            misfit = None if self._search.is_open(frameworks.get(abi.name)) else by_record(wheel, abi)
            if misfit:
                detail = f"it was not downloaded, and is taken to be as its record says: {misfit.reason}"
                refusal = Finding.doubt(Kind.FRAMEWORK_VERSION, detail, facts=Fact.UNEXAMINED)
                lessons.demoted.setdefault(wheel, (Rank.UNREAD, refusal))

    def _caution(self, wheel: Member, rank: Rank, detail: str) -> Rank:
        self._lessons.rejected[self._name].setdefault(
            title_of(wheel), excluded(detail).about(title_of(wheel))
        )
        warning = Finding.warning(Kind.FRAMEWORK_VERSION, f"{wheel.title} is a last resort: {detail}")
        self.cautions[wheel] = warning.about(self._name)
        return rank

    def _learnt(self, member: Member, rank: Rank) -> Rank | None:
        lessons = self._lessons
        if refusal := lessons.out.get(member) or self._search.sources.failed.get(
            (member.name, member.version)
        ):
            self._listing.reject(title_of(member), refusal)
            return None
        if member in lessons.demoted:
            demoted, why = lessons.demoted[member]
            self._listing.reject(title_of(member), why)
            return max(rank, demoted)
        return rank

    def _builds(self, sdists: Sequence[Member], extras: Collection[str]) -> Iterator[Member]:
        """Yield each sdist that would do, or the wheel that was built of it here."""
        # Where a wheel lacks only a library of the system's, building an older release is no cure.
        near = [
            Version(member.version)
            for member in self.failed
            if lacks_only_system_library(self._lessons.out[member])
        ]
        for sdist in sdists:
            assert sdist.file is not None
            if self.absent or (near and sdist.file.version < max(near)):
                return
            if wheel := built_wheels.cached(self._listing.index, sdist.file, self._world):
                if self._learnt(self._listing.member(wheel), Rank.FIRST):
                    yield self._listing.member(wheel)
            elif not self._may_build(sdist):
                why = (
                    "abi-pin builds only on Linux"
                    if self._world.platform.is_windows
                    else "--no-build forbids that"
                )
                refusal = excluded(f"it must be built, and {why}", Fact.UNEXAMINED | Fact.UNBUILT)
                self._listing.reject(title_of(sdist), refusal)
                return
            elif not self._listing.is_readable(sdist):
                continue
            elif objection := self._by_label(sdist) or self._by_pins(sdist, self._search.pins(sdist, extras)):
                self._listing.reject(title_of(sdist), excluded(objection, _OTHER_BUILD))
            elif self._only_reserves_the_name(sdist):
                refusal = excluded(
                    "it has nothing to compile, so it is no stand-in for the compiled releases"
                )
                self._listing.reject(title_of(sdist), refusal)
                return
            elif self._learnt(sdist, Rank.FIRST):
                yield sdist

    def _may_build(self, sdist: Member) -> bool:
        """A lock's installer builds in isolation, and so not against the lock's framework."""
        if self._world.is_environment and not self._world.platform.is_windows:
            return self._search.goal.may_build
        return not (self._search.is_asked(self._name) or self._needs_framework([sdist]))

    def _only_reserves_the_name(self, sdist: Member) -> bool:
        assert sdist.file is not None
        if not self._listing.is_compiled_after(sdist.version) or not self._needs_framework([sdist]):
            return False
        from abi_pin.building.source_survey import survey_of

        return not survey_of(self._listing.index.download(sdist.file)).has_native_sources

    def _needs_framework(self, members: Sequence[Member]) -> bool:
        present = self._world.members.get(self._name)
        return bool(self.pins or self.failed or present in self._lessons.out or self._search.pins(members[0]))

    def _displaces(self, member: Member) -> bool:
        lines = [line for line in member.requires if required_name(line) in TIED]
        return any(excluding(applicable(lines, self._world.platform), self._world))

    def _by_label(self, member: Member) -> str | None:
        if "+" not in member.version:
            return None
        for abi in self._world.target.imported_abis:
            label = claims.read_version_label(member.version, frameworks.get(abi.name))
            if label and abi.name not in self._search.goal.frees and (objection := label.objection(abi)):
                return f"its label says {objection.detail}"
        return None

    def _by_pins(self, member: Member, pins: dict[Framework, claims.Pin]) -> str | None:
        for framework, pin in pins.items():
            self.pins[member.version, framework, pin] = None
            if self._search.is_open(framework):
                continue
            if (abi := self._world.target.abi(framework.name)) is None:
                self.absent = pin
                return f"it requires {framework.name}, which is not installed"
            if not pin.admits(abi.version):
                return f"it requires {pin.text}, not {abi.version}"
        return None

    def _by_extra(self, member: Member) -> str | None:
        """An extra that is named for a framework states the oldest that the package supports."""
        for abi in self._world.target.imported_abis:
            framework = frameworks.get(abi.name)
            pin = (
                self._search.pins(member, [abi.name]).get(framework) if framework.is_never_installed else None
            )
            if pin and abi.name not in self._search.goal.frees and pin.is_above(abi.version):
                return f"it supports only {pin.text}, not {abi.version}"
        return None

    def _is_for_another_patch(self, wheel: Member, extras: Collection[str]) -> bool:
        """Such a pin names the installed line. It does only where abi-pin installs: pip refuses it."""
        assert wheel.file is not None
        if wheel.file.version.local or wheel.file.is_pure or self._world.stand_ins:
            return False
        pins = self._search.pins(wheel, extras).items()
        return all(
            (abi := self._world.target.abi(framework.name)) and pin.series == abi.series
            for framework, pin in pins
        )
