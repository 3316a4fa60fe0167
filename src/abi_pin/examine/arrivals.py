"""What is wrong with the wheels that a plan brings in, beyond their verdicts."""

from __future__ import annotations

from collections.abc import Iterator

from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge.kernels import Kernels
from abi_pin.formats.package_kinds import cuda_majors
from abi_pin.model.plan import Plan
from abi_pin.model.world import World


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
