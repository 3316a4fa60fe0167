"""Variants that meet `manylinux_2_28`, built with no container.

https://peps.python.org/pep-0600/
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from abi_pin.core import frameworks, home, processes
from abi_pin.core.commands import for_abi_pin
from abi_pin.core.compile import Toolchain
from abi_pin.core.compile.cached import sealed
from abi_pin.core.elf import ElfFile
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError
from abi_pin.core.link import Process
from abi_pin.core.link.names import is_driver, is_library_name, is_of_platform
from abi_pin.core.platform import this_platform
from abi_pin.core.processes import Progress
from abi_pin.core.variants import stamp
from abi_pin.core.variants.chooser import Chooser
from abi_pin.core.variants.manifest import Variant
from abi_pin.formats.wheel_writer import Wheel, unpack
from abi_pin.indexes import extras
from abi_pin.release.compilers import conda_gcc, wrapped

_TOP = "variant"


def platform() -> str:
    return f"manylinux_2_28_{this_platform().architecture}"


def toolchain(progress: Progress) -> Toolchain:
    """conda-forge's gcc 14 on glibc 2.28, unless `CC` is set or this is a manylinux image."""
    extras.require("--manylinux", "build", "auditwheel")
    _patchelf()
    if os.environ.get("CC") or os.environ.get("AUDITWHEEL_PLAT"):
        return wrapped(Toolchain.find(Environment.current()))
    return conda_gcc("14.*", progress)


def repair(variant: Variant, chooser: Chooser) -> Variant:
    """A copy that auditwheel has accepted, with what it vendored, and that still links.

    auditwheel is told to leave the framework out, and so checks nothing about it.
    """
    key = hashlib.sha256(variant.manifest()).hexdigest()[:24]
    folder = Path(home.folder("portable-v1"), key, variant.folder_name)
    with home.locked(f"{folder.parent}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent.parent, prefix=".") as scratch:
                _write_repaired(variant, chooser.process, Path(scratch))
                folder.parent.mkdir(exist_ok=True)
                os.rename(Path(scratch, _TOP), folder)
    repaired = Variant.read(str(folder))
    if (fault := chooser.link_fault(repaired, strict=True)) and fault.is_error:
        shutil.rmtree(folder.parent, ignore_errors=True)
        raise ExternalError(f"{variant.label} would not load after auditwheel's repair: {fault.detail}")
    return repaired


def _write_repaired(variant: Variant, process: Process, scratch: Path) -> None:
    files = {f"{_TOP}/{name}": Path(variant.folder, name).read_bytes() for name in variant.files}
    info = {"METADATA": f"Metadata-Version: 2.2\nName: {_TOP}\nVersion: 0\n".encode()}
    wheel = Wheel(_TOP, "0", f"py3-none-{this_platform().tag}", files, info).write(scratch)
    needed = {
        name for path, data in files.items() if _is_elf(path, data) for name in ElfFile(data, path).needed
    }
    command = [sys.executable, "-m", "auditwheel", "repair", "--plat", platform(), "--only-plat"]
    command += [f"--exclude={name}" for name in sorted(needed) if _is_provided(name, process, variant)]
    command += ["--lib-sdir", "/vendored.libs", "--wheel-dir", str(scratch / "out"), str(wheel)]
    variables = {"PATH": os.pathsep.join([os.path.dirname(_patchelf()), os.environ.get("PATH", "")])}
    processes.run_or_fail(f"making {variant.label} portable", command, variables=variables)
    with zipfile.ZipFile(next((scratch / "out").iterdir())) as archive:
        names = (name for name in archive.namelist() if name.startswith(f"{_TOP}/") and name[-1] != "/")
        repaired = {name.removeprefix(f"{_TOP}/"): archive.read(name) for name in names}
    unpack(repaired, folder := scratch / _TOP)
    for name, data in repaired.items():
        if _is_elf(name, data):
            _drop_absolute_paths(folder / name, ElfFile(data, name))
            if stamp.read((folder / name).read_bytes()) is None:
                stamp.write(str(folder / name), variant.label)
    sealed(variant._replace(folder=str(folder)))


def _is_elf(name: str, data: bytes) -> bool:
    return is_library_name(name) and data.startswith(b"\x7fELF")


def _is_provided(name: str, process: Process, variant: Variant) -> bool:
    """Whether the user's environment has it: a framework, what that loads, a linked component, the driver."""
    if frameworks.of_library(name):
        return True
    if is_driver(name) or (variant.accelerator != "cpu" and name.startswith("libcudart.so")):
        return True
    if is_of_platform(name) or name.startswith("libpython"):
        return False  # Excluding one of these would also turn off auditwheel's check of its symbol versions.
    mapped = process.named(name)
    return mapped is not None and not mapped.path.startswith(("/lib", "/usr/lib/", "/usr/lib64/"))


def _drop_absolute_paths(path: Path, library: ElfFile) -> None:
    entries = (library.runpath or library.rpath or "").split(":")
    kept = [entry for entry in entries if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    if entries != [""] and kept != entries:
        change = ["--force-rpath", "--set-rpath", ":".join(kept)] if kept else ["--remove-rpath"]
        processes.run_or_fail("patchelf", [_patchelf(), *change, str(path)])


def _patchelf() -> str:
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if (found := shutil.which("patchelf", path=folders)) is None:
        raise ExternalError(
            "--manylinux needs patchelf, from abi-pin's extra [build]", for_abi_pin("patchelf")
        )
    return found
