"""Something that is wrong in an environment."""

from __future__ import annotations

from typing import NamedTuple


class Problem(NamedTuple):
    package: str
    kind: str
    detail: str
    fix: str
    lacking: frozenset[str] = frozenset()
    """The symbols, libraries and versions that are missing, by which a pasted error is matched to it."""
    modules: frozenset[str] = frozenset()
    """The names under which the package is imported."""

    def to_json(self) -> dict[str, str]:
        return {"package": self.package, "kind": self.kind, "detail": self.detail, "fix": self.fix}
