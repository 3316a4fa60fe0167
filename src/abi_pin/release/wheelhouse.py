"""Writing a release into a folder of wheels."""

from __future__ import annotations

import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from abi_pin.binaries.package import is_manifest_name
from abi_pin.building import sdists, wheels
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import this_platform
from abi_pin.core.variants.fitness import outdated
from abi_pin.core.variants.manifest import Variant, file_sha256
from abi_pin.core.variants.project import Project
from abi_pin.formats.built_package import project_in
from abi_pin.formats.wheel import WheelArchive
from abi_pin.formats.wheel_tags import in_file_name
from abi_pin.formats.wheel_writer import stem, unpack

SLIM_FOLDER = ".variants"
"""For the wheels with one variant. PyPI refuses their names, and `twine upload OUT/*` skips this folder."""
_PYPI_LIMIT = 100 << 20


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
    """Write the wheels and the sdist.

    Variants of the same sources that are already in `out` stay part of the release, so that it can be
    filled one environment at a time. One that is new makes it the next post release.
    """
    platform = platform or this_platform().tag
    latest, earlier = _latest_in(project, out, platform)
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        kept = variants_in(project, earlier, Path(scratch))
        by_name = {variant.folder_name: variant for variant in (*kept, *variants)}
        variants = [by_name[name] for name in sorted(by_name)]
        had = {_line(variant) for path in earlier for variant in _manifests(path).values()}
        if earlier and not had.issuperset(map(_line, variants)):
            latest += 1
        version = _version(project, max(post, latest))

        planned = []
        for held in wheels.for_each_python(variants):
            full = wheels.project_wheel(project, held, platform, version)
            planned += [(full, held), *wheels.one_variant_wheels(project, full, held)]
        sdist = None
        if sdists.has_sdist(project, version):
            sdist = sdists.project_sdist(project, version, variants[0] if project.whole else None)

    artifacts = []
    for wheel, held in planned:
        folder, kind = (out / SLIM_FOLDER, "slim") if wheel.label else (out, "all-variants")
        folder.mkdir(parents=True, exist_ok=True)
        artifacts.append(artifact(wheel.write(folder), kind, held, wheel.label or None))
    if sdist:
        artifacts.append(artifact(sdist.write(out), "sdist", []))
    # What is left of this version is from other sources.
    written, pattern = {known.path for known in artifacts}, f"{stem(project.name, version)}-*-{platform}*.whl"
    for path in (*out.glob(pattern), *out.glob(f"{SLIM_FOLDER}/{pattern}")):
        if str(path.absolute()) not in written:
            path.unlink()
    return artifacts


def merge(project: Project, folders: Sequence[Path], out: Path, post: int = 0) -> list[Artifact]:
    """Write one release from the variants in wheels that were built elsewhere, such as one for each job."""
    variants: list[Variant] = []
    platforms, versions = set(), set()
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        for path in (path for folder in folders for path in sorted(folder.rglob("*.whl"))):
            if held := list(variants_in(project, [path], Path(scratch))):
                variants += held
                platforms.add((in_file_name(path.name) or "").rpartition("-")[2])
                packed = None if project.version else project_in(path)
                versions.add(packed.version if packed else project.version)
            if stale := [variant for variant in _manifests(path).values() if _is_stale(variant, project)]:
                raise InputError(
                    f"{path} has {stale[0].label} from other sources, which the release would lack: "
                    "build it again, or remove it"
                )
        built = {variant.component for variant in variants}
        linked = {component.name for component in project.with_links(built)}
        if not built or linked - built:
            missing = ", ".join(sorted(linked - built)) or project.name
            raise InputError(
                f"there is no wheel to merge that has a variant of {missing}, from these sources"
            )
        for what, found in (("platforms", platforms), ("versions", versions)):
            if len(found) > 1:
                raise InputError(f"the wheels to merge are for several {what}: {', '.join(sorted(found))}")
        # Of two builds of one variant the last stays, and the one against the older release serves both.
        variants.sort(
            key=lambda variant: numbers(str((variant.built_against or {}).get("version"))), reverse=True
        )
        return write_release(project._replace(version=versions.pop()), variants, out, platforms.pop(), post)


def refusals_of_pypi(out: Path) -> Iterator[str]:
    """Yield why PyPI would refuse a file that `twine upload OUT/*` would send."""
    for path in sorted((*out.glob("*.whl"), *out.glob("*.tar.gz"))):
        if re.search(r"-linux_\w+\.whl$", path.name):
            yield f"PyPI refuses {path.name}, whose tag names no glibc: build with --manylinux"
        if (size := path.stat().st_size) > _PYPI_LIMIT:
            yield (
                f"PyPI refuses {path.name}, of {size >> 20} MiB, unless it has raised the project's limit of "
                f"{_PYPI_LIMIT >> 20} MiB: ask for that, or build fewer lines or GPU architectures"
            )


def artifact(path: Path, kind: str, variants: Sequence[Variant], label: str | None = None) -> Artifact:
    labels = [variant.label for variant in variants]
    architectures = sorted(
        {architecture for variant in variants for architecture in variant.gpu_architectures}
    )
    return Artifact(str(path.absolute()), kind, label, labels, file_sha256(path), architectures)


def variants_in(project: Project, paths: Iterable[Path], scratch: Path) -> Iterator[Variant]:
    """Yield those that were built from the project's present sources, unpacked under `scratch`."""
    for path in paths:
        for place, variant in _manifests(path).items():
            if variant.package != project.package or _is_stale(variant, project):
                continue
            folder = tempfile.mkdtemp(dir=scratch)
            with _opened(path) as wheel:
                unpack({name: wheel.read(f"{place}/{name}") for name in variant.files}, folder)
            yield variant._replace(folder=folder)


def _is_stale(variant: Variant, project: Project) -> bool:
    component = project.components.get(variant.component)
    return variant.package == project.package and (component is None or bool(outdated(variant, component)))


def _manifests(path: Path) -> dict[str, Variant]:
    """Return a wheel's variants, by their folders inside it."""
    with _opened(path) as wheel:
        return {
            name.rpartition("/")[0]: Variant.parse(wheel.read_small(name), f"{name} in {path}")
            for name in filter(is_manifest_name, wheel.members)
        }


@contextmanager
def _opened(path: Path) -> Iterator[WheelArchive]:
    try:
        with WheelArchive(str(path)) as wheel:
            yield wheel
    except (InputError, KeyError) as error:
        raise InputError(f"{path} is corrupt: {error}", fix=shlex.join(["rm", str(path)])) from error


def _latest_in(project: Project, out: Path, platform: str) -> tuple[int, list[Path]]:
    """Return the number of the release's last post release in `out`, and its wheels for this platform."""
    name = re.compile(rf"{re.escape(stem(project.name, project.version))}(?:\.post(\d+))?-.*-{platform}\.whl")
    by_number: dict[int, list[Path]] = {}
    for path in sorted(out.glob("*.whl")):
        if match := name.fullmatch(path.name):
            by_number.setdefault(int(match[1] or 0), []).append(path)
    return max(by_number.items(), default=(0, []))


def _line(variant: Variant) -> tuple[str, ...]:
    return variant.folder_name, *variant.gpu_architectures


def _version(project: Project, post: int) -> str:
    if project.version.endswith(f".post{post}"):  # As when the version comes from a tag.
        return project.version
    if post and (".post" in project.version or ".dev" in project.version):
        raise InputError(
            f"a changed set of variants needs a .post{post}, which cannot follow {project.version}: "
            "build them all into an empty folder, with no --post"
        )
    return f"{project.version}.post{post}" if post else project.version
