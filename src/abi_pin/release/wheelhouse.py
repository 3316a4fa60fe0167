"""Writing a release into a folder of wheels."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from abi_pin import home
from abi_pin.errors import InputError
from abi_pin.packing import wheels
from abi_pin.packing.wheelfile import Wheel
from abi_pin.packing.workshop import unpack
from abi_pin.variants import listing, store
from abi_pin.variants.manifest import Variant, file_sha256
from abi_pin.variants.project import Project
from abi_pin.variants.selection import outdated


class Artifact(NamedTuple):
    path: str
    kind: str
    variant: str | None
    """The label, for an artifact that is one variant."""
    variants: list[str]
    sha256: str


def write_release(
    project: Project, variants: Sequence[Variant], out: Path, platform: str | None = None
) -> list[Artifact]:
    """The base, slim and all-variants wheels, abi-pin's own, and last the list of variants.

    Slim wheels of the same sources that are already in `out` stay part of the release, so that a
    wheelhouse can be filled one environment at a time.
    """
    in_base = [variant for variant in variants if project.component(variant.component).extra is None]
    planned = [
        ("abi-pin", wheels.own_wheel(), []),
        ("base", wheels.base_wheel(project, in_base, platform), in_base),
    ]
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        slim = _earlier(project, out, scratch, platform)
        slim |= {variant.folder_name: variant for variant in variants if variant not in in_base}
        entries = []
        for _, variant in sorted(slim.items()):
            wheel = wheels.slim_wheel(project, variant, platform)
            planned.append(("slim", wheel, [variant]))
            entries.append(listing.Entry(wheel.name, wheel.file_name, variant))
        for extra in dict.fromkeys(each.extra for each in project.components.values() if each.extra):
            if own := [
                each.variant for each in entries if project.component(each.variant.component).extra == extra
            ]:
                planned.append(("all-variants", _next_release(project, extra, own, out, platform), own))
    out.mkdir(parents=True, exist_ok=True)
    artifacts = [artifact(wheel.write(out), kind, held) for kind, wheel, held in planned]
    path = out / listing.file_name(project.name, project.version)
    home.write_atomically(path, listing.dump(project.name, project.version, entries))
    return artifacts


def artifact(path: Path, kind: str, variants: Sequence[Variant]) -> Artifact:
    labels = [variant.label for variant in variants]
    return Artifact(
        str(path.absolute()), kind, labels[0] if kind == "slim" else None, labels, file_sha256(path)
    )


def _earlier(project: Project, out: Path, scratch: str, platform: str | None) -> dict[str, Variant]:
    path = out / listing.file_name(project.name, project.version)
    kept = {}
    for entry in listing.parse(path.read_bytes(), str(path)) if path.exists() else ():
        variant, wheel = entry.variant, out / Path(entry.file_name).name
        component = project.components.get(variant.component)
        same_platform = wheel.name.endswith(f"-{platform or wheels.native_platform()}.whl")
        if (
            component
            and component.extra
            and not outdated(variant, component)
            and same_platform
            and wheel.exists()
        ):
            place = store.installed_place(variant, entry.distribution)
            folder = str(Path(scratch, variant.folder_name))
            try:
                with zipfile.ZipFile(wheel) as archive:
                    unpack({name: archive.read(f"{place}/{name}") for name in variant.files}, folder)
            except (zipfile.BadZipFile, KeyError) as error:
                raise InputError(f"{wheel} is corrupt: {error}", fix=f"rm {wheel}") from error
            kept[variant.folder_name] = variant._replace(folder=folder)
    return kept


def _next_release(
    project: Project, extra: str, variants: Sequence[Variant], out: Path, platform: str | None
) -> Wheel:
    """A changed set of variants gets the next `.postN`, so that installers take it for newer."""
    first = wheels.all_variants_wheel(project, extra, variants, 0, platform)
    suffixes = (
        path.name.removeprefix(first.stem).partition("-")[0] for path in out.glob(f"{first.stem}[-.]*.whl")
    )
    posts = [int(number) for suffix in suffixes if (number := suffix.removeprefix(".post") or "0").isdigit()]
    if not posts:
        return first
    latest = wheels.all_variants_wheel(project, extra, variants, max(posts), platform)
    path = out / latest.file_name
    if not path.exists() or path.read_bytes() == latest.content():
        return latest
    return wheels.all_variants_wheel(project, extra, variants, max(posts) + 1, platform)
