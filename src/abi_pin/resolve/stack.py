"""Planning where a framework is absent: it is chosen first, and the rest is planned against its record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from packaging.requirements import Requirement

from abi_pin.core.environment import name_in, normalize
from abi_pin.core.problems import Kind, Reason
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve.builds import Build
from abi_pin.resolve.components import plan_components
from abi_pin.resolve.context import Context, FrameworkNeeded
from abi_pin.resolve.plan import Plan, make_plan
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import Resolution, lacks_only_system_library


def plan_with_frameworks(requests: Sequence[Request], context: Context) -> Plan:
    """As `make_plan`, which it is where every framework that is needed is there."""
    if not context.options.chooses_frameworks:
        return make_plan(requests, context)
    if not any(context.absent(request.name) for request in requests):
        with suppress(FrameworkNeeded):
            plan = make_plan(requests, context.watching_for_frameworks())
            if not any(context.absent(name_in(each)) for each in plan.frameworks):
                return _described(plan, {}, context)
    return _choose(requests, context)


def against(build: str, context: Context) -> Context:
    """With the build that `--against` names, and the index's file of it if there is one."""
    from abi_pin.verdicts.recorded_target import target_of

    found = Build.recorded_in(target_of(context.environment, build))
    if found.record and found.record.origin == "pip":
        offered = context.index_for(found.name).offered(found.name)
        same = [each for each in offered if str(each.version) == found.version]
        found = found._replace(file=next(iter(usable_files(same, context.environment).wheels), None))
    return context.assuming({found.framework.name: found})


def _choose(requests: Sequence[Request], context: Context) -> Plan:
    from abi_pin.resolve.relaxing import relaxations
    from abi_pin.resolve.solver import ConflictError
    from abi_pin.resolve.stack_solver import StackSolver

    own, for_variants, settled = _requirements(requests, context)
    wanted = [*own, *for_variants]
    new_solver = partial(StackSolver, context, [normalize(each.name) for each in wanted], settled)
    solver = new_solver()
    try:
        try:
            solver.solve(wanted)
        except ConflictError as conflict:
            if not any(each.has_unrecorded and each.name in conflict.names for each in solver.absent):
                raise
            solver = new_solver(records_any=True)
            solver.solve(wanted)
    except ConflictError as error:
        relax = relaxations(wanted, error.names, new_solver)
        failed = {}
        for name in (*(each.name for each in requests), *(each.name for each in solver.absent)):
            rejected = list(solver.releases(name).rejected.values()) if name in error.names else []
            fix = _cure(rejected, context)
            failed[name] = Resolution(name, None, "none", None, str(error), rejected, fix=fix, relax=relax)
        return Plan(failed, (), (), {})
    unasked = [each for each in solver.stack.values() if not _is_asked_for(each, wanted)]
    if unasked and context.options.install:
        return _refusal(requests, unasked, context)
    chosen = context.assuming(solver.stack)
    # The build that a variant calls for is no choice, and is listed with the dependencies.
    given = {normalize(each.name) for each in for_variants}
    passed_over = {
        each.name: solver.passed_over(each) for each in solver.stack.values() if each.name not in given
    }
    plan = _described(make_plan(requests, chosen, for_variants), passed_over, chosen)
    return plan._replace(unasked=[each.name for each in unasked])


def _cure(rejected: Sequence[Reason], context: Context) -> str | None:
    for each in filter(lacks_only_system_library, rejected):
        if each.fix:
            return each.fix
    if any(each.kind is Kind.NO_EVIDENCE for each in rejected):
        return context.again("--allow-unproven")
    return None


def _requirements(
    requests: Sequence[Request], context: Context
) -> tuple[list[Requirement], list[Requirement], list[str]]:
    """The user's own; those of the builds that abi-pin packages have variants for; and what is no choice."""
    own, settled, for_variants = [], [], list[Requirement]()
    named = {context.absent(request.name) for request in requests} - {None}
    for request in requests:
        if context.absent(request.name):
            own.append(request.requirement)
        elif request.folder or context.held(request.name):
            settled.append(request.name)
        elif package := plan_components(request, context):
            settled.append(request.name)
            for entry in (step.framework for step in package.steps if step.framework):
                framework = context.absent(name_in(entry[0]))
                if framework and framework not in named:
                    named.add(framework)
                    for_variants += map(Requirement, entry)
        else:
            own.append(request.requirement)
    return own, for_variants, settled


def _is_asked_for(build: Build, wanted: Sequence[Requirement]) -> bool:
    """By its name, or by an extra that has its name."""
    names = (normalize(name) for each in wanted for name in (each.name, *each.extras))
    return any(map(build.framework.owns_distribution, names))


def _refusal(requests: Sequence[Request], unasked: Sequence[Build], context: Context) -> Plan:
    """A framework takes gigabytes, and its absence may mean that this is the wrong environment."""
    names = " and ".join(each.name for each in unasked)
    reason = f"it requires {names}, which is not installed. abi-pin installs a framework only if it is named"
    pins = [f"{each.name}=={each.version}" for each in unasked]
    fix = context.target.fixes.abi_pin("resolve", *pins, *context.options.repeated, "--install")
    failed = {each.name: Resolution(each.name, None, "none", None, reason, fix=fix) for each in requests}
    return Plan(failed, (), (), {})


def _described(plan: Plan, passed_over: Mapping[str, Sequence[Reason]], context: Context) -> Plan:
    """Each framework that was chosen gets a row, with what was passed over and what was assumed."""
    resolutions, remarks = dict(plan.resolutions), list[Reason]()
    if any(each.has_gpu_code for each in plan.releases.values()):
        from abi_pin.verdicts import gpu_fit

        remarks += gpu_fit.assumed(context.environment.machine)
    for build in context.stack.values():
        remarks += _remarks(build, context)
        row = resolutions.get(build.name)
        if build.name not in passed_over or not plan.outcome.ok or (row and row.action == "none"):
            continue
        file = build.file.filename if build.file else None
        record = build.record
        reason = f"it is the newest build that fits the other packages{' and this machine' if record else ''}"
        resolutions[build.name] = Resolution(
            build.name,
            build.version,
            "pick",
            build.label,
            reason,
            passed_over[build.name],
            file,
            assumed=f"{record.distribution} {record.version}" if record and build.is_assumed else None,
        )
    assumed = [each.detail.removeprefix("Assumed: ") for each in remarks if each.kind is Kind.ASSUMPTION]
    return plan._replace(
        resolutions=resolutions,
        warnings=[*plan.warnings, *(each for each in remarks if each.kind is not Kind.ASSUMPTION)],
        assumptions=list(dict.fromkeys(assumed)),
        stack=context.stack,
    )


def _remarks(build: Build, context: Context) -> list[Reason]:
    from abi_pin.verdicts import gpu_fit

    machine = context.environment.machine
    if build.record is None:
        return []
    found = []
    if build.is_assumed:
        stand_in = f"{build.record.distribution} {build.record.version}"
        found.append(Reason.note(Kind.ASSUMPTION, f"{build.title} has no record, and is as {stand_in} is"))
    if not build.is_borrowed:
        found += gpu_fit.of_record(build.record, machine, build.title)
    elif machine.gpus:
        add = context.target.fixes.abi_pin("db", "add", f"{build.name}=={build.version}")
        detail = f"The GPU code of {build.title} was not checked, since it has no record. `{add}` makes one"
        found.append(Reason.warning(Kind.GPU_ARCH, detail))
    return [each.about(build.name) for each in found]
