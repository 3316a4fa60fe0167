"""What stops an environment from taking a newer build of its framework."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from abi_pin.core import inert
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.examine import worlds
from abi_pin.formats.matchspec import nearest_version
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.model.goal import Goal, Prefer, Request
from abi_pin.model.member import Member
from abi_pin.model.plan import Plan
from abi_pin.model.world import World
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.lessons import title_of
from abi_pin.solve.search import Search
from abi_pin.solve.solver import solve
from abi_pin.solve.sources import Sources


def blockers_of(
    framework: Framework, world: World, goal: Goal, sources: Sources, plan: Plan
) -> list[Finding]:
    """Return what rules out the builds that are newer than the plan's. The `subject` of each is a package."""
    own, *others = goal.wanted
    candidates = Candidates(Search(world, goal, sources))
    candidates.search.name_of(framework, own.name)
    chosen = max((numbers(build.version) for build in plan.new_frameworks), default=())
    builds = candidates.builds(framework)
    allowed = builds.matching(own.requirement.specifier)
    newer = [build for build in allowed if numbers(build.version) > chosen]
    found: dict[str, Finding] = {}
    # One package may skip the next series, and another may never follow.
    for build in dict.fromkeys((*newer[-1:], *newer[:1])):
        for blocker in _refusing(build, others, world, goal, sources):
            found.setdefault(blocker.subject, blocker)
    for build, refusal in builds.refused.items():  # The nearest comes last.
        if numbers(build.version) > chosen and not (build.file and build.file.version.is_prerelease):
            detail = refusal.detail if build.title in refusal.detail else f"{build.title}: {refusal.detail}"
            found[own.name] = Finding.error(refusal.kind, detail).about(own.name)
    if not world.has_from_conda(framework):
        for version in candidates.listing(own.name).versions(own.requirement.specifier):
            if version.release > chosen and (limit := candidates.search.objecting(own.name, version)):
                found.setdefault(own.name, Finding.error(Kind.EXCLUDED, str(limit)).about(own.name))
    if newer and not found.keys() - {own.name}:  # Each would follow alone, and they conflict.
        for unmet in solve(world, goal._replace(wanted=[_exactly(newer[-1]), *others]), sources).unmet[:1]:
            for name in set(unmet.related) & world.members.keys() - {own.name} or [own.name]:
                found[name] = Finding.error(Kind.DEPENDENCY_SKEW, unmet.reason).about(name)
    return list(found.values())


def _refusing(
    build: Member, wanted: Sequence[Request], world: World, goal: Goal, sources: Sources
) -> Iterator[Finding]:
    for request in wanted:
        # The other followers would change too, so their requirements must not hold this one.
        others = {other.name for other in wanted if other is not request}
        alone = world.with_members([], without=others)
        try:
            plan = _beside(build, request, alone, goal, sources)
        except DownloadLimitError as error:
            yield Finding.error(Kind.EXCLUDED, str(error)).about(request.name)
            continue
        if not plan.unmet:
            continue
        refusals = _refusals(world.members[request.name], plan)
        of_others = [finding for other in others for finding in plan.rejected.get(other, ())]
        if not (
            refusals and refusals[0] in of_others
        ):  # One that waits for another follower is not to blame.
            yield _blocker(request.name, build, refusals, plan, sources)


def _beside(build: Member, request: Request, world: World, goal: Goal, sources: Sources) -> Plan:
    if build.conda and not build.record:
        return Plan()
    if build.record:
        held = goal._replace(wanted=[request], frees=frozenset())
        return solve(worlds.with_build(world, build), held, sources)
    # Requirements alone ruled this build out, or it would have its record by now.
    later = Requirement(f"{request.name}>={nearest_version(world.members[request.name].version).public}")
    by_metadata = goal._replace(
        wanted=[_exactly(build), Request(later, is_repair=True)], prefer=Prefer.INSTALLERS
    )
    return solve(world.with_members([], without=world.members), by_metadata, sources)


def _refusals(installed: Member, plan: Plan) -> list[Finding]:
    """That of another release which was read tells the most, and comes first."""
    names = (installed.name, *plan.unmet[0].related)
    refusals = [refusal for name in names for refusal in plan.rejected.get(name, ())]
    refusals.sort(key=lambda finding: Fact.OTHER_BUILD not in finding.facts)
    return sorted(
        refusals,
        key=lambda finding: (Fact.UNEXAMINED in finding.facts, finding.subject == title_of(installed)),
    )


def _blocker(name: str, build: Member, refusals: Sequence[Finding], plan: Plan, sources: Sources) -> Finding:
    lines = [f"No release of it was found that fits {build.title}"]
    lines += [f"{refusal.subject}: {refusal.headline}" for refusal in refusals[:1]] or [plan.unmet[0].reason]
    if name in sources.namesakes:
        lines.append(sources.namesakes[name])
    if any(refusal.kind is Kind.NO_EVIDENCE for refusal in refusals):
        lines.append("With --allow-unproven, one that only links will do")
    return Finding.error(Kind.FRAMEWORK_VERSION, inert.lines(*lines)).about(name)


def _exactly(build: Member) -> Request:
    return Request(Requirement(f"{build.name}=={build.version}"), is_repair=True)
