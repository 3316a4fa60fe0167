"""The base distribution of an abi-pin package: installed, in a wheel, or in a source folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from abi_pin.core.environment import header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder
from abi_pin.core.variants.project import SHIPPED, Project
from abi_pin.formats.built_package import installed_project, may_have_variants
from abi_pin.formats.requirements import admits
from abi_pin.formats.wheel import WheelArchive
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve import prereleases
from abi_pin.resolve.context import Context
from abi_pin.resolve.namesakes import without_namesakes
from abi_pin.resolve.request import Request


class Base(NamedTuple):
    project: Project
    requires: Sequence[str]
    places: Index
    """Where its variants are looked for."""
    installed: bool = False
    file: IndexFile | None = None
    """Its wheel. With neither this nor `installed`, it is packed from the source folder."""

    @property
    def is_source(self) -> bool:
        return not self.installed and self.file is None


def bases(request: Request, context: Context) -> Iterator[Base]:
    """The releases to try, the installed one first. Nothing, if this is not an abi-pin package."""
    existing = _existing(request, context)
    if request.project is None:
        yield from existing
        return
    from abi_pin.building.wheels import package_files, project_metadata

    # What was built earlier stands for the source folder only if it has exactly the same files.
    metadata, wanted = project_metadata(request.project).as_rfc822(), package_files(request.project)
    requires = [str(line) for line in metadata.get_all("Requires-Dist") or ()]
    for base in existing:
        if base.project.version == request.project.version and package_files(base.project) == wanted:
            yield base
    yield Base(request.project, requires, context.explicit)


def unpack(index: Index, file: IndexFile, context: Context) -> str:
    """A scratch folder with the wheel's files, laid out as they would be installed."""
    path, folder = index.download(file), context.scratch()
    with WheelArchive(path) as wheel:
        wheel.unpack(folder)
    return folder


def _existing(request: Request, context: Context) -> Iterator[Base]:
    distribution = context.environment.distributions.get(request.name)
    project = installed_project(distribution, context.environment)
    # A package that lies where the user pointed, or that is being developed, is looked for nowhere else.
    is_local = request.project is not None or _is_pointed_at(request, context)
    index = context.explicit if is_local and not request.file else context.index_for(request.name)
    for_variants = context.explicit if request.file else index
    if distribution and project and admits(request.requirement, project.version) and not request.file:
        yield Base(project, distribution.headers("Requires-Dist"), for_variants, installed=True)
    elif distribution and not project and admits(request.requirement, distribution.version) and not is_local:
        return
    files = without_namesakes(index.offered(request.name), context, asked=True)
    wheels = usable_files(files, context.environment).wheels
    specifier = request.requirement.specifier & context.constraint_on(request.name)
    matching = list(specifier.filter(dict.fromkeys(file.version for file in wheels), prereleases=True))
    allowed = set(prereleases.in_order(matching, specifier, context.prereleases_of(request.name), bool))
    for file in wheels:
        if request.project and str(file.version) != request.project.version:
            continue
        if file.version in allowed:
            if (base := _from_wheel(index, file, context)) is None:
                return
            yield base._replace(places=for_variants)


def _is_pointed_at(request: Request, context: Context) -> bool:
    if request.file or context.index.is_confined(request.name):
        return bool(request.file)
    return bool(context.explicit.offered(request.name))


def _from_wheel(index: Index, file: IndexFile, context: Context) -> Base | None:
    metadata = index.metadata(file)
    if not may_have_variants(metadata):
        return None
    site = unpack(index, file, context)
    packages = [name for name in list_folder(site) if Path(site, name, SHIPPED).is_file()]
    if not packages or (project := Project.of_package(os.path.join(site, packages[0]))) is None:
        return None
    if normalize(project.name) != file.name:
        raise InputError(f"{file.address} is corrupt: it does not hold {file.name}")
    return Base(project, header_values(metadata, "Requires-Dist"), index, file=file)
