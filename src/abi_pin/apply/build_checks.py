"""Whether the builds of a plan can work, and with what, before anything is compiled."""

from __future__ import annotations

from collections.abc import Iterator

from abi_pin.building.build_setup import Setup, set_up, set_up_variant
from abi_pin.building.source_survey import survey, survey_of
from abi_pin.core.problems import Finding, Kind, Verb
from abi_pin.indexes.source_folders import source_folder
from abi_pin.model.plan import Change, Plan
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources


def setups(plan: Plan, world: World, sources: Sources) -> Iterator[tuple[Change, Setup]]:
    if world.environment.is_imagined:
        return
    is_early = any(change.is_first for change in plan.moves)  # What is yet to come may bring a toolkit.
    for change in (change for change in plan.changes if change.verb is Verb.BUILD):
        member = change.member
        if change.variants:
            for component, abi, action, *_ in change.variants.decisions:
                if action == "build":
                    project = change.variants.base.project
                    yield change, set_up_variant(project, component, None if is_early else abi, world.target)
        elif member and member.source and not is_early:
            with source_folder(member.source, sources.progress, sources.index) as folder:
                yield change, set_up(survey(folder), world.target)
        elif member and member.file and not is_early:
            yield (
                change,
                set_up(survey_of(sources.index_for(member.name).download(member.file)), world.target),
            )


def require_possible(plan: Plan, world: World, sources: Sources) -> list[Finding]:
    """Raise the first obstacle, so that none waits for the builds before it. Return the warnings."""
    warnings = []
    for change, setup in setups(plan, world, sources):
        if error := setup.obstacle:
            failure = type(error)(f"{change.name} cannot be built: {error}", error.fix)
            failure.unbuilt = change.name
            raise failure
        for warning in without_kernels(change.name, setup):
            sources.progress(f"Warning: {warning.headline}")
            warnings.append(warning)
    return warnings


def without_kernels(name: str, setup: Setup) -> Iterator[Finding]:
    error = setup.no_cuda
    if error and not setup.obstacle and setup.project.has_kernels:
        advice = f". To have them, first run: {error.fix}" if error.fix else ""
        yield Finding.warning(
            Kind.CUDA_MISMATCH, f"{name} gets no CUDA kernels, since {error}{advice}"
        ).about(name)
