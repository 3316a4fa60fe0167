"""A fact is extracted when it is first asked for, unless a record already has it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any


class Facts:
    """Each public `cached_property` of a subclass is a fact, and JSON can hold it."""

    def know(self, stored: Mapping[str, Any]) -> None:
        vars(self).update({name: stored[name] for name in self._names() if name in stored})

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names()}

    @classmethod
    def _names(cls) -> list[str]:
        return [
            name for name, value in vars(cls).items() if isinstance(value, cached_property) and name[0] != "_"
        ]
