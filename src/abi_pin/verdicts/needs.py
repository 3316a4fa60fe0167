"""Opening a wheel by the record of its needs, so that none is downloaded or read twice."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial

from abi_pin.core import log
from abi_pin.core.elf import ElfError
from abi_pin.core.environment import Environment
from abi_pin.core.variants.manifest import file_sha256
from abi_pin.database import needs_store
from abi_pin.formats import needs_record
from abi_pin.formats.needs_record import RecordedPackage
from abi_pin.formats.package import Package
from abi_pin.formats.wheel import read_wheel
from abi_pin.indexes import downloads
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.verdicts import questions


def open_wheel(file: IndexFile, index: Index, environment: Environment, *, keep: bool = True) -> Package:
    """Use it as a context manager. Without `keep`, a wheel that had to be downloaded is deleted again."""
    if package := recorded(sha256_of(file, index), file.filename):
        return package
    with _downloaded(file, index, keep) as path:
        # Only the first of its hashes has been checked.
        sha256 = file_sha256(path) if file.hashes[:1] != (("sha256", file.sha256),) else file.hashes[0][1]
        if key := _key(file, index):
            with suppress(OSError):
                needs_store.keep_sha256(key, sha256)
        return recorded(sha256, file.filename) or record(path, sha256, environment)


def open_outline(file: IndexFile, index: Index, environment: Environment) -> Package:
    """Its metadata and the names of its binaries, by range. It is fetched whole if a binary is opened."""
    whole = cache(partial(open_wheel, file, index, environment, keep=False))
    sha256 = sha256_of(file, index)
    if outline := recorded_outline(sha256, file.filename, whole):
        return outline
    if sha256 is None or not (file.path or index.transport.outline(file.url).serves_ranges):
        return whole()
    with index.open(file) as stream, read_wheel(file.path or file.address, stream) as package:
        content = needs_record.write(package, sha256, file.filename, None)
    return RecordedPackage(_kept(sha256, content), file.filename, whole)


def recorded(sha256: str | None, filename: str) -> RecordedPackage | None:
    """The wheel with this hash, if a record holds all that the judge may ask of it."""
    package = recorded_outline(sha256, filename, None)
    return package if package and questions.are_answered(package) else None


def recorded_outline(
    sha256: str | None, filename: str, whole: Callable[[], Package] | None
) -> RecordedPackage | None:
    stored = needs_store.find(sha256) if sha256 else None
    return RecordedPackage(stored, filename, whole) if stored and "binaries" in stored else None


def recorded_requirements(sha256: str | None) -> tuple[str, ...] | None:
    stored = needs_store.find(sha256) if sha256 else None
    return tuple(stored["requires"]) if stored else None


def read_requirements(file: IndexFile, index: Index) -> tuple[str, ...]:
    """From the metadata of a wheel or an sdist that has no record."""
    package = Package("wheel", file.address, file.name, str(file.version))
    package.add_requirements(index.metadata(file))
    package.lists_its_files = False
    if file.sha256:
        _kept(file.sha256, needs_record.write(package, file.sha256, file.filename, None))
    return package.requires


def record(path: str, sha256: str, environment: Environment) -> Package:
    """Read the wheel at `path`, and keep its record. One with a damaged binary gets none."""
    package, filename = read_wheel(path), os.path.basename(path)
    try:
        content = needs_record.write(package, sha256, filename, questions.about(package, environment))
    except ElfError as error:
        log.debug("%s gets no record: %s", filename, error)
        return package
    except BaseException:
        package.close()
        raise
    package.close()
    return RecordedPackage(_kept(sha256, content), filename)


def sha256_of(file: IndexFile, index: Index) -> str | None:
    """As far as it can be known with no download. A file on this machine is checked against its index."""
    if file.path:
        path = index.download(file)
        return file.sha256 or file_sha256(path)
    key = _key(file, index)
    return file.sha256 or (needs_store.sha256_of(key) if key else None)


def _key(file: IndexFile, index: Index) -> str | None:
    if file.path or file.sha256:
        return None
    return downloads.cache_key(index.transport, file.url, file.hashes)


def _kept(sha256: str, content: bytes) -> dict[str, object]:
    with suppress(OSError):  # A full disk costs only the next run a download.
        needs_store.keep(sha256, content)
    return needs_record.parse(content, sha256)


@contextmanager
def _downloaded(file: IndexFile, index: Index, keep: bool) -> Iterator[str]:
    is_cached = file.hashes and downloads.cached(downloads.key_of(file.hashes), file.filename, file.hashes)
    if keep or file.path or is_cached:
        yield index.download(file)
        return
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as folder:
        yield downloads.download_to(
            index.transport, file.url, os.path.join(folder, file.filename), file.hashes
        )
