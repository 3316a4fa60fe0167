"""Making wheels again of packages that are installed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import abi_pin
from abi_pin.building.wheels import project_wheel
from abi_pin.core.commands import for_abi_pin
from abi_pin.core.environment import Distribution, header_values
from abi_pin.core.errors import ExternalError
from abi_pin.core.variants import fitness, store
from abi_pin.core.variants.chooser import read_folders
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Project
from abi_pin.formats.wheel_writer import PURE, Wheel, files_under

_WRITTEN_BY_INSTALLERS = (
    "RECORD",
    "WHEEL",
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
)


def with_variants(project: Project, info: str, added: Sequence[Variant]) -> Wheel:
    """Return a built package, installed or unpacked, with more variants. `info` is its `.dist-info`."""
    distribution = Distribution(*os.path.split(info))
    variants: dict[str, Variant] = {}
    for component in project.components:
        folders = store.installed(project.package, component, [distribution.site])
        own = [folder for folder in folders if Path(folder).parent.name == distribution.name]
        for variant in read_folders(own, component)[0]:
            if fitness.intact(variant) is variant:
                variants[variant.folder_name] = variant
    variants |= {variant.folder_name: variant for variant in added}
    files = {name.removeprefix("/"): content for name, content in files_under(info, "").items()}
    kept = {name: files[name] for name in files if name not in _WRITTEN_BY_INSTALLERS}
    # A pin file offers this beside the published wheel. Under the same tags, the build tag makes it win.
    platform = next(iter(header_values(distribution.read("WHEEL"), "Tag")), PURE).rpartition("-")[2]
    held = [variants[name] for name in sorted(variants)]
    wheel = project_wheel(project, held, None if platform == "any" else platform, distribution.version, kept)
    return wheel._replace(build="1local")


def own_wheel() -> Wheel:
    """Return abi-pin itself, from the running copy, since no public index has it."""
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


def installed_wheel(name: str) -> Wheel:
    """Return one of abi-pin's dependencies, with its licences."""
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError as error:
        raise ExternalError(f"cannot pack {name}, which is not installed", fix=for_abi_pin(name)) from error
    files, info = {}, {}
    for path in distribution.files or ():
        top, _, rest = path.as_posix().partition("/")
        if top.endswith(".dist-info"):
            if rest not in _WRITTEN_BY_INSTALLERS:
                info[rest] = path.read_binary()
        elif top != ".." and path.suffix != ".pyc":
            files[path.as_posix()] = path.read_binary()
    tag = next(iter(header_values(distribution.read_text("WHEEL") or "", "Tag")), PURE)
    return Wheel(name, distribution.version, tag, files, info)
