"""Keeping a uv project's lock in step with an install, which the next `uv run` would otherwise undo."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from abi_pin.core import frameworks
from abi_pin.core.errors import AbiPinError
from abi_pin.core.tools import UvProject
from abi_pin.indexes.installer import uv_variables
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve.context import Context
from abi_pin.transaction.changes import Changes


def keep_in_step(names: Collection[str], changes: Changes, context: Context) -> None:
    """Lock each of these that the lock has at another version. What it lacks, `uv run` leaves alone."""
    project = UvProject.of(context.environment)
    if project is None:
        return
    before, installed = project.locked(), context.environment.distributions
    changed = {name: installed[name].version for name in names if name in before and name in installed}
    changed = {name: version for name, version in changed.items() if version not in before[name]}
    places = ["--no-index"] if context.places.no_index else []
    by_list: dict[tuple[str, ...], list[str]] = {}
    indirect = []
    for name, version in changed.items():
        address = _in_find_links(name, version, context)
        wanted = f"{name} @ {address}" if address else f"{name}=={version}"
        lists = project.lists_with(name) or ([[]] if address else [])
        for options in lists:
            by_list.setdefault(tuple(options), []).append(wanted)
        if not lists:
            indirect += ["--upgrade-package", wanted]
    # One at a time, uv might find no solution until it has the last.
    for list_options, pins in by_list.items():
        changes.edit_project(project, "add", ["--frozen", *list_options, *pins], _places(context))
    if changed:
        changes.edit_project(project, "lock", [*indirect, *places], _places(context))
    was, now = _frameworks_in(before), _frameworks_in(project.locked())
    for name in was:
        is_as_installed = name in installed and installed[name].version in now.get(name, ())
        if now.get(name) != was[name] and not is_as_installed:
            raise AbiPinError(
                f"nothing was changed: with the new {', '.join(changed)}, uv would lock another {name}"
            )


def unlist(names: Iterable[str], changes: Changes, context: Context) -> None:
    """Take what is being removed out of the project's own lists."""
    if project := UvProject.of(context.environment):
        for name in names:
            for options in project.lists_with(name):
                changes.edit_project(project, "remove", ["--no-sync", *options, name])


def _in_find_links(name: str, version: str, context: Context) -> str | None:
    """uv cannot add such a place to a project, so there the file itself is the source."""
    if not context.places.find_links:
        return None
    files = context.index.at(find_links=context.places.find_links).files(name)
    wheels = usable_files(
        (each for each in files if str(each.version) == version), context.environment
    ).wheels
    return next((Path(each.path).as_uri() if each.path else each.address for each in wheels), None)


def _frameworks_in(locked: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {name: locked[name] for name in locked if frameworks.never_installed(name)}


def _places(context: Context) -> dict[str, str]:
    """uv must find the release where it was found. It adds these indexes to the project."""
    variables = uv_variables(context.places._replace(extra_index_urls=(), find_links=()))
    if extras := context.places.extra_index_urls:
        variables["UV_INDEX"] = " ".join([*extras, *os.environ.get("UV_INDEX", "").split()])
    return variables
