"""What a recipe's script does: make one build's variants in the host prefix, and put its files there."""

from __future__ import annotations

import os

from abi_pin.building import wheels
from abi_pin.building.variant_builder import VariantBuilder
from abi_pin.core.compile import Toolchain
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants.chooser import abis_for
from abi_pin.core.variants.project import Project
from abi_pin.formats.wheel_writer import unpack
from abi_pin.indexes.places import Places
from abi_pin.release.compilers import wrapped
from abi_pin.release.conda import plan


def run(
    project: Project,
    name: str,
    environment: Environment,
    progress: Progress,
    key: str = "",
    accelerator: str | None = None,
) -> None:
    components = plan.as_built(plan.components_of(project, name), key, accelerator)
    # Whatever appears in the prefix is packaged.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    toolchain = wrapped(Toolchain.find(environment))
    builder = VariantBuilder(project, toolchain=toolchain, places=Places(no_index=True), progress=progress)
    target, variants = Target(environment), []
    for component in components:
        abis = [abi for abi in abis_for(component.framework, target) if not abi or abi.origin == "conda"]
        if not abis:
            raise InputError(f"{environment.prefix} has no {component.framework} from conda")
        variants.append(builder.make(component, abis[0], target))
    if project.whole:
        wheel = wheels.plain_wheel(project, variants[0])
    elif name == normalize(project.name):
        wheel = wheels.project_wheel(project, variants)
    else:
        wheel = wheels.variants_wheel(project, name, project.version, variants)
    unpack(wheel._replace(info={**wheel.info, "INSTALLER": b"conda\n"}).members(), environment.site)
