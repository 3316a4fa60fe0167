"""What `select` returns. Packages rely on these shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..problems import Finding
from ..variants.manifest import Variant


class Rejection(NamedTuple):
    candidate: str
    reason: str
    kind: str | None = None
    """None for a variant that would have done, had there not been a better one."""


class Selection(NamedTuple):
    chosen: Variant | None
    rejected: tuple[Rejection, ...] = ()
    problem: str | None = None
    """Why nothing was chosen."""

    @classmethod
    def of(cls, chosen: Variant | None, reasons: Iterable[Finding], problem: str | None) -> Selection:
        rejected = []
        for reason in reasons:
            is_fault = reason.is_error or reason.is_doubt
            rejected.append(Rejection(reason.subject, reason.detail, reason.kind.value if is_fault else None))
        return cls(chosen, tuple(rejected), problem)
