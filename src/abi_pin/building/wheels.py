"""A project's three kinds of wheel, and abi-pin's own.

None pins the framework or has a local version: either makes pip replace the user's framework.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from pyproject_metadata import ConfigurationError, StandardMetadata

import abi_pin
from abi_pin.building import carried_loader, stub_wheel
from abi_pin.core.environment import normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.machine import this_machine
from abi_pin.core.variants import manifest, store
from abi_pin.core.variants.ignored import is_ignored
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.naming import all_variants_name, slim_name
from abi_pin.core.variants.project import SHIPPED, SHIPPED_SOURCES, Project
from abi_pin.core.variants.pyproject import read_pyproject
from abi_pin.formats.built_package import KEYWORD
from abi_pin.formats.matchspec import MatchSpec
from abi_pin.formats.wheel_writer import PURE, Wheel, files_under

ANY_PYTHON = (None, "abi3")


def base_wheel(
    project: Project,
    variants: Sequence[Variant],
    platform: str | None = None,
    *,
    self_contained: bool = False,
    sample: Variant | None = None,
) -> Wheel:
    """The Python package, its loader and native sources, and the variants of the components with no extra.

    One that is `self_contained` requires no all-variants wheel. Of a project that its own backend builds,
    only a built variant knows the metadata: `sample`, else one of `variants`, else one in the cache.
    """
    files = variant_files(variants, normalize(project.name)) | carried_loader.files(project)
    if project.whole:
        sample = sample or next(iter(variants), None) or stub_wheel.cached_variant(project)
        if sample is None:
            raise InputError(f"{project.name} must be built before it can be packed", fix="abi-pin build")
        info = stub_wheel.info_files(sample, _added_requirements(project, self_contained))
        files |= package_files(project, sample) | stub_wheel.data_files(project, sample)
    else:
        info = info_files(project, self_contained=self_contained)
        files |= package_files(project)
    return Wheel(project.name, project.version, _tag(variants, platform), files, info)


def info_files(project: Project, *, self_contained: bool = False) -> dict[str, bytes]:
    """The base wheel's `.dist-info`."""
    metadata = project_metadata(project, self_contained=self_contained)
    info = {"METADATA": bytes(metadata.as_rfc822())}
    groups = {
        "console_scripts": metadata.scripts,
        "gui_scripts": metadata.gui_scripts,
        **metadata.entrypoints,
    }
    sections = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in groups.items()
        if entries
    ]
    if sections:
        info["entry_points.txt"] = "\n".join(sections).encode()
    for path in metadata.license_files or ():
        info[f"licenses/{path.as_posix()}"] = Path(project.root, path).read_bytes()
    return info


def all_variants_wheel(
    project: Project, extra: str, variants: Sequence[Variant], post: int = 0, platform: str | None = None
) -> Wheel:
    if post and (".post" in project.version or ".dev" in project.version):
        raise InputError(
            f"a changed set of variants needs a .post{post}, which cannot follow {project.version}: "
            "build them all into an empty folder, with no --post"
        )
    version = f"{project.version}.post{post}" if post else project.version
    return variants_wheel(project, all_variants_name(project, extra), version, variants, platform)


def slim_wheel(project: Project, variant: Variant, platform: str | None = None) -> Wheel:
    return variants_wheel(project, slim_name(project, variant), project.version, [variant], platform)


def for_each_python(variants: Sequence[Variant]) -> list[list[Variant]]:
    """What each all-variants wheel holds. An installer takes the one whose tag fits best."""
    for_any = [each for each in variants if each.python in ANY_PYTHON]
    pythons = sorted({str(each.python) for each in variants if each not in for_any})
    groups = [[each for each in variants if each in for_any or each.python == python] for python in pythons]
    return [for_any, *groups] if for_any else groups


def variants_wheel(
    project: Project, name: str, version: str, variants: Sequence[Variant], platform: str | None = None
) -> Wheel:
    lines = (
        "Metadata-Version: 2.2",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: Native code for {project.name}",
        f"Requires-Dist: {project.name}=={project.version}",
    )
    info = {"METADATA": "".join(f"{line}\n" for line in lines).encode()}
    return Wheel(name, version, _tag(variants, platform), variant_files(variants, name), info)


def own_wheel() -> Wheel:
    """abi-pin itself, repacked from the running copy, since no public index has it."""
    from importlib import metadata

    try:
        distribution = metadata.distribution("abi-pin")
    except metadata.PackageNotFoundError as error:
        raise ExternalError("abi-pin runs from a folder, not installed, so it cannot pack itself") from error
    package = Path(abi_pin.__file__).resolve().parent
    files = files_under(package, "abi_pin")
    if not (package / "abi_db").is_dir():  # An editable install.
        files |= files_under(package.parent.parent / "abi_db", "abi_pin/abi_db")
    texts = {
        name: distribution.read_text(name) for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")
    }
    info = {name: text.encode() for name, text in texts.items() if text}
    return Wheel("abi-pin", distribution.version, PURE, files, info)


def declared_metadata(project: Project) -> StandardMetadata:
    """The `[project]` table. A project that its own backend builds may leave some or all of it to that."""
    settings = read_pyproject(project.root)
    if project.whole:
        stated = settings.get("project", {})
        settings = {"project": {**stated, "name": project.name, "version": project.version, "dynamic": []}}
    try:
        metadata = StandardMetadata.from_pyproject(settings, project.root)
    except ConfigurationError as error:
        raise InputError(f"{os.path.join(project.root, 'pyproject.toml')}: {error}") from error
    if metadata.license_files:  # They are globs, and `LICENSE*` also matches a `LICENSE.key`.
        metadata.license_files = [
            path
            for path in metadata.license_files
            if not is_ignored(str(path), project.ignored, project.root)
        ]
    return metadata


def project_metadata(project: Project, *, self_contained: bool = False) -> StandardMetadata:
    """The `[project]` table, with each extra requiring its all-variants wheel."""
    metadata = declared_metadata(project)
    metadata.keywords = [*metadata.keywords, KEYWORD]
    metadata.requires_python = carried_loader.requires_python(metadata.requires_python)
    for requirements in (metadata.dependencies, *metadata.optional_dependencies.values()):
        for at, requirement in enumerate(requirements):
            if project.whole:
                requirements[at] = stub_wheel.unpinned(requirement)
            elif stub_wheel.unpinned(requirement) != requirement:
                raise InputError(
                    f"{os.path.join(project.root, 'pyproject.toml')} requires {requirement}, which would "
                    f"make pip replace the user's {requirement.name}: drop the pin, and list versions in "
                    "the component's matrix"
                )
    for extra, added in _added_requirements(project, self_contained).items():
        requirements = (
            metadata.optional_dependencies.setdefault(extra, []) if extra else metadata.dependencies
        )
        present = {normalize(each.name) for each in requirements}
        requirements += (each for each in added if each.name not in present)
    return metadata


def requires_abi_pin(project: Project) -> bool:
    """Whether the project says so, or its code shows it. The loader that it carries needs nothing."""
    stated = [normalize(each.name) for each in declared_metadata(project).dependencies]
    stated += [MatchSpec.parse(each).name for each in project.conda_requires or ()]
    return "abi-pin" in stated or bool(carried_loader.importers_of_abi_pin(project))


def package_files(project: Project, sample: Variant | None = None) -> dict[str, bytes]:
    """The Python package, with what the loader needs in order to choose and to build."""
    if project.whole:
        files = stub_wheel.stubs(project, project.whole, sample)
    else:
        files = python_files(project, project.package)
    files[f"{project.package}/{SHIPPED}"] = project.shipped()
    for path in native_files(project):
        if project.ships_sources:
            files[f"{project.package}/{SHIPPED_SOURCES}/{path}"] = Path(project.root, path).read_bytes()
        elif not project.whole:  # They may lie inside the Python package.
            inside = os.path.relpath(os.path.join(project.root, path), project.package_dir)
            files.pop(f"{project.package}/{inside}", None)
    return files


def native_files(project: Project) -> list[str]:
    return sorted({path for component in project.components.values() for path in component.files})


def python_files(project: Project, prefix: str) -> dict[str, bytes]:
    """The Python package of a list of sources, under `prefix`."""
    folder = os.path.relpath(project.package_dir, project.root)
    return {
        name: content
        for name, content in files_under(project.package_dir, prefix).items()
        if not is_ignored(folder + name.removeprefix(prefix), project.ignored, project.root)
    }


def variant_files(variants: Iterable[Variant], distribution: str) -> dict[str, bytes]:
    files = {}
    for variant in variants:
        place = store.installed_place(variant, distribution)
        files[f"{place}/{manifest.FILE_NAME}"] = variant.manifest()
        files |= {f"{place}/{name}": Path(variant.folder, name).read_bytes() for name in variant.files}
    return files


def _added_requirements(project: Project, self_contained: bool) -> dict[str, list[Requirement]]:
    """By extra, where "" stands for every install."""
    added = {"": [Requirement("abi-pin")] if carried_loader.importers_of_abi_pin(project) else []}
    final = project.version.replace(".", "").isdigit()  # PEP 440 allows ".*" only after a plain release.
    versions = f"=={project.version}.*" if final else f">={project.version}"
    for extra in project.extras:
        added[extra] = []
        if not self_contained:
            # Where the variant is the whole package, an install without it would be of no use.
            wanted = Requirement(all_variants_name(project, extra) + versions)
            added["" if project.whole else extra].append(wanted)
    return added


def _tag(variants: Sequence[Variant], platform: str | None) -> str:
    if not variants:
        return PURE
    python = next((each.python for each in variants if each.python not in ANY_PYTHON), None)
    interpreter = f"{python.rstrip('tm')}-{python}" if python else "py3-none"
    return f"{interpreter}-{platform or this_machine().platform}"
