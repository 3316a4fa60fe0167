"""Which releases of an extension fit a framework. Each is judged, so this holds for any build."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.link.names import is_driver
from abi_pin.core.platform import WINDOWS, Platform
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.database import extensions
from abi_pin.examine import rule
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, UNPROVEN, Verdict, claims
from abi_pin.examine.members import verdict_on_package
from abi_pin.examine.reading import Wheels
from abi_pin.formats.needs_record import RecordedPackage
from abi_pin.formats.package_kinds import TIED, is_nvidias
from abi_pin.formats.requirements import applicable
from abi_pin.indexes import listing
from abi_pin.indexes.usable import usable_files
from abi_pin.model.member import Member, State
from abi_pin.model.world import World

ARCHITECTURES = ("x86_64", WINDOWS)
"""Of the records that ship."""
_MOST_READ = 20
"""Wheels of a project whose records do not."""


class Fit(NamedTuple):
    release: Member
    standing: str
    """A verdict's word. Here `incompatible` is said of all that has evidence against it."""
    reason: str
    leaning: int = 0
    """1 if it is for a later framework, and -1 if for an earlier one."""
    verdict: Verdict | None = None
    """None if its binaries did not have to be judged."""

    @property
    def is_pure(self) -> bool:
        """A wheel that is tagged for any platform may have binaries all the same."""
        return not self.verdict.binaries if self.verdict else self.release.is_pure

    @property
    def placeholders(self) -> dict[str, str]:
        """By name, the version of each package that has its compiled code, and is empty on PyPI."""
        known = extensions.of_release(self.release.name, self.release.version)
        return known[1]["placeholders"] if known else {}

    @property
    def lacks(self) -> set[str]:
        """The system's libraries that it needs, and that bound nothing."""
        if self.verdict is None or not any(map(_is_the_systems, self.verdict.reasons)):
            return set()
        own = {row.path.rpartition("/")[2] for row in self.verdict.binaries}
        missing = {name for row in self.verdict.binaries if row.counts for name in row.missing_libraries}
        return {name for name in missing - own if not is_driver(name)}


class Shipped:
    """The reader of one project's shipped records, as they would be for one Python."""

    def __init__(self, project: extensions.Project, python_abi: str) -> None:
        self._project, self._python_abi = project, python_abi
        self._wheels: dict[str, dict[str, Any]] = {wheel["version"]: wheel for wheel in project.wheels}
        self._opened: dict[str, Package] = {}

    @property
    def releases(self) -> list[Member]:
        """The oldest is first."""
        files = {version: listing.from_name(wheel["filename"], "") for version, wheel in self._wheels.items()}
        return [Member(self._project.name, version, State.PLANNED, self, files[version]) for version in files]

    def requires(self, member: Member) -> tuple[str, ...]:
        return tuple(self._wheels[member.version]["requires"])

    def needs(self, member: Member) -> Package:
        if member.version not in self._opened:
            stored = extensions.for_python(
                self._project.record(self._wheels[member.version]), self._python_abi
            )
            self._opened[member.version] = RecordedPackage(stored, stored["filename"])
        return self._opened[member.version]

    outline = needs


def shipped(framework: str, platform: Platform) -> dict[str, list[Member]]:
    """Return the known releases of each of its extensions, the oldest first."""
    machine = platform.architecture
    projects = filter(None, (extensions.project(name, machine) for name in extensions.names(machine)))
    return {
        project.name: Shipped(project, platform.python_abi).releases
        for project in projects
        if project.framework == framework
    }


def from_index(name: str, world: World, wheels: Wheels) -> list[Fit]:
    """As `fits`, for any project. It is read from its newest release down, as far as that is worth it."""
    found: list[Fit] = []
    for version, release in wheels.index.releases(name, is_needed=True).items():
        usable = [] if version.is_prerelease else usable_files(release.files, world.platform).wheels
        if not usable:
            continue
        fit = fit_of(Member(name, str(version), State.PLANNED, wheels, usable[0]), world)
        found.insert(0, fit)
        is_no_extension = fit.standing == COMPATIBLE and fit.verdict and not fit.verdict.frameworks
        if (is_no_extension and len(found) == 1) or sum(1 for known in found if known.verdict) == _MOST_READ:
            break
    return _without_stand_ins(found)


def fits(releases: Sequence[Member], world: World) -> list[Fit]:
    """Judge each of one project's releases, which come the oldest first."""
    return _without_stand_ins([fit_of(release, world) for release in releases])


def _without_stand_ins(found: Sequence[Fit]) -> list[Fit]:
    """A pure release before a compiled one only reserves the name, or lacks the operators."""
    compiled = (at for at in reversed(range(len(found))) if not found[at].is_pure)
    newest, reason = next(compiled, 0), "It lacks the compiled code of later releases"
    return [
        fit._replace(standing=INCOMPATIBLE, reason=reason) if at < newest and fit.is_pure else fit
        for at, fit in enumerate(found)
    ]


def fit_of(release: Member, world: World) -> Fit:
    """`world` is one that may have any of the system's libraries."""
    abis = world.target.imported_abis
    for abi in abis:
        if misfit := _without_judging(release, abi, world):
            return misfit
    package = release.needs()
    assert package is not None
    # What it requires would come with it. Of that, only NVIDIA's wheels are known to bring libraries.
    required = {normalize(requirement.name) for requirement in applicable(release.requires, world.platform)}
    absent = {
        name for name in required - world.members.keys() - set(TIED) if not frameworks.of_distribution(name)
    }
    coming = (Member(name, "", State.PLANNED) for name in absent if not is_nvidias(name))
    verdict = verdict_on_package(package, world.with_members([release, *coming]), quick=True)
    for reason in verdict.reasons:
        is_supplied = reason.remedy and reason.remedy_packages <= absent
        if (rule.is_problem(reason) and not is_supplied) or (reason.is_doubt and _is_cudas(reason)):
            built_for = {series for row in verdict.binaries for series in row.built_for}
            leanings = (_leaning(built_for, abi) for abi in abis if abi.name in verdict.frameworks)
            return Fit(release, INCOMPATIBLE, reason.headline, next(leanings, 0), verdict)
    with_kernels = [row.counts for row in verdict.binaries if row.has_kernels]
    if with_kernels and not any(with_kernels) and any(abi.accelerator.startswith("cuda") for abi in abis):
        return Fit(release, UNPROVEN, "None of its CUDA builds is for this CUDA", 0, verdict)
    telling = next((reason for reason in verdict.reasons if not _is_the_systems(reason)), verdict.reasons[0])
    if rule.is_unproven(verdict):
        return Fit(release, UNPROVEN, telling.headline, 0, verdict)
    return Fit(
        release, COMPATIBLE, telling.headline if verdict.frameworks else "It links no framework", 0, verdict
    )


def _without_judging(release: Member, abi: ABI, world: World) -> Fit | None:
    """Return the misfit that its requirement shows, or that the judge found on the recorded builds."""
    framework = frameworks.get(abi.name)
    if any(map(framework.owns_distribution, world.overridden())):
        return None
    pin = claims.read_pin(release.requires, framework, world.platform)
    if pin and not pin.admits(abi.version):
        return Fit(release, INCOMPATIBLE, f"It requires {pin.text}", 1 if pin.is_above(abi.version) else -1)
    return by_record(release, abi) if isinstance(release.reader, Shipped) else None


def by_record(release: Member, abi: ABI) -> Fit | None:
    """Return its misfit, if the judge found PyPI's wheel of this release to be for another series."""
    known = extensions.of_release(release.name, release.version, abi.machine)
    if known is None or (series := known[0].other_series(known[1], abi)) is None:
        return None
    other = f"{abi.name} {' or '.join(series)}" if 0 < len(series) < 4 else f"another {abi.name}"
    return Fit(release, INCOMPATIBLE, f"It is built for {other}", _leaning(series, abi))


def _leaning(series: Iterable[str], abi: ABI) -> int:
    sides = {
        1 if numbers(built_for) > numbers(abi.series) else -1 if built_for != abi.series else 0
        for built_for in series
    }
    return sides.pop() if len(sides) == 1 else 0


def admitted(found: Iterable[Fit]) -> list[Fit]:
    """Return the proven ones. If there is none, those with nothing against them."""
    possible = [fit for fit in found if fit.standing != INCOMPATIBLE]
    return [fit for fit in possible if fit.standing == COMPATIBLE] or possible


def _is_cudas(reason: Finding) -> bool:
    """CUDA's libraries come with the framework, so no system can be taken to have those that it lacks."""
    return Fact.NO_SUPPLIER in reason.facts and reason.kind is Kind.CUDA_MISMATCH


def _is_the_systems(reason: Finding) -> bool:
    return Fact.NO_SUPPLIER in reason.facts and not _is_cudas(reason)
