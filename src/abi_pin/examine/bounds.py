"""The constraints under which a plain install keeps an environment's frameworks, and takes only what fits."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Kind, Severity
from abi_pin.examine import known_releases, rule
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, Verdict, claims
from abi_pin.examine.known_releases import Fit
from abi_pin.examine.reading import Wheels
from abi_pin.formats.guard_file import Bound, GuardFile
from abi_pin.formats.matchspec import nearest_version
from abi_pin.model.member import Member
from abi_pin.model.world import World

_NOTHING = "<0"
_UPPER = ("<", "<=", "==", "~=")


class Bounds:
    def __init__(self, world: World, verdicts: Sequence[Verdict]) -> None:
        """`verdicts` are on its packages. No GPU counts, since several machines may share one environment."""
        environment = copy.copy(world.environment)
        environment.platform = environment.platform._replace(gpus=None, driver=None)
        self.world = World(environment, world.members.values(), overridden=world.overridden).on_any_system()
        self.unread: list[str] = []
        """The named projects that have no wheel to read."""
        self._verdicts = {verdict.name: verdict for verdict in verdicts}
        self.abis = [
            abi for abi in self.world.target.every_abi if frameworks.get(abi.name).is_never_installed
        ]

    @property
    def builds(self) -> list[str]:
        return [f"{abi.distribution} {abi.version} {abi.label}" for abi in self.abis]

    def file(
        self, old: GuardFile | None, named: Collection[str] = (), wheels: Wheels | None = None
    ) -> GuardFile:
        """Return a guard. The `old` one's projects are read again only if `named`, or for a new build."""
        projects = sorted({*(old.projects if old else ()), *named})
        found = [bound for bound in self._of_environment() if bound.name not in projects]
        if self.abis:
            for name in projects:
                if old and old.builds == self.builds and name not in named:
                    found += [bound for bound in old.bounds if bound.name == name]
                elif wheels and (fits := known_releases.from_index(name, self.world, wheels)):
                    linked = {name for fit in fits if fit.verdict for name in fit.verdict.frameworks}
                    abi = next((abi for abi in self.abis if abi.name in linked), self.abis[0])
                    found.append(self._of_project(fits, abi, is_whole=False))
                else:
                    self.unread.append(name)
        return GuardFile([bound for bound in found if bound.specifier], self.builds, projects)

    def _of_environment(self) -> list[Bound]:
        """Return those of the frameworks, of what they pin, and of each extension whose records ship."""
        found = [*self._of_frameworks(), *self._of_requirements(), *self._of_binaries()]
        platform = self.world.platform
        if platform.architecture not in known_releases.ARCHITECTURES:
            return found
        for abi in self.abis:
            for releases in known_releases.shipped(abi.name, platform).values():
                fits = known_releases.fits(releases, self.world)
                found += [self._of_project(fits, abi), *self._of_placeholders(fits)]
        return found

    def _of_project(self, fits: Sequence[Fit], abi: ABI, *, is_whole: bool = True) -> Bound:
        """`fits` come the oldest first. If they are `is_whole`, older releases are for an older framework."""
        name, admitted = fits[0].release.name, known_releases.admitted(fits)
        if installed := self._sound(name, may_be_pure=not admitted):
            same = (fit for fit in fits if fit.release.version == installed.version)
            own = next((fit for fit in same if fit.standing != INCOMPATIBLE), None)
            bound = _admitting(fits, admitted, abi, is_whole) if admitted else None
            if own and bound:
                admitted = [fit for fit in fits if fit in admitted or fit is own]
            elif not (bound and _admits(bound.specifier, installed)):
                return _holding(installed, f"It is installed, and nothing is against it on {abi.title}")
        return _admitting(fits, admitted, abi, is_whole) if admitted else _refusing(fits, abi)

    def _of_frameworks(self) -> Iterator[Bound]:
        for abi in self.abis:
            framework = frameworks.get(abi.name)
            own = {member.name: member for member in self.world.members_of(framework)}
            yield from (_holding(member, "It is the installed framework") for member in own.values())
            for name in (name for name in framework.distributions if name not in own):
                version = nearest_version(abi.version).public
                yield Bound(
                    name,
                    f"=={version}",
                    f"It has the files of {abi.distribution}, so only the same release may come",
                )

    def _of_requirements(self) -> Iterator[Bound]:
        """pip breaks a requirement of an installed package with no more than a warning."""
        overridden = self.world.overridden()
        for origin, name, specifier in dict.fromkeys(self.world.limits_of_frameworks()):
            has_ceiling = any(clause.operator in _UPPER for clause in specifier)
            if has_ceiling and name not in overridden and not frameworks.never_installed(name):
                yield Bound(name, str(specifier), f"{origin} requires it")

    def _of_binaries(self) -> Iterator[Bound]:
        """Yield what they imply of NumPy and jaxlib, where that holds now. Of the floors, the highest."""
        bounds: dict[tuple[str, str], Bound] = {}
        for verdict in self._verdicts.values():
            for requirement in map(Requirement, verdict.implied):
                member = self.world.members.get(requirement.name)
                if member is None or not _admits(str(requirement.specifier), member):
                    continue
                for clause in requirement.specifier:
                    new = Bound(
                        member.name, str(clause), f"{verdict.name} {verdict.version} was built for it"
                    )
                    old = bounds.setdefault((member.name, clause.operator), new)
                    if clause.operator == ">=" and numbers(clause.version) > numbers(old.specifier[2:]):
                        bounds[member.name, clause.operator] = new
        yield from bounds.values()

    def _of_placeholders(self, fits: Sequence[Fit]) -> Iterator[Bound]:
        """The real package is on another index. Without that, an installer takes an older release."""
        empty = {
            name: (version, fit)
            for fit in known_releases.admitted(fits)
            for name, version in fit.placeholders.items()
        }
        for name, (version, fit) in empty.items():
            if self.world.version_of(name) != version:
                reason = f"PyPI's {version} is empty, so {fit.release.title} would lack its compiled code"
                yield Bound(name, f">{version}", reason)

    def _sound(self, name: str, *, may_be_pure: bool) -> Member | None:
        """Return the installed release, unless there is evidence against it."""
        member, verdict = self.world.members.get(name), self._verdicts.get(name)
        if verdict is None or not verdict.binaries:
            return member if may_be_pure and not rule.problems(verdict) else None
        faults = (
            problem for problem in rule.problems(verdict) if problem.kind not in (Kind.GPU_ARCH, Kind.DRIVER)
        )
        return None if any(faults) else member


def _refusing(fits: Sequence[Fit], abi: ABI) -> Bound:
    name, oldest, newest = fits[0].release.name, fits[0], fits[-1]
    label = abi.version.partition("+")[2] if abi.origin == "pip" else ""
    # No constraint can exclude a version and admit it with a label, so only a pin will do.
    if claims.read_accelerator(label):
        for fit in filter(_is_for_another_flavour, reversed(fits)):
            version = fit.release.version
            reason = f"Only its +{label} build fits {abi.title}. Of the plain {version}: {fit.reason}"
            return Bound(name, f"=={version}+{label}", reason)
    reason = f"No known release fits {abi.title}. Of {newest.release.version}: {newest.reason}"
    if newest.leaning < 0:
        return Bound(name, f">{newest.release.version}", reason)
    return Bound(name, f"<{oldest.release.version}" if oldest.leaning > 0 else _NOTHING, reason)


def _is_for_another_flavour(fit: Fit) -> bool:
    """Whether it is for this release of the framework, but for another CUDA or string ABI."""
    reasons = fit.verdict.reasons if fit.verdict else ()
    kinds = {reason.kind for reason in reasons if reason.severity is not Severity.WARNING}
    return Kind.FRAMEWORK_VERSION not in kinds and not kinds.isdisjoint((Kind.CUDA_MISMATCH, Kind.CXX11_ABI))


def _admitting(fits: Sequence[Fit], admitted: Sequence[Fit], abi: ABI, is_whole: bool) -> Bound:
    """Where the newest known release fits, later ones are admitted. Where it does not, they are not."""
    first, last = fits.index(admitted[0]), fits.index(admitted[-1])
    low, high = (fits[at].release.version for at in (first, last))
    clauses = [f">={low}"] if is_whole or first else []
    clauses += [f"!={fit.release.version}" for fit in fits[first:last] if fit not in admitted]
    is_proven = any(fit.standing == COMPATIBLE for fit in admitted)
    reason = f"It fits {abi.title}" if is_proven else f"Nothing is against it on {abi.title}"
    if last + 1 < len(fits):
        clauses = [f"=={high}"] if clauses == [f">={high}"] else [*clauses, f"<={high}"]
        reason += f". Of {fits[last + 1].release.version}: {fits[last + 1].reason}"
    return Bound(fits[0].release.name, ",".join(clauses), reason)


def _holding(member: Member, reason: str) -> Bound:
    return Bound(member.name, f"=={nearest_version(member.version)}", reason)


def _admits(specifier: str, member: Member) -> bool:
    return SpecifierSet(specifier).contains(nearest_version(member.version), prereleases=True)
