"""The changes of a plan that are conda's. The journal keeps every file that they touch, whoever owns it."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from abi_pin.apply import pixi_project
from abi_pin.core import tools
from abi_pin.core.environment import Environment, name_in
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.files import list_folder
from abi_pin.core.problems import Verb
from abi_pin.formats.conda_package import installed_files
from abi_pin.formats.matchspec import MatchSpec
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.indexes.conda_files import CondaFile
from abi_pin.indexes.conda_tool import CondaTool
from abi_pin.model.plan import Change
from abi_pin.model.world import World
from abi_pin.solve.conda_transactions import Transaction, difference, held_by, holds, place_of
from abi_pin.solve.sources import Sources
from abi_pin.transaction import signals
from abi_pin.transaction.changes import Changes

_SPECS = r"(?m)^# (update|install|create|remove) specs: (.*)\n?"


def make(stage: Sequence[Change], world: World, sources: Sources, changes: Changes) -> list[Change]:
    """Return them as they were made. pixi solves for itself, and may take other builds than were foreseen."""
    present = world.environment.conda_packages
    after = world.with_members(
        change.member for change in stage if change.member and change.member.stands_in_for
    )
    transaction = Transaction(after, sources)
    linked = list({change.conda.name: change.conda for change in stage if change.conda}.values())
    removed = [change.name for change in stage if change.verb is Verb.REMOVE]
    again = [change.name for change in stage if change.verb is Verb.REINSTALL]
    # conda would do nothing for a build that it lists, though pip or a user has changed its files.
    again += [file.name for file in linked if present.get(file.name) == (file.version, file.build)]
    if project := PixiProject.of(world.environment):
        locked = pixi_project.lock_for(stage, project, world, sources, changes)
        linked, removed = difference(locked.files, present)
        stage = _as_locked(stage, linked, removed, transaction, after)
        linked += [file for file in locked.files if file.name in again and file not in linked]
    wheels = _displaced_wheels(stage, linked, transaction, world)
    _protect(linked, {*removed, *again, *(file.name for file in linked)}, world.environment, sources, changes)
    changes.install((), remove=wheels)
    with signals.postponed():  # Killed, the tool would leave its scratch files behind.
        if project:
            pixi_project.install(project, locked, again, world, sources, changes)
        else:
            _by_tool(stage, linked, again, after, sources, changes)
    _require_as_planned(linked, removed, world.environment)
    return list(stage)


def _displaced_wheels(
    stage: Sequence[Change], linked: list[CondaFile], transaction: Transaction, world: World
) -> list[str]:
    """conda would write over such a package, and leave its other files and its metadata behind."""
    displaced = {name for held in transaction.distributions(linked).values() for name in held}
    displaced |= {change.name for change in stage if change.conda and change.member}
    return [name for name in displaced if name in world.members and not world.conda_name(name)]


def _require_as_planned(linked: Sequence[CondaFile], removed: Collection[str], before: Environment) -> None:
    expected = {name: found for name, found in before.conda_packages.items() if name not in removed}
    expected |= {file.name: (file.version, file.build) for file in linked}
    now = before.reread().conda_packages
    for name in expected | now:
        if expected.get(name) != now.get(name):
            raise ExternalError(f"nothing was changed, since conda did not keep to its plan for {name}")


def _as_locked(
    stage: Sequence[Change],
    linked: list[CondaFile],
    unlinked: list[str],
    transaction: Transaction,
    world: World,
) -> list[Change]:
    for name in held_by(world).keys() & set(unlinked):
        raise AbiPinError(f"nothing was changed, since pixi would lock another {name}")
    for _, harm in transaction.objections(linked, unlinked):
        raise AbiPinError(f"nothing was changed, since by pixi's new lock {harm}")
    planned = {change.conda.spec: change for change in stage if change.conda}
    asked = {change.name for change in stage if change.is_asked}
    made = [change for change in stage if change.verb is Verb.REINSTALL]
    for change in transaction.described(linked, unlinked):
        change = change._replace(is_asked=change.name in asked)
        made.append(planned.get(change.conda.spec, change) if change.conda else change)
    return made


def _protect(
    linked: Sequence[CondaFile],
    unlinked: Collection[str],
    environment: Environment,
    sources: Sources,
    changes: Changes,
) -> None:
    records, present = os.path.join(environment.prefix, "conda-meta"), environment.conda_packages
    written = [os.path.join(records, name) for name in list_folder(records) if name != "pinned"]
    written += [os.path.join(records, f"{file.name}-{file.version}-{file.build}.json") for file in linked]
    if linked:
        for paths in sources.conda_packages().channels.paths(linked).values():
            written += [place_of(path, environment) for path in paths]
    going = [path for name in unlinked if name in present for path in installed_files(environment, name)]
    changes.journal.protect((), (), written, going, [f"{file.name} {file.version}" for file in linked])


def _by_tool(
    stage: Sequence[Change],
    linked: Sequence[CondaFile],
    again: Sequence[str],
    world: World,
    sources: Sources,
    changes: Changes,
) -> None:
    environment = world.environment
    sources.channels += [tools.channel_for([name], environment) for name in again]
    tool = CondaTool(environment, sources.conda_packages().channels.wanted, sources.progress)
    history = Path(environment.prefix, "conda-meta", "history")
    before = history.read_bytes() if history.exists() else b""
    removed = [change.name for change in stage if change.verb is Verb.REMOVE and change.wanted]
    reinstalled = ["=".join((name, *environment.conda_packages[name])) for name in again]
    specs = [file.spec for file in linked if file.name not in again]
    held = [spec for spec in holds(world) if name_in(spec) not in {*map(name_in, specs), *removed}]
    for verb, options, named in (
        ("remove", ["--force"], removed),
        ("install", ["--force-reinstall", "--no-deps"], reinstalled),
        ("install", held, specs),
    ):
        if named:
            sources.progress(f"{tool.name} {verb}: {', '.join(map(name_in, named))}")
            tool.change(verb, [*options, *named], changes.lock)
    if history.exists() and (added := history.read_bytes().removeprefix(before)):
        asked = {
            change.conda.name for change in stage if change.conda and (change.is_asked or change.is_delicate)
        }
        entries = _as_asked(
            added.decode(errors="replace"), before.decode(errors="replace"), linked, asked, removed
        )
        history.write_bytes(before + entries.encode())


def _as_asked(
    added: str, before: str, linked: Sequence[CondaFile], asked: Collection[str], removed: Sequence[str]
) -> str:
    """Return the history's new entries with the specs that a user would have typed, and none of our holds."""
    stated = {}
    for verb, listed in re.findall(_SPECS, before):
        with suppress(ValueError, SyntaxError):
            for spec in map(MatchSpec.parse, ast.literal_eval(listed)):
                stated[spec.name] = None if verb == "remove" else spec
    specs = []
    for file in linked:
        if (old := stated.get(file.name)) and not old.matches(file.version, file.build):
            specs.append(f"{file.name}={file.version}")
        elif file.name in asked and not old:
            specs.append(file.name)
    added = re.sub(r"(?m)^# cmd: (\S+).*", r"# cmd: \1 (run by abi-pin)", re.sub(_SPECS, "", added))
    lists = {"remove": list(removed), "update": specs}
    return added + "".join(f"# {verb} specs: {json.dumps(names)}\n" for verb, names in lists.items() if names)
