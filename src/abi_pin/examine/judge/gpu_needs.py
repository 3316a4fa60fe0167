"""What a package's binaries need of the GPU and the driver."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.frameworks import ABI
from abi_pin.core.gpu_code import GpuCode
from abi_pin.core.link.names import accelerator_of, soname_of
from abi_pin.core.problems import Finding, Kind, Severity
from abi_pin.examine.judge import drivers, gpu_fit
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.kernels import Kernels
from abi_pin.examine.judge.linking import is_shared_object
from abi_pin.examine.judge.verdict import BinaryVerdict
from abi_pin.formats.package_kinds import is_nvidias

_NAMED_FOR_MAJOR = r"lib(?:cudart|cublas|cublasLt|nvrtc)\b[\w.-]*?\.so\.(\d{1,3})\b"


def with_architectures(rows: Sequence[BinaryVerdict], package: Package) -> tuple[BinaryVerdict, ...]:
    codes = {}
    for binary in package.binaries:
        with suppress(ElfError):
            if not binary.vendored:
                codes[binary.path] = binary.gpu_code
    filled = []
    for row in rows:
        code = codes.get(row.path, GpuCode())
        names = sorted({*code.architectures, *code.stubs})
        filled.append(row._replace(gpu_architectures=tuple(names), has_kernels=bool(code)))
    return tuple(filled)


def of_package(case: Case, rows: Sequence[BinaryVerdict], linked: Sequence[str]) -> list[Finding]:
    """Return what stops its CUDA code from running. `linked` names the frameworks that its binaries link."""
    platform = case.target.platform
    if is_nvidias(case.package.name):
        return []
    abis = [abi for abi in case.target.imported_abis if abi.name in linked]
    of_frameworks = [reason for abi in abis for reason in _of_framework(case, abi)]
    if case.own_framework:
        return of_frameworks
    try:
        kernels = _kernels(_own_binaries(case.package, rows), abis)
    except ElfError as damage:
        return [Finding.doubt(Kind.GPU_ARCH, str(damage), case.for_damage)] if platform.gpus else []
    beneath = [reason for reason in of_frameworks if reason.is_error or reason.is_doubt]
    if not kernels.files and not kernels.cuda:
        return [reason.weighing(Severity.WARNING) for reason in beneath]
    if any(reason.is_error for reason in beneath):
        return beneath  # No other release of the package would help.
    reasons = []
    for objection in kernels.objections("It", platform):
        reasons.append(objection._replace(remedy=case.remedy) if objection.is_error else objection)
    return [*reasons, *beneath, *gpu_fit.assumed(platform)]


def _own_binaries(package: Package, rows: Sequence[BinaryVerdict]) -> list[Binary]:
    """auditwheel moves a project's main library among the vendored ones, kernels and all."""
    used = {row.path for row in rows if row.counts}
    loaded = (binary for binary in package.binaries if binary.path in used or binary.vendored)
    return [binary for binary in loaded if not _is_of_the_toolkit(binary.name) and is_shared_object(binary)]


def _of_framework(case: Case, abi: ABI) -> list[Finding]:
    reasons = gpu_fit.of_framework(case.target, abi)
    return reasons if case.quick else gpu_fit.with_advice(reasons, case.target, abi)


def _kernels(binaries: Sequence[Binary], abis: Sequence[ABI]) -> Kernels:
    files = {binary.path: binary.gpu_code for binary in binaries if binary.gpu_code}
    needed = " ".join(soname_of(name) for binary in binaries for name in binary.open().needed)
    releases: list[tuple[int, ...]] = [(int(major),) for major in re.findall(_NAMED_FOR_MAJOR, needed)]
    if not releases:  # It has linked the runtime statically.
        releases = [
            drivers.cuda_of_ptx(max(code.ptx_versions)) for code in files.values() if code.ptx_versions
        ]
    cuda = min(releases, default=())
    alike = (
        release for abi in abis if cuda and (release := gpu_fit.cuda_release(abi.accelerator))[:1] == cuda[:1]
    )
    return Kernels(files, next(alike, cuda))


def _is_of_the_toolkit(library: str) -> bool:
    """Their fat binaries are for one GPU each, or stubs, and say nothing of what the library serves."""
    library = re.sub(
        r"[-.][0-9a-f]{8}(?=\.so)", "", soname_of(library)
    )  # The hash in a vendored library's name.
    framework = frameworks.of_library(library)
    return bool(
        accelerator_of(library) or library.startswith("libnv") or (framework and not framework.is_imported)
    )
