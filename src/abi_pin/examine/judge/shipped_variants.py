"""Judging the variants in a package. Those of one component are alternatives: one must fit."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks, inert
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Finding, Kind, Severity
from abi_pin.core.variants import fitness, store
from abi_pin.core.variants.chooser import Choice, Chooser, abis_for, preference, read_folders
from abi_pin.core.variants.manifest import Variant
from abi_pin.examine import remedies
from abi_pin.examine.judge import causes
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.linking import Linked, is_shared_object, unreadable
from abi_pin.examine.judge.stage import Stage
from abi_pin.examine.judge.verdict import OfVariants, listed

# A variant that differs only in one of these may still link. It is then unproven, not incompatible.
_OF_THE_LINE = (Kind.FRAMEWORK_VERSION, Kind.CXX11_ABI, Kind.CUDA_MISMATCH)


def variants_of(package: Package) -> list[Variant]:
    """The best first, with their folders inside the package. An unreadable manifest raises `InputError`."""
    found = []
    for path, content in package.manifests.items():
        variant = Variant.parse(content, f"{path} in {package.source}", posixpath.dirname(path))
        if variant.framework not in (None, *frameworks.LINKABLE):
            raise InputError(f"{path} in {package.source} names a framework that this abi-pin does not know")
        found.append(variant)
    return sorted(found, key=preference)


def binaries_of(variant: Variant, package: Package) -> dict[str, Binary]:
    """Those of its files that are libraries and are there, by their names in the manifest. Its own first."""
    by_path = {binary.path: binary for binary in package.binaries}
    paths = {name: posixpath.join(variant.folder, name) for name in (variant.library, *variant.files)}
    return {name: by_path[path] for name, path in paths.items() if path in by_path}


def judge_variants(case: Case, stage: Stage) -> OfVariants:
    shelf = _Shelf(case, stage)
    components: dict[tuple[str, str], list[Variant]] = {}
    for variant in shelf.own:
        components.setdefault((variant.package, variant.component), []).append(variant)
    rows, reasons, optional, labels = [], [], [], []
    served, unserved = set(), []
    for variants in components.values():
        chooser, choice = shelf.choose(variants)
        for variant in variants:
            rows += [linked.row(variant == choice.chosen) for linked in shelf.linked(variant, chooser)]
        framework = variants[0].framework
        if chosen := choice.chosen:
            labels.append(chosen.label)
            served.add(framework)
            reasons.append(
                Finding.evidence(f"The manifest of its {chosen.component} variant names {chosen.label}")
            )
            if choice.doubt and not (choice.no_driver and case.target.platform.gpus != ()):
                reasons.append(choice.doubt)
            for name in fitness.absent_components(chosen, chooser.process.check(chosen.path)):
                stage.assumptions.append(f"{name} comes with a package that it requires")
        elif framework and framework not in case.target.importable:
            optional += shelf.failure(variants, chooser, choice)
        else:
            unserved.append((framework, shelf.failure(variants, chooser, choice)))
    # One wheel has the variants for all of its frameworks, and its user may want only the one that is served.
    has_adapter = any(name and frameworks.get(name).is_imported for name in served)
    for framework, failure in unserved:
        is_spare = has_adapter and framework not in (None, *served)
        reasons += [reason.weighing(Severity.WARNING) for reason in failure] if is_spare else failure
    if labels:  # An engine or an adapter for something that is not here does not break the rest.
        optional = [reason.weighing(Severity.NOTE) for reason in optional]
    claimed = {binary.path for variant in shelf.own for binary in shelf.binaries[variant.folder].values()}
    others = [binary for binary in stage.binaries if binary.path not in claimed]
    names = [variant.framework for variant in shelf.own if variant.framework]
    return OfVariants(others, rows, [*reasons, *optional], labels, names)


class _Shelf:
    """The variants of a package and its companions, each with the folder where it would be installed."""

    def __init__(self, case: Case, stage: Stage) -> None:
        self._case, self._stage, self._target = case, stage, case.target
        self.binaries: dict[str, dict[str, Binary]] = {}
        self.own = self._place(case.package)
        self._nearby = [
            *self.own,
            *(variant for package in stage.companions for variant in self._place(package)),
        ]

    def choose(self, variants: Sequence[Variant]) -> tuple[Chooser, Choice]:
        """For the first build of their framework that one of them fits. There may be two MPIs."""
        first, attempts = variants[0], []
        for abi in abis_for(first.framework, self._target) or [None]:
            chooser = Chooser(self._target, abi, self._stage.process.copy(), partial=True)
            for name in first.links:
                nearby = [
                    variant
                    for variant in self._nearby
                    if (variant.package, variant.component) == (first.package, name)
                ]
                if chooser.among(nearby, fetch=self._intact).chosen is None:
                    folders = store.installed(first.package, name, self._target.environment.path)
                    chooser.among(read_folders(folders, name)[0])
            # A twin chooses, so that each variant can afterwards be examined in a process that has none.
            choice = Chooser(self._target, abi, chooser.process.copy(), partial=True).among(
                variants, fetch=self._intact
            )
            attempts.append((chooser, choice))
        return next((attempt for attempt in attempts if attempt[1].chosen), attempts[0])

    def linked(self, variant: Variant, chooser: Chooser) -> list[Linked]:
        binaries = (binary for binary in self.binaries[variant.folder].values() if not binary.vendored)
        return [linked for binary in binaries if (linked := self._stage.link(binary, chooser.process))]

    def failure(self, variants: Sequence[Variant], chooser: Chooser, choice: Choice) -> list[Finding]:
        if fitting := next((variant for variant in variants if not chooser.misfit(variant)), None):
            return self._errors(fitting, chooser)  # Its manifest fits, and its files do not.
        component = variants[0].component
        lines = [f"{reason.subject}: {reason.detail}" for reason in choice.rejected]
        detail = f"Its {component} variant does not fit: {lines[0]}"
        if len(lines) > 1:
            labels = listed([reason.subject for reason in choice.rejected])
            detail = inert.lines(
                f"None of its {component} variants ({labels}) fits:", *(f"  {line}" for line in lines)
            )
        remedy = remedies.replace(variants[0].project)
        if choice.kind in _OF_THE_LINE and any(self._would_load(variant, chooser) for variant in variants):
            return [Finding.doubt(choice.kind, detail, remedy)]
        return [Finding.error(choice.kind, detail, remedy)]

    def _errors(self, variant: Variant, chooser: Chooser) -> list[Finding]:
        """The chooser's reason, in the fuller words that any other binary would get."""
        if isinstance(damage := self._intact(variant), Finding):
            return [damage._replace(remedy=self._case.remedy)]
        links = [linked.link for linked in self.linked(variant, chooser) if linked.link]
        absent = fitness.absent_components(variant, links[0])
        is_fatal = any(missing.name not in absent for missing in links[0].missing_libraries)
        reasons = [finding for finding in causes.explain(self._case, links) if is_fatal or finding.is_error]
        reasons = reasons or list(filter(None, [chooser.link_fault(variant)]))
        return [reason.weighing(Severity.ERROR) for reason in reasons]

    def _would_load(self, variant: Variant, chooser: Chooser) -> bool:
        if self._unreadable(variant):
            return False
        fault = chooser.link_fault(variant)
        return fault is None or fault.is_doubt

    def _intact(self, variant: Variant) -> Variant | Finding:
        if damage := self._unreadable(variant):
            return damage
        for name, binary in self.binaries[variant.folder].items():
            if is_shared_object(binary) and binary.sha256 != variant.files[name]:
                return fitness.replaced(binary.path)
        return variant

    def _unreadable(self, variant: Variant) -> Finding | None:
        binaries = self.binaries[variant.folder]
        library = binaries.get(variant.library)
        if library is None or not (unreadable(library) or is_shared_object(library)):
            path = library.path if library else variant.path
            return Finding.error(Kind.STALE_BUILD, f"{path} is missing, or is not a shared object")
        for binary in binaries.values():
            if error := unreadable(binary):
                return error._replace(kind=Kind.STALE_BUILD)
        return None

    def _place(self, package: Package) -> list[Variant]:
        placed = []
        for variant in variants_of(package):
            binaries, folder = binaries_of(variant, package), variant.folder
            if library := binaries.get(variant.library):
                location = library.location(self._target.environment)
                folder = location.removesuffix(os.sep + os.path.normpath(variant.library))
            self.binaries[folder] = binaries
            placed.append(variant._replace(folder=folder))
        return placed
