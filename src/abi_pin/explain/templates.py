"""The data files, and the templates in them.

`{name}` stands for a fact. A leading `name?` asks that the fact be known, and `!name?` that it be unknown.
A template applies only if its conditions hold and all its facts are known.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from abi_pin.examine.judge import suppliers
from abi_pin.explain.cause import Facts
from abi_pin.formats.data_files import data_file


def data(name: str) -> dict[str, Any]:
    return data_file("abi_pin.explain", name)


def applicable(templates: Iterable[str], facts: Facts) -> Iterator[str]:
    """Those that apply, without their conditions, and not yet filled in."""
    for template in templates:
        *conditions, body = template.split("? ")
        are_met = all(
            (condition.lstrip("!") in facts) != condition.startswith("!") for condition in conditions
        )
        if are_met and all(name in facts for name in re.findall(r"\{(\w+)\}", body)):
            yield body


def with_known(facts: Facts) -> dict[str, str]:
    """`facts`, and what `known.toml` says follows from them. An empty value withdraws a fact."""
    known = {**facts, **suppliers.of_library(facts.get("library", ""))}
    for key, rows in data("known").items():
        for template in applicable([key], known):
            known |= suppliers.first_match(rows, template.format_map(known))
            known = {name: value for name, value in known.items() if value}
    return known
