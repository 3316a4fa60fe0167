"""`upgrade`: solve with the framework free, ask, and carry the plan out as one transaction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.apply.application import apply
from abi_pin.apply.verification import ImportTest, require_no_new
from abi_pin.commands import by_hand
from abi_pin.commands.choosing import Choosing
from abi_pin.commands.doctor_result import PlanRow, described
from abi_pin.core import frameworks
from abi_pin.core.commands import Commands
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Fact, Finding, Kind, Verb
from abi_pin.core.wheel_pages import index_of_label
from abi_pin.examine import worlds
from abi_pin.examine.examination import examine
from abi_pin.formats.guard_file import path_in
from abi_pin.formats.guard_marks import has_guard
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.formats.report import report
from abi_pin.formats.requirements import admits
from abi_pin.formats.uv_project import UvProject
from abi_pin.model.goal import Prefer, Request
from abi_pin.model.plan import Plan
from abi_pin.model.world import World
from abi_pin.solve.blockers import blockers_of
from abi_pin.solve.followers import moving
from abi_pin.solve.solver import solve
from abi_pin.spell.speller import Speller
from abi_pin.transaction import lock, recovery


class UpgradeResult(NamedTuple):
    prefix: str
    installed: str
    """The title of the framework that was there."""
    chosen: str | None = None
    """That of the one in the plan."""
    plan: tuple[PlanRow, ...] = ()
    applied: bool = False
    command: str | None = None
    """For Windows, what carries it out."""
    blockers: tuple[Finding, ...] = ()
    """Why no newer one was chosen. The `subject` of each is a package."""
    warnings: tuple[Finding, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether it was upgraded, or nothing newer is to be had."""
        return self.applied or not (self.plan or self.blockers)

    def to_json(self) -> dict[str, Any]:
        return report(
            installed=self.installed,
            chosen=self.chosen,
            plan=[row._asdict() for row in self.plan],
            applied=self.applied,
            command=self.command,
            blockers=described(self.blockers),
            warnings=described(self.warnings),
        )


Agrees = Callable[[UpgradeResult], bool]


def upgrade(
    text: str | None, environment: Environment, agrees: Agrees, choosing: Choosing, test: ImportTest
) -> UpgradeResult:
    # Before planning, since another install changes the plan.
    with lock.exclusively(environment, choosing.progress), ExitStack() as cleanup:
        world = worlds.installed(environment.reread())
        if problem := recovery.unfinished(environment):
            raise AbiPinError(problem.detail, Speller(world.target).abi_pin("restore"))
        requirement = _parsed(text) if text else None
        abi = _framework(requirement, world)
        specifier = requirement.specifier if requirement else SpecifierSet()
        return _Upgrade(abi, specifier, world, agrees, choosing, cleanup).result(test)


def _parsed(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        raise InputError(f"{without_credentials(text)!r} is not a requirement such as 'torch<2.8'") from None


def _framework(requirement: Requirement | None, world: World) -> ABI:
    abis = [abi for abi in world.target.imported_abis if frameworks.get(abi.name).is_recordable]
    if requirement:
        name = normalize(requirement.name)
        framework = frameworks.never_installed(name) or frameworks.of_conda_package(name)
        if framework is None or not framework.is_recordable or requirement.url or requirement.marker:
            raise InputError(
                f"upgrade takes torch, tensorflow or mxnet, with any versions, not {requirement.name}"
            )
        abis = [abi for abi in abis if abi.name == framework.name]
    if not abis:
        wanted = requirement.name if requirement else "framework"
        raise AbiPinError(f"there is nothing to upgrade: {world.environment.prefix} has no {wanted}")
    if len(abis) > 1:
        raise InputError(f"name the framework to upgrade: {' or '.join(abi.distribution for abi in abis)}")
    return abis[0]


class _Upgrade:
    def __init__(
        self,
        abi: ABI,
        specifier: SpecifierSet,
        world: World,
        agrees: Agrees,
        choosing: Choosing,
        cleanup: ExitStack,
    ) -> None:
        self._abi, self._framework, self._agrees = abi, frameworks.get(abi.name), agrees
        self._sources = choosing.sources(world.environment, cleanup)
        self._sources.require_supported(installs=True)
        self._project = UvProject.of(world.environment)
        self._own = _own_packages(self._project, world) if self._project else set()
        self._world = world.with_members([], without=self._own)
        self._problems = examine(self._world).problems
        self._name = self._framework.distribution_of(abi)
        wanted = Requirement(f"{self._name}{specifier}")
        runs_here = not any(Fact.OF_FRAMEWORK in problem.facts for problem in self._problems)
        self._may_stay = runs_here and admits(wanted, abi.version)
        if self._may_stay:  # Then an older one is no upgrade.
            wanted.specifier &= f">{abi.version.partition('+')[0]}"
        requests = [Request(wanted, is_repair=True)]
        self._goal = choosing.goal._replace(wanted=requests, adds_frameworks=False, prefer=Prefer.NEWEST)
        self._shown: set[tuple[str, str | None]] = set()

    def result(self, test: ImportTest) -> UpgradeResult:
        plan = self._planned()
        proposal = self._described(plan)
        if self._world.platform.is_windows and not plan.unmet:
            return self._by_hand(proposal)
        if plan.unmet or not self._agrees(proposal):
            return proposal
        self._shown = {(change.name, change.version) for change in plan.moves}
        self._goal, self._proposal = self._goal._replace(is_for_install=True), proposal
        plan = self._replan(self._world, Plan())
        test = test.knowing(self._world, (request.name for request in self._goal.wanted[1:]))
        done = apply(plan, self._world, self._sources, self._replan, test, self._require_no_harm)
        warnings = [remark for remark in done.remarks if remark.kind is not Kind.ASSUMPTION]
        for name in self._own:
            stale = Finding.warning(Kind.STALE_BUILD, "Its installed metadata is that of before the upgrade")
            warnings.append(stale._replace(fix="uv sync --inexact").about(name))
        return self._proposal._replace(plan=self._rows(done), applied=True, warnings=tuple(warnings))

    def _by_hand(self, proposal: UpgradeResult) -> UpgradeResult:
        environment, warnings = self._world.environment, proposal.warnings
        if has_guard(environment):
            held = Finding.warning(
                Kind.DEPENDENCY_SKEW, "It would stop this. Remove it first, and make it again afterwards"
            )
            warnings += (
                held._replace(fix=Commands(environment).abi_pin("guard", "--remove")).about("guard"),
            )
        return proposal._replace(command=by_hand.command_for(proposal.plan, environment), warnings=warnings)

    def _planned(self) -> Plan:
        """Settle the goal. A build may take hours and then fail, so it comes only if no wheels will do."""
        tried = []
        for may_build in dict.fromkeys((False, self._goal.may_build)):
            goal = moving(
                self._framework, self._world, self._goal._replace(may_build=may_build), self._sources
            )
            tried.append((goal, solve(self._world, goal, self._sources)))
            if not tried[-1][1].unmet:
                break
        self._goal, plan = next((attempt for attempt in tried if not attempt[1].unmet), tried[0])
        return plan

    def _replan(self, world: World, done: Plan) -> Plan:
        """Once the framework is in place it is held. Whatever the user has not seen, they are asked about."""
        goal, world = self._goal, world.with_members([], without=self._own)
        if done.moves:
            goal = goal._replace(wanted=goal.wanted[1:], frees=frozenset())
        plan = solve(world, goal, self._sources)
        if plan.unmet:
            raise AbiPinError(f"nothing was changed: for {plan.unmet[0].name}, {plan.unmet[0].reason}")
        named = {(change.name, change.version) for change in plan.moves}
        if not named <= self._shown:
            rows = self._rows(done.then(plan))
            self._proposal = self._proposal._replace(plan=rows) if done.moves else self._described(plan)
            if not self._agrees(self._proposal):
                raise AbiPinError("nothing was changed, since the plan had to change")
            self._shown |= named
        return plan

    def _require_no_harm(self, world: World) -> None:
        require_no_new(
            (problem for problem in examine(world).problems if problem.subject not in self._own),
            self._problems,
        )

    def _described(self, plan: Plan) -> UpgradeResult:
        result = UpgradeResult(self._world.environment.prefix, self._abi.title)
        if plan.unmet:
            plan = plan._replace(changes=())
        blockers = blockers_of(self._framework, self._world, self._goal, self._sources, plan)
        if plan.unmet:
            return result._replace(blockers=tuple(blockers or self._unlisted()))
        builds = (build for build in plan.new_frameworks if build.stands_in_for is self._framework)
        return result._replace(
            chosen=f"{self._abi.name} {next(builds).version}",
            plan=self._rows(plan),
            blockers=tuple(blockers),
            warnings=tuple({remark.detail: remark for remark in plan.remarks}.values()),
        )

    def _unlisted(self) -> Sequence[Finding]:
        """Return why there is no candidate at all, unless the installed build is the newest."""
        name, version = self._name, self._abi.version
        if self._abi.origin == "conda":
            detail = (
                f"The channels have no {self._goal.wanted[0].requirement} for this Python and accelerator"
            )
            return [] if self._may_stay else [Finding.error(Kind.EXCLUDED, detail).about(name)]
        index, label = self._sources.index_for(name), version.partition("+")[2] or None
        has_its_kind = any(listed.local == label for listed in index.releases(name))
        place = index_of_label(name, version)
        is_asked = not place or place[1].rstrip("/") in {listed.rstrip("/") for listed in index.places}
        if self._may_stay and has_its_kind and is_asked:
            return []
        kind = f" with the label +{label}" if label else ""
        wanted, places = self._goal.wanted[0].requirement, ", ".join(index.places_for(name))
        detail = f"No {wanted}{kind} is in {places or 'any place'}"
        fix = None if is_asked else Speller(self._world.target).abi_pin("upgrade", str(wanted), *place)
        return [Finding.error(Kind.EXCLUDED, detail)._replace(fix=fix).about(name)]

    def _rows(self, plan: Plan) -> tuple[PlanRow, ...]:
        """The framework comes first, and then its followers."""
        moves = sorted(plan.moves, key=lambda change: (change.name != self._name, not change.is_asked))
        environment, rows = self._world.environment, list(map(PlanRow.of, moves))
        if project := self._project or PixiProject.of(environment):
            rows.append(PlanRow.of_project(project.files))
        if has_guard(environment):
            rows.append(PlanRow(Verb.UPDATE.value, "guard", None, None, path_in(environment.prefix)))
        return tuple(rows)


def _own_packages(project: UvProject, world: World) -> set[str]:
    """Return a uv project's own pure packages. What they require is in its files, and changes with those."""
    found, root = set(), f"{Path(project.folder).as_uri()}/"
    for name, distribution in world.environment.distributions.items():
        if f"{distribution.origin}/".startswith(root) and not distribution.origin.endswith(".whl"):
            package = world.members[name].needs()
            if package and not package.binaries:
                found.add(name)
    return found
