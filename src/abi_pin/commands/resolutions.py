"""A plan as `resolve` reports it: a row for each package, with its Fix or its choice."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from abi_pin.commands.next_steps import NextSteps, switching
from abi_pin.commands.resolve_result import BuildTools, Part, Resolution, ResolveResult
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.frameworks.abi import without_cuda
from abi_pin.core.problems import Finding, Kind, Verb
from abi_pin.model.goal import Goal
from abi_pin.model.member import Member
from abi_pin.model.plan import Change, Plan, Unmet, Why
from abi_pin.model.variants import Action, Variants
from abi_pin.model.world import World
from abi_pin.solve import advice
from abi_pin.solve.sources import Sources
from abi_pin.spell.speller import in_turn

if TYPE_CHECKING:
    from abi_pin.building.build_setup import Setup

_ACTIONS: dict[Verb, Action] = {Verb.KEEP: "keep", Verb.BUILD: "build"}
_OF_THE_FRAMEWORK = (Why.FRAMEWORK_IS_HELD, Why.FRAMEWORK_MISFITS)


class Resolutions:
    def __init__(self, world: World, goal: Goal, sources: Sources, steps: NextSteps) -> None:
        self._world, self._goal, self._sources, self._steps = world, goal, sources, steps
        self._relaxations: dict[tuple[str, ...], list[advice.Relaxation]] = {}

    def of(self, plan: Plan) -> ResolveResult:
        rows = {change.name: _met(change, plan.rejected.get(change.name, ())) for change in plan.changes}
        rows |= {unmet.name: self._unmet(unmet, plan) for unmet in plan.unmet}
        asked = tuple(rows.pop(name) for name in self._headed(plan) if name in rows)
        needed = (
            () if plan.unmet else tuple(rows[name] for name in sorted(rows) if rows[name].action != "keep")
        )
        warnings, assumptions = [], []
        for remark in plan.remarks:
            if remark.kind is Kind.ASSUMPTION:
                assumptions.append(remark.detail.removeprefix("Assumed: "))
            else:
                warnings.append(remark)
        unasked = tuple(build.name for build in self.unasked(plan))
        filled = self._steps.speller.filled(warnings)
        return ResolveResult(
            asked, needed, False, filled, tuple(plan.files), unasked, tuple(dict.fromkeys(assumptions))
        )

    def foreseen(self, plan: Plan) -> ResolveResult:
        """Return that of a dry run, in which a build that cannot work is a failure."""
        result = self.of(plan)
        if all(change.verb is not Verb.BUILD for change in plan.changes):
            return result
        from abi_pin.apply import build_checks

        rows = {row.name: row for row in (*result.resolutions, *result.dependencies)}
        warnings = list(result.warnings)
        for change, setup in build_checks.setups(plan, self._world, self._sources):
            if rows[change.name].action == "build":
                row = self._built(rows[change.name], setup)
                rows[change.name] = row._replace(prebuilt=self._steps.prebuilt(change))
                warnings += build_checks.without_kernels(change.name, setup)
        asked = tuple(rows.pop(row.name) for row in result.resolutions)
        asked += tuple(row for row in rows.values() if row.action == "none")
        result = result._replace(resolutions=asked, dependencies=(), warnings=tuple(warnings))
        return result._replace(dependencies=tuple(rows.values())) if result.ok else result

    def unasked(self, plan: Plan) -> list[Member]:
        """Return the new frameworks that the user did not ask for, by name, by an extra or by a variant."""
        names = []
        for request in self._goal.wanted:
            names += [request.name, *map(normalize, request.requirement.extras)]
        for variants in filter(None, (change.variants for change in plan.changes)):
            names += [decision.component.framework or "" for decision in variants.decisions]
        asked = set(map(frameworks.never_installed, names))
        return [build for build in plan.new_frameworks if build.stands_in_for not in asked]

    def refusing_frameworks(self, plan: Plan) -> ResolveResult:
        """A framework takes gigabytes, and its absence may mean that this is the wrong environment."""
        builds = self.unasked(plan)
        names = " and ".join(build.name for build in builds)
        reason = (
            f"it requires {names}, which is not installed. abi-pin installs a framework only if it is named"
        )
        pins = tuple(f"{build.name}=={build.version}" for build in builds)
        unmet = [Unmet(request.name, Why.FRAMEWORK_IS_ABSENT, reason, pins) for request in self._goal.wanted]
        return self.of(Plan(unmet=unmet))

    def _headed(self, plan: Plan) -> list[str]:
        """Return the packages that get a row of their own, and are not listed as dependencies."""
        names = [request.name for request in self._goal.wanted] + [unmet.name for unmet in plan.unmet]
        names += [change.name for change in plan.moves if change.is_asked and change.verb is Verb.BUILD]
        # The build that a variant calls for is no choice.
        if not (plan.unmet or any(change.variants for change in plan.changes)):
            names += [build.name for build in plan.new_frameworks]
        return list(dict.fromkeys(names))

    def _unmet(self, unmet: Unmet, plan: Plan) -> Resolution:
        rejected = tuple(plan.rejected.get(unmet.name, ()))
        row = Resolution(
            unmet.name, None, "none", None, unmet.reason, rejected, would_work_with=unmet.would_work_with
        )
        if unmet.variants:
            row = _with_variants(row._replace(version=unmet.variants.base.version), unmet.variants)
        if unmet.why is Why.CONFLICT and self._goal.adds_frameworks:
            if unmet.related not in self._relaxations:
                self._relaxations[unmet.related] = advice.relaxations(
                    self._world, self._goal, self._sources, unmet.related
                )
            row = row._replace(relax=tuple(self._relaxations[unmet.related]))
            rejected = tuple(refusal for name in unmet.related for refusal in plan.rejected.get(name, ()))
        return row._replace(fix=self._steps.fix(unmet, rejected), choice=self._choice(unmet))

    def _choice(self, unmet: Unmet) -> str | None:
        if self._world.stand_ins or not (unmet.would_work_with or unmet.why in _OF_THE_FRAMEWORK):
            return None
        framework = frameworks.of_distribution(unmet.name)
        abi = self._world.target.abi(framework.name) if framework else None
        if abi and unmet.why is Why.FRAMEWORK_IS_HELD and not self._steps.has_other_builds(abi):
            (request,) = (request for request in self._goal.wanted if request.name == unmet.name)
            return switching(abi, str(request.requirement.specifier), self._world)
        return self._solved_choice or self._steps.unsolved_choice(unmet)

    @cached_property
    def _solved_choice(self) -> str | None:
        for abi in filter(self._steps.has_other_builds, self._world.target.imported_abis):
            if found := advice.with_another(frameworks.get(abi.name), self._world, self._goal, self._sources):
                return self._steps.choice(found)
        return None

    def _built(self, row: Resolution, setup: Setup) -> Resolution:
        if error := setup.obstacle:
            fix = in_turn(error.fix, self._steps.again(row.name, "--install"))
            return row._replace(
                action="none", variant=None, reason=f"{row.reason}, and it cannot be built: {error}", fix=fix
            )
        if row.variant and setup.no_cuda:
            row = row._replace(variant=without_cuda(row.variant))
        # Of a package's components, the one that needs CUDA tells the most.
        if not (setup.toolchain and setup.summary) or (row.build and not setup.cuda):
            return row
        cuda, cuda_home = (setup.cuda.version, setup.cuda.root) if setup.cuda else (None, None)
        architectures = tuple(map(str, setup.architectures.wanted if setup.architectures else ()))
        return row._replace(
            build=BuildTools(setup.summary, setup.toolchain.version, cuda, cuda_home, architectures)
        )


def _met(change: Change, rejected: Sequence[Finding]) -> Resolution:
    member, action = change.member, _ACTIONS.get(change.verb, "pick")
    file = change.conda or (member and member.file)
    record = member.assumed_record if member else None
    row = Resolution(
        change.name,
        change.version,
        action,
        change.label,
        change.reason,
        tuple(rejected),
        file.filename if file else None,
        replaces=change.replaces,
        replaced_for=str(change.cause) if change.cause else None,
        assumed=f"{record.distribution} {record.version}" if record else None,
    )
    return _with_variants(row, change.variants) if change.variants else row


def _with_variants(row: Resolution, variants: Variants) -> Resolution:
    parts = tuple(
        Part(decision.component.name, decision.action, decision.label) for decision in variants.decisions
    )
    others = (refusal for refusal in row.rejected if refusal.detail != variants.reason)
    return row._replace(file=variants.filename, components=parts, rejected=(*others, *variants.rejected))
