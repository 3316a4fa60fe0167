"""Some changes to a world, and what they leave undone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from abi_pin.core.problems import Finding, Verb
from abi_pin.model.member import Member

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from abi_pin.indexes.conda_files import CondaFile
    from abi_pin.indexes.listing import IndexFile
    from abi_pin.model.variants import Variants


class Demand(NamedTuple):
    requirement: Requirement
    by: Member | None
    """None for the user."""

    def __str__(self) -> str:
        text = f"{self.requirement.name}{self.requirement.specifier}"
        return f"{self.by.title} requires {text}" if self.by else f"{text} is required"


class Change(NamedTuple):
    verb: Verb
    name: str
    version: str | None = None
    """The release that it has afterwards, as far as that is known."""
    member: Member | None = None
    reason: str = ""
    replaces: str | None = None
    """The version that goes."""
    cause: Demand | None = None
    """The requirement that this version does not meet."""
    label: str | None = None
    """The build of a framework that it is for."""
    variants: Variants | None = None
    """For a package that abi-pin built."""
    wanted: str = ""
    """The path to delete, or conda's spec."""
    by_conda: bool = False
    conda: CondaFile | None = None
    """What conda is to link. Only a Python package has a `member` too."""
    address: str = ""
    """That of a pure twin. Given only its version, an installer would take the compiled wheel."""
    is_asked: bool = False
    moves_along: bool = False
    """It changes only since it would else stop another change."""
    is_first: bool = False
    """The rest can be decided for certain only once this has been done."""
    is_delicate: bool = False
    """An installer could take another release that does not fit, so a command must name this one."""


class Why(Enum):
    NOTHING_FITS = auto()
    CONFLICT = auto()
    FRAMEWORK_IS_HELD = auto()
    FRAMEWORK_IS_ABSENT = auto()
    FRAMEWORK_MISFITS = auto()
    """It does not fit the GPU or the driver."""
    OTHER = auto()


class Unmet(NamedTuple):
    name: str
    why: Why
    reason: str
    related: tuple[str, ...] = ()
    """The packages in a conflict, or the requirements on a framework that is absent."""
    would_work_with: tuple[str, ...] = ()
    """The framework versions that some release fits, such as `torch 2.3`."""
    variants: Variants | None = None
    fix: str | None = None
    """That of the error which stopped it."""


class Plan(NamedTuple):
    changes: Sequence[Change] = ()
    unmet: Sequence[Unmet] = ()
    rejected: Mapping[str, Sequence[Finding]] = {}
    """By package. The `subject` of each is a candidate."""
    remarks: Sequence[Finding] = ()
    """Warnings and assumptions. The `subject` of each is a package."""

    @property
    def moves(self) -> list[Change]:
        """The changes that do something."""
        return [change for change in self.changes if change.verb is not Verb.KEEP]

    @property
    def removed(self) -> set[str]:
        """The distributions that pip or uv is to remove."""
        return {change.name for change in self.changes if change.verb is Verb.REMOVE and not change.by_conda}

    @property
    def new_frameworks(self) -> list[Member]:
        members = (change.member for change in self.moves if change.member)
        return [member for member in members if member.is_planned and member.stands_in_for]

    @property
    def files(self) -> list[IndexFile]:
        """Each wheel and sdist that it takes from some place."""
        files = []
        for change in self.moves:
            if change.variants:
                files += change.variants.files
            elif change.member and change.member.file:
                files.append(change.member.file)
        return files

    def then(self, later: Plan) -> Plan:
        """Return both as one. What this one installs is not also listed as kept."""
        done = {change.name for change in self.moves}
        rest = [change for change in later.changes if change.verb is not Verb.KEEP or change.name not in done]
        rejected = dict(later.rejected)
        for name, findings in self.rejected.items():
            rejected[name] = list(dict.fromkeys((*findings, *rejected.get(name, ()))))
        remarks = list(dict.fromkeys((*self.remarks, *later.remarks)))
        return Plan([*self.changes, *rest], [*self.unmet, *later.unmet], rejected, remarks)
