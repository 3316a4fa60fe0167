"""Importing each native package, for the faults that its files cannot show."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from abi_pin.apply.import_test import Importer
from abi_pin.commands.doctor_result import DoctorResult
from abi_pin.core import frameworks
from abi_pin.core.problems import Fact, Finding, Severity
from abi_pin.examine import remedies, requirements
from abi_pin.examine.installed import framework_import
from abi_pin.examine.judge.case import replacing
from abi_pin.formats.opening import installed_package
from abi_pin.formats.requirements import required_name
from abi_pin.model.world import World

_MOST_AT_ONCE = 4


def with_imports(result: DoctorResult, world: World, importer: Importer) -> DoctorResult:
    """`result`, and each package that it had no objection to and that does not import."""
    broken = {each.subject: each.modules for each in result.problems}
    linked: dict[str, Sequence[str]] = {
        abi.distribution: () for abi in world.target.every_abi if frameworks.get(abi.name).module
    }
    linked |= {each.name: each.frameworks for each in result.examined}
    linked |= dict.fromkeys(result.projects, ())
    names = [name for name in linked if name not in broken]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE)) as threads:
        outcomes = threads.map(lambda name: importer.of_package(name, linked[name]), names)
        failures = {name: failure for name, failure in zip(names, outcomes, strict=True) if failure}
    failing = {
        name: {each.partition(".")[0] for each in importer.modules(name)} for name in (*broken, *failures)
    }
    found = [
        _with_remedy(name, failure, world).about(name, failing[name])
        for name, failure in failures.items()
        if not _is_anothers_fault(name, failures, failing)
    ]
    problems = (*result.problems, *(each for each in found if each.is_error))
    warnings = (*result.warnings, *(each for each in found if not each.is_error))
    return result._replace(warnings=warnings).with_problems(world, *problems)


def _is_anothers_fault(name: str, failures: Mapping[str, Finding], failing: Mapping[str, set[str]]) -> bool:
    """Its traceback goes through a package that fails without it."""
    for other, modules in failing.items():
        is_reached = other != name and not modules.isdisjoint(failures[name].modules)
        if is_reached and (other not in failures or failing[name].isdisjoint(failures[other].modules)):
            return True
    return False


def _with_remedy(name: str, failure: Finding, world: World) -> Finding:
    """A package may be installed for a part of it that does without what its import lacks."""
    with installed_package(world.environment, name) as package:
        absent = [
            line for line in requirements.unmet(package, world) if required_name(line) not in world.members
        ]
        if any(abi.distribution == name for abi in world.target.every_abi):
            remedy = framework_import.restoring(package, world)
        else:
            remedy = remedies.replace(*absent) or replacing(package, world)
    if absent:
        return failure._replace(severity=Severity.ERROR, remedy=remedy)
    if not failure.is_error or Fact.UNDECLARED in failure.facts:
        return failure.weighing(Severity.WARNING)
    return failure._replace(remedy=remedy, facts=Fact.SMOKE_TEST)
