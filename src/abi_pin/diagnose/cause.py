"""A possible cause of a pasted error."""

from __future__ import annotations

from typing import Any, NamedTuple

LOADER, PLAIN, LIKELY, POSSIBLE, FAINT = 90, 80, 60, 40, 20
"""How much a text can show. The loader's own complaint outranks the errors that follow from it."""


class Cause(NamedTuple):
    weight: int
    kind: str
    detail: str
    fix: str
    confirmed: bool = False
    """Whether the environment shows it too."""

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "detail": self.detail, "fix": self.fix, "confirmed": self.confirmed}
