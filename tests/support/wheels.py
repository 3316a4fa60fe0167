"""Writing wheels independently of the code under test."""

import base64
import hashlib
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

PLATFORM = f"py3-none-linux_{os.uname().machine}"


def make_wheel(folder, name, version, files, *, requires=(), tag=PLATFORM, headers=()):
    """`files` maps paths inside the wheel to text, bytes or a Path. `headers` are more METADATA lines."""
    stem = f"{name.replace('-', '_')}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    pure = str(tag.endswith("-any")).lower()
    members = {
        **files,
        f"{stem}.dist-info/METADATA": "\n".join(lines) + "\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {pure}\nTag: {tag}\n",
    }
    path = Path(folder) / f"{stem}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    record = []
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, content in members.items():
            data = content.read_bytes() if isinstance(content, Path) else content
            data = data.encode() if isinstance(data, str) else data
            wheel.writestr(member, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{member},sha256={digest},{len(data)}\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(record) + f"{stem}.dist-info/RECORD,,\n")
    return path


def make_pure_sdist(folder, name, version, *, requires=(), headers=(), more=None):
    """An sdist whose own backend needs nothing, and hands out a wheel that lies inside it.

    `more` are further files, or others in place of its own.
    """
    stem = f"{name.replace('-', '_')}-{version}"
    with tempfile.TemporaryDirectory() as source:
        files = {f"{name}.py": ""}
        wheel = make_wheel(
            source, name, version, files, requires=requires, tag="py3-none-any", headers=headers
        )
        with zipfile.ZipFile(wheel) as archive:
            metadata = archive.read(f"{stem}.dist-info/METADATA").decode()
        Path(source, "PKG-INFO").write_text(
            metadata.replace("Metadata-Version: 2.1", "Metadata-Version: 2.2")
        )
        Path(source, "pyproject.toml").write_text(
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        )
        Path(source, "backend.py").write_text(
            "import shutil\n"
            "def build_wheel(out, *_, **__):\n"
            f"    shutil.copy({wheel.name!r}, out)\n"
            f"    return {wheel.name!r}\n"
        )
        for file, text in (more or {}).items():
            Path(source, file).write_text(text)
        path = Path(folder) / f"{stem}.tar.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, "w:gz") as sdist:
            sdist.add(source, stem)
    return path
