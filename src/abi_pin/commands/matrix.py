"""The verdicts on some packages against every recorded build."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import Platform
from abi_pin.database.record import Record
from abi_pin.examine import worlds
from abi_pin.examine.judge import INCOMPATIBLE, UNPROVEN, Verdict, claims, judge
from abi_pin.examine.judge.linking import frameworks_of
from abi_pin.formats.opening import Package, open_target


class Row(NamedTuple):
    build: Record
    verdicts: list[Verdict | None]
    """One for each target. None where the target has nothing to do with this framework."""

    @property
    def standing(self) -> list[int]:
        """It sorts first the builds with the fewest targets that are incompatible, and then unproven."""
        found = [verdict.verdict for verdict in self.verdicts if verdict]
        return [found.count(INCOMPATIBLE), found.count(UNPROVEN)]


class Matrix(NamedTuple):
    targets: list[str]
    """Their titles."""
    rows: list[Row]
    python: str
    machine: Platform

    def column(self, number: int) -> list[tuple[Record, Verdict]]:
        return [(row.build, verdict) for row in self.rows if (verdict := row.verdicts[number])]


def tabulate(targets: Sequence[str], records: Sequence[Record], environment: Environment) -> Matrix:
    """`environment` supplies the Python and the system's libraries. Its own framework plays no part."""
    with ExitStack() as stack:
        packages = [stack.enter_context(open_target(target, environment)) for target in targets]
        concerns = [_frameworks_of(package, environment) for package in packages]
        here, rows = worlds.installed(environment), []
        for record in sorted(records, key=lambda build: (build.name, build.origin != "pip", *_age(build))):
            asked = [not names or record.name in names for names in concerns]
            if any(asked):
                world = worlds.with_build(here, worlds.member_of(record))
                verdicts = [
                    judge(package, world, quick=True) if is_asked else None
                    for package, is_asked in zip(packages, asked, strict=True)
                ]
                rows.append(Row(record, verdicts))
    rows.sort(key=lambda row: row.standing)
    titles = [package.title for package in packages]
    titles = [
        given if titles.count(title) > 1 else title for given, title in zip(targets, titles, strict=True)
    ]
    return Matrix(titles, rows, environment.platform.python, environment.platform)


def _age(record: Record) -> list[int]:
    return [-number for number in numbers(record.version)]


def _frameworks_of(package: Package, environment: Environment) -> set[str]:
    """Those that it links, else those that it requires."""
    known = [framework for framework in frameworks.every() if framework.is_recordable]
    linked: set[Framework] = set()
    for binary in package.binaries:
        if not binary.vendored:
            with suppress(ElfError):  # The verdict will say what is wrong with it.
                linked.update(frameworks_of(binary))
    found = [framework for framework in known if framework in linked]
    found = found or [framework for framework in known if claims.pin_of(package, framework, environment)]
    return {framework.name for framework in found}
