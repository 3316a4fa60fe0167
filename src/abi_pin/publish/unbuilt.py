"""The dependencies that an installer could only get by running their build code."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.version import Version

from abi_pin.core.environment import Environment, header_values, normalize
from abi_pin.formats.requirements import admits, applicable
from abi_pin.indexes.addresses import last_name
from abi_pin.indexes.index import Index
from abi_pin.indexes.usable import usable_files


def find(
    requires: Iterable[str], extras: Iterable[str], index: Index, environment: Environment
) -> dict[str, Version | None]:
    """Return the version of each, by its name. It is None for one that is required by its address.

    It follows the newest wheel of each dependency, and solves nothing: that is left to the installer.
    """
    found: dict[str, Version | None] = {}
    pending = applicable(requires, environment.platform, extras)
    seen = set(pending)
    for requirement in pending:
        name = normalize(requirement.name)
        if requirement.url:
            if not last_name(requirement.url.partition("#")[0]).endswith(".whl"):
                found[name] = None
            continue
        if (installed := environment.distributions.get(name)) and admits(requirement, installed.version):
            continue
        offered = index.offered(name)
        versions = set(requirement.specifier.filter({file.version for file in offered}))
        matching = [file for file in offered if file.version in versions]
        usable = usable_files(matching, environment.platform, requirement.specifier)
        if usable.wheels:
            stated = header_values(index.metadata(usable.wheels[0]), "Requires-Dist")
            further = set(applicable(stated, environment.platform, requirement.extras)) - seen
            seen |= further
            pending += further
        elif usable.sdists:
            found[name] = usable.sdists[0].version
    return found
