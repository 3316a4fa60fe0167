"""Writing a release into a folder of wheels."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from abi_pin.building import sdists, wheels
from abi_pin.core.errors import InputError
from abi_pin.core.machine import this_machine
from abi_pin.core.variants import release_list
from abi_pin.core.variants.fitness import outdated
from abi_pin.core.variants.manifest import Variant, file_sha256
from abi_pin.core.variants.project import Project
from abi_pin.formats.package import is_manifest_name
from abi_pin.formats.wheel import WheelArchive
from abi_pin.formats.wheel_writer import Wheel, unpack, write_if_changed


class Artifact(NamedTuple):
    path: str
    kind: str
    variant: str | None
    """The label, for an artifact that is one variant."""
    variants: list[str]
    sha256: str
    gpu_architectures: list[str]


def write_release(
    project: Project, variants: Sequence[Variant], out: Path, platform: str | None = None, post: int = 0
) -> list[Artifact]:
    """The base, slim and all-variants wheels, the sdists, abi-pin's own wheel, and last the list of variants.

    Slim wheels of the same sources that are already in `out` stay part of the release, so that a
    wheelhouse can be filled one environment at a time.
    """
    in_base = [variant for variant in variants if project.component(variant.component).extra is None]
    base = wheels.base_wheel(project, in_base, platform, sample=next(iter(variants), None))
    planned = [("abi-pin", wheels.own_wheel(), []), ("base", base, in_base)]
    extras = project.extras
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        earlier = variants_in(project, _earlier(project, out, platform), Path(scratch))
        slim = {variant.folder_name: variant for variant in (*earlier, *variants) if variant not in in_base}
        entries = []
        for _, variant in sorted(slim.items()):
            wheel = wheels.slim_wheel(project, variant, platform)
            planned.append(("slim", wheel, [variant]))
            entries.append(release_list.Entry(wheel.name, wheel.file_name, variant))
        for extra in extras:
            own = [e.variant for e in entries if project.component(e.variant.component).extra == extra]
            for held in wheels.for_each_python(own):
                wheel = _next_release(project, extra, held, out, platform, post)
                planned.append(("all-variants", wheel, held))
    sources = []
    if project.ships_sources and not project.whole:
        sources = [
            sdists.base_sdist(project),
            *(sdists.extra_sdist(project, each) for each in project.extras),
        ]
    out.mkdir(parents=True, exist_ok=True)
    artifacts = [artifact(wheel.write(out), kind, held) for kind, wheel, held in planned]
    artifacts += (artifact(each.write(out), "sdist", []) for each in sources)
    path = out / release_list.file_name(project.name, project.version)
    write_if_changed(path, release_list.dump(project.name, project.version, entries))
    return artifacts


def merge(project: Project, folders: Sequence[Path], out: Path, post: int = 0) -> list[Artifact]:
    """One release from the variants in wheels that were built elsewhere, such as one for each job."""
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        found = [
            (path.stem.rpartition("-")[2], variant)
            for folder in folders
            for path in sorted(folder.rglob("*.whl"))
            for variant in variants_in(project, [path], Path(scratch))
        ]
        variants = {variant.folder_name: variant for _, variant in found}
        built = {variant.component for variant in variants.values()}
        linked = {each.name for each in project.with_links(built)}
        if not built or linked - built:
            missing = ", ".join(sorted(linked - built)) or project.name
            raise InputError(
                f"there is no wheel to merge that has a variant of {missing}, from these sources"
            )
        if len(platforms := sorted({platform for platform, _ in found})) > 1:
            raise InputError(f"the wheels to merge are for several platforms: {', '.join(platforms)}")
        return write_release(project, [variants[name] for name in sorted(variants)], out, platforms[0], post)


def artifact(path: Path, kind: str, variants: Sequence[Variant]) -> Artifact:
    labels = [variant.label for variant in variants]
    is_one = len(labels) == 1 and kind not in ("base", "all-variants")
    architectures = sorted({each for variant in variants for each in variant.gpu_architectures})
    label = labels[0] if is_one else None
    return Artifact(str(path.absolute()), kind, label, labels, file_sha256(path), architectures)


def variants_in(project: Project, paths: Iterable[Path], scratch: Path) -> Iterator[Variant]:
    """Those that were built from the project's present sources, unpacked under `scratch`."""
    for path in paths:
        try:
            with WheelArchive(str(path)) as wheel:
                yield from _current_variants(project, wheel, scratch)
        except (InputError, KeyError) as error:
            raise InputError(f"{path} is corrupt: {error}", fix=shlex.join(["rm", str(path)])) from error


def _current_variants(project: Project, wheel: WheelArchive, scratch: Path) -> Iterator[Variant]:
    for manifest in filter(is_manifest_name, wheel.members):
        variant = Variant.parse(wheel.read_small(manifest), f"{manifest} in {wheel.source}")
        component = project.components.get(variant.component)
        if variant.package != project.package or component is None or outdated(variant, component):
            continue
        place, folder = manifest.rpartition("/")[0], tempfile.mkdtemp(dir=scratch)
        unpack({name: wheel.read(f"{place}/{name}") for name in variant.files}, folder)
        yield variant._replace(folder=folder)


def _earlier(project: Project, out: Path, platform: str | None) -> Iterator[Path]:
    """The slim wheels for this platform that the list of variants in `out` names."""
    listed = out / release_list.file_name(project.name, project.version)
    if not listed.exists():
        return
    ending = f"-{platform or this_machine().platform}.whl"
    for entry in release_list.parse(listed.read_bytes(), str(listed)):
        component = project.components.get(entry.variant.component)
        path = out / Path(entry.file_name).name
        if component and component.extra and path.name.endswith(ending) and path.exists():
            yield path


def _next_release(
    project: Project, extra: str, variants: Sequence[Variant], out: Path, platform: str | None, lowest: int
) -> Wheel:
    """A changed set of variants gets the next `.postN`, so that installers take it for newer."""
    first = wheels.all_variants_wheel(project, extra, variants, 0, platform)
    post = lowest
    for earlier in out.glob(f"{first.stem}[-.]*.whl"):
        number = earlier.name.removeprefix(first.stem).partition("-")[0].removeprefix(".post")
        if number.isdigit():
            post = max(post, int(number))
    latest = wheels.all_variants_wheel(project, extra, variants, post, platform)
    path = out / latest.file_name
    if not path.exists() or path.read_bytes() == latest.content():
        return latest
    return wheels.all_variants_wheel(project, extra, variants, post + 1, platform)
