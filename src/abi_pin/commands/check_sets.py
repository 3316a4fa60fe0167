"""Checking one lock file, or one set of requirements, from reading it to its Fix."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.commands import requested, set_fixes
from abi_pin.commands.check_arguments import Arguments
from abi_pin.commands.package_check import Checked, CheckResult, Whole, with_fixes
from abi_pin.commands.set_fixes import Mending
from abi_pin.core import frameworks, home
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Fact, Finding, Kind, Severity, Verb
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.examine import rule, worlds
from abi_pin.examine.elsewhere import imagined
from abi_pin.examine.examination import examine
from abi_pin.examine.judge import COMPATIBLE, Verdict
from abi_pin.examine.judge.verdict import listed
from abi_pin.examine.members import verdict_on_package, without_wheel
from abi_pin.examine.reading import Wheels
from abi_pin.formats.locks import read_lock
from abi_pin.formats.locks.locked import Lock, Locked, repeated
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.made_by import Maker
from abi_pin.formats.package_kinds import JAXLIB
from abi_pin.formats.requirements import required_name
from abi_pin.formats.requirements_file import Listed
from abi_pin.formats.wheel_tags import admits_python
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.constraint_files import read_requirements
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance
from abi_pin.model.member import Member, State
from abi_pin.model.world import Basis, World
from abi_pin.spell import sets
from abi_pin.spell.sets import Edit
from abi_pin.spell.speller import Speller

_Command = Callable[[Sequence[Edit], World], str]


class SetOptions(NamedTuple):
    against: str | None
    places: Places
    allowance: Allowance
    skipped: Collection[str]
    """The names of packages that are not to be judged."""
    may_choose_python: bool
    """Whether a lock that excludes the environment's Python is judged for one that it admits."""


class _Report(NamedTuple):
    rows: list[Checked]
    wholes: list[Whole]


def check_wholes(
    arguments: Arguments,
    files: Sequence[str],
    environment: Environment,
    options: SetOptions,
    progress: Progress,
) -> CheckResult:
    """Each file among the arguments by itself. Their requirements and the `files` of `-r` are one set."""
    with ExitStack() as cleanup:
        cleanup.enter_context(home.in_use())
        gate = _Gate(environment, options, cleanup, progress)
        reports = [gate.lock(path) for path in arguments.locks]
        reports += [gate.requirements([], [path]) for path in arguments.lists]
        if arguments.requirements or files:
            reports.append(gate.requirements(arguments.requirements, files))
    wholes = tuple(whole for report in reports for whole in report.wholes)
    assumptions = dict.fromkeys(each for whole in wholes for each in whole.assumptions)
    return CheckResult(
        tuple(row for report in reports for row in report.rows), tuple(assumptions), False, wholes
    )


class _Gate:
    def __init__(
        self, environment: Environment, options: SetOptions, cleanup: ExitStack, progress: Progress
    ) -> None:
        self._environment, self._options = environment, options
        self._cleanup, self._progress = cleanup, progress
        # One that is only described follows the configuration of the one that is here.
        self._here = Environment.locate(environment.python) if environment.is_imagined else environment
        self._against = worlds.recorded(options.against, imagined(environment)) if options.against else None

    def lock(self, path: str) -> _Report:
        lock = read_lock(path)
        environment, assumptions = _python_for(
            lock, imagined(self._environment), self._options.may_choose_python
        )
        settings = self._of_uv(lock.folder) if isinstance(lock, UvLock) else settings_of(self._here)
        wheels, report = self._wheels(settings, environment), _Report([], [])
        selections = lock.selections(environment.platform)
        if not any(selection.packages for selection in selections):
            raise _nothing_in(path, environment)
        for packages, label in selections:
            if name := repeated(packages):
                raise lock.invalid(f"it has two versions of {name} for one machine")
            title = f"{path} ({label})" if label else path
            rows, whole = self._judged(
                title, self._world(packages, wheels, Basis.LOCK), wheels, partial(sets.for_lock, lock)
            )
            report.rows.extend(row._replace(target=path) for row in rows)
            report.wholes.append(
                whole._replace(assumptions=(*assumptions, *whole.assumptions), packages=len(packages))
            )
        return report

    def requirements(self, texts: Sequence[str], paths: Sequence[str]) -> _Report:
        """`texts` are those of the command line, and `paths` the files of `-r`. They are one set."""
        found, settings = read_requirements(paths, self._settings_for(paths), self._progress)
        environment, is_whole = imagined(self._environment), not texts and found.requires_hashes
        given = [Listed(text, "the command line", 0) for text in texts]
        is_exported = not texts and all(map(Maker.of, paths))
        wanted = requested.Wanted.of(
            [*given, *found.requirements], environment, is_whole=is_whole or is_exported
        )
        title = without_credentials(" ".join([*texts, *paths]))
        if not wanted.requirements and not wanted.from_sources:
            raise _nothing_in(title, environment)
        wheels = self._wheels(settings, environment)
        by_name = {normalize(name_in(text)): text for text in texts}
        is_a_set = paths or self._against or wanted.from_sources or not by_name.keys() >= set(wanted.names)
        if not (is_a_set or any(map(frameworks.never_installed, wanted.names))):
            here = worlds.installed(self._environment)
            if here.target.imported_abis:
                newest = {name: requested.newest(name, wanted, wheels) for name in wanted.names}
                return _Report([_beside(here, by_name[name], newest[name], wheels) for name in newest], [])
        held = (
            self._against.stands_in_for.distributions if self._against and self._against.stands_in_for else ()
        )
        packages = requested.taken(wanted, wheels, self._options.places, is_whole=is_whole, held=held)

        def command(edits: Sequence[Edit], world: World) -> str:
            if not texts:
                return sets.for_requirements(paths, found, edits, world)
            asked = dict(by_name)
            for edit in (edit for edit in edits if edit.specifier and (edit.is_needed or edit.name in asked)):
                asked[edit.name] = edit.in_place_of(Requirement(by_name.get(edit.name, edit.name)))
            return Speller(Target(self._here)).pin(
                *asked.values(), *(word for path in paths for word in ("-r", path))
            )

        rows, whole = self._judged(
            title, self._world(packages, wheels, Basis.REQUIREMENTS), wheels, command, by_name
        )
        rows = [
            row._replace(target=without_credentials(by_name.get(row.verdict.name, title))) for row in rows
        ]
        return _Report(rows, [whole._replace(packages=len(packages))])

    def _world(self, packages: Sequence[Locked], wheels: Wheels, basis: Basis) -> World:
        policy = wheels.index.settings.policy
        overridden = {required_name(stated.line) for stated in (*policy.overrides, *policy.excludes)}
        overridden |= {package.name for package in packages if package.is_overridden}
        skipped = self._options.skipped
        return worlds.locked(
            packages, wheels, basis, against=self._against, skipped=skipped, overridden=lambda: overridden
        )

    def _judged(
        self, title: str, world: World, wheels: Wheels, command: _Command, named: Collection[str] = ()
    ) -> tuple[list[Checked], Whole]:
        found = examine(world, asked=named)
        mending = set_fixes.of(world, found.problems, wheels, self._options.places)
        fix, choice = (command(edits, world) if edits else None for edits in (mending.fix, mending.choice))
        rows = []
        for verdict in sorted(
            found.verdicts, key=lambda each: (not frameworks.never_installed(each.name), each.name)
        ):
            if constraint := mending.constraint_for(verdict):
                if " @ " in constraint:
                    detail = "Only its pure wheel fits, so the Fix names that. It lacks the compiled code"
                    verdict = verdict.with_reasons(Finding.note(Kind.EXCLUDED, detail))
                rows.append(Checked(title, _with_fix(verdict, fix), whole=title, constraint=constraint))
            elif verdict.name in named or _matters(verdict):
                rows.append(Checked(title, _unmended(verdict, mending, world), whole=title))
        members = world.members.values()
        unread = tuple(sorted(member.name for member in members if member.must_be_built))
        skipped = [f"{member.title} fits, since --skip names it" for member in members if member.is_skipped]
        assumptions = (*wheels.assumptions, *found.assumptions, *skipped)
        return rows, Whole(title, len(members), unread, assumptions, fix, choice)

    def _settings_for(self, paths: Sequence[str]) -> Settings:
        """A file that uv wrote was solved under the overrides of its project and of its command."""
        settings = settings_of(self._here)
        for maker in (maker for maker in map(Maker.of, paths) if maker and maker.words[0] == "uv"):
            own, policy = self._of_uv(maker.folder).policy, settings.policy
            files = [maker.path(word) for word in maker.values("--override", "--overrides")]
            policy = policy._replace(
                overrides=(*policy.overrides, *own.overrides),
                excludes=(*policy.excludes, *own.excludes),
                override_files=(*policy.override_files, *filter(os.path.isfile, files)),
            )
            settings = settings._replace(policy=policy)
        return settings

    def _of_uv(self, folder: str) -> Settings:
        from abi_pin.indexes.uv_settings import read_uv_settings

        return read_uv_settings(self._here, [folder])

    def _wheels(self, settings: Settings, environment: Environment) -> Wheels:
        options = self._options
        index = Index.from_settings(
            options.places, environment, self._progress, settings._replace(unsupported=()), options.allowance
        )
        return Wheels(index, environment, self._cleanup, keep=False)


def _beside(world: World, text: str, locked: Locked, wheels: Wheels) -> Checked:
    """Judge a requirement as its wheel would be judged, against the installed framework."""
    text, file = without_credentials(text), wheels.chosen(locked)
    member = Member(locked.name, locked.version or "", State.LOCKED, wheels, file, locked=locked)
    if package := member.needs():
        package.source = text
        stale = (Finding.note(Kind.ASSUMPTION, f"Assumed: {each}") for each in wheels.assumptions)
        return Checked(text, with_fixes(verdict_on_package(package, world).with_reasons(*stale), world))
    fix = Speller(world.target).resolve(text if file else locked.name)
    return Checked(text, _with_fix(without_wheel(member, world), fix))


def _nothing_in(title: str, environment: Environment) -> InputError:
    """An export that failed leaves an empty file, which must not pass."""
    platform = f"Python {environment.platform.python} on {environment.platform.tag}"
    return InputError(f"there is nothing to check: {title} names no package to install for {platform}")


def _python_for(
    lock: Lock, environment: Environment, may_choose: bool
) -> tuple[Environment, tuple[str, ...]]:
    """A hook or a tool's own environment need not have the project's Python."""
    if admits_python(lock.requires_python, environment.platform.python):
        return environment, ()
    own = numbers(environment.platform.python)[1]
    minors = (own, *range(8, 40)) if may_choose else (own,)
    versions = (f"3.{minor}.{patch}" for minor in minors for patch in range(30))
    oldest = next((each for each in versions if admits_python(lock.requires_python, each)), None)
    if oldest is None:
        raise InputError(
            f"{lock.path} requires Python {lock.requires_python}, not {environment.platform.python}: "
            "name another with --python-version"
        )
    assumed = f"Python is {oldest}, for {lock.path} requires {lock.requires_python}. See --python-version"
    return imagined(environment, environment.platform._replace(python=oldest)), (assumed,)


def _matters(verdict: Verdict) -> bool:
    """Whether it has to do with a framework or a GPU, or has more against it than an optional library."""
    if (
        verdict.verdict != COMPATIBLE
        or verdict.frameworks
        or any(row.gpu_architectures for row in verdict.binaries)
    ):
        return True
    warned = {reason.kind for reason in verdict.reasons if reason.severity is Severity.WARNING}
    return any(line.startswith(JAXLIB) for line in verdict.implied) or not warned.isdisjoint(
        (Kind.FRAMEWORK_VERSION, Kind.PYTHON_ABI)
    )


def _unmended(verdict: Verdict, mending: Mending, world: World) -> Verdict:
    """Only a library of the system's has a Fix then."""
    name = verdict.name
    if not rule.problems(verdict):
        lacks = (each.remedy for each in verdict.reasons if each.is_doubt and Fact.NO_SUPPLIER in each.facts)
        remedy = next((remedy for remedy in lacks if any(step.verb is Verb.SYSTEM for step in remedy)), ())
        return _with_fix(verdict, Speller(world.target).spell(remedy))
    if name in mending.unmet:
        demands = world.requirements(world.members.values(), lambda _: False)
        limits = [
            f"{owner.name} requires {name}{each.specifier}"
            for owner, each in demands
            if normalize(each.name) == name and each.specifier
        ]
        detail = "No release of it was found that would do" + (f", where {listed(limits)}" if limits else "")
        if unread := mending.unmet[name]:
            detail += f". The download limit left {listed(unread)} unread"
        advice = f"If you never import it, add --skip {name}"
        verdict = verdict.with_reasons(Finding.note(Kind.EXCLUDED, f"{detail}. {advice}"))
    return verdict


def _with_fix(verdict: Verdict, fix: str | None) -> Verdict:
    """The judge's own commands are for an environment."""
    reasons: list[Finding] = [
        each._replace(fix=fix if each.is_error or each.is_doubt else None) for each in verdict.reasons
    ]
    return verdict._replace(reasons=tuple(reasons))
