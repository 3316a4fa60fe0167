"""Installing a package that abi-pin built, with the variants that were picked or are compiled now."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from abi_pin.building import repacking, wheels
from abi_pin.building.variant_builder import VariantBuilder, smoke_test
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError
from abi_pin.core.variants import store
from abi_pin.core.variants.manifest import Variant
from abi_pin.explain.failed_build import explaining
from abi_pin.formats.wheel_writer import Wheel
from abi_pin.indexes import listing
from abi_pin.model.goal import Goal, Request
from abi_pin.model.variants import Base, Variants
from abi_pin.model.world import World
from abi_pin.solve import built_wheels
from abi_pin.solve.base_packages import is_from_a_wheel, unpack_rest
from abi_pin.solve.search import Search
from abi_pin.solve.sources import Sources
from abi_pin.solve.variants import OwnReleases


def wheels_of(chosen: Variants, world: World, sources: Sources) -> tuple[list[str], list[str]]:
    """Compile what is missing. Return the wheels to install, and the distributions to remove."""
    base, project, environment = chosen.base, chosen.base.project, world.environment
    builder = VariantBuilder(project, places=sources.places, progress=sources.progress)
    with explaining(world.target):
        missing = (decision for decision in chosen.decisions if decision.action == "build")
        made = [builder.make(decision.component, decision.abi, world.target) for decision in missing]
    offers = (decision.offer for decision in chosen.decisions if decision.offer)
    paths = [base.places.download(offer.file) for offer in offers if offer.file]
    if made:
        packed = _with_variants(base, made, environment)
        paths += [built_wheels.keep(wheel.write(sources.scratch())) for wheel in packed]
    elif base.slim:  # Installers refuse a label, even in a path.
        paths.append(os.path.join(sources.scratch(), base.slim.plain_name))
        shutil.copyfile(base.places.download(base.slim), paths[-1])
    elif base.file:
        paths.append(base.places.download(base.file))
    # Other distributions of its variants each require the very version that is leaving.
    arriving = {file.name for file in map(listing.from_path, paths) if file}
    others = [] if base.installed else map(normalize, store.carriers(project.package, environment.site))
    return paths, [name for name in others if name in environment.distributions and name not in arriving]


def verify(chosen: Variants, world: World, sources: Sources) -> None:
    """The variants are chosen afresh from what is now installed, and each runs its smoke test."""
    request = Request(chosen.request.requirement)
    now = OwnReleases(request, Search(world, Goal([request]), sources)).first()
    if now is None or not now.base.installed or any(decision.offer is None for decision in now.decisions):
        reason = now.reason if now else "it cannot be found"
        raise AbiPinError(f"{request.name} was installed, but would not load: {reason}")
    project = now.base.project
    variants = {
        decision.component.name: decision.offer.variant for decision in now.decisions if decision.offer
    }
    just_tested = {decision.component.name for decision in chosen.decisions if decision.action == "build"}
    for component, abi, *_ in now.decisions:
        if component.extra and component.name not in just_tested:
            linked = [variants[other.name] for other in project.with_links(component.links)]
            smoke_test(project, variants[component.name], linked, abi, world.target, sources.progress)


def _with_variants(base: Base, made: Sequence[Variant], environment: Environment) -> list[Wheel]:
    """Return the wheels that put these newly built variants in the environment."""
    project, name = base.project, normalize(base.project.name)
    if base.is_source:
        return [wheels.project_wheel(project, made)]
    if base.installed and not is_from_a_wheel(environment.distributions[name]):
        # No index takes a local version, so nobody else can supply what a frozen environment then names.
        version = f"{project.version}+local"
        return [
            wheels.variants_wheel(project, normalize(f"{name}-{variant.folder_name}"), version, [variant])
            for variant in made
        ]
    if base.file:
        unpack_rest(base.places, base.file, base.site)
    return [repacking.with_variants(project, base.info, made)]
