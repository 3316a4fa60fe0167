"""Keeping a uv project's lock in step with an install, which the next `uv run` would otherwise undo."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from abi_pin.core import frameworks, inert
from abi_pin.core.errors import AbiPinError
from abi_pin.core.problems import Finding, Kind
from abi_pin.formats import guard_file
from abi_pin.formats.locks import selections
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.uv_project import UvProject
from abi_pin.indexes.installer import uv_variables
from abi_pin.indexes.places import Places
from abi_pin.indexes.usable import usable_files
from abi_pin.model.plan import Plan
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources
from abi_pin.transaction.changes import Changes


def keep_in_step(done: Plan, world: World, sources: Sources, changes: Changes) -> list[Finding]:
    """Lock what the lock has at another version, and return warnings. `uv run` leaves the rest alone."""
    project = UvProject.of(world.environment)
    if project is None:
        return []
    old, variables = project.read_lock(), _variables(sources.places)
    before = _locked_here(old, world)
    present = (world.members[change.name] for change in done.changes if change.name in world.members)
    changed = {name: version for name, version, *_ in present if version not in before.get(name, [version])}
    by_list: dict[tuple[str, ...], list[str]] = {}
    indirect = []
    for name, version in changed.items():
        address = in_find_links(name, version, world, sources)
        wanted = f"{name} @ {address} " if address else f"{name}=={_for_all_systems(name, version)}"
        statements = old.statements(name, world.platform) or ([((), "{}")] if address else [])
        for options, statement in statements:
            by_list.setdefault(options, []).append(statement.replace("{}", wanted, 1).strip())
        if not statements:
            indirect += ["--upgrade-package", wanted]
    # One at a time, uv might find no solution until it has the last.
    for options, pins in by_list.items():
        changes.edit_project(project, "add", ["--frozen", *options, *pins], variables)
    if changed:
        lock(project, indirect, sources, changes)
    after = _locked_here(project.read_lock(), world)
    for name, version in changed.items():
        if version not in after.get(name, [version]):
            raise AbiPinError(f"nothing was changed, since uv would lock another {name} than {version}")
    for name in filter(frameworks.never_installed, before):
        if after.get(name) != before[name] and world.version_of(name) not in after.get(name, ()):
            raise AbiPinError(
                f"nothing was changed: with the new {', '.join(changed)}, uv would lock another {name}"
            )
    return [_comes_back(name, project) for name in sorted(done.removed) if name in after]


def _locked_here(lock: UvLock, world: World) -> dict[str, set[str]]:
    """Return each package's versions. Those that it has for another Python or platform do not count."""
    found: dict[str, set[str]] = {}
    for selection in selections.of_lock(lock, world.platform)[0]:
        for package in selection.packages:
            found.setdefault(package.name, set()).update(filter(None, [package.version]))
    return {name: versions for name, versions in found.items() if versions}


def lock(project: UvProject, options: Sequence[str], sources: Sources, changes: Changes) -> None:
    places = sources.places
    changes.edit_project(project, "lock", [*options, *["--no-index"] * places.no_index], _variables(places))


def unlist(names: Iterable[str], world: World, changes: Changes) -> None:
    """Take what is being removed out of the project's own lists."""
    if project := UvProject.of(world.environment):
        for name in names:
            for options, _ in project.read_lock().statements(name, world.platform):
                changes.edit_project(project, "remove", ["--no-sync", *options, name])


def _for_all_systems(name: str, version: str) -> str:
    """A framework's label, such as `+cpu`, is only Linux's. Its index in the project chooses that."""
    return version.partition("+")[0] if frameworks.never_installed(name) else version


def _comes_back(name: str, project: UvProject) -> Finding:
    detail = "Another package requires it, so `uv run` will install it again"
    advice = f'Add exclude-dependencies = ["{name}"] to [tool.uv] in {project.files[0]}'
    return Finding.warning(Kind.DEPENDENCY_SKEW, inert.lines(detail, advice)).about(name)


def in_find_links(name: str, version: str, world: World, sources: Sources) -> str | None:
    """uv cannot add such a place to a project, so there the file itself is the source."""
    if not sources.places.find_links:
        return None
    files = sources.index.at(find_links=sources.places.find_links).files(name)
    wheels = usable_files((file for file in files if str(file.version) == version), world.platform).wheels
    return next((Path(file.path).as_uri() if file.path else file.address for file in wheels), None)


def _variables(places: Places) -> dict[str, str]:
    """uv must find the release where it was found. It adds these indexes to the project."""
    variables = uv_variables(places._replace(extra_index_urls=(), find_links=()))
    variables["UV_CONSTRAINT"] = (
        " ".join(guard_file.others(os.environ.get("UV_CONSTRAINT", "").split())) or os.devnull
    )
    if extras := places.extra_index_urls:
        variables["UV_INDEX"] = " ".join([*extras, *os.environ.get("UV_INDEX", "").split()])
    return variables
