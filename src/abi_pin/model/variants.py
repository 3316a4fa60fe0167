"""What a plan decides for a package that abi-pin built: one variant for each component."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from abi_pin.core.environment import normalize

if TYPE_CHECKING:
    from abi_pin.core.frameworks import ABI
    from abi_pin.core.problems import Finding
    from abi_pin.core.variants.manifest import Variant
    from abi_pin.core.variants.project import Component, Project
    from abi_pin.indexes.index import Index, IndexFile
    from abi_pin.model.goal import Request

Action = Literal["keep", "pick", "build", "none"]
ACTIONS: tuple[Action, ...] = ("keep", "pick", "build", "none")
"""From the least that has to happen to the most."""


class Base(NamedTuple):
    """One copy of the package: installed, in a wheel, or in a source folder."""

    project: Project
    version: str
    """The project's, or that of a post release which has added lines to it."""
    requires: Sequence[str]
    places: Index
    """Where its wheels are looked for."""
    info: str = ""
    """Its `.dist-info`, installed or unpacked. Empty if it is yet to be packed from the source folder."""
    file: IndexFile | None = None
    """Its release's full wheel, unless it is installed."""
    slim: IndexFile | None = None
    """The wheel with one variant that stands in for `file`."""

    @property
    def is_source(self) -> bool:
        return not self.info

    @property
    def installed(self) -> bool:
        return bool(self.info) and self.file is None

    @property
    def site(self) -> str:
        return os.path.dirname(self.info)

    @property
    def carriers(self) -> dict[str, str]:
        """By extra, the other project in which abi-pin 0.2.0 published its variants."""
        names = {extra: normalize(f"{self.project.name}-{extra}") for extra in self.project.extras}
        pins = {line.partition(";")[0].replace(" ", "") for line in self.requires}
        ours = (f"=={self.project.version}.*", f">={self.project.version}")
        return {extra: name for extra, name in names.items() if any(name + pin in pins for pin in ours)}


class Offer(NamedTuple):
    variant: Variant
    """Its folder is empty if only the release's full wheel has it."""
    distribution: str
    file: IndexFile | None = None
    """A further wheel to install for it."""


class Decision(NamedTuple):
    component: Component
    abi: ABI | None
    action: Action
    label: str | None
    reason: str
    rejected: Sequence[Finding] = ()
    offer: Offer | None = None
    framework: Sequence[str] = ()
    """The requirements to install first, where an extra names a framework that is not there."""


class Variants(NamedTuple):
    request: Request
    base: Base
    decisions: Sequence[Decision]
    action: Action
    reason: str
    label: str | None = None
    filename: str | None = None
    rejected: Sequence[Finding] = ()
    served: tuple[str, ...] = ()
    """Where none fits, the frameworks that it has variants for, such as `torch 2.7`."""
    extras: tuple[str, ...] = ()
    """Where none of its frameworks is there, the extras that would bring one."""

    @property
    def files(self) -> list[IndexFile]:
        further = (decision.offer.file for decision in self.decisions if decision.offer)
        return [file for file in (self.base.file, *further) if file]
