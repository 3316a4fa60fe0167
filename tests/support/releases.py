"""Releases of the tiny project, and what tests of publishing do to them.

They are for the tiny framework's 0.x, of which the shipped database knows nothing.
"""

import hashlib
import json
import re
import sys
import zipfile
from pathlib import Path

from abi_pin.formats.conda_writer import write_package
from abi_pin.formats.wheel_writer import Wheel
from support.environments import run
from support.wheels import make_wheel

OLD, NEW = "torch0.7.cxx11abi1.cpu", "torch0.13.cxx11abi1.cpu"
"""The two export the same symbols to the tiny project, so either's binary links on both."""


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def with_matrix(project, *versions):
    entries = json.dumps([f"torch=={version}" for version in versions])
    edit(project / "pyproject.toml", 'extra = "torch"\n', f'extra = "torch"\nmatrix = {entries}\n')
    return project


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def payload(wheel):
    return {name: data for name, data in members(wheel).items() if ".dist-info/" not in name}


def metadata(wheel):
    return next(
        data for name, data in members(wheel).items() if name.endswith(".dist-info/METADATA")
    ).decode()


def one(folder, pattern):
    (path,) = Path(folder).glob(pattern)
    return path


def slim(folder, label):
    return one(folder, f".variants/*-{label}.whl")


def variant_files(wheel, component):
    """The files of one component's variants."""
    return {
        name: data for name, data in members(wheel).items() if re.search(rf"\.variants/.*/{component}-", name)
    }


def adapter(folder, label):
    """The files of the tiny project's torch variant with this label."""
    return variant_files(slim(folder, label), "torch")


def without_adapters(wheel):
    return {
        name: data for name, data in payload(wheel).items() if "/torch-" not in name and "omitted" not in name
    }


def labels_in(wheel):
    manifests = (data for name, data in members(wheel).items() if name.endswith("/variant.json"))
    return {json.loads(data)["label"] for data in manifests}


def twine_check(folder):
    """What `twine check --strict FOLDER/*` says. It must pass."""
    return run("sh", "-c", '"$0" -m twine --no-color check --strict "$1"/*', sys.executable, folder).stdout


def tree(folder):
    """The hash of every file in a folder."""
    files = (path for path in sorted(Path(folder).rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def swapped(honest, other, *, rehash=True):
    """The torch variant of one slim wheel, with the library of another."""
    files = variant_files(honest, "torch")
    library = next(data for name, data in payload(other).items() if name.endswith("_torch.so"))
    path = next(name for name in files if name.endswith("_torch.so"))
    return with_library(files, path, library, rehash=rehash)


def with_library(files, path, library, *, rehash=True):
    folder, _, name = path.rpartition("/")
    manifest = json.loads(files[f"{folder}/variant.json"])
    if rehash:
        manifest["files"][name] = hashlib.sha256(library).hexdigest()
    return {**files, path: library, f"{folder}/variant.json": json.dumps(manifest).encode()}


def conda_package(folder, name, version, string="0", files=None, depends=(), constrains=()):
    wheel = Wheel(name, version, "py3-none-linux" if files else "py3-none-any", files or {}, {})
    return write_package(wheel, Path(folder), depends, string=string, constrains=constrains)


def plain_wheels(folder, name, count):
    return [make_wheel(folder, name, f"1.{n}", {f"{name}.py": ""}, tag="py3-none-any") for n in range(count)]
