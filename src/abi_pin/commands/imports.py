"""Importing the installed packages, or running the user's line, for the faults that files cannot show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from abi_pin.apply.import_test import Importer, importing, modules_in
from abi_pin.commands.doctor_result import DoctorResult
from abi_pin.core import frameworks
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Fact, Finding, Severity
from abi_pin.examine import remedies
from abi_pin.examine.installed import framework_import
from abi_pin.examine.judge.case import replacing
from abi_pin.formats.opening import installed_package
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.requirements import applicable, required_name
from abi_pin.model.skew import Skew, Statement
from abi_pin.model.world import World
from abi_pin.spell.speller import Speller

_OF_A_PART = ("ImportError", "ModuleNotFoundError", "OSError", "FileNotFoundError", "PermissionError")
"""What pure Python raises by itself, where it lacks an optional package, a file or a program."""


def with_imports(result: DoctorResult, importer: Importer) -> DoctorResult:
    """Return it with each package that it had no objection to and that does not import."""
    world = importer.world
    native = _native_packages(result, world)
    statements = _statements(result, native, importer)
    outcomes = dict(zip(statements, importer.outcomes(list(statements.values())), strict=True))
    failures = {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure}
    loaded = [outcome.mapped for outcome in outcomes.values() if not outcome.failure]
    result = _without_false_alarms(result, loaded)
    faults = _new_faults(failures, {problem.subject for problem in result.problems}, importer)
    findings = [_weighed(fault, world, is_native=fault.subject in native) for fault in faults]
    warnings = (*result.warnings, *(finding for finding in findings if not finding.is_error))
    result = result._replace(warnings=warnings, imported=len(loaded))
    return result.with_problems(
        world, *result.problems, *(finding for finding in findings if finding.is_error)
    )


def _native_packages(result: DoctorResult, world: World) -> dict[str, Sequence[str]]:
    """Return each package that has binaries, with the frameworks that it links."""
    native: dict[str, Sequence[str]] = {
        abi.distribution: () for abi in world.target.every_abi if frameworks.get(abi.name).module
    }
    native |= {verdict.name: verdict.frameworks for verdict in result.examined}
    return native | dict.fromkeys(result.projects, ())


def _statements(
    result: DoctorResult, native: Mapping[str, Sequence[str]], importer: Importer
) -> dict[str, Statement]:
    """A package with a known problem is left out, unless its import may find a library that we did not."""
    broken = {problem.subject for problem in result.problems}
    for verdict in result.examined:
        if any(binary.missing_libraries for binary in verdict.binaries):
            broken.discard(verdict.name)
    statements = {}
    for name in (*native, *_pure_packages(importer.world)):
        if name not in broken and (statement := importer.importing(name, native.get(name, ()))).code:
            statements[name] = statement
    return statements


def _new_faults(failures: Mapping[str, Finding], broken: set[str], importer: Importer) -> list[Finding]:
    """Return one failure for each fault, about its culprit. Those that go through `broken` are known."""
    environment = importer.world.environment
    known = {module.partition(".")[0] for name in broken for module in modules_in(environment, name)}
    faults: dict[object, Finding] = {}
    for name, failure in failures.items():
        if name in broken or not known.isdisjoint(failure.modules):
            continue
        skew: Skew = failure.skew
        culprit = skew.importer.name or name
        if culprit == name and not skew.provider.name and _is_a_part(name, importer):
            continue
        key: object = skew.key if skew.importer.name else name
        if not failure.is_error:
            key = failure.detail.partition(": ")[2]
        # Many imports may go through one fault. The culprit's own shows it best.
        if key not in faults or name == culprit:
            faults[key] = failure.about(culprit)
    return list(faults.values())


def with_statement(result: DoctorResult, code: str, folder: str, importer: Importer) -> DoctorResult:
    """The user's line has to run, so whatever stops it is a problem."""
    world, result = importer.world, result._replace(ran=code)
    failure = importer.failure(Statement(code, "the statement", folder))
    if failure is None:
        return result
    skew: Skew = failure.skew
    if skew.error in ("SyntaxError", "IndentationError") and not failure.modules:
        raise InputError(f"--run takes a line of Python, and {failure.headline}")
    problem = failure.weighing(Severity.ERROR).about(skew.importer.name or skew.provider.name or "--run")
    if problem.subject != "--run":
        problem = _to_be_tried(problem, world, "--run", code)
    return result.with_problems(world, *result.problems, problem)


def _without_false_alarms(result: DoctorResult, loaded: Sequence[frozenset[str]]) -> DoctorResult:
    """A library is not absent if an import that went well has loaded the binary which needs it."""
    endings = {path.rpartition("-packages/")[2] for paths in loaded for path in paths}
    cleared = set()
    for verdict in result.examined:
        failing = [row for row in verdict.binaries if row.counts and not row.loads]
        if failing and all(row.missing_libraries and row.path in endings for row in failing):
            cleared.add(verdict.name)
    left = (problem for problem in result.problems if not (problem.subject in cleared and problem.lacking))
    return result._replace(problems=tuple(left))


def _is_a_part(name: str, importer: Importer) -> bool:
    """Whether it imports after the package that it is named for and required by. It may insist on that."""
    environment, members = importer.world.environment, importer.world.members.values()
    users = [
        member.name
        for member in members
        if member.name != name and name in map(required_name, member.requires)
    ]
    own = modules_in(environment, name)
    firsts = filter(None, (modules_in(environment, user) for user in users if name.startswith(user)))
    return any(not importer.failure(importing(own, first)) for first in firsts)


def _pure_packages(world: World) -> Iterator[str]:
    """Yield those that nothing else requires, and those that require a framework under any extra."""
    members = world.members.values()
    required = {
        name
        for member in members
        for requirement in applicable(member.requires, world.platform)
        if (name := required_name(requirement.name)) != member.name
    }
    for member in (member for member in members if not is_nvidias(member.name)):
        if member.name not in required or any(
            map(frameworks.never_installed, map(required_name, member.requires))
        ):
            yield member.name


def _weighed(failure: Finding, world: World, *, is_native: bool) -> Finding:
    """A package may be installed for a part of it that does without what its import lacks."""
    skew: Skew = failure.skew
    is_framework = any(abi.distribution == failure.subject for abi in world.target.every_abi)
    # What its author took for granted is under no extra.
    stated = map(
        required_name, world.members[failure.subject].requires if failure.subject in world.members else ()
    )
    if (
        skew.provider.version
        or (skew.provider.name and skew.provider.name not in stated)
        or (skew.unmet and not is_framework)
    ):
        return _to_be_tried(failure, world, "--import")
    is_optional = Fact.UNDECLARED in failure.facts or (skew.error in _OF_A_PART and not is_native)
    if not failure.is_error or (is_optional and not skew.unmet):
        return failure.weighing(Severity.WARNING)
    with installed_package(world.environment, failure.subject) as package:
        remedy = framework_import.restoring(package, world) if is_framework else replacing(package, world)
    return failure._replace(remedy=remedy, facts=Fact.SMOKE_TEST, skew=None)


def _to_be_tried(problem: Finding, world: World, *options: str) -> Finding:
    """Which release cures it takes the index and a trial to tell, so the remedy is only an outline."""
    skew: Skew = problem.skew
    movable = (
        party.name for party in (skew.importer, skew.provider) if not frameworks.never_installed(party.name)
    )
    remedy = remedies.replace(*(skew.unmet or list(filter(None, movable))[:1]))
    return problem._replace(remedy=remedy, fix=Speller(world.target).abi_pin("doctor", *options, "--fix"))
