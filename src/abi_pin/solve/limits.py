"""What limits a package's versions, besides the packages that are being chosen."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from abi_pin.core.environment import Environment, normalize
from abi_pin.formats.conda_package import installed_record
from abi_pin.formats.matchspec import MatchSpec, nearest_version
from abi_pin.formats.requirements import admits
from abi_pin.model.member import State
from abi_pin.model.world import World


class Limit(NamedTuple):
    origin: str
    name: str
    specifier: SpecifierSet
    owner: str = ""
    """The member that states it, if another release of that might not."""
    is_configured: bool = False
    """The user's own constraint. It also holds for the installed release."""

    def __str__(self) -> str:
        return f"{self.origin} requires {self.name}{self.specifier}"

    def admits(self, version: object) -> bool:
        return self.specifier.contains(nearest_version(str(version)), prereleases=True)


def of_members(world: World) -> list[Limit]:
    """Return each requirement that holds today. An extra counts if another member asks for it."""
    found = []
    for owner, requirement in world.requirements(world.members.values(), lambda _: True):
        name = normalize(requirement.name)
        if requirement.specifier and admits(requirement, world.members[name].version):
            origin = f"the installed {owner.title}" if owner.state is State.INSTALLED else owner.name
            found.append(Limit(origin, name, requirement.specifier, owner.name))
    return [*found, *_of_conda_packages(world.environment)]


def _of_conda_packages(environment: Environment) -> Iterator[Limit]:
    """conda adds the bounds that a build calls for, as on NumPy, and the Python metadata lacks them."""
    installed = environment.distributions
    if not installed:
        return
    for owner, (version, _) in environment.conda_packages.items():
        record = installed_record(environment, owner)
        for spec in map(MatchSpec.parse, (*(record.get("depends") or ()), *(record.get("constrains") or ()))):
            name = normalize(spec.name)
            if name not in installed or spec.when or spec.name not in environment.conda_packages:
                continue
            # conda's name may stand for another thing than the distribution does, as `tzdata` does.
            present = environment.conda_packages[spec.name][0]
            holding = (choice for choice in spec.specifiers if choice.contains(present, prereleases=True))
            if installed[name].version == present and (specifier := next(holding, None)):
                yield Limit(f"conda's {owner} {version}", name, specifier, normalize(owner))
