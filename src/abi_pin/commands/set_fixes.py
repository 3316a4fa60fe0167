"""The edits that mend a lock or some requirements. They are remembered, so a second check asks no index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin.core.errors import ExternalError
from abi_pin.core.problems import Fact, Finding, Verb
from abi_pin.examine import rule
from abi_pin.examine.judge import Verdict
from abi_pin.examine.reading import Wheels, is_flat
from abi_pin.formats.package_kinds import NUMPY, TIED
from abi_pin.indexes import answers
from abi_pin.indexes.addresses import file_url, printable
from abi_pin.indexes.places import Places, identity, routed
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Accept, Goal
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Plan
from abi_pin.model.world import World
from abi_pin.spell.sets import Edit

if TYPE_CHECKING:
    from abi_pin.solve.sources import Sources

_EDITS = [(str, str | None, bool, str, [str], str | None)]
_SHAPE = (_EDITS, _EDITS, [(str, str)])


class Mending(NamedTuple):
    fix: Sequence[Edit] = ()
    choice: Sequence[Edit] = ()
    """With another build of the framework, where the Fix leaves a problem."""
    unmet: Mapping[str, str] = {}
    """For each package that the Fix leaves, what to add to the words that no release would do."""

    def constraint_for(self, verdict: Verdict) -> str | None:
        """Return the edit that does the most for a package with a problem, if the Fix mends it."""
        remedies = [
            problem.remedy for problem in rule.problems(verdict) if Fact.OF_FRAMEWORK not in problem.facts
        ]
        names = [verdict.name, *(step.package for remedy in remedies for step in remedy)]
        edits = {edit.name: edit.text for edit in self.fix if edit.specifier}
        if not edits or not any(remedies) or not self.unmet.keys().isdisjoint(names):
            return None
        needed = (edit.name for edit in self.fix if edit.is_needed)
        return next((edits[name] for name in (*names, *needed) if name in edits), None)


def of(world: World, problems: Sequence[Finding], wheels: Wheels, places: Places) -> Mending:
    if not any(problem.remedy or Fact.OF_FRAMEWORK in problem.facts for problem in problems):
        return Mending()
    members = [
        (each.title, each.state, each.locked, each.is_skipped, each.record and each.record.id)
        for each in world.members.values()
    ]
    own = [
        (wheels.index_for(each.locked) if each.locked else wheels.index, [each.name])
        for each in world.members.values()
    ]
    circumstances = [answers.circumstances(index, names, world.platform) for index, names in own]
    question = "mending", members, world.basis, [problem.detail for problem in problems], circumstances
    try:
        fix, choice, unmet = wheels.remembered(
            question, lambda: _solved(world, problems, wheels, places), _SHAPE, answers.DAY
        )
    except (DownloadLimitError, ExternalError) as error:
        wheels.index.progress(f"Warning: no other release could be looked for: {error}")
        return Mending()
    return Mending([Edit(*each) for each in fix], [Edit(*each) for each in choice], dict(unmet))


def _solved(world: World, problems: Sequence[Finding], wheels: Wheels, places: Places) -> list[Any]:
    from abi_pin.solve import mending

    sources = _sources(world, problems, wheels, places)
    goal = Goal(adds_frameworks=False, accept=Accept.RATHER_PROVEN, may_build=False)
    # No release of any package runs where its framework does not.
    is_hopeless = any(Fact.OF_FRAMEWORK in problem.facts for problem in problems)
    sources.progress("Looking for releases that fit")
    plan, other = Plan() if is_hopeless else mending.mend(world, problems, goal, sources), None
    if (is_hopeless or plan.unmet) and all(build.state is State.LOCKED for build in world.stand_ins.values()):
        other = mending.choice(world, problems, goal, sources)
    unmet = [[row.name, "".join(row.reason.partition("; the download limit")[1:])] for row in plan.unmet]
    return [
        list(_edits(each, world, problems, sources)) for each in (plan, other[0] if other else Plan())
    ] + [unmet]


def _sources(world: World, problems: Sequence[Finding], wheels: Wheels, places: Places) -> Sources:
    """The index that has a build such as `2.7.1+cpu` also has the extensions that were built for it."""
    from abi_pin.solve.sources import Sources

    sources = Sources(wheels, places)
    for problem in problems:  # Its override is among what the Fix changes.
        sources.overrides.pop(problem.subject, None)
    labelled = [
        build.locked.index_url for build in _labelled(world) if build.locked and build.locked.index_url
    ]
    for member in world.members.values():
        if not (member.locked and member.locked.index_url):
            continue
        urls = dict.fromkeys(
            [
                *(labelled if any(member.name == each.subject for each in problems) else ()),
                member.locked.index_url,
            ]
        )
        flat = [url for url in urls if is_flat(url, member.name)]
        sources.own_indexes[member.name] = wheels.index_for(member.locked).at(
            [url for url in urls if url not in flat], flat
        )
    return sources


def _labelled(world: World) -> list[Member]:
    return [build for build in world.stand_ins.values() if "+" in build.version]


def _edits(plan: Plan, world: World, problems: Sequence[Finding], sources: Sources) -> Iterator[Edit]:
    for change in plan.moves:
        if change.verb is Verb.REMOVE:
            yield Edit(change.name, None, False)
        elif change.version:
            offered = sources.index_for(change.name).offered(change.name)
            release = [file for file in offered if str(file.version) == change.version]
            specifier, file = _specifier(change, problems), change.member.file if change.member else None
            if file and file.is_pure and not usable_files(release, world.platform).wheels[0].is_pure:
                specifier, release = f" @ {file_url(file.path) if file.path else printable(file.url)}", [file]
            hashes = sorted({file.sha256 for file in release if file.sha256})
            is_tied = change.name in TIED and change.replaces is not None
            is_needed = change.is_asked or change.is_delicate or is_tied
            yield Edit(
                change.name, specifier, is_needed, change.version, hashes, _beside(change, world, sources)
            )


def _specifier(change: Change, problems: Sequence[Finding]) -> str:
    """Any NumPy within the bound would do."""
    wanted = (step.wanted for problem in problems for step in problem.remedy if step.package == NUMPY)
    bounds = [
        *(text.removeprefix(NUMPY) for text in wanted),
        str(change.cause.requirement.specifier) if change.cause else "",
    ]
    return (change.name == NUMPY and ",".join(dict.fromkeys(filter(None, bounds)))) or f"=={change.version}"


def _beside(change: Change, world: World, sources: Sources) -> str | None:
    """Return the framework from whose index the release comes, unless that is the package's own."""
    present, file = world.members.get(change.name), change.member.file if change.member else None
    own = present.locked.index_url if present and present.locked else None
    for build in _labelled(world) if file else ():
        url = build.locked.index_url if build.locked else None
        if (
            file
            and url not in (None, own)
            and identity(file.index_url or file.page) == identity(routed(url or "", sources.settings))
        ):
            return build.name
    return None
