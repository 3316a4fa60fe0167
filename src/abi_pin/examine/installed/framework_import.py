"""Whether a framework itself would import: its own libraries, and those that they stand on."""

from __future__ import annotations

import os
from collections.abc import Sequence

from abi_pin.binaries.package import Package
from abi_pin.core.frameworks import ABI
from abi_pin.core.link import Library, Link
from abi_pin.core.problems import Finding, Kind, Remedy, Verb
from abi_pin.core.target import Target
from abi_pin.examine import remedies, requirements, rule
from abi_pin.examine.installed.shared_files import Clash
from abi_pin.examine.judge import causes, numpy_abi, tags
from abi_pin.examine.judge.case import Case, absent_from_conda
from abi_pin.formats.package_kinds import NUMPY
from abi_pin.model.world import World


def links_of(abi: ABI, target: Target) -> list[Link]:
    """The outcome for each file that importing it opens, with every library examined once."""
    process = target.process([abi.name])
    unexamined: set[Library] = set(process.loaded) - set(target.process().loaded)
    links = []
    for path in dict.fromkeys(path for path, _ in process.opened):
        links.append(process.check(path, recheck=unexamined))
        unexamined -= {mapped.library for mapped in links[-1].closure}
    return links


def reasons(
    abi: ABI,
    world: World,
    links: Sequence[Link],
    installed: Sequence[Package],
    clashes: Sequence[Clash] = (),
) -> list[Finding]:
    environment = world.environment
    owners = {os.path.realpath(b.location(environment)): p for p in installed for b in p.binaries}
    own = _package_of(abi, installed)
    case = _FrameworkCase(own, world, world.target.process([abi.name]), [abi.name])
    failing = [link for link in links if not link.loads]
    overwritten = {os.path.realpath(path): clash.reason.remedy for clash in clashes for path in clash.paths}
    for link in failing:
        for missing in (*link.missing_versions, *link.missing_symbols):
            provider = missing.library or causes.expected_in(missing, link)
            if provider and (path := os.path.realpath(provider.path)) in owners:
                case.known = case.known or overwritten.get(path) or _change(owners[path], own, world)
    found = []
    for reason in causes.explain(case, failing):
        # Whatever the library, it is one that this build was meant to come with.
        kind = reason.kind if reason.kind in (Kind.SYSTEM_RUNTIME, Kind.PYTHON_ABI) else Kind.DEPENDENCY_SKEW
        is_partial = not reason.remedy or any(
            step.verb is not Verb.UPDATE and not step.is_manual for step in reason.remedy
        )
        found.append(Finding.error(kind, reason.detail, case.remedy if is_partial else reason.remedy))
    opened = [link.closure[0].name for link in links]
    for name in (name for name in opened if not tags.is_importable(name, environment.platform)):
        detail = f"Python {environment.platform.python} does not import {name}, built for another Python"
        found.append(Finding.error(Kind.PYTHON_ABI, detail, case.remedy))
    return found


def on_numpy(abi: ABI, world: World, installed: Sequence[Package]) -> list[Finding]:
    """The framework stays, so here it is NumPy that must change."""
    own = _package_of(abi, installed)
    uses = numpy_abi.uses_of_framework(own, abi)
    bounds = [
        bound.removeprefix(NUMPY)
        for bound in (*numpy_abi.implied(uses), *requirements.numpy_bounds(own, world))
    ]
    by_conda = NUMPY in world.environment.conda_packages and own.conda_style
    remedy = remedies.replace(NUMPY + ",".join(dict.fromkeys(filter(None, bounds))), by_conda=by_conda)
    found = (
        *numpy_abi.objections(uses, world.version_of(NUMPY), remedy),
        *requirements.on_numpy(own, world, remedy),
    )
    return list(filter(rule.is_problem, found))


def _package_of(abi: ABI, installed: Sequence[Package]) -> Package:
    named = (package for package in installed if package.name == abi.distribution)
    return next(named, None) or Package("installed", abi.location, abi.distribution, abi.version)


def restoring(framework: Package, world: World) -> Remedy:
    """Return what installs all that it requires and lacks. If that is nothing, its own files are at fault."""
    if wanted := requirements.unmet(framework, world):
        return remedies.install(*wanted)
    if framework.conda_style and (wanted := absent_from_conda(framework, world.environment)):
        return remedies.install(*wanted, by_conda=True)
    return remedies.reinstall(framework.name, world.environment, by_conda=framework.conda_style)


class _FrameworkCase(Case):
    known: Remedy = ()

    @property
    def remedy(self) -> Remedy:
        return self.known or restoring(self.package, self.world)


def _change(dependency: Package, framework: Package, world: World) -> Remedy:
    """Return what gives `dependency` the version that the framework was built with."""
    if dependency.conda_style:
        # The solver keeps to lower bounds. What it cannot know is that a later release dropped a symbol.
        return remedies.install(f"{dependency.name}<{dependency.version}", by_conda=True)
    if requirements.unmet(framework, world):
        return restoring(framework, world)
    return remedies.reinstall(dependency.name, world.environment)
