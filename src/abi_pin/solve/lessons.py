"""What one solve has learnt. Each lesson narrows the candidates, so the solve comes to an end."""

from __future__ import annotations

from collections import defaultdict
from enum import IntEnum, auto

from abi_pin.core import log
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.model.member import Member, State
from abi_pin.solve.limits import Limit


class Rank(IntEnum):
    """How good a candidate is. Of one rank, the nearest or the newest release comes first."""

    FIRST = auto()
    OTHER_PATCH = auto()
    """It pins another patch release of the framework."""
    DISPLACES = auto()
    """It needs another NumPy."""
    SWITCHES_OFF = auto()
    """Its extra for the framework asks for a later one, so it may do without."""
    UNREAD = auto()
    """It was passed over, since the releases on either side of it failed alike."""
    BUILD = auto()

    # These are tried only when the whole has no other solution, one at a time and in this order.
    DEPENDENTS = auto()
    """Not a candidate's rank: the members that limit a package may change too."""
    LOOSE_LIMITS = auto()
    """Nor this: their pins admit any patch release."""
    UNRECORDED = auto()
    TWIN = auto()
    """The pure wheel of a release that also has a compiled one."""
    UNPROVEN = auto()
    """Only a lock's Fix comes to this, and so only where `resolve` would find nothing."""


class Lessons:
    def __init__(self) -> None:
        self.out: dict[Member, Finding] = {}
        self.needs: dict[Member, list[str]] = defaultdict(list)
        """The requirements that its binaries show, and its metadata does not."""
        self.demoted: dict[Member, tuple[Rank, Finding]] = {}
        self.limits: dict[str, list[Limit]] = defaultdict(list)
        self.freed: list[str] = []
        """The members that were not asked about, and may have to change."""
        self.promising: set[Member] = set()
        """The builds of a framework whose own requirements are worth fetching."""
        self.rejected: dict[str, dict[str, Finding]] = defaultdict(dict)
        """By package and by candidate, why that was passed over."""
        self.hopeless: dict[str, Finding] = {}
        """By package, a fault of the framework's, which no release can cure."""
        self.exhausted: set[str] = set()
        """The packages whose candidates all came up in the last search."""
        self._reserved: set[tuple[Rank, str]] = set()
        self._released: set[tuple[Rank, str]] = set()

    def reject(self, name: str, title: str, refusal: Finding) -> None:
        log.debug("rejected %s: %s", title, refusal.detail)
        self.rejected[name][title] = refusal.about(title)

    def are_about(self, name: str) -> bool:
        """Whether some release of it was found wanting."""
        return any(member.name == name for member in (*self.out, *self.demoted, *self.needs))

    def was_passed_over(self, member: Member) -> bool:
        return member in self.demoted and self.demoted[member][0] is Rank.UNREAD

    def may_resort_to(self, rank: Rank, name: str) -> bool:
        """Return whether this reserve of a package is open. If not, it is noted for `open_reserve`."""
        self._reserved.add((rank, name))
        return (rank, name) in self._released

    def open_reserve(self) -> bool:
        """Open the least drastic kind of reserve that could end a conflict. False if none is left."""
        useful = {(rank, name) for rank, name in self._reserved - self._released if name in self.exhausted}
        if useful:
            least, _ = min(useful)
            self._released |= {(rank, name) for rank, name in useful if rank is least}
        return bool(useful)


def title_of(member: Member) -> str:
    if member.state is State.INSTALLED:
        return f"{member.title} (installed)"
    file = member.conda or member.file
    return file.filename if file else member.title


def excluded(detail: str, facts: Fact = Fact.UNEXAMINED) -> Finding:
    """Return the refusal of a candidate that is ruled out, by default by its name or its metadata alone."""
    return Finding.error(Kind.EXCLUDED, detail, facts=facts)


def lacks_only_system_library(refusal: Finding) -> bool:
    return Fact.NO_SUPPLIER in refusal.facts and refusal.kind is not Kind.CUDA_MISMATCH


def is_near_miss(refusal: Finding) -> bool:
    """It fits the framework. Of several refusals, such a one tells the user the most."""
    return refusal.kind is Kind.NO_EVIDENCE or lacks_only_system_library(refusal)
