"""Choosing a component's variant, after those that it links, with a reason against each of the others.

The loader, `check`, `doctor`, `resolve` and the builds all choose here. They differ only in where the
candidates lie.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .. import log
from ..errors import InputError
from ..frameworks.abi import ABI, numbers
from ..link import Process
from ..problems import Fact, Finding, Kind
from ..target import Target
from . import fitness, store
from .manifest import Variant
from .project import Component, Project

Fetch = Callable[[Variant], "Variant | Finding"]
"""Gives the variant with its files at hand and as they were built, or says why not."""

# The trouble with the variant that came nearest is the most telling.
_NEAREST_FIRST = (
    Kind.STALE_BUILD,
    Kind.SYSTEM_RUNTIME,
    Kind.CXX11_ABI,
    Kind.CUDA_MISMATCH,
    Kind.MPI_ABI,
    Kind.FRAMEWORK_VERSION,
    Kind.PYTHON_ABI,
)


class Choice(NamedTuple):
    chosen: Variant | None
    rejected: tuple[Finding, ...] = ()
    doubt: Finding | None = None
    """What `chosen` lacks: the driver, or something for a part of it that may never be opened."""

    @property
    def no_driver(self) -> Finding | None:
        """With this doubt it can be built and installed here, but not loaded."""
        return self.doubt if self.doubt and Fact.NO_DRIVER in self.doubt.facts else None

    @property
    def kind(self) -> Kind:
        """Why nothing was chosen."""
        kinds = {reason.kind for reason in self.rejected}
        return next((kind for kind in _NEAREST_FIRST if kind in kinds), Kind.NOT_BUILT)


class Chooser:
    """Chooses for one process that uses `abi`. What it has chosen is there for the next component.

    With `partial`, a linked component that is absent is taken to come with another package.
    """

    def __init__(
        self, target: Target, abi: ABI | None, process: Process | None = None, *, partial: bool = False
    ) -> None:
        self._target = target
        self._abi = abi
        self._process = process
        self._partial = partial
        self._waiting: list[Variant] = []

    @property
    def process(self) -> Process:
        """Modelled when first needed, since manifests alone often decide."""
        if self._process is None:
            self._process = self._target.process_using(self._abi)
        while self._waiting:
            self._process.load(self._waiting.pop(0).path)
        return self._process

    def after(self, linked: Iterable[Variant]) -> Chooser:
        """Take these as chosen."""
        self._waiting += linked
        return self

    def misfit(self, variant: Variant) -> Finding | None:
        return fitness.misfit(variant, self._abi, self._target)

    def link_fault(self, variant: Variant, *, strict: bool = False) -> Finding | None:
        return fitness.link_fault(variant, self.process, self._target, partial=self._partial, strict=strict)

    def among(
        self, candidates: Iterable[Variant], component: Component | None = None, fetch: Fetch = fitness.intact
    ) -> Choice:
        """The best that fits and loads; failing that, the best of which there is only a doubt."""
        chosen: Variant | None = None
        rejected: list[Finding] = []
        doubted: list[tuple[Variant, Finding]] = []
        for candidate in sorted(candidates, key=preference):
            reason = self.misfit(candidate) or (component and fitness.outdated(candidate, component))
            if reason:
                rejected.append(reason.about(candidate.label))
            elif chosen:
                if candidate.label != chosen.label:
                    rejected.append(
                        Finding.note(Kind.EXCLUDED, f"{chosen.label} is preferred").about(candidate.label)
                    )
            elif isinstance(variant := fetch(candidate), Finding):
                rejected.append(variant.about(candidate.label))
            elif fault := self.link_fault(variant):
                rejected.append(fault.about(variant.label))
                if fault.is_doubt:
                    doubted.append((variant, rejected[-1]))
            else:
                chosen = variant
        doubt = None
        if chosen is None and doubted:
            chosen, doubt = doubted[0]
            rejected.remove(doubt)
        for finding in rejected:
            log.debug("rejected the variant %s: %s", finding.subject, finding.detail)
        if chosen:
            log.debug("chose the %s variant %s", chosen.component, chosen.label)
            self._waiting.append(chosen)
        return Choice(chosen, tuple(dict.fromkeys(rejected)), doubt)

    def on_disk(self, project: Project, component: Component) -> Choice:
        """Among the installed variants, and then among those that were built on this machine."""
        path = [os.path.dirname(project.package_dir), *self._target.environment.path]
        installed = self._in_folders(store.installed(project.package, component.name, path), component)
        if installed.chosen and not installed.no_driver:
            return installed
        # The cache's other variants belong to other environments, and are no part of the story.
        cached = self._in_folders(store.cached(project.package, component.name), component)
        if installed.chosen and (cached.chosen is None or cached.no_driver):
            return installed
        return cached._replace(rejected=installed.rejected)

    def along_links(self, project: Project, component: Component) -> tuple[Component, Choice]:
        """The choice for `component`, or for the first that it links for which there is none."""
        doubt = None
        for part in project.with_links([component.name]):
            choice = self.on_disk(project, part)
            if choice.chosen is None:
                return part, choice
            doubt = choice.no_driver or doubt or choice.doubt
        return component, choice._replace(doubt=doubt)

    def _in_folders(self, folders: Sequence[str], component: Component) -> Choice:
        if forced := forced_label(component):
            folders = [folder for folder in folders if f"/{component.name}-{forced}-" in f"{folder}-"]
        variants, unreadable = read_folders(folders, component.name)
        choice = self.among(variants, component)
        return choice._replace(rejected=(*unreadable, *choice.rejected))


def read_folders(folders: Iterable[str], component: str) -> tuple[list[Variant], list[Finding]]:
    """The component's variants in these folders, and why any other cannot be read."""
    variants, unreadable = [], []
    for folder in folders:
        try:
            variants.append(Variant.read(folder))
        except InputError as error:
            unreadable.append(Finding.error(Kind.STALE_BUILD, str(error)).about(os.path.basename(folder)))
    return [variant for variant in variants if variant.component == component], unreadable


def preference(variant: Variant) -> tuple[bool, bool, list[int]]:
    """Sorts the best first: exact before stable, with an accelerator before without, then the newest."""
    return variant.stable, variant.accelerator == "cpu", [-number for number in numbers(variant.series)]


def forced_label(component: Component) -> str | None:
    for entry in os.environ.get("ABI_PIN_VARIANT", "").split(","):
        name, _, label = entry.partition("=")
        if name.strip() == component.name:
            return label.strip()
    return None


def abis_for(framework: str | None, target: Target) -> list[ABI | None]:
    """What a component can be built for or used with there: [None] if it needs no framework."""
    return list(target.abis(framework)) if framework else [None]


def none_fits(abi: ABI | None) -> str:
    return f"no variant fits {abi.title} ({abi.label})" if abi else "no variant fits this machine"
