"""Carrying a plan out. The installer gets exact files and `--no-deps`, so it has no say on the framework.

It is one transaction: if anything fails, the environment is put back.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Mapping, Sequence

from packaging.requirements import Requirement

from abi_pin.building import repacking, wheels
from abi_pin.building.variant_builder import VariantBuilder, smoke_test
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.problems import Reason
from abi_pin.core.variants import store
from abi_pin.core.variants.manifest import Variant
from abi_pin.explain.failed_build import explaining
from abi_pin.formats.wheel_writer import Wheel
from abi_pin.indexes import listing
from abi_pin.resolve import after_install, foresight, source_builds, uv_lock
from abi_pin.resolve.after_install import FailedPackage, FailedRelease
from abi_pin.resolve.base_packages import Base, is_from_a_wheel
from abi_pin.resolve.candidate import Candidate
from abi_pin.resolve.components import ComponentPlan, plan_components
from abi_pin.resolve.context import Context
from abi_pin.resolve.harm import harm
from abi_pin.resolve.plan import Plan, make_plan
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import ResolveResult
from abi_pin.resolve.solver import solve_frameworks
from abi_pin.resolve.stack import plan_with_frameworks
from abi_pin.transaction.changes import Changes, transaction


def install(requests: Sequence[Request], plan: Plan, context: Context) -> tuple[ResolveResult, Plan]:
    """What was done, and the plan as it stood at the end. A release that fails gives way to the next."""
    for attempt in range(after_install.MOST_TRIES):
        try:
            with transaction(context.environment, context.progress) as changes:
                outcome, done = _carry_out(requests, plan, changes, context)
                if not outcome.ok:
                    changes.abandon()
                return outcome, done
        except FailedRelease as failure:
            context.progress(str(failure))
            context.refresh()
            if attempt == 0 and not context.options.no_import:
                after_install.require_working_frameworks(context)
            if not _rule_out(failure, requests, context):
                raise
            last = failure
        plan = plan_with_frameworks(requests, context)
        if not plan.outcome.ok:
            return plan.outcome, plan
    tried = ", ".join(f"{name} {version}" for name, version in context.ruled_out)
    fix = context.again(f"{last.name}<{last.version.partition('+')[0]}", "--install")
    problem = f"nothing was installed: {tried} each failed. For the last, {last.reason.headline}"
    raise FailedPackage(last.name, problem, fix)


def _rule_out(failure: FailedRelease, requests: Sequence[Request], context: Context) -> bool:
    """False where there is no other release to try: it is a framework, or a source folder."""
    if frameworks.of_distribution(failure.name) or any(request.folder for request in requests):
        return False
    if (failure.name, failure.version) in context.ruled_out:
        return False
    context.ruled_out[failure.name, failure.version] = failure.reason._replace(
        detail=f"installed, {failure.reason.headline}"
    )
    return True


def _carry_out(
    requests: Sequence[Request], plan: Plan, changes: Changes, context: Context
) -> tuple[ResolveResult, Plan]:
    """Whatever can fail early does, before any change."""
    new_frameworks = {
        name
        for name, each in plan.resolutions.items()
        if each.action == "pick" and frameworks.of_distribution(name)
    }
    warnings: list[Reason] = []
    chosen = plan
    context.confirm(plan.files)
    if plan.frameworks or plan.stack:
        foresight.require_possible(requests, plan, context)
        warnings += _install_frameworks(_first(plan), changes, context)
        plan = make_plan(requests, context)
        if plan.frameworks:
            raise ExternalError(
                f"{' '.join(plan.frameworks)} was installed, but abi-pin cannot find its libraries"
            )
    before = after_install.framework_builds(context)
    warnings += foresight.require_possible(requests, plan, context)
    plan, compiled = _build_sources(requests, plan, context)
    if not plan.outcome.ok:
        return plan.outcome, plan

    picked = [name for name, each in plan.releases.items() if each.file]
    warnings += (*plan.warnings, *_install(_wheels(plan.releases, context), changes, context))
    resolutions, packages = dict(plan.resolutions), []
    for package in plan.packages:
        # A dependency that has just arrived, such as an MPI, may call for one more variant.
        current = plan_components(package.request, context) or package
        resolutions[package.request.name] = current.resolution
        if current.resolution.action == "none":
            return ResolveResult(list(resolutions.values())), plan
        if current.resolution.action != "keep":
            current = _install_package(current, changes, context)
        packages.append(current)

    after_install.require_untouched(before, context)
    warnings += _verify(plan, picked, new_frameworks, context)
    uv_lock.keep_in_step([*resolutions, *picked], changes, context)
    for name in compiled & resolutions.keys():
        resolutions[name] = resolutions[name]._replace(action="build")
    for name in new_frameworks & resolutions.keys():
        resolutions[name] = resolutions[name]._replace(action="pick")
    rows = {each.name: each for each in (*chosen.outcome.resolutions, *chosen.outcome.dependencies)}
    dependencies = {each.name: each for each in plan.outcome.dependencies}
    for name in {*chosen.first, *(each.name for each in chosen.stack.values())} & rows.keys():
        if name not in picked:  # It came with the framework, so the second plan found it installed.
            (resolutions if name in chosen.resolutions else dependencies)[name] = rows[name]
    warnings += [each for each in chosen.warnings if chosen.stack and each.subject in new_frameworks]
    outcome = ResolveResult(
        list(resolutions.values()),
        sorted(dependencies.values(), key=lambda each: each.name),
        True,
        list(dict.fromkeys(warnings)),
        list(dict.fromkeys((*chosen.outcome.files, *plan.outcome.files)))
        if chosen.stack
        else plan.outcome.files,
        assumptions=chosen.assumptions,
    )
    return outcome, plan._replace(packages=packages, resolutions={})


def _first(plan: Plan) -> list[str]:
    """The requirements for the frameworks, and for what must come with them."""
    exact = {each.name: each.version for each in plan.stack.values()}
    exact |= {
        name: str(each.version) for name in plan.first if (each := plan.releases[name]).action == "pick"
    }
    return [*(f"{name}==={version}" for name, version in exact.items()), *plan.frameworks]


def _install_frameworks(requirements: Sequence[str], changes: Changes, context: Context) -> list[Reason]:
    releases = solve_frameworks([Requirement(each) for each in requirements], context)
    reasons = harm(releases, (), context)
    if refusal := next((reason for reason in reasons if reason.is_error), None):
        raise AbiPinError(f"{' '.join(requirements)} was not installed: {refusal.headline}")
    return [*reasons, *_install(_wheels(releases, context), changes, context)]


def _verify(
    plan: Plan, picked: Sequence[str], new_frameworks: Collection[str], context: Context
) -> list[Reason]:
    """A framework that was there is not ours to test, and an abi-pin package has run its own tests."""
    asked = [name for name in plan.resolutions if name in plan.releases or name in new_frameworks]
    try:
        return after_install.verify(asked, context, [name for name in picked if name not in asked])
    except FailedRelease as failure:
        if chosen := plan.releases.get(failure.name):  # Its file's name may add a label to its version.
            failure.version = str(chosen.version)
        raise


def _wheels(releases: Mapping[str, Candidate], context: Context) -> list[str]:
    files = [each.file for each in releases.values() if each.file]
    context.confirm(files)
    context.index.download_all(files)
    return [context.index.download(file) for file in files]


def _build_sources(requests: Sequence[Request], plan: Plan, context: Context) -> tuple[Plan, set[str]]:
    """Only a built wheel tells what it requires, so plan again after each round of builds."""
    compiled: set[str] = set()
    if plan.outcome.ok and any(request.folder for request in requests):
        wheeled = [_as_wheel(request, context) if request.folder else request for request in requests]
        compiled |= {new.name for old, new in zip(requests, wheeled, strict=True) if old.folder}
        requests, plan = wheeled, make_plan(wheeled, context)
    attempted = set()
    while plan.outcome.ok and (
        pending := [each for each in plan.releases.values() if each.action == "build"]
    ):
        for candidate in pending:
            if candidate.file is None or candidate.file in attempted:
                raise ExternalError(f"the wheel that was built of {candidate.name} is not in the cache")
            attempted.add(candidate.file)
            source_builds.build_sdist(context.index_for(candidate.name), candidate.file, context)
            compiled.add(candidate.name)
        plan = make_plan(requests, context)
    return plan, compiled & set(plan.releases)


def _as_wheel(request: Request, context: Context) -> Request:
    path = source_builds.build_folder(request.folder or "", context)
    if (file := listing.from_path(path)) is None:
        raise ExternalError(f"the build of {request.folder} made {path}, which is not named like a wheel")
    context.restrict(file.name, path)
    extras = ",".join(request.requirement.extras)
    return Request(Requirement(f"{file.name}[{extras}]=={file.version}"), file=path)


def _install(
    paths: Sequence[str], changes: Changes, context: Context, remove: Sequence[str] = ()
) -> list[Reason]:
    warnings = changes.install(paths, list(filter(source_builds.holds, paths)), remove, context.origins)
    context.refresh()
    return warnings


def _install_package(plan: ComponentPlan, changes: Changes, context: Context) -> ComponentPlan:
    base, project = plan.base, plan.base.project
    builder = VariantBuilder(project, places=context.places, progress=context.progress)
    with explaining(context.target):
        made = [
            builder.make(step.component, step.abi, context.target)
            for step in plan.steps
            if step.action == "build"
        ]
    paths = [base.places.download(step.offer.file) for step in plan.steps if step.offer and step.offer.file]
    if made:
        packed = _with_variants(base, made, context)
        paths += [source_builds.keep(wheel.write(context.scratch())) for wheel in packed]
    elif base.slim:  # Installers refuse a label, even in a path.
        paths.append(os.path.join(context.scratch(), base.slim.plain_name))
        shutil.copyfile(base.places.download(base.slim), paths[-1])
    elif base.file:
        paths.append(base.places.download(base.file))
    # Other distributions of its variants each require the very version that is leaving.
    environment, arriving = context.environment, {file.name for file in map(listing.from_path, paths) if file}
    others = [] if base.installed else map(normalize, store.carriers(project.package, environment.site))
    stale = [name for name in others if name in environment.distributions and name not in arriving]
    _install(paths, changes, context, remove=stale)
    return _verify_package(plan, context)


def _with_variants(base: Base, made: Sequence[Variant], context: Context) -> list[Wheel]:
    """Return the wheels that put these newly built variants in the environment."""
    project, name = base.project, normalize(base.project.name)
    if base.is_source:
        return [wheels.project_wheel(project, made)]
    if base.installed and not is_from_a_wheel(context.environment.distributions[name]):
        # No index takes a local version, so nobody else can supply what a frozen environment then names.
        names = (normalize(f"{name}-{variant.folder_name}") for variant in made)
        pairs = zip(names, made, strict=True)
        return [
            wheels.variants_wheel(project, own, f"{project.version}+local", [each]) for own, each in pairs
        ]
    return [repacking.with_variants(project, base.info, made)]


def _verify_package(plan: ComponentPlan, context: Context) -> ComponentPlan:
    """The variants are chosen afresh from what is now installed, and each runs its smoke test."""
    request = Request(plan.request.requirement)
    now = plan_components(request, context)
    if now is None or not now.base.installed or any(step.offer is None for step in now.steps):
        reason = now.resolution.reason if now else "it cannot be found"
        raise AbiPinError(f"{request.name} was installed, but would not load: {reason}")
    project = now.base.project
    variants = {step.component.name: step.offer.variant for step in now.steps if step.offer}
    just_tested = {step.component.name for step in plan.steps if step.action == "build"}
    for step in now.steps:
        if step.component.extra and step.component.name not in just_tested:
            linked = [variants[each.name] for each in project.with_links(step.component.links)]
            smoke_test(
                project,
                variants[step.component.name],
                linked,
                step.abi,
                context.target,
                context.progress,
            )
    return now
