"""Writing a wheel's files as a conda package, the same bytes every time.

The builders stamp each package with the time, so a second release could never publish abi-pin's again.
https://conda.org/learn/ceps/cep-0035
"""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import zstandard

from abi_pin.core import home
from abi_pin.core.environment import normalize
from abi_pin.core.platform import this_platform
from abi_pin.formats.wheel import scripts_in
from abi_pin.formats.wheel_writer import EPOCH, Wheel, tar


def write_package(
    wheel: Wheel,
    channel: Path,
    depends: Sequence[str],
    *,
    string: str = "py_0",
    constrains: Sequence[str] = (),
) -> Path:
    """Put it in its subdirectory of `channel`, which is not indexed. It installs for any Python."""
    wheel = wheel._replace(info={**wheel.info, "INSTALLER": b"conda\n"})
    files = {f"site-packages/{name}": data for name, data in wheel.members().items()}
    platform = "noarch" if wheel.tag.endswith("-any") else this_platform().conda_subdir
    index = {
        "name": normalize(wheel.name),
        "version": wheel.version,
        "build": string,
        "build_number": 0,
        "depends": list(depends),
        "constrains": list(constrains),
        "noarch": "python",
        "subdir": platform,
    }
    paths = [
        {"_path": name, "path_type": "hardlink", "sha256": _sha256(data), "size_in_bytes": len(data)}
        for name, data in sorted(files.items())
    ]
    link = {"noarch": {"type": "python", "entry_points": _scripts(wheel)}, "package_metadata_version": 1}
    described = {"index": index, "link": link, "paths": {"paths": paths, "paths_version": 1}, "about": {}}
    info = {f"info/{name}.json": json.dumps(data, indent=1).encode() for name, data in described.items()}
    info["info/files"] = "".join(f"{name}\n" for name in sorted(files)).encode()
    stem = f"{index['name']}-{wheel.version}-{string}"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("metadata.json", EPOCH), '{"conda_pkg_format_version": 2}')
        for part, members in (("pkg", files), ("info", info)):
            packed = zstandard.ZstdCompressor(level=10).compress(tar(members))
            archive.writestr(zipfile.ZipInfo(f"{part}-{stem}.tar.zst", EPOCH), packed)
    path = channel / platform / f"{stem}.conda"
    path.parent.mkdir(parents=True, exist_ok=True)
    home.write_atomically(path, buffer.getvalue())
    return path


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _scripts(wheel: Wheel) -> list[str]:
    scripts = scripts_in(wheel.info.get("entry_points.txt", b""), wheel.name)
    return [f"{name} = {target}" for name, target in scripts.items()]
