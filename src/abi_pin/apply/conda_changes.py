"""The changes of a plan that are conda's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from abi_pin.apply.conda_tool import CondaTool
from abi_pin.core import tools
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.problems import Verb
from abi_pin.formats.opening import installed_package
from abi_pin.model.plan import Change
from abi_pin.solve.sources import Sources
from abi_pin.transaction.changes import Changes

_COMMANDS = {
    Verb.REMOVE: ("remove", "--force"),
    Verb.INSTALL: ("install",),
    Verb.UPDATE: ("update",),
    Verb.REINSTALL: ("install", "--force-reinstall", "--no-deps"),
}


class CondaChanges:
    def __init__(self, changes: Changes, undoing: ExitStack, sources: Sources) -> None:
        """They are undone if `undoing` ends with an error."""
        self._changes, self._undoing, self._sources = changes, undoing, sources
        self._tool: CondaTool | None = None

    def make(self, stage: Sequence[Change], environment: Environment) -> None:
        from abi_pin.solve.channels import channels_to_install_from, held_specs  # It is slow to import.

        if self._tool is None:
            self._tool = CondaTool(environment, self._changes.lock, self._sources.progress)
            self._undoing.enter_context(self._tool.undone_on_failure())
        specs: dict[Verb, list[str]] = {verb: [] for verb in _COMMANDS}
        channels, of_pip = list(self._sources.channels), []
        for change in stage:
            file = change.member.conda if change.member else None
            if file is None:
                specs[change.verb].append(change.wanted)
                channels.append(tools.channel_for([change.name], environment))
                continue
            specs[Verb.INSTALL].append(f"{file.name}=={file.version}={file.build}")
            # conda would do nothing for a build that it lists, though pip or a user has changed its files.
            if environment.conda_packages.get(file.name) == (file.version, file.build):
                specs[Verb.REMOVE].append(file.name)
            if _is_of_pip(normalize(file.name), environment):
                of_pip.append(normalize(file.name))
        self._changes.install((), remove=of_pip)
        channels = channels_to_install_from(list(dict.fromkeys(channels)), environment, self._sources)
        for verb, (command, *options) in _COMMANDS.items():
            if specs[verb]:
                self._sources.progress(f"conda {command}: {', '.join(specs[verb])}")
                held = held_specs(environment.reread()) if verb is Verb.INSTALL else []
                self._tool.change(command, [*options, *specs[verb], *held], channels)


def _is_of_pip(name: str, environment: Environment) -> bool:
    """conda would write over such a package, and leave its other files and its metadata behind."""
    return name in environment.distributions and not installed_package(environment, name).conda_style
