"""The steps that need no verdict: removing, reinstalling, and restoring what a framework requires."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks
from abi_pin.core.environment import header_values
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.fixes import Step, Verb, steps_of
from abi_pin.core.problems import Reason
from abi_pin.doctor.result import Change, installed_version
from abi_pin.indexes.listing import IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve import uv_lock
from abi_pin.resolve.conda_tool import CondaTool
from abi_pin.resolve.context import Context
from abi_pin.resolve.harm import broken_limits
from abi_pin.resolve.namesakes import without_namesakes
from abi_pin.resolve.solver import ConflictError, not_found, solve_frameworks
from abi_pin.transaction.changes import Changes
from abi_pin.transaction.footprint import is_from

_CONDA_COMMANDS = {
    Verb.REMOVE: ("remove", "--force"),
    Verb.INSTALL: ("install",),
    Verb.UPDATE: ("update",),
    Verb.REINSTALL: ("install", "--force-reinstall", "--no-deps"),
}


_EXACT = SpecifierSet("==0")
"""Any exact request, for which a yanked file will do."""


class Groundwork(NamedTuple):
    steps: Sequence[Step]
    """With the REPLACE steps that belong to a removal: neither may happen without the other."""
    wheels: dict[str, IndexFile]
    obstacles: Sequence[Reason]

    def wanted(self, verb: Verb, *, by_conda: bool = False) -> list[str]:
        return [each.wanted for each in self.steps if each.verb is verb and bool(each.channel) == by_conda]

    def rows(self, context: Context) -> list[Change]:
        environment = context.environment
        supplied = (Verb.INSTALL, Verb.REINSTALL, Verb.REPLACE)
        rows = [
            Change.of(step, environment)
            for step in self.steps
            if step.verb not in supplied or (step.channel and step.verb is not Verb.REPLACE)
        ]
        for name, file in self.wheels.items():
            installed = installed_version(name, environment)
            verb = Verb.REINSTALL if installed == str(file.version) else Verb.INSTALL
            rows.append(Change(verb.value, name, installed, str(file.version)))
        return rows


def is_groundwork(fix: str | None) -> bool:
    return any(step.verb is not Verb.REPLACE for step in steps_of(fix))


def prepare(problems: Iterable[Reason], context: Context) -> Groundwork:
    """A Fix is taken whole or not at all, so that nothing is removed for what cannot be had."""
    steps: dict[Step, None] = {}
    reinstalled: dict[str, IndexFile] = {}
    installed: dict[str, IndexFile] = {}
    obstacles = []
    for problem in {each.fix: each for each in problems if is_groundwork(each.fix)}.values():
        own = [step for step in steps_of(problem.fix) if step.channel is None]
        try:
            again = {step.package: _same_build(step, context) for step in own if step.verb is Verb.REINSTALL}
            new = _solve([step.wanted for step in own if step.verb is Verb.INSTALL], context)
        except (_UnavailableError, InputError) as error:
            obstacles.append(Reason.error(problem.kind, str(error), error.fix).about(problem.subject))
            continue
        reinstalled |= again
        installed |= new
        steps |= dict.fromkeys(steps_of(problem.fix))
    removed = {step.package for step in steps if step.verb is Verb.REMOVE and step.channel is None}
    wheels = {name: file for name, file in (reinstalled | installed).items() if name not in removed}
    return Groundwork(list(steps), wheels, obstacles)


def carry_out(work: Groundwork, changes: Changes, conda: CondaTool | None, context: Context) -> None:
    context.confirm(work.wheels.values())
    paths = {name: context.index_for(name).download(file) for name, file in work.wheels.items()}
    removed = work.wanted(Verb.REMOVE)
    changes.delete(work.wanted(Verb.DELETE))
    uv_lock.unlist(removed, changes, context)
    changes.install(list(paths.values()), (), removed, context.origins)
    if conda:
        _with_conda(work, conda, context)
    context.refresh()


def _with_conda(work: Groundwork, tool: CondaTool, context: Context) -> None:
    from abi_pin.resolve.conda import held_specs  # It is slow to import.

    channels = list(dict.fromkeys(step.channel for step in work.steps if step.channel))
    for verb, (command, *options) in _CONDA_COMMANDS.items():
        if specs := work.wanted(verb, by_conda=True):
            context.progress(f"conda {command}: {', '.join(specs)}")
            held = held_specs(context.environment) if verb is Verb.INSTALL else []
            tool.change(command, [*options, *specs, *held], channels)


class _UnavailableError(AbiPinError):
    pass


def _same_build(step: Step, context: Context) -> IndexFile:
    """`==2.7.1` would also match `2.7.1+cpu`, which is another build."""
    name, environment = step.package, context.environment
    if step.wanted.endswith(".whl"):
        context.restrict(name, step.wanted)
        version = None
    else:
        version = step.wanted.partition("==")[2]
    listed = [file for file in context.index_for(name).files(name) if version in (None, str(file.version))]
    wheels = usable_files(without_namesakes(listed, context, asked=True), environment, _EXACT).wheels
    if not wheels and name in context.namesakes:
        raise _UnavailableError(context.namesakes[name])
    if not wheels:
        pages = context.target.fixes.pages(name)
        fix = (
            context.target.fixes.abi_pin("doctor", "--fix", pages[0].option, pages[0].address)
            if pages
            else None
        )
        places = not_found(name, context).removeprefix(name)
        raise _UnavailableError(f"A wheel of {name} {version or ''}{places}", fix)
    installed = environment.distributions.get(name)
    tags = set(header_values(installed.read("WHEEL"), "Tag")) if installed else set()
    file = next((file for file in wheels if set(map(str, file.tags)) == tags), wheels[0])
    # Somebody may have built a framework themselves, or a wheel that is gone, under the same version.
    is_in_doubt = (
        installed
        and str(file.version) == installed.version
        and (installed.origin or frameworks.of_distribution(name))
    )
    if installed and is_in_doubt and not is_from(context.index_for(name).download(file), installed):
        raise _UnavailableError(
            f"{file.filename} is another build than the installed {name}: reinstall yours"
        )
    return file


def _solve(requirements: Sequence[str], context: Context) -> dict[str, IndexFile]:
    if not requirements:
        return {}
    try:
        releases = solve_frameworks([Requirement(each) for each in requirements], context)
    except ConflictError as error:
        raise _UnavailableError(str(error)) from None
    for limit in broken_limits(releases, (), context):
        if not limit.loosened().admits(releases[limit.name].version):
            raise _UnavailableError(f"{limit}, not {releases[limit.name].version}")
    return {name: each.file for name, each in releases.items() if each.file}
