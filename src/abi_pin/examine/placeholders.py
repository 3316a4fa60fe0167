"""A release that only reserves a name: it is empty, or its import tells the user to look elsewhere."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from abi_pin.binaries.package import Package
from abi_pin.binaries.python_code import PythonCode
from abi_pin.core.environment import Environment
from abi_pin.core.problems import Finding, Kind
from abi_pin.formats.package_kinds import is_numbered_as_placeholder
from abi_pin.model.member import Member
from abi_pin.model.world import World

if TYPE_CHECKING:
    from abi_pin.indexes.index import Index, IndexFile
    from abi_pin.transaction.footprint import Footprint

_TOKEN_CODE = 256
"""Bytes. A release that only reserves a name may still have an `__init__.py` with its version."""
_EMPTY = "holds nothing and requires nothing"
_ELSEWHERE = "The real one may be on another index"


def only_raises(package: Package, environment: Environment) -> bool:
    if package.binaries or package.requires or not is_numbered_as_placeholder(package.version or ""):
        return False
    return PythonCode.of(package, environment).only_raises


def of_locked(member: Member) -> Finding | None:
    """Return an error for the placeholder that an installer falls back on where no real release fits."""
    if not (member.locked and member.file and member.may_be_placeholder):
        return None
    from abi_pin.examine.reading import Wheels
    from abi_pin.indexes import answers, downloads
    from abi_pin.transaction.footprint import Footprint, Scheme

    wheels, file = member.reader, member.file
    if not isinstance(wheels, Wheels):
        return None

    def is_empty() -> bool:
        with wheels.index.open(wheels.located(member)) as stream:
            return _is_token(Footprint.of(file.filename, Scheme.of(wheels.environment), stream))

    if not wheels.fact_of(member, is_empty):
        return None
    index = wheels.index_for(member.locked)
    question = (file.filename, answers.circumstances(index, [member.name], wheels.environment.platform))
    is_compiled = wheels.remembered(question, lambda: _is_compiled_later(file, index), bool, downloads.DAY)
    return _no_stand_in(member.title) if is_compiled else None


def of_planned(
    member: Member, wheel: Footprint, world: World, index: Index, *, heir_of: Member | None
) -> Iterator[Finding]:
    """Yield an error if an empty release would replace code, or a later one is compiled.

    So too if it is the `heir_of` a pure release that requires it, and whose project was compiled before.
    """
    if member.requires or not _is_token(wheel):
        return
    detail = f"{wheel.title} {_EMPTY}"
    if member.file and member.is_pure and _is_compiled_later(member.file, index):
        yield _no_stand_in(wheel.title)
    elif not wheel.size and _has_code(member.name, world.environment):
        yield Finding.error(Kind.NOT_BUILT, f"{detail}, and would replace code")
    elif not wheel.files and heir_of:
        lost = f"so {heir_of.title} would lack its compiled code"
        yield Finding.error(Kind.NOT_BUILT, f"{detail}, {lost}. {_ELSEWHERE}")
    elif not wheel.files:
        # A project that publishes on its own index often reserves its name on the public one.
        yield Finding.warning(Kind.NOT_BUILT, f"{detail}. {_ELSEWHERE}")


def _is_token(wheel: Footprint) -> bool:
    return not wheel.commands and wheel.size <= _TOKEN_CODE


def _is_compiled_later(file: IndexFile, index: Index) -> bool:
    """A release that the user's settings forbid counts too, since they make this one no less empty."""
    return any(other.is_compiled and other.version > file.version for other in index.files(file.name))


def _has_code(name: str, environment: Environment) -> bool:
    from abi_pin.transaction.footprint import owned_by

    installed = environment.distributions.get(name)
    if installed is None:
        return False
    code = (path for path in owned_by(installed) if path.endswith((".py", ".so", ".pyd")))
    return any(os.path.isfile(path) and os.path.getsize(path) for path in code)


def _no_stand_in(title: str) -> Finding:
    return Finding.error(Kind.NOT_BUILT, f"{title} {_EMPTY}, so it is no stand-in for the compiled releases")
