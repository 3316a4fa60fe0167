"""Saying why a search found nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.problems import Fact, Kind
from abi_pin.examine import rule, worlds
from abi_pin.examine.judge import claims, judge
from abi_pin.examine.judge.verdict import listed
from abi_pin.model.goal import Accept, Request
from abi_pin.model.member import Member
from abi_pin.model.plan import Demand, Unmet, Why
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.lessons import Lessons, is_near_miss
from abi_pin.solve.provider import MOST_ROUNDS, Conflict
from abi_pin.solve.search import Search, combined

_MOST_LINES = 8
_MOST_PINS = 3


def explain(conflict: Conflict, wanted: Sequence[Request], candidates: Candidates) -> list[Unmet]:
    """Return the requests that have no candidate at all, or else all of them, since they conflict."""
    search = candidates.search
    chooses_framework = search.is_as_installer or any(
        map(candidates.open_framework, (*search.requests, *search.lessons.rejected))
    )
    alone = []
    for request in wanted:
        specifier = combined(search.open([request.requirement]))
        has_none = not any(candidates.matching(request.name, specifier, request.requirement.extras))
        if has_none and (request.name in candidates.unserved or not chooses_framework):
            alone.append(_nothing(request, candidates))
    if alone:
        return alone
    reason = _conflict(conflict, candidates) + _unread(conflict.names, search.lessons)
    if not conflict.is_certain:
        reason = f"no choice of releases was found in {MOST_ROUNDS} rounds: {reason}"
    names = [request.name for request in wanted] or list(search.only)
    return [Unmet(name, Why.CONFLICT, reason, tuple(sorted(conflict.names))) for name in names]


def in_words(demand: Demand, lessons: Lessons) -> str:
    requirement, by = demand
    is_learnt = by and any(Requirement(line) == requirement for line in lessons.needs.get(by, ()))
    if by and is_learnt and requirement.specifier and frameworks.never_installed(normalize(requirement.name)):
        versions = sorted((Version(clause.version) for clause in requirement.specifier), reverse=True)
        return f"{by.title} does not fit {requirement.name} {listed(list(map(str, versions)))}"
    return str(demand)


def _nothing(request: Request, candidates: Candidates) -> Unmet:
    search, name = candidates.search, request.name
    releases, lessons, abis = candidates.releases(name), search.lessons, search.world.target.imported_abis
    if variants := candidates.unserved.get(name):
        return Unmet(name, Why.OTHER, variants.reason, would_work_with=variants.served, variants=variants)
    if pin := releases.absent:
        reason = f"it requires {required_framework(pin)}, which is not installed"
        return Unmet(name, Why.FRAMEWORK_IS_ABSENT, reason, tuple(pin.text.split(", ")))
    if name in lessons.hopeless:
        abi = next(abi for abi in abis if abi.accelerator.startswith("cuda"))
        reason = f"{abi.title} itself does not fit this GPU or driver. To use only the CPU, add --gpu none"
        return Unmet(name, Why.FRAMEWORK_MISFITS, reason)
    if refusal := search.sources.namesakes.get(name):
        lessons.rejected[name] = {
            title: finding for title, finding in lessons.rejected[name].items() if finding.detail != refusal
        }
        return Unmet(name, Why.OTHER, refusal)
    if not lessons.rejected[name]:
        is_listed = search.sources.index_for(name).files(name)
        reason = f"no release is {request.requirement}" if is_listed else search.sources.not_found(name)
        return Unmet(name, Why.NOTHING_FITS, reason)
    refusals = list(lessons.rejected[name].values())
    for member, fault in lessons.out.items():
        if member.name == name and member.is_planned and member.conda and fault.kind is Kind.DEPENDENCY_SKEW:
            return Unmet(name, Why.NOTHING_FITS, f"conda's {member.title} would fit, but {fault.detail}")
    for skew in (refusal.skew for refusal in refusals):
        if skew and skew.is_between_packages:
            reason = f"{skew.sentence}, and no other release of {name} that was read will do"
            return Unmet(name, Why.NOTHING_FITS, reason + _unread([name], lessons))
    if all(refusal.kind is Kind.DEPENDENCY_SKEW for refusal in refusals):  # The framework is not at fault.
        return Unmet(name, Why.NOTHING_FITS, refusals[0].detail)
    return _none_fits(name, candidates)


def _none_fits(name: str, candidates: Candidates) -> Unmet:
    search, releases = candidates.search, candidates.releases(name)
    lessons, abis = search.lessons, search.world.target.imported_abis
    fits: dict[str, str] = {}
    for version, title in (*_fits_by_symbols(releases.failed[:1], search), *_fits_by_pins(name, candidates)):
        fits.setdefault(title, version)
    unread = _unread([name], lessons)
    titles = " and ".join(abi.title for abi in abis) or "this environment"
    reason = f"no release that was read fits {titles}" if unread else f"no release fits {titles}"
    if any(Fact.UNBUILT in refusal.facts for refusal in lessons.rejected[name].values()):
        reason += " without a build"
    for version in dict.fromkeys(fits.values()):
        reason += f"; {version} works with {listed([title for title in fits if fits[title] == version], 12)}"
    for (tried, version), failure in search.sources.failed.items():
        if tried == name and version != search.world.version_of(name):
            reason += f"; {version} was tried and undone ({failure.detail})"
    return Unmet(name, Why.NOTHING_FITS, reason + unread, would_work_with=tuple(fits))


def required_framework(pin: claims.Pin) -> str:
    framework = frameworks.of_distribution(normalize(Requirement(pin.text.partition(", ")[0]).name))
    return framework.name if framework else pin.text


def _unread(names: Sequence[str] | set[str], lessons: Lessons) -> str:
    titles = [
        member.title
        for member, refusal in lessons.out.items()
        if member.name in names and Fact.UNREAD in refusal.facts
    ]
    return f"; the download limit left {listed(titles, 12)} unread" if titles else ""


def _fits_by_symbols(failed: Sequence[Member], search: Search) -> Iterator[tuple[str, str]]:
    """Yield the version of the newest wheel that was read, with each recorded PyPI build that it fits."""
    from abi_pin.database import catalog

    world = search.world
    for member in failed:
        if (
            member.conda
            or search.lessons.out[member].kind is Kind.NOT_BUILT
            or not (package := member.needs())
        ):
            continue
        for name in judge(package, world, quick=True).frameworks:
            own, pin = world.target.abi(name), claims.pin_of(package, frameworks.get(name), world.environment)
            for record in reversed(catalog.builds(name, world.platform.architecture)):
                is_own = world.target.record_of(name) is record or (
                    own and not world.stand_ins and record.describes(own)
                )
                if record.origin != "pip" or is_own or (pin and not pin.admits_series(record.series)):
                    continue
                verdict = judge(package, worlds.with_build(world, worlds.member_of(record)), quick=True)
                if not rule.problems(verdict) and (
                    search.goal.accept is not Accept.PROVEN or not rule.is_unproven(verdict)
                ):
                    flavour = f" ({record.accelerator} build)" if own and own.series == record.series else ""
                    yield member.version, f"{name} {record.series}{flavour}"


def _fits_by_pins(name: str, candidates: Candidates) -> list[tuple[str, str]]:
    found = []
    for version, framework, pin in candidates.releases(name).pins:
        abi = candidates.search.world.target.abi(framework.name)
        if abi and pin.series not in (None, abi.series):
            found.append((version, f"{framework.name} {pin.series}"))
    return list(dict.fromkeys(found))[:_MOST_PINS]


def _conflict(conflict: Conflict, candidates: Candidates) -> str:
    search, lessons = candidates.search, candidates.search.lessons
    alike: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for demand in conflict.demands:
        alike[demand.by.name if demand.by else "", normalize(demand.requirement.name)][
            in_words(demand, lessons)
        ] = None
    lines = []
    for first, *others in alike.values():
        lines += (
            [f"{first}, and {len(others)} other releases do no better"]
            if len(others) > 1
            else [first, *others]
        )
    notes: list[str] = []
    for name in dict.fromkeys(name for _, name in alike):
        notes += [str(limit) for limit in lessons.limits[name] if limit.specifier]
        rejected = [refusal for refusal in lessons.rejected[name].values() if refusal.detail not in notes]
        if rejected:
            telling = next(filter(is_near_miss, rejected), rejected[0])
            notes.append(f"{telling.subject} does not fit: {telling.detail}")
        elif name not in search.world.members and name not in search.only:
            notes += _absence(name, conflict, search)
    notes = list(dict.fromkeys(notes))[: _MOST_LINES // 2]
    return "; ".join([*list(dict.fromkeys(lines))[: _MOST_LINES - len(notes)], *notes])


def _absence(name: str, conflict: Conflict, search: Search) -> list[str]:
    """Return nothing if each of the requirements on `name` could be met by itself."""
    offered = search.sources.index_for(name).offered(name)
    versions = {file.version for file in offered}
    own = (demand.requirement for demand in conflict.demands if normalize(demand.requirement.name) == name)
    if all(any(requirement.specifier.filter(versions, prereleases=True)) for requirement in own):
        return []
    return [f"the newest {name} is {offered[0].version}" if offered else search.sources.not_found(name)]
