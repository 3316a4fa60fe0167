"""Whether a package fits an environment, and why: the link check, weighed with the evidence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from abi_pin.examine.judge.verdict import COMPATIBLE, INCOMPATIBLE, UNPROVEN, BinaryVerdict, Verdict

if TYPE_CHECKING:
    from abi_pin.binaries.package import Package
    from abi_pin.model.world import World

__all__ = ["COMPATIBLE", "INCOMPATIBLE", "UNPROVEN", "BinaryVerdict", "Verdict", "judge"]


def judge(
    package: Package, world: World, companions: Sequence[Package] = (), *, quick: bool = False
) -> Verdict:
    """Would `package` load in `world`, and was it built for it?

    `companions` would be installed with it. `quick` gives the same verdict, and does not look for the
    exports that are near the missing ones. A damaged archive raises `InputError`.
    """
    # Many runs judge no package, and this import would be a third of `probe`'s time.
    from abi_pin.examine.judge.judgement import verdict_of

    return verdict_of(package, world, companions, quick=quick)
