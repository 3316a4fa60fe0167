"""What a package's binaries need of the GPU and the driver."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.frameworks import ABI
from abi_pin.core.link.names import accelerator_of
from abi_pin.core.problems import Finding, Kind, Severity
from abi_pin.examine.judge import drivers, gpu_fit
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.kernels import Kernels
from abi_pin.examine.judge.linking import is_shared_object
from abi_pin.examine.judge.verdict import BinaryVerdict
from abi_pin.formats.package_kinds import is_nvidias

_NAMED_FOR_MAJOR = r"lib(?:cudart|cublas|cublasLt|nvrtc)\b[\w.-]*?\.so\.(\d{1,3})\b"


def with_architectures(rows: Sequence[BinaryVerdict], package: Package) -> tuple[BinaryVerdict, ...]:
    found = {}
    for binary in package.binaries:
        with suppress(ElfError):
            if not binary.vendored and binary.gpu_code:
                found[binary.path] = tuple(binary.gpu_code.architectures)
    return tuple(
        row._replace(gpu_architectures=found[row.path]) if row.path in found else row for row in rows
    )


def of_package(case: Case, rows: Sequence[BinaryVerdict], linked: Sequence[str]) -> list[Finding]:
    """By the binaries that would be used. `linked` names the frameworks that they link."""
    target, package = case.target, case.package
    if is_nvidias(package.name):
        return []
    used = {row.path for row in rows if row.counts}
    # auditwheel moves a project's main library among the vendored ones, kernels and all.
    own = [each for each in package.binaries if each.path in used or each.vendored]
    own = [each for each in own if not _is_of_the_toolkit(each.name) and is_shared_object(each)]
    abis = [abi for name in linked if frameworks.get(name).is_imported and (abi := target.abi(name))]
    of_frameworks = [reason for abi in abis for reason in _of_framework(case, abi)]
    if case.own_framework:
        return of_frameworks
    try:
        kernels = _kernels(own, abis)
    except ElfError as damage:
        return [Finding.doubt(Kind.GPU_ARCH, str(damage), case.for_damage)] if target.platform.gpus else []
    beneath = [reason for reason in of_frameworks if reason.is_error or reason.is_doubt]
    if not kernels.files and not kernels.cuda:
        return [each.weighing(Severity.WARNING) for each in beneath]
    if any(reason.is_error for reason in beneath):  # No release of the package would help.
        return beneath
    found = kernels.objections("It", target.platform)
    reasons = [each._replace(remedy=case.remedy) if each.is_error else each for each in found]
    return [*reasons, *beneath, *gpu_fit.assumed(target.platform)]


def _of_framework(case: Case, abi: ABI) -> list[Finding]:
    reasons = gpu_fit.of_framework(case.target, abi)
    return reasons if case.quick else gpu_fit.with_advice(reasons, case.target, abi)


def _kernels(binaries: Sequence[Binary], abis: Sequence[ABI]) -> Kernels:
    files = {each.path: each.gpu_code for each in binaries if each.gpu_code}
    needed = " ".join(name for each in binaries for name in each.open().needed)
    releases: list[tuple[int, ...]] = [(int(major),) for major in re.findall(_NAMED_FOR_MAJOR, needed)]
    if not releases:  # It has linked the runtime statically.
        releases = [
            drivers.cuda_of_ptx(max(code.ptx_versions)) for code in files.values() if code.ptx_versions
        ]
    cuda = min(releases, default=())
    alike = (each for abi in abis if cuda and (each := gpu_fit.cuda_release(abi.accelerator))[:1] == cuda[:1])
    return Kernels(files, next(alike, cuda))


def _is_of_the_toolkit(library: str) -> bool:
    """Their fat binaries are for one GPU each, or stubs, and say nothing of what the library serves."""
    library = re.sub(r"[-.][0-9a-f]{8}(?=\.so)", "", library)  # The hash in a vendored library's name.
    framework = frameworks.of_library(library)
    return bool(
        accelerator_of(library) or library.startswith("libnv") or (framework and not framework.is_imported)
    )
