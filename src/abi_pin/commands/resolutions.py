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
from abi_pin.model.member import State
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

    def of(self, plan: Plan) -> ResolveResult:
        rows = {change.name: _met(change, plan.rejected.get(change.name, ())) for change in plan.changes}
        failed = {unmet.name: self._unmet(unmet, plan) for unmet in plan.unmet}
        names = [change.name for change in plan.changes if change.is_asked and change.verb is not Verb.KEEP]
        folders = iter(name for name in names if all(request.name != name for request in self._goal.wanted))
        # A folder's name was only a guess at its project's.
        asked = [each.name if each.name in rows | failed else next(folders, "") for each in self._goal.wanted]
        listed = dict.fromkeys((*filter(None, asked), *failed, *self._chosen_frameworks(plan)))
        others = [row for name, row in sorted(rows.items()) if name not in listed and row.action != "keep"]
        assumed = (
            each.detail.removeprefix("Assumed: ") for each in plan.remarks if each.kind is Kind.ASSUMPTION
        )
        return ResolveResult(
            tuple((rows | failed)[name] for name in listed),
            () if failed else tuple(others),
            warnings=self._steps.speller.filled(
                each for each in plan.remarks if each.kind is not Kind.ASSUMPTION
            ),
            files=tuple(plan.files),
            unasked=tuple(change.name for change in self.unasked(plan)),
            assumptions=tuple(dict.fromkeys(assumed)),
        )

    def foreseen(self, plan: Plan) -> ResolveResult:
        """Return that of a dry run, in which a build that cannot work is a failure."""
        result = self.of(plan)
        if all(change.verb is not Verb.BUILD for change in plan.changes):
            return result
        from abi_pin.apply import foresight

        rows, warnings = (
            {row.name: row for row in (*result.resolutions, *result.dependencies)},
            list(result.warnings),
        )
        for change, setup in foresight.setups(plan, self._world, self._sources):
            if rows[change.name].action == "build":
                rows[change.name] = self._built(rows[change.name], setup)._replace(
                    prebuilt=self._steps.prebuilt(change)
                )
                warnings += foresight.without_kernels(change.name, setup)
        needed = tuple(rows[row.name] for row in result.dependencies)
        asked = (
            *(rows[row.name] for row in result.resolutions),
            *(row for row in needed if row.action == "none"),
        )
        result = result._replace(resolutions=asked, dependencies=(), warnings=tuple(warnings))
        return result._replace(dependencies=needed) if result.ok else result

    def unasked(self, plan: Plan) -> list[Change]:
        """Return the new frameworks that the user did not ask for, by name or by an extra."""
        requirements = (request.requirement for request in self._goal.wanted)
        names = [
            normalize(name)
            for requirement in requirements
            for name in (requirement.name, *requirement.extras)
        ]
        decisions = (each for change in plan.changes if change.variants for each in change.variants.decisions)
        for_variants = {decision.component.framework for decision in decisions}
        found = []
        for change in plan.moves:
            framework = (
                change.member.stands_in_for
                if change.member and change.member.state is State.PLANNED
                else None
            )
            if (
                framework
                and framework.name not in for_variants
                and not any(map(framework.owns_distribution, names))
            ):
                found.append(change)
        return found

    def refusing_frameworks(self, plan: Plan) -> ResolveResult:
        """A framework takes gigabytes, and its absence may mean that this is the wrong environment."""
        unasked = self.unasked(plan)
        names = " and ".join(change.name for change in unasked)
        reason = (
            f"it requires {names}, which is not installed. abi-pin installs a framework only if it is named"
        )
        pins = tuple(f"{change.name}=={change.version}" for change in unasked)
        return self.of(
            Plan(
                unmet=[Unmet(each.name, Why.FRAMEWORK_IS_ABSENT, reason, pins) for each in self._goal.wanted]
            )
        )

    def _chosen_frameworks(self, plan: Plan) -> list[str]:
        """The build that a variant calls for is no choice, and is listed with the dependencies."""
        if plan.unmet or any(change.variants for change in plan.changes):
            return []
        new = (
            change.member for change in plan.moves if change.member and change.member.state is State.PLANNED
        )
        return [member.name for member in new if member.stands_in_for]

    def _unmet(self, unmet: Unmet, plan: Plan) -> Resolution:
        rejected = tuple(plan.rejected.get(unmet.name, ()))
        row = Resolution(
            unmet.name, None, "none", None, unmet.reason, rejected, would_work_with=unmet.would_work_with
        )
        if unmet.variants:
            row = _with_variants(row._replace(version=unmet.variants.base.version), unmet.variants)
        if unmet.why is Why.CONFLICT and self._goal.adds_frameworks:
            row = row._replace(relax=self._relaxations(unmet.related))
            rejected = tuple(refusal for name in unmet.related for refusal in plan.rejected.get(name, ()))
        return row._replace(fix=self._steps.fix(unmet, rejected), choice=self._choice(unmet))

    def _relaxations(self, suspects: tuple[str, ...]) -> tuple[advice.Relaxation, ...]:
        if suspects not in self._relaxed:
            self._relaxed[suspects] = tuple(
                advice.relaxations(self._world, self._goal, self._sources, suspects)
            )
        return self._relaxed[suspects]

    @cached_property
    def _relaxed(self) -> dict[tuple[str, ...], tuple[advice.Relaxation, ...]]:
        return {}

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
                return self._steps.speller.plan(*found)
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
    file = member and (member.conda or member.file)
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
    parts = tuple(Part(each.component.name, each.action, each.label) for each in variants.decisions)
    others = (refusal for refusal in row.rejected if refusal.detail != variants.reason)
    return row._replace(file=variants.filename, components=parts, rejected=(*others, *variants.rejected))
