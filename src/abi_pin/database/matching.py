"""Which record stands for a framework's wheel or conda package, so that the file need not be downloaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from packaging.version import Version

from abi_pin.core import frameworks
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.database import catalog
from abi_pin.database.record import Record

if TYPE_CHECKING:
    from abi_pin.indexes.conda_files import CondaFile
    from abi_pin.indexes.listing import IndexFile


def record_for(wheel: IndexFile, records: Sequence[Record], *, borrows: bool = True) -> Record | None:
    """That of this very file; else of its release or its minor, if it is PyPI's.

    `records` are its framework's, for one architecture. With `borrows`, another flavour's may serve.
    """
    path = wheel.path
    digest = wheel.sha256 or (file_sha256(path) if path and is_special(wheel) else None)
    for record in records:
        if record.artifact and record.artifact.sha256 == digest:
            return record
    if not is_special(wheel):
        framework = frameworks.of_distribution(wheel.name)
        names: Sequence[str] = [wheel.name]
        if borrows and framework and wheel.name == framework.distributions[0]:
            names = framework.distributions
        return next(filter(None, (_of_release(name, wheel.version, records) for name in names)), None)
    if path:
        return None  # Reading it costs no download, and tells for certain.
    if own := _of_release(
        wheel.name, wheel.version, [build for build in records if build.source != "shipped"]
    ):
        is_rebuilt = digest and own.artifact and own.artifact.filename == wheel.filename
        return None if is_rebuilt else own
    # PyTorch's own index also has PyPI's build, under the label of its CUDA release.
    public = _of_release(wheel.name, Version(wheel.version.public), records)
    if public and wheel.version.local == public.accelerator.replace("cuda", "cu").replace(".", ""):
        return public if public.accelerator != "cpu" else None
    return None


def record_for_conda(file: CondaFile, architecture: str) -> Record | None:
    """That of this very package; else, if it is conda-forge's for the CPU, that of its minor.

    Where conda packages some of a framework's libraries apart, no build stands for another.
    """
    framework = frameworks.of_conda_package(file.name)
    if framework is None or not framework.is_recordable:
        return None
    records = [build for build in catalog.builds(framework.name, architecture) if build.origin == "conda"]
    for record in records:
        if (
            record.artifact
            and record.artifact.filename == file.filename
            and file.sha256 in (None, record.artifact.sha256)
        ):
            return record
    if framework.unbundled or not (file.channel.endswith("/conda-forge") and file.build.startswith("cpu")):
        return None
    alike = [build for build in records if build.source == "shipped" and build.accelerator == "cpu"]
    return next((build for build in alike if build.series == minor_series(file.version)), None)


def is_special(wheel: IndexFile) -> bool:
    """PyPI takes no label and no `linux_` tag, so no shipped record is of such a wheel."""
    return bool(wheel.version.local) or all(tag.platform.startswith("linux_") for tag in wheel.tags)


def _of_release(name: str, version: Version, records: Sequence[Record]) -> Record | None:
    return catalog.for_release(name, str(version), records[0].machine, among=records) if records else None
