"""Some edits to a conda or pixi file, in the words of its tool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from abi_pin.core.commands import command_line
from abi_pin.core.environment import name_in, normalize
from abi_pin.formats.pixi_project import Pin, PixiProject, as_commands
from abi_pin.formats.requirements import required_name
from abi_pin.formats.requirements_file import RequirementsFile
from abi_pin.indexes.conda_locks import EnvironmentFile
from abi_pin.model.world import World
from abi_pin.spell.sets import Edit, lines_to_change
from abi_pin.spell.speller import pixi


def for_pixi(project: PixiProject, edits: Mapping[str, Sequence[Edit]], world: World) -> str:
    """`edits` are by environment. Those share features, so each edit of the manifest comes once."""
    subdir, steps = world.platform.conda_subdir, []
    for name, own in edits.items():
        project = project._replace(environment=name)
        stated = {normalize(statement.name) for statement in project.statements(subdir)}
        pins = [
            Pin(
                edit.name,
                edit.version or None,
                edit.conda,
                edit.text if edit.specifier and not edit.conda else "",
            )
            for edit in own
            if edit.is_needed or edit.name in stated
        ]
        steps += project.steps(pins, subdir)
    commands = [[*words, "--no-install"] for words in as_commands(steps)]
    for words in commands[:-1]:  # One at a time, pixi might find no solution until it has the last.
        words.append("--frozen")
    if len(commands) > 1:  # Where both its parts are out of date, pixi 0.69 locks only PyPI's at first.
        commands.append(["lock"])
    return " && ".join(pixi(project, *words) for words in commands)


def for_environment(file: EnvironmentFile, pip: RequirementsFile, edits: Sequence[Edit], world: World) -> str:
    """A package that conda is to supply leaves pip's list, or pip would install over it."""
    steps = [step for edit in edits if edit.conda for step in _for_conda(file, edit)]
    of_pip = [edit._replace(specifier=None) if edit.conda else edit for edit in edits]
    first = lines_to_change(f"the pip list of {file.path}", pip, of_pip, world.environment)
    leaving = {edit.name for edit in of_pip if edit.specifier is None}
    is_emptied = file.pip and all(line.number and required_name(line.text) in leaving for line in file.pip)
    if is_emptied and not any(edit.specifier and edit.is_needed for edit in of_pip):
        first = f"delete line {file.pip_heading} of {file.path}; {first}"  # mamba refuses an empty list.
    return "; ".join(filter(None, (first, *steps)))


def _for_conda(file: EnvironmentFile, edit: Edit) -> list[str]:
    spec, steps = f"`- {edit.conda}={edit.version}`", []
    for line in file.specs:
        if name_in(line.text.rpartition("::")[2]).lower() == edit.conda:
            place = f"line {line.number} of" if line.number else f"`{line.text}` in"
            steps.append(f"change {place} {file.path} to {spec}")
    return steps or [f"add {spec} to the dependencies of {file.path}"]


def for_conda_lock(
    path: str, file: EnvironmentFile, pip: RequirementsFile, edits: Sequence[Edit], world: World
) -> str:
    again = command_line(["conda-lock", "lock", "--lockfile", path])
    return f"{for_environment(file, pip, edits, world)}; then run: {again}"


def in_words(path: str, edits: Sequence[Edit], _: World) -> str:
    wanted = (
        f"conda's {edit.conda}={edit.version}" if edit.conda else f"PyPI's {edit.text}"
        for edit in edits
        if edit.specifier and edit.is_needed
    )
    return f"require {' and '.join(wanted)} in what {path} is made from, and make it again"
