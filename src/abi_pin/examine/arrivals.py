"""What is wrong with the wheels that a plan brings in, beyond their verdicts."""

from __future__ import annotations

import os
from collections.abc import Iterator

from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge.kernels import Kernels
from abi_pin.formats.package_kinds import cuda_majors
from abi_pin.model.member import Member
from abi_pin.model.plan import Plan
from abi_pin.model.world import World
from abi_pin.transaction.footprint import Footprint, owned_by

_TOKEN_CODE = 256
"""Bytes. A release that only reserves a name may still have an `__init__.py` with its version."""


def is_token(wheel: Footprint) -> bool:
    return not wheel.commands and sum(content.size for content in wheel.files.values()) <= _TOKEN_CODE


def no_stand_in(title: str) -> Finding:
    detail = f"{title} holds nothing and requires nothing, so it is no stand-in for the compiled releases"
    return Finding.error(Kind.NOT_BUILT, detail)


def emptiness(
    member: Member, wheel: Footprint, world: World, *, is_compiled: bool, heir_of: Member | None
) -> Iterator[Finding]:
    """Yield an error if an empty release would replace code, or its project `is_compiled`.

    So too if it is the `heir_of` a pure release that requires it, and whose project was compiled before.
    """
    if member.requires or not is_token(wheel):
        return
    size = sum(content.size for content in wheel.files.values())
    installed = world.environment.distributions.get(member.name)
    code = (
        path for path in (owned_by(installed) if installed else ()) if path.endswith((".py", ".so", ".pyd"))
    )
    detail = f"{wheel.title} holds nothing and requires nothing"
    if is_compiled and member.is_pure:
        yield no_stand_in(wheel.title)
    elif not size and any(os.path.isfile(path) and os.path.getsize(path) for path in code):
        yield Finding.error(Kind.NOT_BUILT, f"{detail}, and would replace code")
    elif not wheel.files and heir_of:
        lost = f"so {heir_of.title} would lack its compiled code. The real one may be on another index"
        yield Finding.error(Kind.NOT_BUILT, f"{detail}, {lost}")
    elif not wheel.files:
        # A project that publishes on its own index often reserves its name on the public one.
        yield Finding.warning(Kind.NOT_BUILT, f"{detail}. The real one may be on another index")


def cautions(plan: Plan, world: World) -> Iterator[Finding]:
    wheels = [change for change in plan.moves if not change.by_conda]
    # NVIDIA's wheels are not judged, but their names tell which CUDA they are for.
    by_major = {
        major: wheel.name for wheel in wheels for major in cuda_majors([f"{wheel.name}=={wheel.version}"])
    }
    for major, name in by_major.items():
        for objection in Kernels({}, (major,)).objections(name, world.platform):
            yield Finding.warning(objection.kind, objection.detail).about(name)
    for change in wheels:
        if (old := world.environment.distributions.get(change.name)) and old.installer == "conda":
            detail = (
                f"A wheel takes the place of conda's {old.name} {old.version}, which conda will still list"
            )
            yield Finding.warning(Kind.DEPENDENCY_SKEW, detail).about(change.name)
