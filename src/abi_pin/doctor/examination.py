"""Examining a whole environment."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from abi_pin.core import frameworks, inert
from abi_pin.core.elf import ElfError
from abi_pin.core.errors import InputError
from abi_pin.core.fixes import in_turn
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.problems import Fact, Kind, Reason, Severity
from abi_pin.core.target import Target
from abi_pin.database.errors import DatabaseError
from abi_pin.doctor import framework_import, half_installed, missing_variants, requirements, shared_files
from abi_pin.doctor.result import DoctorResult, outline
from abi_pin.doctor.shadows import shadows
from abi_pin.formats.opening import installed_packages
from abi_pin.formats.package import Binary, Package
from abi_pin.verdicts import Verdict, claims, gpu_fit, jax_parts, judge, tags
from abi_pin.verdicts.case import replacing
from abi_pin.verdicts.linking import frameworks_of, needed_by


def examine(target: Target, folder: str | None = None) -> DoctorResult:
    """Everything that is broken on `target`, for a program that is started in `folder`."""
    return _Examination(target).run(folder)


class _Examination:
    """It goes from the ground up, and what only follows from an earlier finding is not reported again."""

    def __init__(self, target: Target) -> None:
        self._target, self._environment = target, target.environment
        self._found: list[Reason] = []
        listed = installed_packages(target.environment, self._unlisted)
        self._installed = half_installed.without_stale(listed, target.environment)
        self._titles: list[str] = []
        self._beneath: set[str] = set()
        """The real path of each library that belongs to a framework, or that its import loads."""
        self._damaged: list[Framework] = []
        self._lacking: set[str] = set()
        """What the frameworks themselves lack."""
        self._choices: list[Reason] = []
        self._assumptions = dict.fromkeys(target.assumptions)

    def run(self, folder: str | None) -> DoctorResult:
        target = self._target
        self._found += half_installed.findings(self._installed, target)
        for framework in frameworks.every():
            self._probe(framework)
        clashes = list(shared_files.clashes(self._installed, target))
        self._found += [each.reason for each in clashes]
        for framework in frameworks.every():
            self._check_framework(framework, clashes)
        self._found += jax_parts.skew(target)
        settled = {each.subject for each in self._found if each.is_error}
        for abi in target.imported_abis:
            if abi.distribution not in settled:
                self._check_gpus(abi)
        settled.update(each.name for clash in clashes if clash.reason.fix for each in clash.others)
        settled.update(clash.keeper.name for clash in clashes if clash.reason.is_error)
        verdicts = (self._check_package(each) for each in self._extensions() if each.name not in settled)
        examined = tuple(filter(None, verdicts))
        built = missing_variants.installed_projects(self._environment)
        for project in built:
            unserved = missing_variants.unserved(project, target)
            self._found += [each.about(project.name, modules=[project.package]) for each in unserved]
        if folder:
            self._found += shadows(self._environment, folder)
        problems = tuple(each for each in self._found if each.is_error)
        return DoctorResult(
            prefix=self._environment.prefix,
            frameworks=tuple(self._titles),
            examined=examined,
            projects=tuple(project.name for project in built),
            problems=problems,
            warnings=tuple(each for each in self._found if not each.is_error),
            assumptions=tuple(self._assumptions),
            choices=tuple(self._choices),
            plan=outline(problems, self._environment),
        )

    def _unreadable(self, name: str, error: InputError) -> None:
        if not self._has_problem(name):
            fix = self._target.fixes.reinstall(name, by_conda=name in self._environment.conda_packages)
            self._found.append(Reason.error(Kind.NOT_BUILT, str(error), fix).about(name, modules=[name]))

    def _unlisted(self, name: str, error: InputError) -> None:
        """An installer cannot remove a package whose list of files is damaged."""
        self._unreadable(name, error)
        if name not in self._environment.conda_packages:
            forget = self._target.fixes.delete(name, [self._environment.distributions[name].info])
            self._found[-1] = self._found[-1]._replace(fix=in_turn(forget, self._found[-1].fix))

    def _has_problem(self, name: str) -> bool:
        return any(each.subject == name and each.is_error for each in self._found)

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
        self._titles += [abi.title for abi in abis]
        self._beneath.update(map(os.path.realpath, paths))
        if not abis and any(map(self._has_problem, framework.distributions)):
            self._damaged.append(framework)

    def _give_up_on(self, framework: Framework, error: ElfError) -> None:
        names = (each.name for each in self._installed if _is_part_of(framework, each))
        owners = (each.name for each in self._installed if any(b.name in str(error) for b in each.binaries))
        self._unreadable(next(owners, None) or next(names, framework.name), error)
        self._target.forget(framework.name)
        self._damaged.append(framework)

    def _check_framework(self, framework: Framework, clashes: Sequence[shared_files.Clash]) -> None:
        target = self._target
        abi = target.abi(framework.name)
        if abi is None or not framework.is_imported or target.is_recorded(framework.name):
            return
        try:
            links = framework_import.links_of(abi, target)
            reasons = framework_import.reasons(abi, target, links, self._installed, clashes)
        except ElfError as error:
            self._give_up_on(framework, error)
            return
        lacking = frozenset(name for link in links for name in link.lacking)
        self._lacking |= lacking
        modules = [framework.module or abi.name]
        if not self._has_problem(abi.distribution):
            self._found += _by_kind(reasons, Severity.ERROR, abi.distribution, lacking, modules)
        if reasons or self._has_problem(abi.distribution):
            return
        reasons = framework_import.on_numpy(abi, target, self._installed)
        self._found += _by_kind(reasons[:1], Severity.ERROR, abi.distribution, frozenset(), modules)

    def _check_gpus(self, abi: ABI) -> None:
        target = self._target
        try:
            reasons = gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi)
        except ElfError as error:
            self._unreadable(abi.distribution, error)
            return
        self._note_assumption(reasons)
        reasons = [each.about(abi.distribution) for each in reasons if each.kind is not Kind.ASSUMPTION]
        self._found += reasons
        errors = [each for each in reasons if each.is_error]
        if errors and (command := gpu_fit.choice(target, abi)):
            self._choices.append(errors[0]._replace(fix=command))

    def _note_assumption(self, reasons: Sequence[Reason]) -> None:
        for assumption in gpu_fit.assumed(self._target.machine):
            if assumption.detail in (each.detail for each in reasons):
                self._assumptions[assumption.detail.removeprefix("Assumed: ") + "."] = None

    def _extensions(self) -> Iterator[Package]:
        """All native packages but the parts of a framework, and all that bound a framework's version."""
        environment = self._environment
        for package in self._installed:
            if package.manifests or any(_is_part_of(each, package) for each in frameworks.every()):
                continue
            if any(self._is_for(package, framework) for framework in self._damaged):
                continue
            locations = (os.path.realpath(binary.location(environment)) for binary in package.binaries)
            if _has_module(package) or self._links_framework(package):
                if self._beneath.isdisjoint(locations):
                    yield package
            elif self._excludes_framework(package) or self._is_opened_by_python(package):
                yield package

    def _is_for(self, package: Package, framework: Framework) -> bool:
        needed = (name for binary in package.binaries for name in needed_by(binary))
        return any(map(framework.owns_library, needed)) or bool(
            claims.pin_of(package, framework, self._environment)
        )

    def _links_framework(self, package: Package) -> bool:
        return any(self._links_one(binary, package) for binary in package.binaries)

    def _links_one(self, binary: Binary, package: Package) -> bool:
        importable = self._target.importable
        try:
            if frameworks.of_libraries(binary.open().needed):
                return True
            return not binary.vendored and any(each.name in importable for each in frameworks_of(binary))
        except ElfError:  # Only its requirements can tell.
            return any(claims.pin_of(package, frameworks.get(name), self._environment) for name in importable)

    def _excludes_framework(self, package: Package) -> bool:
        for framework in (each for each in frameworks.every() if each.is_never_installed):
            abi = self._target.abi(framework.name)
            pin = claims.pin_of(package, framework, self._environment) if abi else None
            if abi and pin and not pin.admits(abi.version):
                return True
        return False

    def _is_opened_by_python(self, package: Package) -> bool:
        """By ctypes, from a Python package of its own. A toolkit's parts have no code that would."""
        if package.conda_style or not package.binaries:
            return False
        files = self._environment.distributions[package.name].files
        return any(path.endswith(".py") and not path.endswith("/__init__.py") for path in files)

    def _check_package(self, package: Package) -> Verdict | None:
        target = self._target
        try:
            verdict = judge(package, target)
        except DatabaseError:
            raise
        except InputError as error:
            self._unreadable(package.name, error)
            return None
        if verdict.lacking and verdict.lacking <= self._lacking:
            return verdict
        site = self._environment.site
        relative = (os.path.relpath(each.location(self._environment), site) for each in package.binaries)
        modules = {path.partition("/")[0].partition(".")[0] for path in relative} - {""} | {package.name}
        self._note_assumption(verdict.reasons)
        own = [each for each in verdict.reasons if Fact.OF_FRAMEWORK not in each.facts]
        grave = [each for each in own if each.is_error or _speaks_against(each)]
        if not grave and package.binaries:
            excluding = requirements.on_numpy(package, self._environment)
            grave = [each._replace(fix=replacing(package, target)) for each in excluding]
        mild = [each for each in own if _is_worth_a_warning(each, verdict, package, target)]
        if grave and package.editable_in and not package.binaries:
            advice = f"Change that in {inert.quoted(package.editable_in)} first"
            grave[-1] = grave[-1]._replace(detail=inert.lines(grave[-1].detail, advice))
        severity = Severity.ERROR if grave else Severity.WARNING
        self._found += _by_kind(grave or mild, severity, package.name, verdict.lacking, modules)
        return verdict


def _is_part_of(framework: Framework, package: Package) -> bool:
    return framework.owns_distribution(package.name) or package.name in framework.conda_packages


def _has_module(package: Package) -> bool:
    return any(tags.module_python(each.name) for each in package.binaries)


def _speaks_against(reason: Reason) -> bool:
    """A doubt is a problem when something speaks against the package, not when nothing speaks for it."""
    return reason.is_doubt and reason.kind is not Kind.NO_EVIDENCE and Fact.NO_DRIVER not in reason.facts


def _is_worth_a_warning(reason: Reason, verdict: Verdict, package: Package, target: Target) -> bool:
    """Healthy packages have optional parts that do not load. `check` lists those."""
    if reason.is_doubt:
        return _has_module(package) or any(name in target.importable for name in verdict.frameworks)
    is_of_framework = reason.kind in (Kind.FRAMEWORK_VERSION, Kind.RUNTIME_MISMATCH) and bool(
        target.importable
    )
    return reason.severity is Severity.WARNING and is_of_framework and not verdict.lacking


def _by_kind(
    reasons: Sequence[Reason],
    severity: Severity,
    package: str,
    lacking: frozenset[str],
    modules: Iterable[str],
) -> Iterator[Reason]:
    """One reason for each kind."""
    for kind in dict.fromkeys(reason.kind for reason in reasons):
        same = [reason for reason in reasons if reason.kind is kind]
        detail = inert.lines(*(reason.detail for reason in same))
        merged = Reason(
            severity, kind, detail, next((each.fix for each in same if each.fix), None), lacking=lacking
        )
        yield merged.about(package, modules)
