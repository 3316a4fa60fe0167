"""Who supplies a library that no package in the environment has."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from abi_pin.core.environment import Environment, name_in
from abi_pin.core.link.names import MICROSOFTS
from abi_pin.core.problems import Remedy, Step, Verb
from abi_pin.examine import remedies
from abi_pin.formats.data_files import data_file

REDISTRIBUTABLE = "Microsoft.VCRedist.2015+.x64"


def of_library(name: str) -> dict[str, str]:
    return first_match(data_file("abi_pin.examine.judge", "suppliers"), name)


def first_match(rows: Mapping[str, Mapping[str, str]], text: str) -> dict[str, str]:
    for pattern, values in rows.items():
        if match := re.fullmatch(pattern, text):
            return {name: match.expand(value) for name, value in values.items()}
    return {}


def remedy_for(libraries: Sequence[str], environment: Environment) -> Remedy:
    """Return what installs all of these, if each is known."""
    if all(re.fullmatch(MICROSOFTS, name) for name in libraries):
        return (Step(Verb.SYSTEM, REDISTRIBUTABLE),)
    known = {name: of_library(name) for name in libraries}
    if environment.is_conda and all("conda_package" in row for row in known.values()):
        # Of one package's versions, the newest: a wheel may have a library for each.
        specs = {name_in(spec): spec for spec in sorted(row["conda_package"] for row in known.values())}
        return remedies.install(*specs.values(), by_conda=True)
    if all("apt" in row for row in known.values()):
        return tuple(Step(Verb.SYSTEM, row["apt"], f"{name}()(64bit)") for name, row in known.items())
    return ()
