"""The candidates of an abi-pin package, with one decision for each component that this environment needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.variants import fitness
from abi_pin.core.variants.chooser import Chooser, none_fits
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Component
from abi_pin.formats.requirements import applicable, required_name
from abi_pin.model.goal import Request
from abi_pin.model.member import Declared, Member, State
from abi_pin.model.variants import ACTIONS, Action, Base, Decision, Offer, Variants
from abi_pin.solve.base_packages import releases
from abi_pin.solve.lessons import excluded
from abi_pin.solve.offered_variants import Offers
from abi_pin.solve.search import Search


class OwnReleases:
    """The releases of one package that was asked for. Each is unpacked only when its turn comes."""

    def __init__(self, request: Request, search: Search) -> None:
        self._search = search
        plans = (_best(request, copies, search) for copies in releases(request, search))
        self._pending, self._known = filter(None, plans), list[Variants]()

    @property
    def exist(self) -> bool:
        """Whether abi-pin built it."""
        return any(self._each())

    def fitting(self, unserved: dict[str, Variants]) -> Iterator[Member]:
        """Yield those whose every component has a variant or can get one. The first other is `unserved`."""
        search = self._search
        for plan in self._each():
            base, name = plan.base, plan.request.name
            if plan.action == "none":
                unserved.setdefault(name, plan)
                search.lessons.reject(name, f"{name} {base.version}", excluded(plan.reason, Fact.NONE))
                continue
            # The chosen variants stand in for any other wheel of them.
            requires = [line for line in base.requires if required_name(line) not in base.carriers.values()]
            for entry in (decision.framework for decision in plan.decisions if decision.framework):
                framework = frameworks.of_distribution(required_name(entry[0]))
                if not (framework and any(map(framework.owns_distribution, search.requests))):
                    requires += entry
            state = State.INSTALLED if base.installed else State.PLANNED
            member = Member(name, base.version, state, Declared(tuple(requires)), base.slim or base.file)
            search.variants[member] = plan
            yield member

    def first(self) -> Variants | None:
        return next(self._each(), None)

    def _each(self) -> Iterator[Variants]:
        for number in itertools.count():
            if number == len(self._known):
                self._known += itertools.islice(self._pending, 1)
            if number == len(self._known):
                return
            yield self._known[number]


def _best(request: Request, copies: Iterable[Base], search: Search) -> Variants | None:
    """Return the plan for the first copy that needs no build, or else for the first that is not slim."""
    fallback = None
    for base in copies:
        plan = _plan(request, base, search)
        if plan.action in ("keep", "pick"):
            return plan
        if fallback is None and base.slim is None:
            fallback = plan
    return fallback


def _plan(request: Request, base: Base, search: Search) -> Variants:
    project, offers = base.project, Offers(base, search)
    decisions: dict[str, Decision] = {}
    for component in _wanted(request, base, search):
        abi = _abi(component, search)
        linked = [
            decisions[other.name] for other in project.with_links(component.links) if other.name in decisions
        ]
        if component.framework and abi is None:
            decisions[component.name] = _without_framework(component, offers.of(component), search)
            continue
        decision = _decide(component, abi, linked, offers, base, search)
        # An MPI that merely lies on this machine is no reason to compile, or to fail.
        if not (abi and abi.origin == "system" and decision.offer is None and component.extra is None):
            decisions[component.name] = decision
    return _summarise(request, base, list(decisions.values()), offers, search)


def _wanted(request: Request, base: Base, search: Search) -> list[Component]:
    project = base.project
    extras = {normalize(extra) for extra in request.requirement.extras}
    declared = set(map(normalize, project.extras))
    for extra in sorted(extras - declared):
        if len(applicable(base.requires, search.world.platform, [extra])) == len(
            applicable(base.requires, search.world.platform)
        ):
            raise InputError(f"{project.name} has no extra {extra!r} that adds anything")
    named = [
        component.name
        for component in project.components.values()
        if normalize(component.extra or "") in extras
    ]
    possible = [
        component.name
        for component in project.wanted(named)
        if component.name in named or component.framework is None or _abi(component, search)
    ]
    return project.with_links(possible)


def _abi(component: Component, search: Search) -> ABI | None:
    return search.world.target.abi(component.framework) if component.framework else None


def _decide(
    component: Component,
    abi: ABI | None,
    linked: Sequence[Decision],
    offers: Offers,
    base: Base,
    search: Search,
) -> Decision:
    on_offer = offers.of(component)

    def fetch(variant: Variant) -> Variant | Finding:
        if any(decision.offer is None for decision in linked):
            return Finding.error(Kind.STALE_BUILD, "what it links must be built, so it is built too")
        if not variant.folder:
            return Finding.error(Kind.NOT_BUILT, "only the release's full wheel has it")
        offers.fetch(next(offer for offer in on_offer if offer.variant is variant))
        return fitness.intact(variant)

    chooser = Chooser(search.world.target, abi).after(
        decision.offer.variant for decision in linked if decision.offer
    )
    choice = chooser.among([offer.variant for offer in on_offer], component, fetch)
    if offer := next((offer for offer in on_offer if offer.variant is choice.chosen), None):
        reason = f"it links against {abi.title if abi else 'this machine'}"
        if choice.doubt:
            reason += f", but {choice.doubt.detail}"
        action: Action = "keep" if base.installed else "pick"
        return Decision(component, abi, action, offer.variant.label, reason, choice.rejected, offer)
    if not base.project.can_be_built:
        return Decision(
            component, abi, "none", None, f"{none_fits(abi)}, and it ships no sources", choice.rejected
        )
    if not search.goal.may_build:
        reason = f"{none_fits(abi)}, and --no-build forbids building one"
        return Decision(component, abi, "none", None, reason, choice.rejected)
    return Decision(component, abi, "build", component.label_on(abi), none_fits(abi), choice.rejected)


def _without_framework(component: Component, offers: Sequence[Offer], search: Search) -> Decision:
    """The newest build that has a variant. Whether that variant links is checked once it is installed."""
    framework = frameworks.get(component.framework or "")
    from_index = []
    for variant in (offer.variant for offer in offers):
        built = variant.built_against or {}
        is_exact = not variant.stable and built.get("origin") == "pip"
        if is_exact and fitness.lacks_only_framework(variant, component, search.world.target):
            from_index.append((variant, built))
    if not from_index:
        entry = component.matrix[-1] if component.matrix else framework.distributions[:1]
        reason = f"{framework.name} is not installed, and no variant is prebuilt: {entry[0]} comes first"
        return Decision(component, None, "build", None, reason, framework=entry)
    variant, built = max(from_index, key=lambda pair: numbers(pair[0].series))
    name = str(built.get("distribution"))
    version = ".".join(map(str, numbers(str(built.get("version")))))
    requirement = (
        f"{name}=={version}" if framework.owns_distribution(name) else framework.requirement(variant.series)
    )
    reason = f"{framework.name} is not installed: {requirement} has a variant"
    # The rest of a matrix entry is what that build needs beside it, such as an older NumPy.
    rest = next((entry[1:] for entry in component.matrix if entry[0].replace(" ", "") == requirement), ())
    return Decision(component, None, "pick", variant.label, reason, framework=[requirement, *rest])


def _summarise(
    request: Request, base: Base, decisions: Sequence[Decision], offers: Offers, search: Search
) -> Variants:
    nothing = Variants(request, base, decisions, "none", "none of its frameworks is installed")
    extras = list(dict.fromkeys(component.extra for component in base.project.wanted() if component.extra))
    if extras and not any(decision.component.extra for decision in decisions):
        return nothing._replace(
            reason=f"{nothing.reason}; an extra installs one: {', '.join(extras)}", extras=tuple(extras)
        )
    if not decisions:
        return nothing
    main = max(
        decisions, key=lambda decision: (bool(decision.component.extra), bool(decision.component.framework))
    )
    telling = max([main, *decisions], key=lambda decision: ACTIONS.index(decision.action))
    reason = telling.reason if telling is main else f"{telling.component.name}: {telling.reason}"
    rejected = list(offers.unreadable)
    for decision in decisions:
        if decision.component.extra or decision is main or decision is telling:
            rejected += decision.rejected
    variants = nothing._replace(reason=reason, rejected=list(dict.fromkeys(rejected)))
    if main.offer and (file := main.offer.file or base.slim or base.file):
        variants = variants._replace(filename=file.filename)
    action = _overall_action(base, decisions, search)
    if action != "none":
        return variants._replace(action=action, label=main.label)
    others = (offer.variant for offer in offers.of(main.component))
    served = dict.fromkeys(f"{variant.framework} {variant.series}" for variant in others if variant.framework)
    return variants._replace(served=tuple(served))


def _overall_action(base: Base, decisions: Sequence[Decision], search: Search) -> Action:
    actions = [decision.action for decision in decisions]
    if not search.goal.may_build and "build" in actions:
        return "none"
    if not base.installed:
        actions.append("pick")
    return max(actions, key=ACTIONS.index)
