"""Passing records around as one file, which a team can mail, commit or publish beside an index."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder
from abi_pin.core.processes import Progress, silent
from abi_pin.database import bundle, catalog
from abi_pin.database.record import Record
from abi_pin.database.snapshot import Snapshot
from abi_pin.formats import archives, needs_record
from abi_pin.indexes.addresses import local_path, printable

SUFFIX = ".abidb"
_NEEDS = "needs/"
_LARGEST = 256 << 20


class Exported(NamedTuple):
    builds: list[Snapshot]
    needs: dict[str, bytes]
    """The record of each wheel, by the wheel's sha256."""

    @classmethod
    def joined(cls, parts: Iterable[Exported]) -> Exported:
        whole = cls([], {})
        for part in parts:
            whole.builds.extend(part.builds)
            whole.needs.update(part.needs)
        return whole


def export(records: Sequence[Record], needs: Mapping[str, bytes] | None = None) -> bytes:
    """One file with all of these. The same records always give the same bytes."""
    return _zipped(bundle.unpack(records), needs)


def export_each(records: Sequence[Record]) -> dict[str, bytes]:
    """A file for each record, named after its id, so that two publishers never conflict."""
    return {snapshot.build["id"] + SUFFIX: _zipped([snapshot]) for snapshot in bundle.unpack(records)}


def read(place: str, progress: Progress = silent) -> list[Snapshot]:
    return read_all(place, progress).builds


def read_all(place: str, progress: Progress = silent) -> Exported:
    """The checked records in an exported file, by path or URL, or in a folder of such files."""
    if (path := local_path(place)) is None:
        return _download(place, progress)
    if os.path.isfile(os.path.join(path, bundle.INDEX)):
        return Exported(list(bundle.unpack(catalog.in_folder(path, place))), {})
    if os.path.isdir(path):
        if not (names := [name for name in list_folder(path) if name.endswith(SUFFIX)]):
            raise InputError(f"{place} holds no {SUFFIX} file")
        return Exported.joined(read_all(os.path.join(path, name)) for name in names)
    if not os.path.isfile(path):
        raise InputError(f"{place} does not exist, or is not a file")
    return _unzipped(path, place)


def _zipped(snapshots: Iterable[Snapshot], needs: Mapping[str, bytes] | None = None) -> bytes:
    files = bundle.write(snapshots)
    for sha256, content in sorted((needs or {}).items()):
        files[_NEEDS + sha256 + needs_record.SUFFIX] = content
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)  # With no date, and stored: deflate's output varies by library.
            member.external_attr = 0o644 << 16
            archive.writestr(member, content)
    return buffer.getvalue()


def _unzipped(path: str, name: str) -> Exported:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{name} is not a file that `abi-pin db export` wrote")
    with archives.open_zip(path) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}

        def member(wanted: str) -> bytes:
            if sizes.get(wanted, _LARGEST) >= _LARGEST:
                raise InputError(f"{name} is not a file that `abi-pin db export` wrote: no usable {wanted}")
            with archives.reading(name):
                return archive.read(wanted)

        found = Exported(list(bundle.unpack(bundle.read(member, name, name))), {})
        for stored in sizes:
            if stored.startswith(_NEEDS) and stored.endswith(needs_record.SUFFIX):
                content = member(stored)
                sha256 = needs_record.parse(content, f"{stored} in {name}", thorough=True)["sha256"]
                found.needs[sha256] = content
        return found


def _download(url: str, progress: Progress) -> Exported:
    import tempfile

    from abi_pin.indexes.credentials import Credentials
    from abi_pin.indexes.pip_settings import read_settings
    from abi_pin.indexes.transport import Transport

    credentials = Credentials()
    url = credentials.take(url)
    transport = Transport(read_settings(), credentials, progress)
    if not transport.is_safe(url):
        raise InputError(f"{printable(url)} is plain HTTP, and not one of pip's trusted hosts")
    with tempfile.NamedTemporaryFile(prefix="abi-pin-") as file:
        file.write(transport.page(url, _LARGEST).content)
        file.flush()
        return _unzipped(file.name, printable(url))
