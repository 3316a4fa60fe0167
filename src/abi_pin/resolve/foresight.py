"""Whether the builds of a plan can work, and with what, before anything is compiled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from abi_pin.building.build_setup import Setup, set_up, set_up_variant
from abi_pin.building.source_survey import survey
from abi_pin.core.fixes import in_turn
from abi_pin.core.frameworks.abi import without_cuda
from abi_pin.core.problems import Kind, Reason
from abi_pin.resolve import advice, source_builds
from abi_pin.resolve.context import Context
from abi_pin.resolve.plan import Plan
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import BuildTools, Resolution, ResolveResult


def foreseen(requests: Sequence[Request], plan: Plan, context: Context) -> ResolveResult:
    """The plan's outcome for a dry run, in which a build that cannot work is a failure."""
    outcome = plan.outcome
    rows = {each.name: each for each in (*outcome.resolutions, *outcome.dependencies)}
    warnings = list(outcome.warnings)
    for name, setup in _setups(requests, plan, context):
        if rows[name].action == "build":
            rows[name] = _described(rows[name], setup, context)._replace(
                prebuilt=_prebuilt(name, plan, context)
            )
            warnings += _without_kernels(name, setup)
    needed = [rows[each.name] for each in outcome.dependencies]
    asked = [rows[each.name] for each in outcome.resolutions]
    asked += [each for each in needed if each.action == "none"]
    outcome = outcome._replace(resolutions=asked, dependencies=[], warnings=warnings)
    return outcome._replace(dependencies=needed) if outcome.ok else outcome


def require_possible(requests: Sequence[Request], plan: Plan, context: Context) -> list[Reason]:
    """Before an install's first build, so that no obstacle waits for it. Returns the warnings."""
    warnings = []
    for name, setup in _setups(requests, plan, context):
        if command := _prebuilt(name, plan, context):
            context.progress(f"{name} has prebuilt wheels, which may save this build: {command}")
        if error := setup.obstacle:
            raise type(error)(f"{name} cannot be built: {error}", error.fix)
        for warning in _without_kernels(name, setup):
            context.progress(f"Warning: {warning.headline}")
            warnings.append(warning)
    return warnings


def _setups(requests: Sequence[Request], plan: Plan, context: Context) -> Iterator[tuple[str, Setup]]:
    if context.environment.is_imagined or not plan.outcome.ok:
        return
    target = context.target
    is_early = bool(plan.frameworks or plan.stack)  # A framework that is yet to come may bring a toolkit.
    for package in plan.packages:
        for step in package.steps:
            if step.action == "build":
                abi = None if is_early else step.abi
                yield package.request.name, set_up_variant(package.base.project, step.component, abi, target)
    if is_early:
        return
    for request in requests:
        if request.folder and plan.resolutions[request.name].action == "build":
            yield request.name, set_up(survey(request.folder), target)
    for name, candidate in plan.releases.items():
        if candidate.action == "build" and candidate.file:
            sdist = context.index_for(name).download(candidate.file)
            yield name, set_up(source_builds.survey_of(sdist), target)


def _described(row: Resolution, setup: Setup, context: Context) -> Resolution:
    if error := setup.obstacle:
        again = context.again("--install", otherwise=[row.name])
        reason = f"{row.reason}, and it cannot be built: {error}"
        return row._replace(action="none", variant=None, reason=reason, fix=in_turn(error.fix, again))
    if row.variant and setup.no_cuda:
        row = row._replace(variant=without_cuda(row.variant))
    # Of a package's components, the one that needs CUDA tells the most.
    if not (setup.toolchain and setup.summary) or (row.build and not setup.cuda):
        return row
    architectures = setup.architectures.wanted if setup.architectures else ()
    tools = BuildTools(
        setup.summary,
        setup.toolchain.version,
        setup.cuda.version if setup.cuda else None,
        setup.cuda.root if setup.cuda else None,
        tuple(map(str, architectures)),
    )
    return row._replace(build=tools)


def _prebuilt(name: str, plan: Plan, context: Context) -> str | None:
    """The command that looks on the project's own page of wheels."""
    candidate = plan.releases.get(name)
    page = advice.unasked_page(name, context, str(candidate.version)) if candidate else None
    if page is None:
        return None
    return context.again(page.option, page.address, "--install", otherwise=[name])


def _without_kernels(name: str, setup: Setup) -> list[Reason]:
    error = setup.no_cuda
    if error is None or setup.obstacle or not setup.project.has_kernels:
        return []
    detail = f"{name} gets no CUDA kernels, since {error}"
    if error.fix:
        detail += f". To have them, first run: {error.fix}"
    return [Reason.warning(Kind.CUDA_MISMATCH, detail).about(name)]
