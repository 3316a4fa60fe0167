"""One release of one package, wherever it is."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, Protocol

from abi_pin.core import frameworks
from abi_pin.core.platform import WINDOWS
from abi_pin.formats.package_kinds import is_numbered_as_placeholder

if TYPE_CHECKING:
    from abi_pin.binaries.package import Package
    from abi_pin.core.frameworks import Framework
    from abi_pin.database.record import Record
    from abi_pin.formats.locks.locked import Locked
    from abi_pin.indexes.conda_files import CondaFile
    from abi_pin.indexes.listing import IndexFile

_LARGEST_PLACEHOLDER = 1 << 20


class State(Enum):
    INSTALLED = auto()
    LOCKED = auto()
    """A lock file or a list of requirements would install it."""
    RECORDED = auto()
    """A build of a framework that `--against` or `--with` names."""
    PLANNED = auto()


class Reader(Protocol):
    """Reads a member's files when they are first asked for, since that may take a download."""

    def requires(self, member: Member) -> tuple[str, ...]:
        """Return its `Requires-Dist` lines."""

    def outline(self, member: Member) -> Package | None:
        """Return at least the names of its binaries. None if it has no wheel to read."""

    def needs(self, member: Member) -> Package | None:
        """Return all that the judge reads of it."""


class Declared(NamedTuple):
    """The reader of a member of which only the requirements are known."""

    lines: tuple[str, ...] = ()

    def requires(self, member: Member) -> tuple[str, ...]:
        return self.lines

    def outline(self, member: Member) -> None:
        return None

    def needs(self, member: Member) -> None:
        return None


class Member(NamedTuple):
    name: str
    """Normalised."""
    version: str
    """Empty where only a build would tell."""
    state: State
    reader: Reader = Declared()
    file: IndexFile | None = None
    """Its wheel or sdist."""
    record: Record | None = None
    """For a framework that is not installed, what stands in for its files."""
    conda: CondaFile | None = None
    source: str | None = None
    """The folder or the repository that it is to be built from."""
    locked: Locked | None = None
    """What its lock file says of it."""
    extras: frozenset[str] = frozenset()
    """Those that are known to be asked for."""
    is_skipped: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def requires(self) -> tuple[str, ...]:
        return self.reader.requires(self)

    def outline(self) -> Package | None:
        return self.reader.outline(self)

    def needs(self) -> Package | None:
        return self.reader.needs(self)

    @property
    def is_planned(self) -> bool:
        return self.state is State.PLANNED

    @property
    def is_pure(self) -> bool:
        return self.file is not None and self.file.is_pure

    @property
    def may_be_placeholder(self) -> bool:
        """Whether it is a small pure wheel, numbered 0.0, that requires nothing."""
        is_small = self.file is not None and (self.file.size or 0) <= _LARGEST_PLACEHOLDER
        return is_small and self.is_pure and is_numbered_as_placeholder(self.version) and not self.requires

    @property
    def must_be_built(self) -> bool:
        if self.file:
            return not self.file.is_wheel
        return self.source is not None or (self.locked is not None and self.locked.files is None)

    @property
    def stands_in_for(self) -> Framework | None:
        """The framework that it is, if it is not installed and can be judged against all the same."""
        framework = None if self.state is State.INSTALLED else frameworks.never_installed(self.name)
        machine = WINDOWS if self.file and WINDOWS in self.file.filename else ""
        return framework if framework and (self.record or not framework.is_recordable_for(machine)) else None

    @property
    def has_borrowed_record(self) -> bool:
        """Whether its record is of another flavour, whose accelerator says nothing of this one's."""
        record = self.record
        return record is not None and record.origin == "pip" and record.distribution != self.name

    @property
    def assumed_record(self) -> Record | None:
        """Its record, if that is of another release."""
        is_assumed = self.record and (self.record.version != self.version or self.has_borrowed_record)
        return self.record if is_assumed else None

    @property
    def companions(self) -> dict[str, str]:
        """By name, the version of each of NVIDIA's wheels that its record holds."""
        if not self.record:
            return {}
        found = {}
        for companion in self.record.contents["companions"]:
            if companion["filename"].endswith(".whl"):
                name, version = companion["filename"].split("-")[:2]
                found[name.lower().replace("_", "-")] = version
        return found
