"""What to try where a plan leaves a package unmet: a Fix, or a choice that changes the framework."""

from __future__ import annotations

from collections.abc import Sequence

from abi_pin.core import frameworks
from abi_pin.core.frameworks import ABI
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.wheel_pages import Page, index_of_label
from abi_pin.examine.judge import claims, gpu_fit
from abi_pin.model.plan import Change, Plan, Unmet, Why
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources
from abi_pin.spell.speller import Speller, in_turn


class NextSteps:
    def __init__(self, world: World, sources: Sources, repeated: Sequence[str] = ()) -> None:
        """`repeated` are the arguments of `resolve` that said what was asked for. A repair has none."""
        self._world, self._sources, self._repeated = world, sources, repeated
        self.speller = Speller(world.target)

    def again(self, name: str, *words: str) -> str:
        """Return this run's `resolve` with more words, or else one for `name`."""
        return self.speller.abi_pin("resolve", *(self._repeated or [name]), *words)

    def older(self, name: str, version: str) -> str:
        """Return the command that goes on below a release that failed."""
        bound = f"{name}<{version.partition('+')[0]}"
        return self.speller.abi_pin("resolve", *self._repeated, bound, "--install")

    def fix(self, unmet: Unmet, rejected: Sequence[Finding]) -> str | None:
        name = unmet.name
        if unmet.why is Why.FRAMEWORK_IS_ABSENT:
            return self.speller.abi_pin("resolve", *unmet.related, *(self._repeated or [name]), "--install")
        if unmet.variants and unmet.variants.extras:
            return self.speller.abi_pin("resolve", f"{name}[{unmet.variants.extras[0]}]", "--install")
        if unmet.fix or (unmet.why not in (Why.NOTHING_FITS, Why.CONFLICT) and not unmet.variants):
            return unmet.fix
        for refusal in rejected:
            if Fact.NO_SUPPLIER in refusal.facts and refusal.remedy:
                return in_turn(self.speller.spell(refusal.remedy), self.again(name, "--install"))
            if bound := self._other_provider(refusal):
                return self.again(name, bound, "--install")
        if page := self._unasked_page(name):
            return self.again(name, page.option, page.address, "--install")
        if any(refusal.kind is Kind.NO_EVIDENCE for refusal in rejected):
            return self.again(name, "--allow-unproven", "--install")
        could_be_built = (
            unmet.variants and unmet.variants.base.project.can_be_built and unmet.variants.decisions
        )
        if could_be_built or any(Fact.UNBUILT in refusal.facts for refusal in rejected):
            return None if self._world.platform.is_windows else self.again(name, "--install")
        return None

    def prebuilt(self, change: Change) -> str | None:
        """Return the command that looks on the project's own page of wheels, which may save a build."""
        is_sdist = change.member and change.member.file and change.member.must_be_built
        page = self._unasked_page(change.name, change.version) if is_sdist else None
        return self.again(change.name, page.option, page.address, "--install") if page else None

    def choice(self, plan: Plan) -> str | None:
        """Return the commands that bring the framework of `plan`, and then what this run asked for."""
        for build in plan.new_frameworks:
            if abi := build.stands_in_for and self._world.target.abi(build.stands_in_for.name):
                switch = self.speller.switch(abi, f"=={build.version}")
                return in_turn(switch, self.again(build.name, "--install")) if self._repeated else switch
        return None

    def unsolved_choice(self, unmet: Unmet) -> str | None:
        """Return a choice for a framework whose other builds the places lack, as they do conda's."""
        for abi in self._world.target.imported_abis:
            if self.has_other_builds(abi):
                continue
            if unmet.why is Why.FRAMEWORK_MISFITS:
                return choice_for_gpu(abi, self._world)
            constraints = map(self._sources.constraint_on, frameworks.get(abi.name).distributions)
            allowed = claims.Pin("", tuple((constraint,) for constraint in constraints))
            for name, _, series in (title.partition(" ") for title in unmet.would_work_with):
                if name == abi.name and " " not in series and allowed.admits_series(series):
                    switch = switching(abi, f"=={series}.*", self._world)
                    return in_turn(switch, self.again(unmet.name, "--install")) if self._repeated else switch
        return None

    def has_other_builds(self, abi: ABI) -> bool:
        if abi.origin != "pip" or not frameworks.get(abi.name).is_never_installed:
            return False
        offered = self._sources.index_for(abi.distribution).offered(abi.distribution)
        label = abi.version.partition("+")[2] or None
        return any(file.version.local == label and str(file.version) != abi.version for file in offered)

    def _other_provider(self, refusal: Finding) -> str | None:
        """An install changes no installed package for the sake of a guess, unless the user names it."""
        skew = refusal.skew
        if not (skew and skew.is_between_packages and skew.provider.name in self._world.members):
            return None
        from abi_pin.solve.skews import Cures

        return next(Cures(skew, self._world, self._sources).of_provider())

    def _unasked_page(self, name: str, version: str | None = None) -> Page | None:
        """Return one that has builds of it for this framework, and that was not among the places."""
        index = self._sources.index_for(name)
        version = version or next((str(file.version) for file in index.offered(name)), None)
        asked = {place.rstrip("/") for place in index.places}
        return next(
            (page for page in self.speller.pages(name, version) if page.address.rstrip("/") not in asked),
            None,
        )


def choice_for_gpu(abi: ABI, world: World) -> str | None:
    """Return the command that takes the nearest recorded build which would run. No index is asked."""
    fitting = (
        gpu_fit.fitting_builds(abi.name, world.platform, world.platform.python) if abi.origin == "pip" else []
    )
    record = gpu_fit.nearest(fitting, abi.version)
    return Speller(world.target).switch(abi, f"=={record.version}") if record else None


def switching(abi: ABI, specifier: str, world: World) -> str:
    """Return the command for a build that the places lack. One with a label has an index of its own."""
    return Speller(world.target).switch(abi, specifier, *index_of_label(abi.distribution, abi.version))
