"""The edits that mend a lock or some requirements. They are remembered, so a second check asks no index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin.core.environment import normalize
from abi_pin.core.errors import ExternalError
from abi_pin.core.problems import Fact, Finding, Verb
from abi_pin.examine import rule
from abi_pin.examine.judge import Verdict
from abi_pin.examine.members import frameworks_required
from abi_pin.examine.reading import Wheels, is_flat
from abi_pin.formats.package_kinds import NUMPY, TIED
from abi_pin.formats.requirements import admits, is_exact
from abi_pin.indexes import answers, downloads
from abi_pin.indexes.places import Places, identity, routed
from abi_pin.indexes.transfers import DownloadLimitError
from abi_pin.model.goal import Accept, Goal
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Plan
from abi_pin.model.world import Basis, World
from abi_pin.spell.sets import Edit

if TYPE_CHECKING:
    from abi_pin.indexes.conda_files import CondaSet
    from abi_pin.solve.sources import Sources

_EDITS = [(str, str | None, bool, str, [str], str | None, str)]
_SHAPE = (_EDITS, _EDITS, [(str, [str], bool)])


class Untried(NamedTuple):
    """The releases of a package that might do, though no Fix names them."""

    unread: Sequence[str]
    """Those that the download limit left."""
    has_sdists: bool


class Mending(NamedTuple):
    fix: Sequence[Edit] = ()
    choice: Sequence[Edit] = ()
    """With another build of the framework, where the Fix leaves a problem."""
    unmet: Mapping[str, Untried] = {}
    """The packages that the Fix leaves."""

    def constraint_for(self, verdict: Verdict) -> str | None:
        """Return the edit that does the most for a package with a problem, if the Fix mends it."""
        remedies = [
            problem.remedy for problem in rule.problems(verdict) if Fact.OF_FRAMEWORK not in problem.facts
        ]
        names = [verdict.name, *(normalize(step.package) for remedy in remedies for step in remedy)]
        edits = {edit.name: edit.text for edit in self.fix if edit.specifier}
        if not edits or not any(remedies) or not self.unmet.keys().isdisjoint(names):
            return None
        needed = (edit.name for edit in self.fix if edit.is_needed)
        return next((edits[name] for name in (*names, *needed) if name in edits), None)


def of(
    world: World,
    problems: Sequence[Finding],
    wheels: Wheels,
    places: Places,
    pythons: Sequence[str],
    conda: CondaSet | None,
) -> Mending:
    """A new release has to admit the `pythons` too."""
    if not any(problem.remedy or Fact.OF_FRAMEWORK in problem.facts for problem in problems):
        return Mending()
    question = [pythons, conda, *_circumstances(world, problems, wheels)]
    has_folders = conda is not None and any(
        channel.startswith(("file:", "/", ".")) for channel in conda.channels
    )
    try:
        fix, choice, unmet = wheels.remembered(
            question,
            lambda: _solved(world, problems, wheels, places, pythons, conda),
            _SHAPE,
            0 if has_folders else downloads.DAY,
        )
    except (DownloadLimitError, ExternalError) as error:
        wheels.index.progress(f"Warning: no other release could be looked for: {error}")
        return Mending()
    untried = {name: Untried(*facts) for name, *facts in unmet}
    return Mending([Edit(*edit) for edit in fix], [Edit(*edit) for edit in choice], untried)


def _circumstances(world: World, problems: Sequence[Finding], wheels: Wheels) -> Iterator[object]:
    """Yield all that the answer rests on, but for what the servers hold."""
    yield "mending", world.basis, [problem.detail for problem in problems]
    for name, member in world.members.items():
        index = wheels.index_for(member.locked) if member.locked else wheels.index
        yield member.title, member.locked, member.is_skipped, member.record and member.record.id
        yield answers.circumstances(index, [name], world.platform)


def _solved(
    world: World,
    problems: Sequence[Finding],
    wheels: Wheels,
    places: Places,
    pythons: Sequence[str],
    conda: CondaSet | None,
) -> list[Any]:
    from abi_pin.solve import mending

    sources = _sources(world, problems, wheels, places)
    sources.other_pythons, sources.conda_set = pythons, conda
    goal = Goal(adds_frameworks=False, accept=Accept.RATHER_PROVEN, may_build=False)
    # No release of any package runs where its framework does not.
    is_hopeless = any(Fact.OF_FRAMEWORK in problem.facts for problem in problems)
    sources.progress("Looking for releases that fit")
    plan = Plan() if is_hopeless else mending.mend(world, problems, goal, sources)
    may_switch = all(build.state is State.LOCKED for build in world.stand_ins.values())
    other = None
    if may_switch and (is_hopeless or plan.unmet):
        # Without the record, its parts must answer for themselves.
        parts = (world.members[name]._replace(reader=wheels) for name in world.recorded_parts)
        other = mending.choice(world.with_members(parts), problems, goal, sources)
    unmet = [[name, *_untried(name, plan, world, sources)] for name, *_ in plan.unmet]
    choice = list(_edits(other, world, problems, sources)) if other else []
    return [list(_edits(plan, world, problems, sources)), choice, unmet]


def _untried(name: str, plan: Plan, world: World, sources: Sources) -> Untried:
    unread = [refusal.subject for refusal in plan.rejected.get(name, ()) if Fact.UNREAD in refusal.facts]
    member = world.members.get(name)
    if not (member and member.file) or member.is_pure or world.platform.is_windows:
        return Untried(unread, has_sdists=False)
    return Untried(unread, not all(file.is_wheel for file in sources.index_for(name).offered(name)))


def _sources(world: World, problems: Sequence[Finding], wheels: Wheels, places: Places) -> Sources:
    """The index that has a build such as `2.7.1+cpu` also has the extensions that were built for it."""
    from abi_pin.solve.sources import Sources

    sources = Sources(wheels, places)
    failing = {problem.subject for problem in problems}
    for name in failing:  # Its override is among what the Fix changes.
        sources.overrides.pop(name, None)
    for name, member in world.members.items():
        if member.locked and member.locked.index_url:
            urls = [*(_labelled(world) if name in failing else ()), member.locked.index_url]
            indexes = [url for url in dict.fromkeys(urls) if not is_flat(url, name)]
            folders = [url for url in dict.fromkeys(urls) if is_flat(url, name)]
            sources.own_indexes[name] = wheels.index_for(member.locked).at(indexes, folders)
    return sources


def _labelled(world: World) -> dict[str, str]:
    """Return the name of each framework whose version has a label, by its index."""
    locked = (build.locked for build in world.stand_ins.values() if "+" in build.version)
    return {package.index_url: package.name for package in locked if package and package.index_url}


def _edits(plan: Plan, world: World, problems: Sequence[Finding], sources: Sources) -> Iterator[Edit]:
    if world.basis is Basis.REQUIREMENTS:
        for member in _let_loose(plan, world):
            yield Edit(member.name, f"=={member.version}", True, member.version)
    for change in plan.moves:
        if change.by_conda:
            if change.conda and (change.is_asked or change.is_delicate):
                version = change.conda.version
                yield Edit(change.name, f"=={version}", True, version, conda=change.conda.name)
        elif change.verb is Verb.REMOVE:
            yield Edit(change.name, None, False)
        elif change.version:
            release = sources.index_for(change.name).files_of(change.name, change.version)
            if change.address:
                release = [file for file in release if file.is_pure]
            hashes = sorted({file.sha256 for file in release if file.sha256})
            specifier = f" @ {change.address}" if change.address else _specifier(change, problems)
            is_tied = change.name in TIED and change.replaces is not None
            is_needed = change.is_asked or change.is_delicate or is_tied or bool(change.address)
            yield Edit(
                change.name, specifier, is_needed, change.version, hashes, _beside(change, world, sources)
            )


def _let_loose(plan: Plan, world: World) -> list[Member]:
    """Return the frameworks and extensions that only a release which goes kept from moving on."""
    after, changed = world.after(plan), {change.name for change in plan.moves}
    leaving = [member for name, member in world.members.items() if name in changed]
    bounded = {}
    for _, requirement in world.requirements(leaving):
        member = world.members[normalize(requirement.name)]
        if requirement.specifier and admits(requirement, member.version) and member.name not in changed:
            bounded[member.name] = member
    for _, requirement in after.requirements(after.members.values()):
        if is_exact(requirement.specifier):
            bounded.pop(normalize(requirement.name), None)
    stated = [
        after.members[name]
        for name, member in world.members.items()
        if name in after.members and member.locked and member.locked.is_direct
    ]
    needed = {*stated, *after.required_by(stated)}
    return [
        member
        for member in bounded.values()
        if member in needed and member.locked and frameworks_required(member, world)
    ]


def _specifier(change: Change, problems: Sequence[Finding]) -> str:
    """Any NumPy within the bound would do."""
    bounds = []
    if change.name == NUMPY:
        bounds = [
            step.wanted.removeprefix(NUMPY)
            for problem in problems
            for step in problem.remedy
            if step.package == NUMPY
        ]
        bounds += [str(change.cause.requirement.specifier)] if change.cause else []
    return ",".join(dict.fromkeys(filter(None, bounds))) or f"=={change.version}"


def _beside(change: Change, world: World, sources: Sources) -> str | None:
    """Return the framework from whose index the release comes, unless that is the package's own."""
    present, file = world.members.get(change.name), change.member.file if change.member else None
    own = present.locked.index_url if present and present.locked else None
    for url, framework in _labelled(world).items():
        if (
            file
            and url != own
            and identity(file.index_url or file.page) == identity(routed(url, sources.settings))
        ):
            return framework
    return None
