"""Why a library or a symbol version is missing, and what would supply it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from abi_pin.core import frameworks, inert
from abi_pin.core.elf import ElfError
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.frameworks.details import highest
from abi_pin.core.link import Mapped, Missing
from abi_pin.core.link.names import RUNTIME_VERSIONS, accelerator_of, is_runtime, soname_of
from abi_pin.core.link.search import system_places
from abi_pin.core.link_policy import Supplier, no_driver, supplier
from abi_pin.core.problems import Fact, Finding, Kind, Remedy
from abi_pin.examine import remedies
from abi_pin.examine.judge import suppliers
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.linking import needed_by_any
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.package_kinds import is_nvidias

_CONDA_RUNTIMES = ("libstdcxx-ng", "libgcc-ng", "libstdcxx", "libgcc")
_MAJOR_IN_NAME = r"(-cu|-cuda)1\d(?=x?(-|$))"


def which_copy(mapped: Mapped) -> str:
    """Which copy of a library won, and why."""
    asker = (
        f", for {mapped.requester.name},"
        if mapped.requester and mapped.requester.name not in mapped.rule
        else ""
    )
    return f"{os.path.normpath(mapped.path)}, which was found{asker} through {mapped.rule}"


def lacking_libraries(case: Case, missing: Sequence[Missing]) -> Iterator[Finding]:
    """An error, but for what `link_policy` lets a package do without: that is a doubt or a warning."""
    of_framework: dict[Framework, list[Missing]] = {}
    others: dict[Supplier, list[Missing]] = {}
    for lack in missing:
        if lack.detail:
            kind = Kind.SYSTEM_RUNTIME if lack.is_foreign or lack.is_refused else Kind.NOT_BUILT
            yield Finding.error(
                kind,
                lack.detail,
                remedies.setting("GLIBC_TUNABLES", lack.tunables) if lack.tunables else case.remedy,
            )
        elif framework := frameworks.of_library(lack.name):
            of_framework.setdefault(framework, []).append(lack)
        else:
            others.setdefault(supplier(lack.name, case.target), []).append(lack)
    if any(framework.is_imported for framework in of_framework):
        others.pop(Supplier.ACCELERATOR, None)  # They only follow from that.
    for source, group in (*of_framework.items(), *others.items()):
        names = sorted({lack.name for lack in group})
        needs = f"{case.needers(group)} {listed(names)}"
        if isinstance(source, Framework):
            yield _framework_library(case, source, names, needs)
        elif source is Supplier.ACCELERATOR:
            yield _accelerator_library(case, names, needs)
        elif source is Supplier.ANOTHER_PYTHON:
            version = case.target.platform.python
            yield Finding.error(
                Kind.PYTHON_ABI, f"{needs}, and the environment has Python {version}", case.remedy
            )
        elif source is Supplier.DRIVER:
            yield no_driver(needs)
        else:
            yield _unknown_library(case, names, needs)


def lacking_versions(case: Case, missing: Sequence[Missing]) -> Iterator[Finding]:
    groups: dict[Mapped, list[Missing]] = {}
    for lack in missing:
        if lack.library:
            groups.setdefault(lack.library, []).append(lack)
    for library, group in {mapped.path: (mapped, group) for mapped, group in groups.items()}.values():
        versions = sorted({lack.name for lack in group}, key=lambda name: numbers(name.rpartition("_")[2]))
        family = versions[-1].rpartition("_")[0]
        newest = highest(library.library.defined_versions, family)
        lines = [
            f"{case.needers(group)} {listed(versions[::-1])}, which this {library.name} lacks"
            + (f" (it stops at {family}_{newest}):" if newest else ":"),
            f"  {which_copy(library)}",
        ]
        better = _better_copy(case, library, versions)
        if better:
            lines.append(f"  {better} has {'it' if len(versions) == 1 else 'them'}, but comes later")
        kind = Kind.SYSTEM_RUNTIME if versions[-1].startswith(RUNTIME_VERSIONS) else Kind.DEPENDENCY_SKEW
        yield Finding.error(kind, inert.lines(*lines), replace_copy(case, library, better))


def replace_copy(case: Case, library: Mapped, better: str | None) -> Remedy:
    """Return that after which another copy of `library` would be used."""
    target, path = case.target, os.path.normpath(library.path)
    if library.rule == "LD_LIBRARY_PATH" and better:
        folders = case.process.library_path.split(":")
        rest = [folder for folder in folders if folder and os.path.normpath(folder) != os.path.dirname(path)]
        return remedies.setting("LD_LIBRARY_PATH", ":".join(rest))
    if target.environment.is_conda and library.name.startswith(("libstdc++", "libgcc_s")):
        installed = [name for name in _CONDA_RUNTIMES if name in target.environment.conda_packages]
        return remedies.update(*installed) or remedies.install(*_CONDA_RUNTIMES[:2], by_conda=True)
    return remedies.setting("LD_PRELOAD", better) if better else case.remedy


def other_copies(case: Case, library: Mapped) -> Iterator[str]:
    """The copies of `library` that lost."""
    if not case.target.platform.has_this_system or case.target.platform.is_windows:
        return
    prefix = case.target.environment.prefix
    places = [
        *(case.process.places(library.name, library.requester) if library.requester else ()),
        os.path.join(prefix, "lib", library.name),
        *system_places(library.name, case.process.machine),
    ]
    for path in dict.fromkeys(map(os.path.normpath, places)):
        try:
            copy = case.process.files.open(path)
        except ElfError:
            continue
        if copy and copy is not library.library and copy.machine == case.process.machine:
            yield path


def _better_copy(case: Case, library: Mapped, versions: list[str]) -> str | None:
    for path in other_copies(case, library):
        if (copy := case.process.files.open(path)) and copy.defined_versions >= set(versions):
            return path
    return None


def _unknown_library(case: Case, names: list[str], needs: str) -> Finding:
    kind = Kind.SYSTEM_RUNTIME if all(map(is_runtime, names)) else Kind.DEPENDENCY_SKEW
    detail = f"{needs}, {_not_found(names)}"
    if remedy := case.install_requirements():
        return Finding.warning(kind, detail, remedy)
    return Finding.warning(
        kind, detail, suppliers.remedy_for(names, case.world.environment), Fact.NO_SUPPLIER
    )


def _not_found(names: list[str]) -> str:
    return f"which {'is' if len(names) == 1 else 'are'} not found"


def _framework_library(case: Case, framework: Framework, names: list[str], needs: str) -> Finding:
    abis = case.target.abis(framework.name)
    if not abis:
        detail = f"{needs}, and {framework.name} is not installed"
        return Finding.error(framework.mismatch_kind, detail, case.install_framework(framework, names))
    if not framework.is_imported:
        have = listed([f"{os.path.basename(abi.libraries[0])} ({abi.title})" for abi in abis])
        return Finding.error(framework.mismatch_kind, f"{needs}, but the environment has {have}", case.remedy)
    devices = {"cuda": "cuda", "hip": "rocm", "xpu": "xpu"}
    device = next(
        (runtime for word, runtime in devices.items() for name in names if f"_{word}" in name), None
    )
    if device and not abis[0].accelerator.startswith(device):
        return Finding.error(Kind.CUDA_MISMATCH, f"{needs}: {_other_device(device, abis[0])}", case.remedy)
    if any(os.path.basename(path) in names for path in abis[0].libraries):
        return Finding.error(
            Kind.DEPENDENCY_SKEW, f"{needs}, which importing {framework.name} does not load", case.remedy
        )
    return Finding.error(
        framework.mismatch_kind, f"{needs}, which {abis[0].title} does not have", case.remedy
    )


def _accelerator_library(case: Case, names: list[str], needs: str) -> Finding:
    abi = next((abi for name in case.imported for abi in case.target.abis(name)), None)
    is_linked = frameworks.of_libraries(needed_by_any(case.package.binaries))
    if case.world.platform.is_windows and abi and abi.accelerator == "cpu" and not is_linked:
        abi = None  # There, torch is for the CPU by default, and CUDA is the system's.
    stems = tuple(f"{soname_of(name).partition('.so')[0]}.so" for name in names)
    loaded = sorted(
        {mapped.name for mapped in case.process.loaded.values() if soname_of(mapped.name).startswith(stems)}
    )
    device = accelerator_of(names[0]) or ""
    required = case.install_requirements(is_nvidias)
    if abi and not abi.accelerator.startswith(device):
        detail = f"{needs}: {_other_device(device, abi)}"
    elif abi and loaded:
        detail = (
            f"{needs}, from another {device.upper()} release: {abi.title} brings {listed(loaded)} "
            f"({abi.accelerator})"
        )
    elif required:
        detail = f"{needs}, {_not_found(names)}"
    else:  # Another release of the package would lack it too.
        where = (
            "point CUDA_PATH at them"
            if case.world.platform.is_windows
            else "put their folder in LD_LIBRARY_PATH"
        )
        advice = f"Install {device.upper()}'s libraries, and {where}"
        detail = inert.lines(f"{needs}, {_not_found(names)}", advice)
        return Finding.error(Kind.CUDA_MISMATCH, detail, _exchange(case, abi), Fact.NO_SUPPLIER)
    return Finding.error(Kind.CUDA_MISMATCH, detail, _exchange(case, abi) or required or _refit(case, abi))


def name_for_cuda(name: str, abi: ABI | None) -> str | None:
    """For a project that has a name for each CUDA major, such as `NAME-cuda11x`: the one that fits `abi`."""
    if abi is None or not re.fullmatch(r"cuda\d+", abi.runtime):
        return None
    fitting = re.sub(_MAJOR_IN_NAME, rf"\g<1>{abi.runtime.removeprefix('cuda')}", name)
    return fitting if fitting != name else None


def _exchange(case: Case, abi: ABI | None) -> Remedy:
    """The two own the same files, so the one that is installed must go first."""
    name = case.package.name
    fitting = name_for_cuda(name, abi) if case.package.version else None
    if fitting is None or not case.world.is_environment:
        return ()
    environment = case.world.environment
    if name not in environment.distributions:
        return remedies.replace(fitting)
    return remedies.in_turn(remedies.remove(name, environment), remedies.replace(fitting))


def _refit(case: Case, abi: ABI | None) -> Remedy:
    """No release of a project that is named for CUDA does without it."""
    lacks_cuda = abi is not None and not abi.runtime.startswith("cuda")
    return () if lacks_cuda and re.search(_MAJOR_IN_NAME, case.package.name) else case.remedy


def _other_device(device: str, abi: ABI) -> str:
    return f"it is a {device.upper()} build, and {abi.title} is a {abi.runtime.upper()} build"
