"""Writing a wheel, the same bytes every time.

https://packaging.python.org/en/latest/specifications/binary-distribution-format/
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from abi_pin.core import home
from abi_pin.core.environment import normalize

EPOCH = (1980, 1, 1, 0, 0, 0)
_EPOCH_SECONDS = 315532800  # The same day, since backends put an sdist's times in a zip.
PURE = "py3-none-any"


class Wheel(NamedTuple):
    name: str
    version: str
    tag: str
    files: Mapping[str, bytes]
    info: Mapping[str, bytes]
    """METADATA and whatever else goes in `.dist-info`, but for WHEEL and RECORD."""
    build: str = ""
    """A build tag, which tells wheels of one version apart. Installers take the highest."""
    label: str = ""
    """A variant's label."""

    @property
    def stem(self) -> str:
        return stem(self.name, self.version)

    @property
    def file_name(self) -> str:
        return "-".join(filter(None, (self.stem, self.build, self.tag, self.label))) + ".whl"

    def members(self) -> dict[str, bytes]:
        folder = f"{self.stem}.dist-info"
        pure = str(self.tag.endswith("-any")).lower()
        about = f"Wheel-Version: 1.0\nGenerator: abi-pin\nRoot-Is-Purelib: {pure}\nTag: {self.tag}\n"
        if self.build:
            about += f"Build: {self.build}\n"
        info = {f"{folder}/{name}": data for name, data in {**self.info, "WHEEL": about.encode()}.items()}
        members = dict(sorted(self.files.items()) + sorted(info.items()))
        record = io.StringIO()
        rows = [
            (name, record_hash(hashlib.sha256(data).hexdigest()), len(data)) for name, data in members.items()
        ]
        csv.writer(record, lineterminator="\n").writerows([*rows, (f"{folder}/RECORD", "", "")])
        members[f"{folder}/RECORD"] = record.getvalue().encode()
        return members

    def content(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in self.members().items():
                entry = zipfile.ZipInfo(name, EPOCH)
                entry.external_attr = (0o100000 | mode_of(data)) << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    def write(self, folder: str | os.PathLike[str]) -> Path:
        return write_if_changed(Path(folder, self.file_name), self.content())


def write_if_changed(path: Path, content: bytes) -> Path:
    """A file that already has these bytes is left alone, since uv's cache goes by its time."""
    if not path.is_file() or path.read_bytes() != content:
        home.write_atomically(path, content)
    return path


def mode_of(content: bytes) -> int:
    return 0o755 if content.startswith((b"\x7fELF", b"#!")) else 0o644


def stem(name: str, version: str) -> str:
    return f"{normalize(name).replace('-', '_')}-{Version(version)}"


def files_under(folder: str | os.PathLike[str], prefix: str) -> dict[str, bytes]:
    """What a folder holds, by its path inside a wheel, without bytecode and hidden files."""
    found = {}
    for path in Path(folder).rglob("*"):
        parts = path.relative_to(folder).parts
        if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in parts):
            found["/".join((prefix, *parts))] = path.read_bytes()
    return found


def unpack(files: Mapping[str, bytes], folder: str | os.PathLike[str]) -> None:
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode_of(content))


def tar(members: Mapping[str, bytes]) -> bytes:
    import tarfile

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in sorted(members.items()):
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(data), mode_of(data), _EPOCH_SECONDS
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def record_hash(sha256: str) -> str:
    """A hexadecimal digest as a RECORD spells it."""
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).rstrip(b"=").decode()
