"""What must hold after an install, whether pip, uv or conda carried it out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from abi_pin.apply.import_test import Importer, importing, modules_in
from abi_pin.apply.trials import Trials
from abi_pin.core import frameworks
from abi_pin.core.commands import Commands
from abi_pin.core.elf import ElfError
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.frameworks.details import identity
from abi_pin.core.problems import Fact, Finding, Kind, Verb
from abi_pin.core.processes import Progress
from abi_pin.examine.judge import INCOMPATIBLE, judge
from abi_pin.examine.judge.linking import needed_by
from abi_pin.formats.opening import installed_package
from abi_pin.model.plan import Change, Plan
from abi_pin.model.skew import Statement
from abi_pin.model.world import World


class FailedRelease(AbiPinError):
    """It was installed, and does not work here. Another release may."""

    def __init__(self, name: str, version: str, reason: Finding, tried: Sequence[str] = ()) -> None:
        """`tried` are all the versions that failed, where no more are to be tried."""
        problem = f"{name} {version} was installed, but {reason.headline}"
        if tried:
            titles = ", ".join(f"{name} {tried_version}" for tried_version in tried)
            problem = f"nothing was installed: {titles} each failed. For the last, {reason.headline}"
        if Fact.IMPORT_TEST in reason.facts:
            problem += ". With --no-import, `resolve` or `upgrade` would keep it"
        super().__init__(problem)
        self.name, self.version, self.reason, self.tried = name, version, reason, tried

    def after(self, tried: Sequence[str]) -> FailedRelease:
        return FailedRelease(self.name, self.version, self.reason, tried)


class FailedTrial(AbiPinError):
    """A statement that has to run after a repair does not."""

    def __init__(self, reason: Finding) -> None:
        super().__init__(reason.headline)
        self.name, self.reason = reason.subject, reason


class ImportTest(NamedTuple):
    timeout: float
    progress: Progress
    is_skipped: bool = False
    named: Collection[str] = ()
    """The packages that the user asked for. They get any release that imports."""
    former_modules: Mapping[str, Sequence[str]] = {}
    """Those of each other package that is replaced. The user's code imports them."""
    known: Sequence[Finding] = ()
    """The failures that were there before. A change that leaves one as it was has done no harm."""
    bystanders: Sequence[tuple[str, Statement]] = ()
    """The packages that imported before one that they require was replaced."""

    def watching(self, world: World, replaced: Collection[str], sparing: Collection[str] = ()) -> ImportTest:
        """No requirement need say that a package uses what only the release that goes has."""
        if self.is_skipped or not replaced:
            return self
        users, importer = world.users_of(replaced), self.importer(world)
        statements = {name: importer.importing(name) for name in sorted({*users, *replaced} - {*sparing})}
        outcomes = zip(statements.items(), importer.outcomes(list(statements.values())), strict=True)
        return self._replace(
            bystanders=[*self.bystanders, *(statement for statement, ran in outcomes if not ran.failure)]
        )

    def knowing(self, world: World, names: Iterable[str]) -> ImportTest:
        importer = self.importer(world)
        failures = () if self.is_skipped else (importer.of_package(name) for name in names)
        return self._replace(known=[*self.known, *filter(None, failures)])

    def replacing(self, world: World, names: set[str]) -> ImportTest:
        modules = {name: modules_in(world.environment, name) for name in names.difference(self.named)}
        return self._replace(former_modules=modules)

    def importer(self, world: World) -> Importer:
        return Importer(world, self.timeout, self.progress)

    def require_working_frameworks(self, world: World) -> None:
        """Where the framework itself does not import, no release of anything that uses it will."""
        if self.is_skipped:
            return
        for abi in world.target.imported_abis:
            failure = self.importer(world).failure(importing([frameworks.get(abi.name).module or abi.name]))
            if failure and failure.is_error:
                problem = (
                    f"nothing was installed, since {abi.title} itself does not import: {failure.headline}"
                )
                raise AbiPinError(problem, Commands(world.environment).abi_pin("doctor"))


def framework_builds(world: World, sparing: Sequence[Change] = ()) -> list[dict[str, object]]:
    """Return the identity of each that can be read, and that none of these changes is about."""
    found = []
    for framework in frameworks.every():
        if not any(
            framework.is_named(change.name) or not (change.member or change.by_conda) for change in sparing
        ):
            with suppress(ElfError):
                found += [
                    identity(abi) for abi in world.target.abis(framework.name) if abi.origin != "system"
                ]
    return found


def require_untouched(before: list[dict[str, object]], world: World) -> None:
    after = framework_builds(world)
    if changed := [build["name"] for build in before if build not in after]:
        raise ExternalError(f"a package that was installed overwrote files of {changed[0]}")


def verify(done: Plan, world: World, test: ImportTest, trials: Trials) -> list[Finding]:
    """Link-check what has arrived, and import what was asked for. Return warnings, or raise.

    A framework that was there is not ours to test, and an abi-pin package has run its own tests.
    """
    own = {change.name for change in done.changes if change.variants}
    tested = [change for change in done.changes if change.member and change.name not in own]
    asked = [change for change in tested if change.is_asked]
    arrived = [change for change in tested if not change.is_asked and change.verb is not Verb.KEEP]
    for change in arrived:
        _link_check(change, world)
    importer, warnings = test.importer(world), []
    for statement, trial in trials.open.items():
        failure = importer.failure(statement) if trial.only is None else None
        if failure and (failure.is_error or statement.folder):
            raise FailedTrial(failure)
    for change in asked:
        linked = _link_check(change, world)
        if test.is_skipped or change.name in trials.names:
            continue
        _require_former_modules(change, test.former_modules.get(change.name, ()), importer)
        failure = importer.of_package(_installed_name(change), linked)
        if failure is None:
            continue
        if any(failure.headline == known.headline for known in test.known):
            failure = Finding.warning(failure.kind, f"{failure.headline}. It failed so before, too")
        elif failure.is_error:
            _blame_dependency(failure, arrived, importer)
            raise FailedRelease(change.name, change.version or "", failure)
        warnings.append(failure.about(change.name))
    _import_bystanders(test, world, importer)
    return warnings


def _require_former_modules(change: Change, former: Sequence[str], importer: Importer) -> None:
    """Raise if the release goes by another name in Python, and nothing answers to the old one."""
    if not former or set(former) & set(modules_in(importer.world.environment, _installed_name(change))):
        return
    failure = importer.failure(importing(former))
    if failure and failure.is_error:
        detail = f"it has no module {former[0]}, which {change.name} {change.replaces} has"
        reason = Finding.error(Kind.DEPENDENCY_SKEW, detail, facts=Fact.IMPORT_TEST)
        raise FailedRelease(change.name, change.version or "", reason)


def _import_bystanders(test: ImportTest, world: World, importer: Importer) -> None:
    staying = [(name, statement) for name, statement in test.bystanders if name in world.members]
    outcomes = importer.outcomes([statement for _, statement in staying])
    for (name, _), (failure, _) in zip(staying, outcomes, strict=True):
        if failure and failure.is_error:
            raise FailedTrial(failure.about(name))


def _blame_dependency(failure: Finding, arrived: Sequence[Change], importer: Importer) -> None:
    """Raise for one that is in the traceback, and that fails by itself too."""
    for change in arrived:
        modules = modules_in(importer.world.environment, _installed_name(change))
        own = importer.failure(
            importing([module for module in modules if module.partition(".")[0] in failure.modules])
        )
        if own and own.is_error:
            raise FailedRelease(change.name, change.version or "", own)


def _link_check(change: Change, world: World) -> tuple[str, ...]:
    """Return the frameworks that it links. A mere dependency is held to it only if there are any."""
    if frameworks.of_distribution(change.name):
        return ()
    with installed_package(world.environment, _installed_name(change)) as package:
        if not (
            change.is_asked or any(frameworks.of_libraries(needed_by(binary)) for binary in package.binaries)
        ):
            return ()
        verdict = judge(package, world)
    if verdict.verdict == INCOMPATIBLE and (change.is_asked or verdict.frameworks):
        reason = Finding.error(verdict.kind, f"it would not load: {verdict.summary}")
        raise FailedRelease(change.name, change.version or "", reason)
    return verdict.frameworks


def _installed_name(change: Change) -> str:
    return change.member.conda.name if change.member and change.member.conda else change.name


def require_no_new(problems: Iterable[Finding], known: Iterable[Finding]) -> None:
    """Raise for a problem of a kind that its package did not have before."""
    before = {(problem.subject, problem.kind) for problem in known}
    for problem in problems:
        if (problem.subject, problem.kind) not in before:
            harm = f"the plan would have broken {problem.subject}: {problem.headline}"
            raise AbiPinError(f"nothing was changed, since {harm}")
