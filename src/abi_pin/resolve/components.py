"""Resolving an abi-pin package: one decision for each component that this environment needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.core.variants import fitness
from abi_pin.core.variants.chooser import Chooser, none_fits
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Component
from abi_pin.formats.requirements import applicable
from abi_pin.resolve.base_packages import Base, releases
from abi_pin.resolve.context import Context
from abi_pin.resolve.offered_variants import Offer, Offers
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import ACTIONS, Action, Part, Resolution, excluded


class Step(NamedTuple):
    component: Component
    abi: ABI | None
    action: Action
    label: str | None
    reason: str
    rejected: Sequence[Reason] = ()
    offer: Offer | None = None
    framework: Sequence[str] = ()
    """The requirements to install first, where an extra names a framework that is not there."""


class ComponentPlan(NamedTuple):
    request: Request
    base: Base
    steps: Sequence[Step]
    resolution: Resolution

    def dependencies(self, context: Context) -> list[Requirement]:
        """What the package requires, but for other wheels of its variants: the chosen ones stand in."""
        own = self.base.carriers.values()
        requires = applicable(self.base.requires, context.environment, self.request.requirement.extras)
        return [each for each in requires if normalize(each.name) not in own]


def plan_components(request: Request, context: Context) -> ComponentPlan | None:
    """The first release for which every component has a variant or can get one. None for other packages."""
    failed: list[ComponentPlan] = []
    for plan in filter(None, (_best(request, copies, context) for copies in releases(request, context))):
        if plan.resolution.action != "none":
            earlier = [
                excluded(each.resolution.reason, Fact.NONE).about(f"{request.name} {each.base.version}")
                for each in failed
            ]
            return plan._replace(
                resolution=plan.resolution._replace(rejected=[*earlier, *plan.resolution.rejected])
            )
        failed.append(plan)
    return failed[0] if failed else None


def _best(request: Request, copies: Iterable[Base], context: Context) -> ComponentPlan | None:
    """Return the plan for the first copy that needs no build, or else for the first that is not slim."""
    fallback = None
    for base in copies:
        plan = _plan(request, base, context)
        if plan.resolution.action in ("keep", "pick"):
            return plan
        if fallback is None and base.slim is None:
            fallback = plan
    return fallback


def _plan(request: Request, base: Base, context: Context) -> ComponentPlan:
    project, offers = base.project, Offers(base, context)
    steps: dict[str, Step] = {}
    for component in _wanted(request, base, context):
        abi = _abi(component, context)
        linked = [steps[each.name] for each in project.with_links(component.links) if each.name in steps]
        if component.framework and abi is None:
            steps[component.name] = _without_framework(component, offers.of(component), context)
            continue
        step = _decide(component, abi, linked, offers, base, context)
        # An MPI that merely lies on this machine is no reason to compile, or to fail.
        if not (abi and abi.origin == "system" and step.offer is None and component.extra is None):
            steps[component.name] = step
    return ComponentPlan(
        request, base, list(steps.values()), _summarise(base, list(steps.values()), offers, context)
    )


def _wanted(request: Request, base: Base, context: Context) -> list[Component]:
    project = base.project
    extras = {normalize(extra) for extra in request.requirement.extras}
    declared = set(map(normalize, project.extras))
    for extra in sorted(extras - declared):
        if len(applicable(base.requires, context.environment, [extra])) == len(
            applicable(base.requires, context.environment)
        ):
            raise InputError(f"{project.name} has no extra {extra!r} that adds anything")
    named = [each.name for each in project.components.values() if normalize(each.extra or "") in extras]
    possible = [
        each.name
        for each in project.wanted(named)
        if each.name in named or each.framework is None or _abi(each, context)
    ]
    return project.with_links(possible)


def _abi(component: Component, context: Context) -> ABI | None:
    return context.target.abi(component.framework) if component.framework else None


def _decide(
    component: Component,
    abi: ABI | None,
    linked: Sequence[Step],
    offers: Offers,
    base: Base,
    context: Context,
) -> Step:
    on_offer = offers.of(component)

    def fetch(variant: Variant) -> Variant | Reason:
        if any(step.offer is None for step in linked):
            return Reason.error(Kind.STALE_BUILD, "what it links must be built, so it is built too")
        if not variant.folder:
            return Reason.error(Kind.NOT_BUILT, "only the release's full wheel has it")
        return fitness.intact(variant)

    chooser = Chooser(context.target, abi).after(step.offer.variant for step in linked if step.offer)
    choice = chooser.among([each.variant for each in on_offer], component, fetch)
    if offer := next((each for each in on_offer if each.variant is choice.chosen), None):
        reason = f"it links against {abi.title if abi else 'this machine'}"
        if choice.doubt:
            reason += f", but {choice.doubt.detail}"
        action: Action = "keep" if base.installed else "pick"
        return Step(component, abi, action, offer.variant.label, reason, choice.rejected, offer)
    if not base.project.can_be_built:
        return Step(
            component, abi, "none", None, f"{none_fits(abi)}, and it ships no sources", choice.rejected
        )
    if context.options.no_build:
        reason = f"{none_fits(abi)}, and --no-build forbids building one"
        return Step(component, abi, "none", None, reason, choice.rejected)
    return Step(component, abi, "build", component.label_on(abi), none_fits(abi), choice.rejected)


def _without_framework(component: Component, offers: Sequence[Offer], context: Context) -> Step:
    """The newest build that has a variant. Whether that variant links is checked once it is installed."""
    framework = frameworks.get(component.framework or "")
    from_index = []
    for variant in (each.variant for each in offers):
        built = variant.built_against or {}
        is_exact = not variant.stable and built.get("origin") == "pip"
        if is_exact and fitness.lacks_only_framework(variant, component, context.target):
            from_index.append((variant, built))
    if not from_index:
        entry = component.matrix[-1] if component.matrix else framework.distributions[:1]
        reason = f"{framework.name} is not installed, and no variant is prebuilt: {entry[0]} comes first"
        return Step(component, None, "build", None, reason, framework=entry)
    variant, built = max(from_index, key=lambda pair: numbers(pair[0].series))
    name = str(built.get("distribution"))
    version = ".".join(map(str, numbers(str(built.get("version")))))
    requirement = (
        f"{name}=={version}" if framework.owns_distribution(name) else framework.requirement(variant.series)
    )
    reason = f"{framework.name} is not installed: {requirement} has a variant"
    # The rest of a matrix entry is what that build needs beside it, such as an older NumPy.
    rest = next((entry[1:] for entry in component.matrix if entry[0].replace(" ", "") == requirement), ())
    return Step(component, None, "pick", variant.label, reason, framework=[requirement, *rest])


def _summarise(base: Base, steps: Sequence[Step], offers: Offers, context: Context) -> Resolution:
    project = base.project
    parts = [Part(step.component.name, step.action, step.label) for step in steps]
    nothing = Resolution(normalize(project.name), base.version, "none", None, "", components=parts)
    extras = list(dict.fromkeys(each.extra for each in project.wanted() if each.extra))
    if extras and not any(step.component.extra for step in steps):
        reason = f"none of its frameworks is installed; an extra installs one: {', '.join(extras)}"
        fix: str = context.target.fixes.resolve(f"{project.name}[{extras[0]}]")
        return nothing._replace(reason=reason, fix=fix)
    if not steps:
        return nothing._replace(reason="none of its frameworks is installed")

    main = max(steps, key=lambda step: (bool(step.component.extra), bool(step.component.framework)))
    telling = max([main, *steps], key=lambda step: ACTIONS.index(step.action))
    reason = telling.reason if telling is main else f"{telling.component.name}: {telling.reason}"
    rejected = list(offers.unreadable)
    for step in steps:
        if step.component.extra or step is main or step is telling:
            rejected += step.rejected
    resolution = nothing._replace(reason=reason, rejected=list(dict.fromkeys(rejected)))
    if main.offer and (file := main.offer.file or base.slim or base.file):
        resolution = resolution._replace(file=file.filename)

    action = _overall_action(base, steps, context)
    if action != "none":
        return resolution._replace(action=action, variant=main.label)
    others = (each.variant for each in offers.of(main.component))
    served = dict.fromkeys(f"{each.framework} {each.series}" for each in others if each.framework)
    resolution = resolution._replace(would_work_with=list(served))
    if not project.can_be_built:
        return resolution
    return resolution._replace(fix=context.target.fixes.abi_pin("resolve", project.name, "--install"))


def _overall_action(base: Base, steps: Sequence[Step], context: Context) -> Action:
    actions = [step.action for step in steps]
    if context.options.no_build and "build" in actions:
        return "none"
    if not base.installed:
        actions.append("pick")
    return max(actions, key=ACTIONS.index)
