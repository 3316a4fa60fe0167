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
from abi_pin import frameworks
from abi_pin.errors import ExternalError, InputError
from abi_pin.packing.wheelfile import PURE, Wheel, files_under
from abi_pin.variants import manifest, store
from abi_pin.variants.manifest import Variant
from abi_pin.variants.naming import all_variants_name, slim_name
from abi_pin.variants.project import SHIPPED, SHIPPED_SOURCES, Project
from abi_pin.variants.table import read_pyproject


def native_platform() -> str:
    return f"linux_{os.uname().machine}"


def base_wheel(project: Project, variants: Sequence[Variant], platform: str | None = None) -> Wheel:
    """The Python package, the native sources, and the variants of the components that have no extra."""
    metadata = project_metadata(project)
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
    files = {**package_files(project), **variant_files(variants, project.name)}
    return Wheel(project.name, project.version, _tag(variants, platform), files, info)


def all_variants_wheel(
    project: Project, extra: str, variants: Sequence[Variant], post: int = 0, platform: str | None = None
) -> Wheel:
    version = f"{project.version}.post{post}" if post else project.version
    summary = f"Every prebuilt variant of {project.name}[{extra}]"
    return _variants_wheel(project, all_variants_name(project, extra), version, summary, variants, platform)


def slim_wheel(project: Project, variant: Variant, platform: str | None = None) -> Wheel:
    summary = f"The {variant.label} variant of {project.name}"
    return _variants_wheel(
        project, slim_name(project, variant), project.version, summary, [variant], platform
    )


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


def project_metadata(project: Project) -> StandardMetadata:
    """The `[project]` table, with abi-pin required, and each extra requiring its all-variants wheel."""
    path = os.path.join(project.root, "pyproject.toml")
    try:
        metadata = StandardMetadata.from_pyproject(read_pyproject(project.root), project.root)
    except ConfigurationError as error:
        raise InputError(f"{path}: {error}") from error
    for requirement in (
        *metadata.dependencies,
        *(r for each in metadata.optional_dependencies.values() for r in each),
    ):
        pins = any(clause.operator not in (">=", ">", "!=") for clause in requirement.specifier)
        if pins and frameworks.of_distribution(requirement.name):
            problem = (
                f"{path} requires {requirement}, which would make pip replace the user's {requirement.name}"
            )
            raise InputError(f"{problem}: drop the pin, and list versions in the component's matrix")
    if not any(requirement.name.replace("_", "-") == "abi-pin" for requirement in metadata.dependencies):
        metadata.dependencies.append(Requirement("abi-pin"))
    final = project.version.replace(".", "").isdigit()  # PEP 440 allows ".*" only after a plain release.
    versions = f"=={project.version}.*" if final else f">={project.version}"
    for extra in dict.fromkeys(each.extra for each in project.components.values() if each.extra):
        wanted = Requirement(all_variants_name(project, extra) + versions)
        metadata.optional_dependencies.setdefault(extra, []).append(wanted)
    return metadata


def package_files(project: Project) -> dict[str, bytes]:
    """The Python package, with what the loader needs in order to choose and to build."""
    files = files_under(project.package_dir, project.package)
    files[f"{project.package}/{SHIPPED}"] = project.shipped()
    for path in {path for component in project.components.values() for path in component.files}:
        files[f"{project.package}/{SHIPPED_SOURCES}/{path}"] = Path(project.root, path).read_bytes()
    return files


def variant_files(variants: Iterable[Variant], distribution: str) -> dict[str, bytes]:
    files = {}
    for variant in variants:
        place = store.installed_place(variant, distribution)
        files[f"{place}/{manifest.FILE_NAME}"] = variant.manifest()
        files |= {f"{place}/{name}": Path(variant.folder, name).read_bytes() for name in variant.files}
    return files


def _variants_wheel(
    project: Project, name: str, version: str, summary: str, variants: Sequence[Variant], platform: str | None
) -> Wheel:
    lines = ("Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}", f"Summary: {summary}")
    metadata = "\n".join((*lines, f"Requires-Dist: {project.name}=={project.version}", ""))
    return Wheel(
        name,
        version,
        _tag(variants, platform),
        variant_files(variants, name),
        {"METADATA": metadata.encode()},
    )


def _tag(variants: Sequence[Variant], platform: str | None) -> str:
    # No variant links libpython, so one wheel serves every Python 3.
    return f"py3-none-{platform or native_platform()}" if variants else PURE
