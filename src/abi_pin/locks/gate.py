"""Checking one lock file, or one set of requirements, from reading it to its Fix."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.check.package_check import Checked, CheckResult, Whole
from abi_pin.core import frameworks, home
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.fixes import steps_of
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.formats.locks import read_lock
from abi_pin.formats.locks.locked import Lock, Selection, repeated
from abi_pin.formats.locks.uv import UvLock
from abi_pin.formats.requirements_file import Listed
from abi_pin.formats.wheel_tags import admits_python
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.constraint_files import read_requirements
from abi_pin.indexes.places import Places
from abi_pin.indexes.settings import Settings
from abi_pin.indexes.transfers import Allowance
from abi_pin.locks import commands, mending, requested, rows, switching
from abi_pin.locks.arguments import Arguments
from abi_pin.locks.contents import Contents, Entry, LockedTarget
from abi_pin.locks.mending import Constraint
from abi_pin.locks.wheels import Wheels
from abi_pin.resolve.builds import Build
from abi_pin.verdicts import INCOMPATIBLE, Verdict, gpu_fit, judge
from abi_pin.verdicts.described import emptied, with_python
from abi_pin.verdicts.recorded_target import target_of
from abi_pin.verdicts.verdict import listed

_Command = Callable[[Sequence[Constraint], Contents], str]


class Options(NamedTuple):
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
    options: Options,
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
        self, environment: Environment, options: Options, cleanup: ExitStack, progress: Progress
    ) -> None:
        self._environment, self._options = environment, options
        self._cleanup, self._progress = cleanup, progress
        # One that is only described follows the configuration of the one that is here.
        self._here = Environment.locate(environment.python) if environment.is_imagined else environment
        against = options.against
        self._against = Build.recorded_in(target_of(emptied(environment), against)) if against else None

    def lock(self, path: str) -> _Report:
        lock = read_lock(path)
        environment, assumptions = _python_for(
            lock, emptied(self._environment), self._options.may_choose_python
        )
        if isinstance(lock, UvLock):
            from abi_pin.indexes.uv_settings import read_uv_settings

            settings = read_uv_settings(self._here, [lock.folder])
        else:
            settings = settings_of(self._here)
        wheels, report = self._wheels(settings, environment), _Report([], [])
        selections = lock.selections(environment)
        if not any(each.packages for each in selections):
            raise _nothing_in(path, environment)
        for selection in selections:
            if name := repeated(selection.packages):
                raise lock.invalid(f"it has two versions of {name} for one machine")
            title = f"{path} ({selection.label})" if selection.label else path
            found, whole = self._judged(
                path, title, selection, wheels, partial(commands.for_lock, lock, environment=environment)
            )
            report.rows.extend(found)
            report.wholes.append(whole._replace(assumptions=(*assumptions, *whole.assumptions)))
        return report

    def requirements(self, texts: Sequence[str], paths: Sequence[str]) -> _Report:
        """`texts` are those of the command line, and `paths` the files of `-r`. They are one set."""
        found, settings = read_requirements(paths, settings_of(self._here), self._progress)
        given = [Listed(text, "the command line", 0) for text in texts]
        environment = emptied(self._environment)
        wheels = self._wheels(settings, environment)
        is_locked = not texts and all(map(commands.maker_of, paths))
        is_whole = is_locked or (not texts and found.requires_hashes)
        wanted = requested.Wanted.of([*given, *found.requirements], environment, is_whole=is_whole)
        title = without_credentials(" ".join([*texts, *paths]))
        if not wanted.requirements and not wanted.from_sources:
            raise _nothing_in(title, environment)
        installed, named = Target(self._environment), [normalize(name_in(text)) for text in texts]
        by_name = dict(zip(named, texts, strict=True))
        is_a_set = paths or self._against or wanted.from_sources or not by_name.keys() >= set(wanted.names)
        if not (is_a_set or any(map(frameworks.never_installed, wanted.names))) and installed.imported_abis:
            checked = [self._beside(installed, name, by_name[name], wanted, wheels) for name in wanted.names]
            return _Report(checked, [])
        held = self._against.framework.distributions if self._against else ()
        packages = requested.taken(wanted, wheels, is_whole=is_whole, held=held)

        def command(constraints: Sequence[Constraint], _: Contents) -> str:
            if not texts:
                return commands.for_requirements(paths, found, constraints, environment)
            asked = dict(by_name)
            for each in constraints:
                asked[each.name] = each.in_place_of(Requirement(by_name.get(each.name, each.name)))
            files = (word for path in paths for word in ("-r", path))
            return Target(self._here).fixes.pin(*asked.values(), *files)

        checked, whole = self._judged(
            title, title, Selection(packages), wheels, command, named, is_locked=is_locked
        )
        checked = [
            each._replace(target=without_credentials(by_name.get(each.verdict.name, title)))
            for each in checked
        ]
        return _Report(checked, [whole])

    def _judged(
        self,
        given: str,
        title: str,
        selection: Selection,
        wheels: Wheels,
        command: _Command,
        named: Collection[str] = (),
        *,
        is_locked: bool = True,
    ) -> tuple[list[Checked], Whole]:
        contents = Contents.read(selection.packages, wheels, self._against, self._options.skipped)
        target = LockedTarget(contents, wheels.environment)
        verdicts = rows.verdicts_on(contents.entries, contents, target, asked=named, is_locked=is_locked)
        mended = mending.constraints(verdicts, contents, wheels)
        fix = command(mending.together(mended), contents) if mended else None
        unmended = {
            name: each
            for name, each in verdicts.items()
            if each.verdict == INCOMPATIBLE and name not in mended
        }
        switch = switching.constraints(unmended, contents, wheels) if unmended and not self._against else []
        choice = command(switch, contents) if switch else None
        if switch and switch[0].name not in contents.entries:  # It adds a framework, and changes none.
            fix, choice, mended = choice, None, dict.fromkeys((*mended, *unmended), switch)
        checked = []
        for name in sorted(verdicts, key=lambda name: (not frameworks.never_installed(name), name)):
            verdict = verdicts[name]
            if name in mended:
                own = next((each for each in mended[name] if each.name == name), mended[name][0])
                checked.append(Checked(given, _with_fix(verdict, fix), constraint=own.text, whole=title))
            elif name in named or rows.matters(verdict):
                is_sought = not any(map(mending.lacks_the_machine, verdicts.values()))
                verdict = _without_constraint(verdict, contents, target, is_sought=is_sought)
                checked.append(Checked(given, verdict, whole=title))
        unread = sorted(name for name, entry in contents.entries.items() if rows.is_built_on_install(entry))
        assumptions = (*wheels.assumptions, *_assumptions(checked, contents, target))
        return checked, Whole(title, len(selection.packages), tuple(unread), assumptions, fix, choice)

    def _beside(
        self, target: Target, name: str, text: str, wanted: requested.Wanted, wheels: Wheels
    ) -> Checked:
        """As its wheel would be judged, against the installed framework."""
        locked, text = requested.newest(name, wanted, wheels), without_credentials(text)
        file = wheels.chosen(locked)
        if file and file.is_wheel:
            package = wheels.whole(locked, file)
            package.source = text
            stale = (Reason.note(Kind.ASSUMPTION, f"Assumed: {each}") for each in wheels.assumptions)
            return Checked(text, judge(package, target).with_reasons(*stale))
        verdict = rows.without_wheel(Entry(locked, file), target)
        return Checked(text, _with_fix(verdict, target.fixes.resolve(text if file else name)))

    def _wheels(self, settings: Settings, environment: Environment) -> Wheels:
        return Wheels(
            settings._replace(unsupported=()),
            self._options.places,
            self._options.allowance,
            environment,
            self._cleanup,
            self._progress,
        )


def _nothing_in(title: str, environment: Environment) -> InputError:
    """An export that failed leaves an empty file, which must not pass."""
    machine = f"Python {environment.python_version} on {environment.machine.platform}"
    return InputError(f"there is nothing to check: {title} names no package to install for {machine}")


def _python_for(
    lock: Lock, environment: Environment, may_choose: bool
) -> tuple[Environment, tuple[str, ...]]:
    """A hook or a tool's own environment need not have the project's Python."""
    if admits_python(lock.requires_python, environment.python_version):
        return environment, ()
    own = numbers(environment.python_version)[1]
    minors = (own, *range(8, 40)) if may_choose else (own,)
    versions = (f"3.{minor}.{patch}" for minor in minors for patch in range(30))
    oldest = next((each for each in versions if admits_python(lock.requires_python, each)), None)
    if oldest is None:
        raise InputError(
            f"{lock.path} requires Python {lock.requires_python}, not {environment.python_version}: "
            "name another with --python-version"
        )
    assumed = f"Python is {oldest}, for {lock.path} requires {lock.requires_python}. See --python-version"
    return with_python(environment, oldest), (assumed,)


def _assumptions(checked: Sequence[Checked], contents: Contents, target: LockedTarget) -> tuple[str, ...]:
    """Those that are not about one package."""
    stated = {reason.detail for each in checked for reason in each.verdict.reasons}
    details = (each.detail for each in gpu_fit.assumed(target.machine))
    of_machine = [each.removeprefix("Assumed: ") for each in details if each in stated]
    skipped = [
        f"{entry.locked.title} fits, since --skip names it"
        for entry in contents.entries.values()
        if entry.is_skipped
    ]
    return *target.assumptions, *of_machine, *skipped


def _without_constraint(
    verdict: Verdict, contents: Contents, target: LockedTarget, *, is_sought: bool
) -> Verdict:
    """Only a library of the system's has a Fix then. `is_sought`: other releases were looked for."""
    if not mending.needs_mending(verdict):
        of_the_system = (each for each in verdict.reasons if each.is_doubt and Fact.NO_SUPPLIER in each.facts)
        return _with_fix(verdict, next((each.fix for each in of_the_system if not steps_of(each.fix)), None))
    if is_sought:
        requirers = mending.requirers(verdict.name, contents, target.environment)
        limits = [
            f"{owner} requires {verdict.name}{specifier}" for owner, specifier in requirers if specifier
        ]
        detail = "No release of it was found that would do" + (f", where {listed(limits)}" if limits else "")
        advice = f"If you never import it, add --skip {verdict.name}"
        verdict = verdict.with_reasons(Reason.note(Kind.EXCLUDED, f"{detail}. {advice}"))
    return _with_fix(verdict, None)


def _with_fix(verdict: Verdict, fix: str | None) -> Verdict:
    """The judge's own commands are for an environment."""
    reasons: list[Reason] = [
        each._replace(fix=fix if each.is_error or each.is_doubt else None) for each in verdict.reasons
    ]
    return verdict._replace(reasons=tuple(reasons))
