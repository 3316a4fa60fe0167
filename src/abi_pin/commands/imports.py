"""Importing the installed packages, or running the user's line, for the faults that files cannot show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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
    world, broken = importer.world, {each.subject for each in result.problems}
    native: dict[str, Sequence[str]] = {
        abi.distribution: () for abi in world.target.every_abi if frameworks.get(abi.name).module
    }
    native |= {each.name: each.frameworks for each in result.examined} | dict.fromkeys(result.projects, ())
    unfound = {each.name for each in result.examined if any(row.missing_libraries for row in each.binaries)}
    statements = {
        name: statement
        for name in (*native, *_pure_packages(world))
        if (name not in broken or name in unfound)
        and (statement := importer.importing(name, native.get(name, ()))).code
    }
    outcomes = dict(zip(statements, importer.outcomes(list(statements.values())), strict=True))
    result = _without_false_alarms(result, [each.mapped for each in outcomes.values() if not each.failure])
    broken = {each.subject for each in result.problems}
    known = {module.partition(".")[0] for name in broken for module in modules_in(world.environment, name)}
    found: dict[object, Finding] = {}
    for name, (failure, _) in outcomes.items():
        if failure is None or name in broken or not known.isdisjoint(failure.modules):
            continue
        skew: Skew = failure.skew
        culprit = skew.importer.name or name
        if culprit == name and not skew.provider.name and _is_a_part(name, importer):
            continue
        # Many imports may go through one fault. The culprit's own shows it best.
        key = (
            (skew.key if skew.importer.name else name)
            if failure.is_error
            else failure.detail.partition(": ")[2]
        )
        if key not in found or name == culprit:
            found[key] = _weighed(failure.about(culprit), world, is_native=culprit in native)
    problems = [each for each in found.values() if each.is_error]
    warnings = (*result.warnings, *(each for each in found.values() if not each.is_error))
    result = result._replace(warnings=warnings, imported=sum(not each.failure for each in outcomes.values()))
    return result.with_problems(world, *result.problems, *problems)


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
    left = (each for each in result.problems if not (each.subject in cleared and each.lacking))
    return result._replace(problems=tuple(left))


def _is_a_part(name: str, importer: Importer) -> bool:
    """Whether it imports after the package that it is named for and required by. It may insist on that."""
    environment, members = importer.world.environment, importer.world.members.values()
    users = [each.name for each in members if each.name != name and name in map(required_name, each.requires)]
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
        each.name for each in (skew.importer, skew.provider) if not frameworks.never_installed(each.name)
    )
    remedy = remedies.replace(*(skew.unmet or list(filter(None, movable))[:1]))
    return problem._replace(remedy=remedy, fix=Speller(world.target).abi_pin("doctor", *options, "--fix"))
