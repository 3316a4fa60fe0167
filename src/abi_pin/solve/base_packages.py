"""The copies of an abi-pin package: installed, in a wheel, or in a source folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.version import Version

from abi_pin.core.environment import Distribution, header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks.abi import numbers, without_cuda
from abi_pin.core.variants.project import SHIPPED, Project
from abi_pin.examine.wheel_records import shipped_metadata
from abi_pin.formats.built_package import installed_project, may_have_variants
from abi_pin.formats.requirements import admits
from abi_pin.formats.wheel import WheelArchive
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Request
from abi_pin.model.variants import Base
from abi_pin.solve import prereleases
from abi_pin.solve.namesakes import Namesakes
from abi_pin.solve.search import Search
from abi_pin.solve.sources import Sources

_UNREAD = re.compile(r"_\w+_abi_pin/|[^/]+\.variants/.*\.so$")
"""The loader that a wheel carries, and the libraries of its variants, of which only one or two may fit."""


def releases(request: Request, search: Search) -> Iterator[Iterable[Base]]:
    """Yield the copies of each release to try, the installed release first and the cheapest copy first.

    It yields nothing if this is not an abi-pin package.
    """
    existing = _existing(request, search)
    if (project := request.project) is None:
        yield from existing
        return
    from abi_pin.building.wheels import package_files, project_metadata

    # What was built earlier stands for the source folder only if it has exactly the same files.
    metadata, wanted = project_metadata(project).as_rfc822(), package_files(project)
    for copies in existing:
        yield (
            base
            for base in copies
            if base.project.version == project.version and package_files(base.project) == wanted
        )
    yield [
        Base(
            project,
            project.version,
            [str(line) for line in metadata.get_all("Requires-Dist") or ()],
            search.sources.explicit,
        )
    ]


def is_from_a_wheel(distribution: Distribution) -> bool:
    """Return whether another wheel may take its place, which conda's package and a checkout's may not."""
    return distribution.installer != "conda" and not distribution.direct_url.get("dir_info", {}).get(
        "editable"
    )


def unpack(index: Index, file: IndexFile, sources: Sources) -> str:
    """Return a scratch folder with the wheel's files as they would be installed, less the `_UNREAD`."""
    path, folder = index.download(file), sources.scratch()
    with WheelArchive(path) as wheel:
        members = wheel.site_members()
        wheel.unpack(folder, {path: members[path] for path in members if not _UNREAD.match(path)})
    return folder


def unpack_rest(index: Index, file: IndexFile, site: str, folder: str = "") -> None:
    """Add to what `unpack` made in `site` all that it left out, or that of one variant's `folder`."""
    with WheelArchive(index.download(file)) as wheel:
        members = wheel.site_members()
        wanted = (path for path in members if f"{site}/{path}".startswith(f"{folder or site}/"))
        wheel.unpack(site, {path: members[path] for path in wanted if not Path(site, path).exists()})


def _existing(request: Request, search: Search) -> Iterator[Iterable[Base]]:
    distribution = search.world.environment.distributions.get(request.name)
    project = installed_project(distribution, search.world.environment)
    # A package that lies where the user pointed, or that is being developed, is looked for nowhere else.
    is_local = request.project is not None or _is_pointed_at(request, search)
    index = (
        search.sources.explicit if is_local and not request.file else search.sources.index_for(request.name)
    )
    if distribution and project and admits(request.requirement, distribution.version) and not request.file:
        installed = Base(
            project, distribution.version, distribution.headers("Requires-Dist"), index, distribution.info
        )
        yield _installed_then_fuller(installed, distribution, request, search)
    elif distribution and not project and admits(request.requirement, distribution.version) and not is_local:
        return
    for file in _wheels(index, request, search):
        if request.project and not is_release(file, request.project):
            continue
        if shipped_metadata(file) or not may_have_variants(index.metadata(file)):
            return
        yield _copies(index, file, search)


def _installed_then_fuller(
    installed: Base, distribution: Distribution, request: Request, search: Search
) -> Iterator[Base]:
    """Yield the installed copy, and then its release's newest wheels, which may have more lines."""
    yield installed
    if not is_from_a_wheel(distribution):
        return
    # What came from a file or a folder may have a stranger's namesake on an index.
    index = search.sources.explicit if distribution.origin else installed.places
    newest = next(
        (file for file in _wheels(index, request, search) if is_release(file, installed.project)), None
    )
    if newest and may_have_variants(index.metadata(newest)):
        yield from _copies(index, newest, search)


def _wheels(index: Index, request: Request, search: Search) -> Iterator[IndexFile]:
    namesakes = Namesakes(request.name, index, search.world, search.sources, is_named=not request.is_repair)
    releases, asked = index.releases(request.name), request.requirement.specifier

    def wheels_of(version: Version) -> list[IndexFile]:
        return usable_files(namesakes.without(releases[version].files), search.world.platform, asked).wheels

    specifier = asked & search.sources.constraint_on(request.name)
    matching = list(specifier.filter(releases, prereleases=True))
    mode = search.prereleases_of(request.name)
    allowed = prereleases.in_order(matching, specifier, mode, lambda version: bool(wheels_of(version)))
    for version in sorted(allowed, reverse=True):
        yield from wheels_of(version)


def is_release(file: IndexFile, project: Project) -> bool:
    return str(file.version) == project.version or str(file.version).startswith(f"{project.version}.post")


def _copies(index: Index, full: IndexFile, search: Search) -> Iterator[Base]:
    """Yield each wheel with one variant that may serve, and then the full wheel."""
    requires = header_values(index.metadata(full), "Requires-Dist")
    # The user's list of hashes names the full wheel.
    for slim in [*([] if index.settings.policy.hashes else _slim_wheels(index, full, search)), None]:
        site = unpack(index, slim or full, search.sources)
        folders = [os.path.join(site, name) for name in list_folder(site)]
        packages = [folder for folder in folders if Path(folder, SHIPPED).is_file()]
        infos = [folder for folder in folders if folder.endswith(".dist-info")]
        if not packages or (project := Project.of_package(packages[0])) is None:
            return
        if normalize(project.name) != full.name or not infos:
            raise InputError(f"{(slim or full).address} is corrupt: it does not hold {full.name}")
        yield Base(
            project, Distribution(*os.path.split(infos[0])).version, requires, index, infos[0], full, slim
        )


def _slim_wheels(index: Index, full: IndexFile, search: Search) -> list[IndexFile]:
    """Return those whose labels may fit, the best first. Beside two of its frameworks, none would do."""
    by_label = {file.label: file for file in index.labelled(full)}
    for_each_framework = []
    if not by_label:
        return []
    for abi in search.world.target.every_abi:
        if own := [label for label in by_label if label.startswith(abi.name)]:
            stable = [
                label
                for label in own
                if ".stable." in label and numbers(label.removeprefix(abi.name))[:2] <= numbers(abi.series)
            ]
            for_each_framework.append([abi.label, without_cuda(abi.label), *stable])
    if len(for_each_framework) != 1:
        return []
    return [by_label[label] for label in dict.fromkeys(for_each_framework[0]) if label in by_label]


def _is_pointed_at(request: Request, search: Search) -> bool:
    if request.file or search.sources.index.is_confined(request.name):
        return bool(request.file)
    return bool(search.sources.explicit.releases(request.name))
