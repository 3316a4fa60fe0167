"""Which recorded builds export what a binary needs, and so what it was built for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from abi_pin.frameworks import Framework

if TYPE_CHECKING:
    from abi_pin.database.record import Record


def exporting(framework: Framework, symbols: Sequence[str], also: Sequence[str] = ()) -> list[Record]:
    return []


def span(records: Sequence[Record]) -> str:
    return ""
