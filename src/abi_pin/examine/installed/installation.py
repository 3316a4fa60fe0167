"""Examining what is on the disk."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks, inert
from abi_pin.core.elf import ElfError
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.problems import Fact, Finding, Kind, Remedy, Severity
from abi_pin.database.errors import DatabaseError
from abi_pin.examine import remedies, requirements, rule
from abi_pin.examine.installed import framework_import, half_installed, missing_variants, shared_files
from abi_pin.examine.installed.extensions import has_module, is_extension, is_for
from abi_pin.examine.installed.shadows import shadows
from abi_pin.examine.judge import Verdict, gpu_fit, jax_parts
from abi_pin.examine.members import verdict_on_package
from abi_pin.formats.opening import installed_packages
from abi_pin.model.world import World


class Installation:
    """It goes from the ground up, and what only follows from an earlier finding is not reported again."""

    def __init__(self, world: World) -> None:
        self._world, self._target, self._environment = world, world.target, world.environment
        self.groups: list[tuple[str, Sequence[Finding], frozenset[str], Iterable[str]]] = []
        """A package, what was found of it, what it lacks, and the names under which it is imported."""
        self.verdicts: list[Verdict] = []
        self.titles: list[str] = []
        self.projects: list[str] = []
        self._beneath: set[str] = set()
        """The real path of each library that belongs to a framework, or that its import loads."""
        self._damaged: list[Framework] = []
        self._lacking: set[str] = set()
        """What the frameworks themselves lack."""
        listed = installed_packages(world.environment, self._unlisted)
        self._installed = half_installed.without_stale(listed, world.environment)

    def examine(self, folder: str | None) -> None:
        world, target = self._world, self._target
        self._add(half_installed.findings(self._installed, self._environment))
        for framework in frameworks.every():
            self._probe(framework)
        clashes = list(shared_files.clashes(self._installed, world))
        self._add(clash.reason for clash in clashes)
        for framework in frameworks.every():
            self._check_framework(framework, clashes)
        self._add(jax_parts.skew(world))
        settled = self._broken()
        for abi in target.imported_abis:
            if abi.distribution not in settled and not target.is_recorded(abi.name):
                self._check_gpus(abi)
        settled.update(other.name for clash in clashes if clash.reason.remedy for other in clash.others)
        settled.update(clash.keeper.name for clash in clashes if clash.reason.is_error)
        for package in self._extensions():
            if package.name not in settled:
                self._check_package(package)
        for project in missing_variants.installed_projects(self._environment):
            self.projects.append(project.name)
            self._add(
                finding.about(project.name, [project.package])
                for finding in missing_variants.unserved(project, target)
            )
        if world.platform.is_windows:
            from abi_pin.examine.installed import windows_runtimes

            self._add(windows_runtimes.findings(self._installed, world))
        if folder:
            self._add(shadows(self._environment, folder))

    def _add(self, findings: Iterable[Finding]) -> None:
        """These are weighed already, so a doubt among them is a warning."""
        for finding in findings:
            weighed = finding.weighing(Severity.WARNING) if finding.is_doubt else finding
            self.groups.append((finding.subject, [weighed], frozenset(), ()))

    def _broken(self) -> set[str]:
        return {name for name, reasons, *_ in self.groups if any(map(rule.is_problem, reasons))}

    def _unreadable(self, name: str, error: InputError, first: Remedy = ()) -> None:
        if name not in self._broken():
            again = remedies.reinstall(
                name, self._environment, by_conda=name in self._environment.conda_packages
            )
            remedy = remedies.in_turn(first, again) if first else again
            self._add([Finding.error(Kind.NOT_BUILT, str(error), remedy).about(name, modules=[name])])

    def _unlisted(self, name: str, error: InputError) -> None:
        """An installer cannot remove a package whose list of files is damaged."""
        is_condas = name in self._environment.conda_packages
        self._unreadable(
            name,
            error,
            () if is_condas else remedies.delete(name, [self._environment.distributions[name].info]),
        )

    def _probe(self, framework: Framework) -> None:
        target = self._target
        try:
            abis = target.abis(framework.name)
            paths = {path for abi in abis for path in abi.libraries}
            if paths and framework.is_imported:
                paths |= {mapped.path for mapped in target.process([framework.name]).loaded.values()}
        except ElfError as error:
            self._give_up_on(framework, error)
            return
        self.titles += [abi.title for abi in abis]
        self._beneath.update(map(os.path.realpath, paths))
        if not abis and not self._broken().isdisjoint(framework.distributions):
            self._damaged.append(framework)

    def _give_up_on(self, framework: Framework, error: ElfError) -> None:
        names = (package.name for package in self._installed if framework.is_named(package.name))
        owners = (
            package.name
            for package in self._installed
            if any(binary.name in str(error) for binary in package.binaries)
        )
        self._unreadable(next(owners, None) or next(names, framework.name), error)
        self._target.forget(framework.name)
        self._damaged.append(framework)

    def _check_framework(self, framework: Framework, clashes: Sequence[shared_files.Clash]) -> None:
        world = self._world
        abi = self._target.abi(framework.name)
        if abi is None or not framework.is_imported or self._target.is_recorded(framework.name):
            return
        try:
            links = framework_import.links_of(abi, self._target)
            reasons = framework_import.reasons(abi, world, links, self._installed, clashes)
        except ElfError as error:
            self._give_up_on(framework, error)
            return
        lacking = frozenset(name for link in links for name in link.lacking)
        self._lacking |= lacking
        if abi.distribution in self._broken():
            return
        if not reasons:
            reasons = framework_import.on_numpy(abi, world, self._installed)[:1]
            if abi.origin == "pip" and abi.distribution in world.members:
                reasons += requirements.of_framework(world.members[abi.distribution], world)
        self.groups.append((abi.distribution, reasons, lacking, [framework.module or abi.name]))

    def _check_gpus(self, abi: ABI) -> None:
        target = self._target
        try:
            reasons = gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi)
        except ElfError as error:
            self._unreadable(abi.distribution, error)
            return
        self._add(reason.about(abi.distribution) for reason in reasons)

    def _extensions(self) -> Iterator[Package]:
        for package in self._installed:
            is_for_damaged = any(is_for(package, framework, self._world) for framework in self._damaged)
            if not is_for_damaged and is_extension(package, self._world, self._beneath):
                yield package

    def _check_package(self, package: Package) -> None:
        try:
            verdict = verdict_on_package(package, self._world)
        except DatabaseError:
            raise
        except InputError as error:
            self._unreadable(package.name, error)
            return
        self.verdicts.append(verdict)
        if verdict.lacking and verdict.lacking <= self._lacking:
            return
        own = [reason for reason in verdict.reasons if Fact.OF_FRAMEWORK not in reason.facts]
        grave = list(filter(rule.is_problem, own))
        if grave and package.editable_in and not package.binaries:
            advice = f"Change that in {inert.quoted(package.editable_in)} first"
            grave[-1] = grave[-1]._replace(detail=inert.lines(grave[-1].detail, advice))
        mild = [reason for reason in own if self._is_worth_a_warning(reason, verdict, package)]
        site = self._environment.site
        relative = (os.path.relpath(binary.location(self._environment), site) for binary in package.binaries)
        modules = {path.partition("/")[0].partition(".")[0] for path in relative} - {""} | {package.name}
        self.groups.append((package.name, grave or mild, verdict.lacking, modules))

    def _is_worth_a_warning(self, reason: Finding, verdict: Verdict, package: Package) -> bool:
        """Healthy packages have optional parts that do not load. `check` lists those."""
        importable = self._target.importable
        if reason.is_doubt:
            return has_module(package) or any(name in importable for name in verdict.frameworks)
        is_of_framework = bool(importable) and reason.kind in (Kind.FRAMEWORK_VERSION, Kind.RUNTIME_MISMATCH)
        return reason.severity is Severity.WARNING and is_of_framework and not verdict.lacking
