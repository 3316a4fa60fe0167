"""Recognising a package that abi-pin built."""

from __future__ import annotations

import os
from pathlib import Path

from abi_pin.core.environment import Distribution, Environment, header_values
from abi_pin.core.variants.project import SHIPPED, Project

KEYWORD = "native-variants"
"""In a wheel's metadata, so that no other package is downloaded to find out."""


def may_have_variants(metadata: str) -> bool:
    """Whether its core metadata makes it worth looking for a project among its files."""
    return any(KEYWORD in line.split(",") for line in header_values(metadata, "Keywords"))


def project_in(wheel: Path) -> Project | None:
    """Return the project that a wheel describes. Its folders are not on disk."""
    from abi_pin.formats.wheel import WheelArchive

    with WheelArchive(str(wheel)) as archive:
        for name in archive.members:
            if name.partition("/")[2] == SHIPPED:
                return Project.parse(archive.read_small(name), f"{name} in {wheel}", "")
    return None


def installed_project(distribution: Distribution | None, environment: Environment) -> Project | None:
    if distribution is None or not may_have_variants(distribution.metadata):
        return None
    for file in distribution.files:
        if file.endswith(f"/{SHIPPED}"):
            return Project.of_package(os.path.join(distribution.site, file.removesuffix(f"/{SHIPPED}")))
    editable = environment.find_package(distribution.name.replace("-", "_"))
    if editable is None:
        return None
    from abi_pin.core.variants.table import enclosing_project

    return Project.of_package(editable) or enclosing_project(editable)
