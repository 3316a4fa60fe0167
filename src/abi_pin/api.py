"""abi-pin from Python: one function for each command that answers a question.

Keywords are named as the flags. Each result is frozen; its `to_json()` is what `--json` prints, and its
`ok` is whether the command exits 0. Only `AbiPinError` is raised. Nothing is printed: `progress` is given
each line about work under way.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from abi_pin.commands import environments
from abi_pin.commands.platforms import described
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, InputError, as_failure
from abi_pin.core.link import search
from abi_pin.core.platform import prepare_process
from abi_pin.core.problems import Finding as Reason
from abi_pin.core.problems import Kind, Severity
from abi_pin.core.processes import Progress, silent
from abi_pin.core.target import Target
from abi_pin.indexes.places import Places
from abi_pin.indexes.transfers import MAX_DOWNLOAD, MAX_DOWNLOAD_TO_PLAN, Allowance

if TYPE_CHECKING:
    from abi_pin.commands.doctor_result import DoctorResult
    from abi_pin.commands.guard import GuardResult
    from abi_pin.commands.package_check import CheckResult
    from abi_pin.commands.probe import ProbeResult
    from abi_pin.commands.resolve_result import ResolveResult
    from abi_pin.commands.upgrade import UpgradeResult
    from abi_pin.explain.explanation import ExplainResult
    from abi_pin.model.world import World

__all__ = [
    "CheckResult",
    "DoctorResult",
    "ExplainResult",
    "GuardResult",
    "Kind",
    "ProbeResult",
    "Reason",
    "ResolveResult",
    "Severity",
    "UpgradeResult",
    "check",
    "doctor",
    "explain",
    "guard",
    "probe",
    "resolve",
    "upgrade",
]

# Each function imports only its own job: importing is most of the time of a quick command.
_RESULTS = {
    "ProbeResult": "commands.probe",
    "CheckResult": "commands.package_check",
    "DoctorResult": "commands.doctor_result",
    "ExplainResult": "explain.explanation",
    "ResolveResult": "commands.resolve_result",
    "GuardResult": "commands.guard",
    "UpgradeResult": "commands.upgrade",
}

_Path = str | os.PathLike[str]
_Paths = _Path | Iterable[_Path]


def probe(
    *,
    python: _Path | None = None,
    gpu: str | Iterable[str] = (),
    driver: str | None = None,
    progress: Progress = silent,
) -> ProbeResult:
    """The ABI of each framework in the environment `python`, by default the active one."""
    from abi_pin.commands.probe import ProbeResult

    with _job():
        return ProbeResult.of(Target(described(environments.find(python, progress), gpu, driver)))


def check(
    *targets: _Path,
    python: _Path | None = None,
    against: str | None = None,
    strict: bool = False,
    smoke: str | None = None,
    smoke_timeout: float = 300,
    gpu: str | Iterable[str] = (),
    driver: str | None = None,
    python_version: str | None = None,
    platform: str | None = None,
    requirement: _Paths = (),
    skip: str | Iterable[str] = (),
    find_links: _Paths = (),
    index_url: str | None = None,
    extra_index_url: _Paths = (),
    no_index: bool = False,
    skip_index: _Paths = (),
    max_download: str | int | None = None,
    progress: Progress = silent,
) -> CheckResult:
    """A verdict on each wheel, conda package, shared object, folder or installed name.

    A project or a lock file is judged as a whole. So are requirements, together with the files of
    `requirement`. With no target, it is the project around the current folder.
    """
    from abi_pin.commands import projects
    from abi_pin.commands.check_arguments import Arguments
    from abi_pin.commands.package_check import CheckResult, check_package
    from abi_pin.examine import worlds

    with _job():
        given, files = _texts(targets), _texts(requirement)
        if not given and not files:
            given = (projects.around(os.curdir),)
        if against and smoke is not None:
            raise InputError("--smoke runs code, so it needs an installed framework, not --against")
        found = environments.find(python, progress, project=projects.folder_meant(given))
        environment = described(found, gpu, driver, python_version, platform)
        if environment.is_elsewhere and smoke is not None:
            raise InputError("--smoke runs code, so it cannot be for another Python or platform")
        places = _places(
            environment, index_url, extra_index_url, find_links, no_index, skip_index, build=against
        )
        allowance = Allowance.of(max_download)
        arguments = Arguments.of(given, environment, is_smoke=smoke is not None)
        packages = arguments.packages
        has_wholes = bool(files) or len(packages) < len(given)
        if has_wholes and smoke is not None:
            raise InputError(
                "--smoke runs code, so it needs a package that is here, not a lock or a requirement"
            )
        result = CheckResult((), (), strict)
        if has_wholes:
            from abi_pin.commands.check_sets import check_wholes
            from abi_pin.commands.set_reader import SetOptions

            skipped = set(map(normalize, _texts(skip)))
            options = SetOptions(
                against, places, allowance, skipped, may_choose_python=not (python or python_version)
            )
            result = check_wholes(arguments, files, environment, options, progress)
        if packages:
            world = worlds.installed(environment, against)
            checked = (
                check_package(argument, world, smoke, smoke_timeout, progress) for argument in packages
            )
            assumptions = dict.fromkeys((*world.target.assumptions, *result.assumptions))
            result = result._replace(targets=(*checked, *result.targets), assumptions=tuple(assumptions))
        return result._replace(strict=strict)


def doctor(
    *,
    python: _Path | None = None,
    with_: str | None = None,
    pin: _Path | None = None,
    import_: bool = False,
    run: str | None = None,
    fix: bool = False,
    yes: bool = False,
    confirm: Callable[[DoctorResult], bool] | None = None,
    no_build: bool = False,
    allow_unproven: bool = False,
    find_links: _Paths = (),
    index_url: str | None = None,
    extra_index_url: _Paths = (),
    no_index: bool = False,
    skip_index: _Paths = (),
    channel: _Paths = (),
    max_download: str | int | None = None,
    import_timeout: float = 120,
    gpu: str | Iterable[str] = (),
    driver: str | None = None,
    progress: Progress = silent,
) -> DoctorResult:
    """All that is broken in an environment, or that would be `with_` another build of a framework.

    With `fix` it solves the plan, and carries that out given `yes`, or if `confirm` agrees to it.
    """
    from abi_pin.commands.doctor_result import DoctorResult
    from abi_pin.examine import worlds
    from abi_pin.examine.examination import examine
    from abi_pin.formats import guard_marks
    from abi_pin.transaction import recovery

    def examined(world: World) -> DoctorResult:
        result = DoctorResult.of(examine(world, folder=_current_folder()), world)
        if not with_ and guard_marks.has_guard(world.environment):
            from abi_pin.commands.guard import notices

            result = result._replace(warnings=(*result.warnings, *notices(world, result.examined)))
        if import_ or run:
            from abi_pin.apply.import_test import Importer
            from abi_pin.commands import imports

            importer = Importer(world, import_timeout, progress, may_compile=not fix)
            result = imports.with_imports(result, importer) if import_ else result
            result = (
                imports.with_statement(result, run, _current_folder() or os.sep, importer) if run else result
            )
        if pin:
            from abi_pin.commands.drift import drift

            result = result.with_problems(world, *result.problems, *drift(os.fspath(pin), world.environment))
        return result

    with _job():
        if with_ and (fix or import_ or run):
            raise InputError("--fix, --import and --run need the installed framework, not --with")
        if run is not None and not run.strip():
            raise InputError("--run takes a line of Python, and this one is empty")
        if yes and not fix:
            raise InputError("--yes answers the question that --fix asks: add --fix")
        environment = described(environments.find(python, progress, to_change=fix), gpu, driver)
        places = _places(
            environment, index_url, extra_index_url, find_links, no_index, skip_index, channel, build=with_
        )
        is_by_hand = environment.platform.is_windows and not with_
        if is_by_hand or not fix:
            world = worlds.installed(environment, with_)
            result, cut_off = examined(world), recovery.unfinished(environment)
            if not (is_by_hand and any(problem.is_curable for problem in result.problems)):
                return result.with_problems(world, cut_off, *result.problems) if cut_off else result
        from abi_pin.commands import by_hand
        from abi_pin.commands.choosing import Choosing
        from abi_pin.commands.repair import repair

        def agrees(proposal: DoctorResult) -> bool:
            return bool(confirm and confirm(proposal)) or yes

        allowance = Allowance.of(max_download)
        choosing = Choosing(
            places, _texts(channel), allowance, no_build, allow_unproven, import_timeout, progress
        )
        if is_by_hand:
            result = by_hand.with_commands(world, result, choosing)
            if fix and (command := by_hand.command_for(result.plan, environment)):
                raise by_hand.refusal(command)
            return result
        return repair(environment, examined, agrees, choosing)


def explain(
    text: str, *, python: _Path | None = None, no_env: bool = False, progress: Progress = silent
) -> ExplainResult:
    """The causes of a traceback or a log. With `no_env`, by the text alone."""
    from abi_pin.explain import explanation

    with _job():
        if not text.strip():
            raise InputError("the text is empty")
        target = None if no_env else Target(described(environments.find(python, progress)))
        result = explanation.explain(text, target, _current_folder())
        if target and target.platform.is_windows and any(cause.reason.is_curable for cause in result.causes):
            problems = doctor(python=target.environment.python, progress=progress).problems
            return result.with_fixes(
                {problem.subject: problem.fix for problem in problems if problem.is_curable}
            )
        return result


def resolve(
    *requirements: _Path,
    python: _Path | None = None,
    install: bool = False,
    no_build: bool = False,
    allow_unproven: bool = False,
    find_links: _Paths = (),
    index_url: str | None = None,
    extra_index_url: _Paths = (),
    no_index: bool = False,
    skip_index: _Paths = (),
    channel: _Paths = (),
    pin: _Path | None = None,
    pre: bool = False,
    requirement: _Paths = (),
    against: str | None = None,
    max_download: str | int | None = None,
    no_import: bool = False,
    no_wrappers: bool = False,
    import_timeout: float = 120,
    gpu: str | Iterable[str] = (),
    driver: str | None = None,
    python_version: str | None = None,
    platform: str | None = None,
    progress: Progress = silent,
) -> ResolveResult:
    """What fits the installed framework, or a whole stack. Without `install`, nothing is changed."""
    from abi_pin.commands import resolve as resolver
    from abi_pin.commands.choosing import Choosing
    from abi_pin.core.commands import Commands
    from abi_pin.transaction import lock, recovery

    with _job():
        found = environments.find(python, progress, to_change=install)
        environment = described(found, gpu, driver, python_version, platform)
        places = _places(
            environment, index_url, extra_index_url, find_links, no_index, skip_index, channel, build=against
        )
        allowance = Allowance.of(max_download, MAX_DOWNLOAD if install else MAX_DOWNLOAD_TO_PLAN)
        choosing = Choosing(
            places, _texts(channel), allowance, no_build, allow_unproven, import_timeout, progress
        )
        pin_file = os.fspath(pin) if pin else None
        options = resolver.Options(choosing, _texts(requirement), install, pin_file, pre, against, no_import)
        if no_wrappers:
            from abi_pin.building.wrappers import SWITCH

            environment.using({**environment.variables, SWITCH: "1"})
        if environment.is_elsewhere and install:
            raise InputError("--install cannot be for another Python or platform: write --pin FILE for it")
        # Before planning, since another install changes the plan.
        with lock.exclusively(environment, progress) if install else nullcontext():
            if problem := recovery.unfinished(environment):
                restore = Commands(environment).abi_pin("restore")
                if install:
                    raise AbiPinError(problem.detail, restore)
                progress(f"Warning: {problem.detail}. Undo it with: {restore}")
            current = environment.reread() if install else environment
            return resolver.resolve(_texts(requirements), current, options)


def guard(
    *names: str,
    python: _Path | None = None,
    out: _Path | None = None,
    remove: bool = False,
    find_links: _Paths = (),
    index_url: str | None = None,
    extra_index_url: _Paths = (),
    no_index: bool = False,
    skip_index: _Paths = (),
    max_download: str | int | None = None,
    progress: Progress = silent,
) -> GuardResult:
    """Constrain the environment's installers, so that they keep its framework and take only what fits it."""
    from abi_pin.commands import guard as guarding

    with _job():
        if remove and (names or out):
            raise InputError("--remove takes the whole guard out, so it goes with no name and no --out")
        environment = environments.find(python, progress, to_change=out is None)
        if remove:
            return guarding.remove(environment, progress)
        places = _places(environment, index_url, extra_index_url, find_links, no_index, skip_index)
        path = None if out is None else os.fspath(out)
        return guarding.guard(environment, names, path, places, Allowance.of(max_download), progress)


def upgrade(
    requirement: str | None = None,
    *,
    python: _Path | None = None,
    yes: bool = False,
    confirm: Callable[[UpgradeResult], bool] | None = None,
    no_build: bool = False,
    allow_unproven: bool = False,
    find_links: _Paths = (),
    index_url: str | None = None,
    extra_index_url: _Paths = (),
    no_index: bool = False,
    skip_index: _Paths = (),
    max_download: str | int | None = None,
    no_import: bool = False,
    import_timeout: float = 120,
    gpu: str | Iterable[str] = (),
    driver: str | None = None,
    progress: Progress = silent,
) -> UpgradeResult:
    """The newest framework that all can follow. It is installed given `yes`, or if `confirm` agrees to it."""
    from abi_pin.apply.verification import ImportTest
    from abi_pin.commands import upgrade as upgrading
    from abi_pin.commands.choosing import Choosing

    def agrees(proposal: UpgradeResult) -> bool:
        return bool(confirm and confirm(proposal)) or yes

    with _job():
        environment = described(environments.find(python, progress, to_change=True), gpu, driver)
        places = _places(environment, index_url, extra_index_url, find_links, no_index, skip_index)
        allowance = Allowance.of(max_download)
        choosing = Choosing(places, (), allowance, no_build, allow_unproven, import_timeout, progress)
        test = ImportTest(import_timeout, progress, no_import)
        return upgrading.upgrade(requirement, environment, agrees, choosing, test)


def __getattr__(name: str) -> Any:
    if name not in _RESULTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"abi_pin.{_RESULTS[name]}"), name)


@contextmanager
def _job() -> Iterator[None]:
    try:
        prepare_process()
        _forget()
        yield
    except AbiPinError:
        raise
    except Exception as error:
        raise as_failure(error) from error


def _forget() -> None:
    """What an earlier call read of the system's libraries and of the database may have changed since."""
    search.loader_cache.cache_clear()
    if recorded_builds := sys.modules.get("abi_pin.examine.judge.recorded_builds"):
        recorded_builds.recorded.cache_clear()


def _places(
    environment: Environment,
    index_url: str | None,
    extra_index_url: _Paths,
    find_links: _Paths,
    no_index: bool,
    skip_index: _Paths,
    channel: _Paths = (),
    build: str | None = None,
) -> Places:
    """Return the places that were given. Each command that is printed for `environment` repeats them."""
    places = Places(index_url, _texts(extra_index_url), _texts(find_links), no_index, _texts(skip_index))
    others = [("--against", build)] if build else [("--channel", name) for name in _texts(channel)]
    environment.places = (*places.options(), *others)
    return places


def _texts(given: _Paths) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    return tuple(os.fspath(path) for path in given)


def _current_folder() -> str | None:
    with suppress(FileNotFoundError):  # It may have been removed.
        return os.getcwd()
    return None
