"""`guard`, and what `doctor` says of one."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from abi_pin.apply.guarding import Guard
from abi_pin.core import frameworks, home
from abi_pin.core.commands import Commands, command_line
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.files import read_text, require_place_for_file
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.processes import Progress
from abi_pin.core.tools import is_for_uv
from abi_pin.examine import known_releases, worlds
from abi_pin.examine.bounds import Bounds
from abi_pin.examine.examination import examine
from abi_pin.examine.judge import Verdict
from abi_pin.examine.judge.verdict import listed
from abi_pin.examine.reading import Wheels
from abi_pin.formats import guard_file, guard_marks
from abi_pin.formats.guard_file import Bound, GuardFile
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.formats.report import report
from abi_pin.indexes import pip_settings
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
from abi_pin.indexes.transfers import Allowance
from abi_pin.model.world import World
from abi_pin.spell.speller import Speller
from abi_pin.transaction import lock, recovery
from abi_pin.transaction.changes import transaction

_PIP_THAT_SPARES_BUILDS = (26, 2)


class GuardResult(NamedTuple):
    prefix: str
    frameworks: tuple[str, ...] = ()
    bounds: tuple[Bound, ...] = ()
    file: str | None = None
    """The constraints file. None after `remove`."""
    changed: tuple[str, ...] = ()
    """The files that this run wrote or deleted."""
    steps: tuple[Finding, ...] = ()
    """What only the user can do. The `fix` of each is what to type."""
    warnings: tuple[Finding, ...] = ()
    ok: bool = True

    def to_json(self) -> dict[str, Any]:
        def described(findings: Sequence[Finding]) -> list[dict[str, str | None]]:
            return [{"detail": finding.detail, "fix": finding.fix} for finding in findings]

        return report(
            frameworks=self.frameworks,
            bounds=[
                {"package": name, "specifier": specifier, "reason": reason}
                for name, specifier, reason in self.bounds
            ],
            file=self.file,
            changed=self.changed,
            steps=described(self.steps),
            warnings=described(self.warnings),
        )


def guard(
    environment: Environment,
    names: Sequence[str],
    out: str | None,
    places: Places,
    allowance: Allowance,
    progress: Progress,
) -> GuardResult:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise InputError(f"guard takes the names of projects, with no version or path, not {name!r}")
    if out:
        require_place_for_file(out)
    names = [name for name in map(normalize, names) if not frameworks.never_installed(name)]
    with ExitStack() as cleanup:
        if out is None:
            environment = _locked(environment, cleanup, progress)
        world, present = worlds.installed(environment), Guard(environment)
        found = examine(world)
        bounds = Bounds(world, found.verdicts)
        if not bounds.abis:
            fix = Commands(environment).abi_pin("doctor") if found.problems else None
            raise AbiPinError(
                f"there is nothing to guard: {environment.prefix} has no framework that works", fix
            )
        wheels = None
        if names or (present.file and present.file.projects):
            cleanup.enter_context(home.in_use())
            index = Index.from_settings(places, environment, progress, allowance=allowance)
            wheels = Wheels(index, environment, cleanup, keep=False)
        new = bounds.file(present.file, names, wheels)
        for name in set(names).intersection(bounds.unread):
            raise AbiPinError(
                f"nothing was changed: {name} has no wheel for this environment, so none can be judged"
            )
        result = GuardResult(environment.prefix, tuple(abi.title for abi in bounds.abis), tuple(new.bounds))
        warnings = list(_of_bounds(world, found.problems))
        if out is not None:
            home.write_atomically(os.path.abspath(out), new.text.encode())
            return result._replace(file=out, changed=(out,), warnings=tuple(warnings))
        changed = _write(present, new, environment, progress)
        steps = [*_untold(present, environment, always=True), *_to_lock(present, changed)]
        warnings += [*_of_project(present), *_of_builds(environment)]
        return result._replace(
            file=present.path, changed=changed, steps=tuple(steps), warnings=tuple(warnings)
        )


def remove(environment: Environment, progress: Progress) -> GuardResult:
    with ExitStack() as cleanup:
        environment = _locked(environment, cleanup, progress)
        present = Guard(environment)
        changed = _write(present, None, environment, progress)
    steps = list(_to_lock(present, changed))
    for variable in ("PIP_CONSTRAINT", "UV_CONSTRAINT"):
        addresses = os.environ.get(variable, "").split()
        if present.address in addresses:
            addresses.remove(present.address)
            fix = _export(variable, addresses) if addresses or os.name == "nt" else f"unset {variable}"
            steps.append(_note(f"{variable} still names the guard's file, which is gone", fix))
    return GuardResult(environment.prefix, changed=changed, steps=tuple(steps))


def notices(world: World, verdicts: Sequence[Verdict]) -> list[Finding]:
    """Return a warning if the guard is stale, or else one for each installer that does not heed it."""
    environment = world.environment
    again = Commands(environment).abi_pin("guard")
    try:
        present = Guard(environment)
        stale = _why_stale(present, Bounds(world, verdicts))
    except InputError as error:
        return [_note(str(error), None)]
    if stale:
        return [_note(f"The guard is stale: {stale}", again)]
    return list(_untold(present, environment, always=False)) if present.file else []


def _why_stale(present: Guard, bounds: Bounds) -> str | None:
    if present.file is None:
        return f"{present.path} is gone"
    if present.file.builds != bounds.builds:
        titles = listed([build.rpartition(" ")[0] for build in present.file.builds])
        return f"it is for {titles}, which a plain install may bring back"
    new = bounds.file(present.file)
    differing = {bound[:2] for bound in new.bounds} ^ {bound[:2] for bound in present.file.bounds}
    if differing:
        return f"its bounds on {listed(sorted({name for name, _ in differing}))} are no longer the right ones"
    others = [path for path in present.outdated(present.file) if path != present.path]
    return f"{others[0]} no longer says what it should" if others else None


def _locked(environment: Environment, cleanup: ExitStack, progress: Progress) -> Environment:
    cleanup.enter_context(lock.exclusively(environment, progress))
    if problem := recovery.unfinished(environment):
        raise AbiPinError(problem.detail, Commands(environment).abi_pin("restore"))
    return environment.reread()


def _write(
    present: Guard, new: GuardFile | None, environment: Environment, progress: Progress
) -> tuple[str, ...]:
    if texts := present.outdated(new):
        with (
            nullcontext()
            if environment.platform.is_windows
            else transaction(environment, progress) as changes
        ):
            present.write(texts, changes)
    return tuple(texts)


def _untold(present: Guard, environment: Environment, *, always: bool) -> Iterator[Finding]:
    """Yield what to type for each installer that would not read it. Unless `always`, only if it is used."""
    heeded = pip_settings.heeded_constraints(environment.prefix)
    if present.address not in heeded:
        detail = "pip does not heed the guard, since a variable or another file overrules its setting"
        yield _note(detail, _export("PIP_CONSTRAINT", [*guard_file.others(heeded), present.address]))
    if present.pixi:
        yield from _of_pixi(present.pixi, environment) if always else ()
        return
    addresses = os.environ.get("UV_CONSTRAINT", "").split()
    if present.address in addresses or not (always or is_for_uv(environment)):
        return
    project, detail = present.project, "uv heeds the guard only in a shell that has UV_CONSTRAINT"
    if project and guard_marks.MARK.encode() in Path(project.files[0]).read_bytes():
        if not os.path.isfile(os.path.join(project.folder, "uv.toml")):
            return
        detail = "Beside a uv.toml, `uv pip` heeds the guard only in a shell that has UV_CONSTRAINT"
    elif project:
        detail = f"{project.files[0]} cannot take the guard, so uv heeds it only by UV_CONSTRAINT"
    yield _note(detail, _export("UV_CONSTRAINT", [*guard_file.others(addresses), present.address]))


def _of_pixi(project: PixiProject, environment: Environment) -> Iterator[Finding]:
    """Its overrides are no constraints: they would overrule requirements, and shut out conda's builds too."""
    world = worlds.installed(environment)
    speller, is_held = Speller(world.target), guard_marks.MARK in read_text(project.manifest)
    exact = {
        statement.name
        for statement in project.statements(world.platform.conda_subdir)
        if statement.versions[:2] == "=="
    }
    for abi in world.target.imported_abis:
        if not (abi.distribution in exact or (is_held and abi.origin == "conda")):
            pin = f"{abi.distribution}=={abi.version.partition('+')[0]}"
            fix = speller.install(pin, by_conda=abi.origin == "conda")
            yield _note(
                f"{project.manifest} cannot take the guard, so only a pin holds {abi.title} there", fix
            )
    detail = (
        "`pixi add --pypi` heeds no constraints. Take an extension from the channel, or let abi-pin add it"
    )
    yield _note(detail, speller.resolve("NAME"))


def _to_lock(present: Guard, changed: Sequence[str]) -> Iterator[Finding]:
    if present.project and present.project.files[0] in changed:
        fix = command_line(["uv", "lock", "--project", present.project.folder])
        yield _note("uv.lock lists the constraints too, and `uv sync --locked` needs that up to date", fix)


def _of_bounds(world: World, problems: Sequence[Finding]) -> Iterator[Finding]:
    if problems:
        names = listed(list(dict.fromkeys(problem.subject for problem in problems)))
        fix = Commands(world.environment).abi_pin("doctor", "--fix")
        yield _note(f"A guard repairs nothing, and something is wrong with {names} already", fix)
    if world.platform.architecture not in known_releases.ARCHITECTURES:
        yield _note(
            f"No extension is known for {world.platform.architecture}: name those that are to be bounded",
            None,
        )


def _of_project(present: Guard) -> Iterator[Finding]:
    if names := [bound.name for bound in present.left_out]:
        yield _note(
            f"The project does not bound {listed(names)}, since its lock has other releases", "abi-pin check"
        )


def _of_builds(environment: Environment) -> Iterator[Finding]:
    pip = environment.distributions.get("pip")
    if pip and numbers(pip.version)[:2] < _PIP_THAT_SPARES_BUILDS:
        detail = (
            f"pip {pip.version} holds isolated builds to the guard too, so an sdist whose build requires "
            "the framework, or another NumPy, may not install. "
            "Use `abi-pin resolve NAME --install`, or a newer pip"
        )
        yield _note(detail, Commands(environment).python("-m", "pip", "install", "--upgrade", "pip"))


def _export(variable: str, addresses: Sequence[str]) -> str:
    if os.name == "nt":  # No line sets a variable in both shells.
        value = " ".join(addresses)
        return f"""set "{variable}={value}" in cmd, or $env:{variable} = '{value}' in PowerShell"""
    return f"export {variable}={shlex.quote(' '.join(addresses))}"


def _note(detail: str, fix: str | None) -> Finding:
    return Finding.warning(Kind.DEPENDENCY_SKEW, detail)._replace(fix=fix).about("guard")
