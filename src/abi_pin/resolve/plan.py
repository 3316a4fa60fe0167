"""Deciding everything that a set of requests needs, without changing anything."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from packaging.requirements import Requirement

from abi_pin.core import frameworks, log
from abi_pin.core.environment import normalize
from abi_pin.core.fixes import in_turn
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.formats.requirements import admits
from abi_pin.resolve.builds import Build
from abi_pin.resolve.components import ComponentPlan, plan_components
from abi_pin.resolve.context import Context
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import Resolution, ResolveResult, excluded

if TYPE_CHECKING:
    from abi_pin.indexes.index import IndexFile
    from abi_pin.resolve.candidate import Candidate
    from abi_pin.resolve.solver import Solver


class Plan(NamedTuple):
    resolutions: Mapping[str, Resolution]
    """By the name of each request."""
    frameworks: Sequence[str]
    """The frameworks that were asked for and are not there. The rest is planned again after them."""
    packages: Sequence[ComponentPlan]
    releases: Mapping[str, Candidate]
    """Every other package that is needed, dependencies included."""
    warnings: Sequence[Reason] = ()
    stack: Mapping[str, Build] = {}
    """By framework, the builds that it was planned against, and that are not installed."""
    first: Sequence[str] = ()
    """The releases that are installed with those builds, before the rest is planned again."""
    unasked: Sequence[str] = ()
    assumptions: Sequence[str] = ()

    @property
    def files(self) -> list[IndexFile]:
        """Each wheel and sdist that it takes from some place."""
        files = [build.file for build in self.stack.values()]
        files += [release.file for release in self.releases.values()]
        for package in self.packages:
            files += [package.base.file, *(step.offer.file for step in package.steps if step.offer)]
        return [file for file in files if file]

    @property
    def outcome(self) -> ResolveResult:
        others = [each for name, each in sorted(self.releases.items()) if name not in self.resolutions]
        needed = [_chosen(each, ()) for each in others if each.action != "keep"]
        files = [each.file for each in self.releases.values() if each.file]
        return ResolveResult(
            list(self.resolutions.values()),
            needed,
            False,
            self.warnings,
            files,
            self.unasked,
            self.assumptions,
        )


def make_plan(requests: Sequence[Request], context: Context, besides: Sequence[Requirement] = ()) -> Plan:
    """`besides` is what the builds in `context.stack` need beside them."""
    resolutions: dict[str, Resolution] = {}
    absent: dict[str, Sequence[str]] = {}
    packages: list[ComponentPlan] = []
    ordinary: list[Request] = []
    for request in requests:
        framework = frameworks.of_distribution(request.name)
        build = context.build_named(request.name)
        if build and admits(request.requirement, build.version):
            ordinary.append(request)
        elif framework and (framework.is_never_installed or _is_held(request.name, context)):
            resolutions[request.name] = _framework(request, context)
            if resolutions[request.name].action == "pick":
                absent[framework.name] = [str(request.requirement)]
        elif request.folder:
            resolutions[request.name] = _folder(request, context)
        elif package := plan_components(request, context):
            resolutions[request.name] = package.resolution
            packages.append(package)
        else:
            ordinary.append(request)
    for step in (step for package in packages for step in package.steps):
        if step.framework and step.component.framework:
            absent.setdefault(step.component.framework, step.framework)

    releases: dict[str, Candidate] = {}
    # A report on an abi-pin package needs no index: only installing or pinning it needs its dependencies.
    thorough = context.options.install or context.options.pin
    besides = [*besides, *(Requirement(each.name) for each in context.stack.values())]
    first: Collection[str] = ()
    if absent:
        resolutions |= {each.name: _chosen_later(each, list(absent), context) for each in ordinary}
    elif ordinary or besides or (thorough and packages):
        releases, first = _solve(ordinary, packages if thorough else [], besides, resolutions, context)
    warnings = _judge(releases, resolutions, context)
    for each in resolutions.values():
        log.debug("decided on %s: %s, since %s", each.name, each.action, each.reason)
    in_order = {request.name: resolutions[request.name] for request in requests}
    lacking = [each for entry in absent.values() for each in entry]
    return Plan(in_order, lacking, packages, releases, warnings, first=sorted(first))


def _is_held(name: str, context: Context) -> bool:
    """Whether this very MPI or NCCL is installed. Another one is a package that would overwrite it."""
    abi = context.held(name)
    return abi is not None and (
        abi.origin != "pip" or abi.distribution == name or name in context.environment.distributions
    )


def _chosen_later(request: Request, absent: Sequence[str], context: Context) -> Resolution:
    from abi_pin.resolve.solver import not_found

    if not context.index_for(request.name).files(request.name):
        return Resolution(request.name, None, "none", None, not_found(request.name, context))
    return Resolution(
        request.name, None, "pick", None, f"it is chosen once {' and '.join(absent)} is installed"
    )


def _judge(
    releases: Mapping[str, Candidate], resolutions: dict[str, Resolution], context: Context
) -> list[Reason]:
    """Refuse in `resolutions` a plan that would do harm. Returns the warnings."""
    if not releases or any(each.action == "none" for each in resolutions.values()):
        return []
    from abi_pin.resolve.harm import harm

    reasons = harm(releases, resolutions, context)
    for error in (reason for reason in reasons if reason.is_error):
        for name in [error.subject] if error.subject in resolutions else list(resolutions):
            rejected = [error._replace(detail=error.headline), *resolutions[name].rejected]
            resolutions[name] = Resolution(name, None, "none", None, error.headline, rejected)
    return [reason for reason in reasons if not reason.is_error]


def _framework(request: Request, context: Context) -> Resolution:
    if (abi := context.held(request.name)) is None:
        return Resolution(request.name, None, "pick", None, "it is not installed, so the installer picks it")
    if admits(request.requirement, abi.version):
        return Resolution(request.name, abi.version, "keep", abi.label, f"{abi.distribution} is installed")
    if abi.name in context.stack:
        return Resolution(
            request.name, None, "none", None, f"--against names {abi.title}, not {request.requirement}"
        )
    reason = f"{abi.title} is installed, and abi-pin never changes a framework"
    choice = context.target.fixes.switch(frameworks.get(abi.name), str(request.requirement.specifier))
    return Resolution(
        request.name,
        None,
        "none",
        None,
        reason,
        [excluded(f"it is not {request.requirement}", Fact.NONE).about(abi.title)],
        choice=choice,
    )


def _folder(request: Request, context: Context) -> Resolution:
    if context.options.no_build:
        return Resolution(request.name, None, "none", None, "it must be built, and --no-build forbids that")
    label = context.label
    return Resolution(request.name, None, "build", label, "it is a source folder")


def _solve(
    ordinary: Sequence[Request],
    packages: Sequence[ComponentPlan],
    besides: Sequence[Requirement],
    resolutions: dict[str, Resolution],
    context: Context,
) -> tuple[dict[str, Candidate], set[str]]:
    """The releases, and the names for `Plan.first`. The decision for each request goes in `resolutions`."""
    from abi_pin.resolve.relaxing import relaxations
    from abi_pin.resolve.solver import ConflictError, Solver

    new_solver = partial(Solver, context, [each.name for each in ordinary], list(resolutions))
    solver = new_solver()
    first = {normalize(each.name) for each in besides}
    for abi in (abi for abi in context.target.imported_abis if abi.name in context.stack):
        first.update(frameworks.get(abi.name).unstated_bounds(abi))
    packages = [each for each in packages if each.resolution.action != "none"]
    besides = [*besides, *(each for package in packages for each in package.dependencies(context))]
    solver.look_ahead(each.requirement for each in ordinary)
    possible = _possible(ordinary, solver, resolutions, context)
    while True:
        try:
            releases = solver.solve([*(each.requirement for each in possible), *besides])
            break
        except ConflictError as error:
            # The wheels that were judged on the way may have been a request's last.
            tried, possible = possible, _possible(possible, solver, resolutions, context)
            if len(possible) < len(tried):
                continue
            conflict = Resolution("", None, "none", None, str(error))
            if context.options.chooses_frameworks and not packages:
                wanted = [each.requirement for each in possible]
                conflict = conflict._replace(relax=relaxations(wanted, error.names, new_solver))
            for package in packages:
                resolutions[package.request.name] = conflict._replace(name=package.request.name)
            for request in possible:
                rejected = list(solver.releases(request.name).rejected.values())
                resolutions[request.name] = conflict._replace(name=request.name, rejected=rejected)
            if all(each.action != "none" for each in resolutions.values()):
                raise
            return {}, set()
    releases = {name: _with_cause(each, solver, context) for name, each in releases.items()}
    for request in possible:
        chosen, rejected = releases[request.name], []
        for better in _candidates(request, solver):
            if better.version == chosen.version:
                break
            refusal = excluded("it conflicts with another requirement", Fact.NONE)
            rejected.append(refusal.about(f"{better.name} {better.version}"))
        resolutions[request.name] = _chosen(
            chosen, [*rejected, *solver.releases(request.name).rejected.values()]
        )
    return releases, (first | solver.parts_of_frameworks()) & releases.keys()


def _candidates(request: Request, solver: Solver) -> Iterator[Candidate]:
    return solver.candidates(request.name, request.requirement.specifier, request.requirement.extras)


def _possible(
    requests: Sequence[Request], solver: Solver, resolutions: dict[str, Resolution], context: Context
) -> list[Request]:
    """Those that have a candidate. Each of the others gets its resolution."""
    possible = []
    for request in requests:
        if next(_candidates(request, solver), None):
            possible.append(request)
        else:
            resolutions[request.name] = _nothing(request, solver, context)
    return possible


def _with_cause(candidate: Candidate, solver: Solver, context: Context) -> Candidate:
    """An installed package that must change says for whom."""
    installed = context.environment.distributions.get(candidate.name)
    if installed is None or candidate.action == "keep":
        return candidate
    for requirement, by in solver.demands[candidate.name]:
        if by and by.name != candidate.name and not admits(requirement, installed.version):
            cause = f"{by.name} {by.version} requires {requirement.name}{requirement.specifier}"
            return candidate._replace(replaces=installed.version, replaced_for=cause)
    return candidate._replace(replaces=installed.version)


def _chosen(candidate: Candidate, rejected: Sequence[Reason]) -> Resolution:
    file = candidate.file.filename if candidate.file else None
    return Resolution(
        candidate.name,
        str(candidate.version),
        candidate.action,
        candidate.variant,
        candidate.reason,
        rejected,
        file,
        replaces=candidate.replaces,
        replaced_for=candidate.replaced_for,
    )


def _nothing(request: Request, solver: Solver, context: Context) -> Resolution:
    from abi_pin.resolve import advice
    from abi_pin.resolve.solver import not_found

    releases, target = solver.releases(request.name), context.target
    nothing = Resolution(request.name, None, "none", None, "", list(releases.rejected.values()))
    if framework := releases.absent_framework:
        required = next(pin.text for _, owner, pin in releases.pins if owner is framework)
        asked = context.options.repeated or [request.text]
        fix = target.fixes.abi_pin("resolve", *required.split(", "), *asked, "--install")
        return nothing._replace(reason=f"it requires {framework.name}, which is not installed", fix=fix)
    if releases.framework_misfit:
        from abi_pin.verdicts import gpu_fit

        abi = next(abi for abi in target.imported_abis if abi.accelerator.startswith("cuda"))
        reason = f"{abi.title} itself does not fit this GPU or driver. To use only the CPU, add --gpu none"
        return nothing._replace(reason=reason, choice=None if context.stack else gpu_fit.choice(target, abi))
    if refusal := context.namesakes.get(request.name):
        others = [each for each in nothing.rejected if each.detail != refusal]
        return nothing._replace(reason=refusal, rejected=others)
    if not releases.rejected:
        listed = context.index_for(request.name).files(request.name)
        reason = f"no release is {request.requirement}" if listed else not_found(request.name, context)
        return nothing._replace(reason=reason, fix=_next_to_try(request, (), context))
    titles = " and ".join(abi.title for abi in target.imported_abis) or "this environment"
    fits = advice.fits(releases, context)
    reason = f"no release fits {titles}" + "".join(
        f"; {each.release} works with {each.title}" for each in fits
    )
    return nothing._replace(
        reason=reason,
        would_work_with=[each.title for each in fits],
        fix=_next_to_try(request, nothing.rejected, context),
        choice=None if context.stack else advice.choice(request.name, fits, context),
    )


def _next_to_try(request: Request, rejected: Sequence[Reason], context: Context) -> str | None:
    from abi_pin.resolve import advice

    again = partial(context.again, otherwise=[request.text])
    for each in rejected:
        if Fact.NO_SUPPLIER in each.facts and each.fix:  # It lacks only a library of the system's.
            return in_turn(each.fix, again("--install"))
    if page := advice.unasked_page(request.name, context):
        return again(page.option, page.address, "--install")
    if any(each.kind is Kind.NO_EVIDENCE for each in rejected):
        return again("--allow-unproven", "--install")
    if any(Fact.UNBUILT in each.facts for each in rejected):
        return again("--install")
    return None
