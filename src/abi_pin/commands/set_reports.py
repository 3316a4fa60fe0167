"""Judging the sets of packages that one file can install. Each finding is reported once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from abi_pin.commands import set_fixes
from abi_pin.commands.package_check import Checked, Whole
from abi_pin.commands.set_fixes import Mending, Untried
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.problems import Fact, Finding, Kind, Remedy, Severity, Verb
from abi_pin.examine import rule, worlds
from abi_pin.examine.examination import Examination, examine
from abi_pin.examine.judge import COMPATIBLE, Verdict
from abi_pin.examine.judge.verdict import listed
from abi_pin.examine.reading import Wheels
from abi_pin.formats.locks.locked import Locked
from abi_pin.formats.package_kinds import JAXLIB
from abi_pin.indexes.conda_files import CondaSet
from abi_pin.indexes.places import Places
from abi_pin.model.member import Member
from abi_pin.model.world import Basis, World
from abi_pin.spell.sets import Edit
from abi_pin.spell.speller import Speller

Command = Callable[[Sequence[Edit], World], str]


class PackageSet(NamedTuple):
    title: str
    packages: Sequence[Locked]
    wheels: Wheels
    basis: Basis
    command: Command
    """Spells some edits to it."""
    assumptions: Sequence[str] = ()
    named: Collection[str] = ()
    """The packages that get a row even if there is nothing to say of them."""
    pythons: Sequence[str] = ()
    """The ends of the range that its project is for."""
    conda: CondaSet | None = None
    beneath: Sequence[Member] = ()
    """The Python packages among conda's."""
    command_for_all: Callable[[Mapping[str, Sequence[Edit]], World], str] | None = None
    """Spells the edits to each of a project's environments, where one Fix has to serve them all."""

    @property
    def contents(self) -> list[str]:
        files = self.conda.files if self.conda else ()
        return sorted(
            [*(package.title.replace(" ", "==") for package in self.packages), *(file.spec for file in files)]
        )


class Report(NamedTuple):
    rows: list[Checked]
    wholes: list[Whole]


class _Mended(NamedTuple):
    mending: Mending
    fix: str | None
    choice: str | None


def judged(
    every: Sequence[PackageSet], places: Places, against: Member | None, skipped: Collection[str]
) -> Report:
    examined = [_examined(package_set, against, skipped) for package_set in every]
    (default, found), *others = examined
    if not (default.stand_ins or every[0].conda) and any(world.stand_ins for world, _ in others):
        examined[0] = default, _without_extensions(found)
    mended = _mended(every, examined, places)
    rows: dict[object, Checked] = {}
    wholes = []
    for package_set, (world, found), (mending, fix, choice) in zip(every, examined, mended, strict=True):
        for row in _rows(package_set, world, found, mending, fix):
            name, version, _, against_what, reasons, *_ = row.verdict
            rows.setdefault((name, version, against_what, *(reason.detail for reason in reasons)), row)
        members = world.members.values()
        unread = tuple(sorted(member.name for member in members if member.must_be_built))
        unjudged = [f"{member.title} fits, since --skip names it" for member in members if member.is_skipped]
        assumptions = (
            *package_set.assumptions,
            *package_set.wheels.assumptions,
            *found.assumptions,
            *unjudged,
        )
        contents = package_set.contents
        wholes.append(
            Whole(package_set.title, len(contents), unread, assumptions, fix, choice, tuple(contents))
        )
    return Report(list(rows.values()), wholes)


def _examined(
    package_set: PackageSet, against: Member | None, skipped: Collection[str]
) -> tuple[World, Examination]:
    overridden = package_set.wheels.index.settings.policy.overridden
    overridden |= {package.name for package in package_set.packages if package.is_overridden}
    world = worlds.locked(
        package_set.packages,
        package_set.wheels,
        package_set.basis,
        against=against,
        skipped=skipped,
        overridden=lambda: overridden,
        beneath=package_set.beneath,
    )
    return world, examine(world, asked=package_set.named)


def _without_extensions(found: Examination) -> Examination:
    """A project that offers its framework only through extras leaves the choice to its user."""
    linking = {
        verdict.name for verdict in found.verdicts if any(map(frameworks.never_installed, verdict.frameworks))
    }
    if not linking:
        return found
    assumed = (
        f"an extra is chosen that brings the framework, which {listed(sorted(linking))} cannot do without"
    )
    return found._replace(
        verdicts=[verdict for verdict in found.verdicts if verdict.name not in linking],
        findings=[finding for finding in found.findings if finding.subject not in linking],
        assumptions=[*found.assumptions, assumed],
    )


def _mended(
    every: Sequence[PackageSet], examined: Sequence[tuple[World, Examination]], places: Places
) -> list[_Mended]:
    """A set that is part of another shares its Fix, which has to suit the packages of both."""
    contents = [
        {*one.contents, *((package.title, package.options) for package in one.packages)} for one in every
    ]
    problems = [{problem.detail for problem in found.problems} for _, found in examined]

    def is_part(at: int, other: int) -> bool:
        return contents[at] <= contents[other] and problems[at] <= problems[other]

    done: dict[int, _Mended] = {}
    for at in sorted(range(len(every)), key=lambda at: -len(contents[at])):
        larger = [other for other in done if is_part(at, other)]
        if larger and problems[at] and not every[at].conda:
            done[at] = done[larger[0]]
        else:
            done[at] = _mended_alone(every[at], *examined[at], places)
    return _with_one_fix(every, [done[at] for at in range(len(every))], examined)


def _mended_alone(one: PackageSet, world: World, found: Examination, places: Places) -> _Mended:
    mending = set_fixes.of(world, found.problems, one.wheels, places, one.pythons, one.conda)
    fix, choice = (one.command(edits, world) if edits else None for edits in (mending.fix, mending.choice))
    return _Mended(mending, fix, choice)


def _with_one_fix(
    every: Sequence[PackageSet], done: list[_Mended], examined: Sequence[tuple[World, Examination]]
) -> list[_Mended]:
    """The environments of a pixi project share a manifest, so one command mends them all."""
    pairs = zip(every, done, strict=True)
    edits = {one.conda.label: mended.mending.fix for one, mended in pairs if one.conda and mended.fix}
    if not edits or not (for_all := every[0].command_for_all):
        return done
    fix = for_all(edits, examined[0][0])
    return [mended._replace(fix=mended.fix and fix) for mended in done]


def _rows(
    package_set: PackageSet, world: World, found: Examination, mending: Mending, fix: str | None
) -> Iterator[Checked]:
    for verdict in sorted(
        found.verdicts, key=lambda one: (not frameworks.never_installed(one.name), one.name)
    ):
        if constraint := mending.constraint_for(verdict):
            if " @ " in constraint:
                detail = "Only its pure wheel fits, so the Fix names that. It lacks the compiled code"
                verdict = verdict.with_reasons(Finding.note(Kind.EXCLUDED, detail))
            yield Checked(
                package_set.title, with_fix(verdict, fix), whole=package_set.title, constraint=constraint
            )
        elif verdict.name in package_set.named or _matters(verdict):
            yield Checked(package_set.title, _unmended(verdict, mending, world), whole=package_set.title)


def _matters(verdict: Verdict) -> bool:
    """Whether it has to do with a framework or a GPU, or has more against it than an optional library."""
    if (
        verdict.verdict != COMPATIBLE
        or verdict.frameworks
        or any(row.has_kernels for row in verdict.binaries)
    ):
        return True
    warned = {reason.kind for reason in verdict.reasons if reason.severity is Severity.WARNING}
    return any(line.startswith(JAXLIB) for line in verdict.implied) or not warned.isdisjoint(
        (Kind.FRAMEWORK_VERSION, Kind.PYTHON_ABI)
    )


def _unmended(verdict: Verdict, mending: Mending, world: World) -> Verdict:
    """Say what is left to do for a package that no edit mends."""
    name, problems = verdict.name, rule.problems(verdict)
    if not problems:
        return with_fix(verdict, Speller(world.target).spell(_system_remedy(verdict)))
    if not any(problem.remedy or problem.facts for problem in problems):
        owners = sorted(dict(_demands(name, world)))
        cause = f"It is there for {listed(owners)}. " if owners else ""
        detail = f"{cause}To go on with it, add --skip {name}"
    elif name in mending.unmet:
        detail = ". ".join(_of_no_release(name, mending.unmet[name], world))
    else:
        return verdict
    return verdict.with_reasons(Finding.note(Kind.EXCLUDED, detail))


def _system_remedy(verdict: Verdict) -> Remedy:
    for reason in verdict.reasons:
        is_lack = reason.is_doubt and Fact.NO_SUPPLIER in reason.facts
        if is_lack and any(step.verb is Verb.SYSTEM for step in reason.remedy):
            return reason.remedy
    return ()


def _demands(name: str, world: World) -> Iterator[tuple[str, SpecifierSet]]:
    """Yield the name of each package that requires this one, and the versions that it admits."""
    for owner, requirement in world.requirements(world.members.values()):
        if normalize(requirement.name) == name:
            yield owner.name, requirement.specifier


def _of_no_release(name: str, untried: Untried, world: World) -> Iterator[str]:
    """Yield the sentences for a package of which no release would do."""
    limits = [f"{owner} requires {name}{admitted}" for owner, admitted in _demands(name, world) if admitted]
    yield "No release of it was found that would do" + (f", where {listed(limits)}" if limits else "")
    if untried.unread:
        yield f"The download limit left {listed(untried.unread)} unread"
    if untried.has_sdists:
        yield f"No sdist was tried, and `abi-pin resolve {name}` may be able to build one"
    member = world.members.get(name)
    if member and member.locked and not (member.file or member.must_be_built or member.conda):
        yield "If this machine can do without it, give its requirement a marker"
    else:
        yield f"If you never import it, add --skip {name}"


def with_fix(verdict: Verdict, fix: str | None) -> Verdict:
    """The judge's own commands are for an environment."""
    reasons: list[Finding] = [
        reason._replace(fix=fix if reason.is_error or reason.is_doubt else None) for reason in verdict.reasons
    ]
    return verdict._replace(reasons=tuple(reasons))
