"""Changing a pixi project's manifest and lock with its environment, which `pixi install` would else undo."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import nullcontext

from abi_pin.apply.uv_project import in_find_links
from abi_pin.core import frameworks, processes
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Finding, Kind, Verb
from abi_pin.formats.matchspec import MatchSpec
from abi_pin.formats.pixi_project import Pin, PixiProject, as_commands
from abi_pin.indexes import conda_locks
from abi_pin.indexes.conda_files import CondaSet
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Plan
from abi_pin.model.world import World
from abi_pin.solve import built_wheels
from abi_pin.solve.sources import Sources
from abi_pin.transaction.changes import Changes
from abi_pin.transaction.footprint import Footprint, Scheme, removable

_INSTALLER = "uv-pixi"


def lock_for(
    stage: Sequence[Change], project: PixiProject, world: World, sources: Sources, changes: Changes
) -> CondaSet:
    """Ask for these conda packages in the manifest, and return what pixi then locks."""
    statements = project.statements(world.platform.conda_subdir)
    stated = [
        MatchSpec.parse(statement.spec) for statement in statements if statement.table == "dependencies"
    ]
    pins = []
    for change in stage:
        file = change.conda
        if file is None:
            pins += [Pin(change.name, None, change.name)] if change.verb is Verb.REMOVE else []
            continue
        is_excluded = any(spec.name == file.name and not spec.matches(file.version) for spec in stated)
        if change.is_asked or change.is_delicate or is_excluded:
            pins.append(Pin(change.name, file.version, file.name, build=file.build))
    return _locked(pins, project, world, sources, changes)


def install(
    project: PixiProject,
    locked: CondaSet,
    again: Collection[str],
    world: World,
    sources: Sources,
    changes: Changes,
) -> None:
    """pixi makes PyPI's packages match its lock as well, so the journal keeps those too."""
    environment, arriving = world.environment, []
    installed = environment.distributions
    for package in locked.wheels:
        old, file = installed.get(package.name), sources.wheels.chosen(package)
        if (
            file
            and file.is_wheel
            and not (old and (old.version, old.installer) == (package.version, _INSTALLER))
        ):
            member = Member(package.name, str(file.version), State.LOCKED, file=file, locked=package)
            with sources.index.open(sources.wheels.located(member)) as stream:
                arriving.append(Footprint.of(file.filename, Scheme.of(environment), stream))
    names = {name for name, distribution in installed.items() if distribution.installer == _INSTALLER}
    changes.journal.protect(
        arriving, removable(names | {package.name for package in locked.wheels}, environment)
    )
    words = ["reinstall", *again] if again else ["install"]
    _run([*words, "--frozen", "--environment", project.environment], project, sources, changes)


def keep_in_step(
    done: Plan, project: PixiProject, world: World, sources: Sources, changes: Changes
) -> list[Finding]:
    """Put the wheels that have arrived in the manifest, as far as pixi would else take others."""
    wheels = [change for change in done.moves if not change.by_conda and change.verb is not Verb.DELETE]
    if not wheels:
        return []
    _require_pixi(project)
    before = locked = conda_locks.of_project(project, world.platform)
    own = {change.name for change in wheels if _was_built(change)}
    wanted = {change.name for change in wheels if change.is_asked} - own
    for _ in range(2):  # The rest mostly follows what was asked for.
        versions = _versions(locked)
        differing = [
            change.name for change in wheels if versions.get(change.name) != world.version_of(change.name)
        ]
        pins = [
            _pin(name, world, sources)
            for name in differing
            if name in wanted or name in done.removed & versions.keys()
        ]
        locked = _locked(pins, project, world, sources, changes) if pins else locked
        wanted = _versions(locked).keys() - own - done.removed
    _require_nothing_else_moved(before, locked, world)
    detail = "`pixi install` will put its own back, or leave it out of a new environment"
    warning = Finding.warning(Kind.DEPENDENCY_SKEW, f"pixi's lock cannot have it as it is here, so {detail}")
    return [warning.about(name) for name in sorted(own | (done.removed & _versions(locked).keys()))]


def _versions(locked: CondaSet) -> dict[str, str | None]:
    return {package.name: package.version for package in locked.wheels}


def _require_nothing_else_moved(before: CondaSet, after: CondaSet, world: World) -> None:
    old = _versions(before)
    moved = [
        name for name, new in _versions(after).items() if new not in (old.get(name), world.version_of(name))
    ]
    moved += [name for name, found in after.present.items() if before.present.get(name) != found]
    for name in moved:
        if name in world.members or name in after.present:
            raise AbiPinError(f"nothing was changed, since pixi would then lock another {name}")


def _was_built(change: Change) -> bool:
    file = change.member.file if change.member else None
    return change.verb is Verb.BUILD or bool(file and built_wheels.holds(file.path))


def _pin(name: str, world: World, sources: Sources) -> Pin:
    version = world.version_of(name)
    address = version and (sources.origins.get(name) or in_find_links(name, version, world, sources))
    if version and frameworks.never_installed(name):
        version = version.partition("+")[0]  # Its index in the project chooses the label.
    return Pin(name, version, requirement=f"{name} @ {address}" if address else "")


def _locked(
    pins: Sequence[Pin], project: PixiProject, world: World, sources: Sources, changes: Changes
) -> CondaSet:
    """One at a time, pixi might find no solution until it has the last."""
    with changes.journal.editing(project.files) if pins else nullcontext():
        for words in as_commands(project.steps(pins, world.platform.conda_subdir)):
            _run([words[0], "--frozen", "--no-install", *words[1:]], project, sources, changes)
        # Where both its parts are out of date, pixi 0.69 locks only PyPI's at first.
        for _ in range(2 * bool(pins)):
            _run(["lock"], project, sources, changes)
    sources.conda_set = conda_locks.of_project(project, world.platform)
    return sources.conda_set


def _run(words: Sequence[str], project: PixiProject, sources: Sources, changes: Changes) -> None:
    sources.progress(f"pixi {without_credentials(' '.join(words))}")
    command = [_require_pixi(project), words[0], "--manifest-path", project.manifest, *words[1:]]
    variables = {"PIXI_COLOR": "never", "PIXI_FROZEN": None, "PIXI_LOCKED": None, "PIXI_NO_INSTALL": None}
    finished = processes.run(command, variables=variables, progress=sources.progress, inherit=[changes.lock])
    if finished.status != 0:
        path = processes.save_log("pixi", finished.output)
        said = " ".join(word for word in finished.output.rpartition("Error:")[2].split() if word.isascii())
        raise ExternalError(f"pixi {words[0]} failed: {without_credentials(said)[:400]} (log: {path})")


def _require_pixi(project: PixiProject) -> str:
    for place in (os.environ.get("PIXI_EXE", ""), "pixi", os.path.expanduser("~/.pixi/bin/pixi")):
        if program := shutil.which(place):
            return program
    raise ExternalError(f"cannot update {project.files[1]}: pixi is not on the PATH")
