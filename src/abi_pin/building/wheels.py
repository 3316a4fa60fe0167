"""A project's wheels.

None pins the framework or has a local version: either makes pip replace the user's framework. None requires
a name that the project does not state, since anybody could register that name.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.version import Version
from pyproject_metadata import ConfigurationError, Readme, StandardMetadata

from abi_pin.building import carried_loader, stub_wheel
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.platform import this_platform
from abi_pin.core.variants import manifest, store
from abi_pin.core.variants.ignored import is_ignored
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import SHIPPED, SHIPPED_SOURCES, Project
from abi_pin.core.variants.pyproject import read_pyproject
from abi_pin.formats.built_package import KEYWORD
from abi_pin.formats.wheel_writer import PURE, Wheel, files_under, stem

ANY_PYTHON = (None, "abi3")


def project_wheel(
    project: Project,
    variants: Sequence[Variant],
    platform: str | None = None,
    version: str | None = None,
    info: Mapping[str, bytes] | None = None,
) -> Wheel:
    """Return the wheel with the Python package, its loader and native sources, and these variants.

    `version` is for a post release. `info` is the `.dist-info` of a project that has been packed before.
    """
    version = version or project.version
    sample = variants[0] if project.whole else None
    files = package_files(project, sample) | carried_loader.files(project)
    files |= variant_files(variants, normalize(project.name))
    if sample:
        files |= stub_wheel.data_files(sample, stem(project.name, version))
    info = info or info_files(project, version, sample)
    return Wheel(project.name, version, _tag(variants, platform), files, info)


def one_variant_wheels(
    project: Project, full: Wheel, variants: Sequence[Variant]
) -> list[tuple[Wheel, list[Variant]]]:
    """Return `full` cut down to each label of an extra's variants, with the variants that each holds.

    The label is in the file's name, so pip and uv pass over it: https://peps.python.org/pep-0825/
    """
    optional = [
        variant for variant in variants if variant.framework and project.component(variant.component).extra
    ]
    distribution, found = normalize(project.name), []
    for label in sorted({variant.label for variant in optional}):
        omitted = [variant for variant in optional if variant.label != label]
        places = tuple(f"{store.installed_place(variant, distribution)}/" for variant in omitted)
        files = {name: content for name, content in full.files.items() if not name.startswith(places)}
        files[store.omitted_place(project.package, distribution)] = store.list_of(omitted)
        held = [variant for variant in variants if variant not in omitted]
        found.append((full._replace(files=files, label=label), held))
    return found


def for_each_python(variants: Sequence[Variant]) -> list[list[Variant]]:
    """Return what each wheel of a release holds. An installer takes the one whose tag fits best."""
    for_any = [variant for variant in variants if variant.python in ANY_PYTHON]
    pythons = sorted({str(variant.python) for variant in variants if variant not in for_any})
    groups = [
        [variant for variant in variants if variant in for_any or variant.python == python]
        for python in pythons
    ]
    return [for_any, *groups] if for_any else groups


def variants_wheel(project: Project, name: str, version: str, variants: Sequence[Variant]) -> Wheel:
    """Return a distribution of variants alone, for a package that conda or a checkout supplies."""
    lines = (
        "Metadata-Version: 2.2",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: Native code for {project.name}",
        f"Requires-Dist: {project.name}=={project.version}",
    )
    info = {"METADATA": "".join(f"{line}\n" for line in lines).encode()}
    return Wheel(name, version, _tag(variants, None), variant_files(variants, name), info)


def plain_wheel(project: Project, variant: Variant) -> Wheel:
    """Return what the project's own backend built, where the backend put it, with its manifest."""
    files = stub_wheel.package_of(variant)
    in_place = variant._replace(files={name: variant.files[name] for name in files}, in_place=True)
    place = store.installed_place(variant, normalize(project.name))
    files[f"{place}/{manifest.FILE_NAME}"] = in_place.manifest()
    files |= stub_wheel.data_files(variant, stem(project.name, project.version))
    info = info_files(project, project.version, variant)
    return Wheel(project.name, project.version, _tag([variant], None), files, info)


def info_files(project: Project, version: str, sample: Variant | None = None) -> dict[str, bytes]:
    """Return the `.dist-info`. Where the project's own backend builds it, only a `sample` knows that."""
    if sample:
        return stub_wheel.info_files(sample, version, project.extras)
    metadata = project_metadata(project)
    metadata.version = Version(version)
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


def licence_files(project: Project) -> list[str]:
    """Return the licences that `[project]` names, or else the files with a licence's usual name."""
    metadata = declared_metadata(project)
    stated = [getattr(metadata.license, "file", None), *(metadata.license_files or ())]
    if any(stated):
        return [os.path.relpath(Path(project.root, path), project.root) for path in stated if path]
    usual = (name for name in os.listdir(project.root) if name.startswith(("LICENSE", "LICENCE", "COPYING")))
    kept = (name for name in usual if not is_ignored(name, project.ignored, project.root))
    return sorted(name for name in kept if Path(project.root, name).is_file())


def project_metadata(project: Project) -> StandardMetadata:
    """Return the `[project]` table as it is published, or raise if that would harm its users."""
    metadata = declared_metadata(project)
    path = os.path.join(project.root, "pyproject.toml")
    metadata.keywords = [*metadata.keywords, KEYWORD]
    metadata.requires_python = carried_loader.requires_python(metadata.requires_python)
    if metadata.readme is None:  # `twine check --strict` refuses a file with no long description.
        metadata.readme = Readme(metadata.description or project.name, None, "text/plain")
    carried_loader.require_independent(project, metadata.dependencies)
    for requirements in (metadata.dependencies, *metadata.optional_dependencies.values()):
        for at, requirement in enumerate(requirements):
            if project.whole:
                requirements[at] = stub_wheel.unpinned(requirement)
            elif stub_wheel.unpinned(requirement) != requirement:
                raise InputError(
                    f"{path} requires {requirement}, which would make pip replace the user's "
                    f"{requirement.name}: drop the pin, and list versions in the component's matrix"
                )
    for extra in project.extras:
        metadata.optional_dependencies.setdefault(extra, [])
    return metadata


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


def _tag(variants: Sequence[Variant], platform: str | None) -> str:
    if not variants and not platform:
        return PURE
    python = next((variant.python for variant in variants if variant.python not in ANY_PYTHON), None)
    interpreter = f"{python.rstrip('tm')}-{python}" if python else "py3-none"
    return f"{interpreter}-{platform or this_platform().tag}"
