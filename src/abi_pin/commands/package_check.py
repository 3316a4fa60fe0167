"""Checking one target: its verdict, a smoke test, and what it was built for."""

from __future__ import annotations

import os
import shlex
from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import Framework
from abi_pin.core.problems import Finding, Kind, Severity
from abi_pin.examine import rule
from abi_pin.examine.judge import COMPATIBLE, BinaryVerdict, Verdict
from abi_pin.examine.members import verdict_on_package
from abi_pin.formats.opening import open_target
from abi_pin.formats.report import report
from abi_pin.model.world import World
from abi_pin.spell.speller import Speller

if TYPE_CHECKING:
    from abi_pin.binaries.package import Package
    from abi_pin.commands.user_snippet import Smoke
    from abi_pin.core.processes import Progress

_OF_ANOTHER_BUILD = (Kind.FRAMEWORK_VERSION, Kind.CXX11_ABI, Kind.STALE_BUILD, Kind.DEPENDENCY_SKEW)


class Checked(NamedTuple):
    target: str
    verdict: Verdict
    smoke: Smoke | None = None
    whole: str | None = None
    """The `title` of the lock file or the requirements that it is a part of."""
    constraint: str | None = None
    """The requirement that mends it there."""

    def to_json(self) -> dict[str, Any]:
        smoke = self.smoke and self.smoke._asdict()
        return {
            "target": self.target,
            **self.verdict.to_json(),
            "smoke": smoke,
            "whole": self.whole,
            "constraint": self.constraint,
        }


class Whole(NamedTuple):
    """One install of a project, a lock or some requirements. Each choice of extras may make another."""

    title: str
    packages: int
    """How many would be installed."""
    unread: tuple[str, ...]
    """The names of those that are built when they are installed."""
    assumptions: tuple[str, ...]
    fix: str | None
    choice: str | None = None
    """The command that mends it with another build of its framework, where no other would."""
    contents: tuple[str, ...] = ()
    """Each package, as `NAME==VERSION`, or by its name where only a build would tell more."""


class CheckResult(NamedTuple):
    targets: tuple[Checked, ...]
    assumptions: tuple[str, ...]
    strict: bool
    wholes: tuple[Whole, ...] = ()

    @property
    def ok(self) -> bool:
        verdicts = [row.verdict for row in self.targets]
        if any(map(rule.problems, verdicts)) or any(row.smoke and not row.smoke.ok for row in self.targets):
            return False
        return not self.strict or all(verdict.verdict == COMPATIBLE for verdict in verdicts)

    def to_json(self) -> dict[str, Any]:
        return report(
            targets=[row.to_json() for row in self.targets],
            assumptions=self.assumptions,
            wholes=[whole._asdict() for whole in self.wholes],
        )


def check_package(given: str, world: World, smoke: str | None, timeout: float, progress: Progress) -> Checked:
    with open_target(given, world.environment) as package:
        if framework := _framework_in(package):
            return Checked(given, with_fixes(_of_framework(package, framework, world), world))
        verdict, outcome = verdict_on_package(package, world), None
        if smoke is not None:
            from abi_pin.commands.user_snippet import run_smoke

            outcome = run_smoke(package, verdict, world, smoke, timeout, progress)
            verdict = outcome.applied_to(
                verdict_on_package(package, world)
            )  # What was recorded is now evidence.
        for addition in (_with_overwrites, _with_loader, _with_history):
            verdict = addition(verdict, package, world)
        return Checked(given, with_fixes(verdict, world), outcome)


def with_fixes(verdict: Verdict, world: World) -> Verdict:
    return verdict._replace(reasons=Speller(world.target).filled(verdict.reasons))


def _framework_in(package: Package) -> Framework | None:
    return next(
        (
            framework
            for framework in frameworks.every()
            if framework.is_imported and framework.is_named(package.name)
        ),
        None,
    )


def _of_framework(package: Package, framework: Framework, world: World) -> Verdict:
    """A framework is judged by what its import opens. Its other libraries are optional."""
    from abi_pin.examine.installed import framework_import

    abi = world.target.abi(framework.name)
    if package.kind != "installed" or abi is None or world.target.recorded_title:
        raise InputError(
            f"{package.title} is the framework itself: record it, and then ask `abi-pin doctor --with`",
            fix=shlex.join(
                ["abi-pin", "db", "add", *([package.source] if package.kind != "installed" else [])]
            ),
        )
    links = framework_import.links_of(abi, world.target)
    reasons = framework_import.reasons(abi, world, links, [package])
    sound = Finding.evidence("It is the framework, and all that its import opens would load")
    opened = ((os.path.relpath(link.closure[0].path, world.environment.site), link) for link in links)
    rows = tuple(BinaryVerdict.of(path, link) for path, link in opened)
    verdict = Verdict(
        package.name,
        package.version,
        "",
        f"Python {world.platform.python}",
        (),
        rows,
        (abi.name,),
    )
    return verdict.with_reasons(*reasons or [sound])


def _with_history(verdict: Verdict, package: Package, world: World) -> Verdict:
    """Add the recorded builds that it links against, where nothing else says what it was built for."""
    if package.manifests or not any(
        reason.is_error and reason.kind in _OF_ANOTHER_BUILD for reason in verdict.reasons
    ):
        return verdict
    if any(
        reason.severity is Severity.NOTE and reason.kind is Kind.FRAMEWORK_VERSION
        for reason in verdict.reasons
    ):
        return verdict
    from abi_pin.examine.judge import recorded_builds

    counting = {binary.path for binary in verdict.binaries if binary.counts}
    binaries = [binary for binary in package.binaries if binary.path in counting]
    lacking = [symbol for binary in verdict.binaries for symbol in binary.missing_symbols]
    for framework in map(frameworks.get, verdict.frameworks):
        if not any(map(framework.owns_symbol, lacking)):
            continue
        records, abi = recorded_builds.fitting(framework, binaries), world.target.abi(framework.name)
        if records and not any(abi and record.label == abi.label for record in records):
            detail = f"Of the recorded builds, it links against {recorded_builds.span(records)}"
            verdict = verdict.with_reasons(Finding.note(Kind.FRAMEWORK_VERSION, detail))
    return verdict


def _with_overwrites(verdict: Verdict, package: Package, world: World) -> Verdict:
    """A wheel that loads can still break what is installed. A record's files are not on the disk."""
    if package.kind != "wheel" or world.target.recorded_title:
        return verdict
    from abi_pin.transaction.footprint import Footprint, Scheme
    from abi_pin.transaction.overwrites import overwrites

    environment = world.environment
    reasons = overwrites([Footprint.of(package.source, Scheme.of(environment))], environment)
    return verdict.with_reasons(*(reason.about("") for reason in reasons))


def _with_loader(verdict: Verdict, package: Package, world: World) -> Verdict:
    """An installed abi-pin package also needs the variants that other distributions bring."""
    if package.kind != "installed" or package.editable_in:
        return verdict
    from abi_pin.examine.installed.missing_variants import unserved
    from abi_pin.formats.built_package import installed_project

    environment = world.environment
    if project := installed_project(environment.distributions.get(normalize(package.name)), environment):
        return verdict.with_reasons(*(finding.about("") for finding in unserved(project, world.target)))
    return verdict
