"""What can speak against one variant: its manifest, its files, or the link check."""

from __future__ import annotations

import os

from .. import frameworks
from ..elf import NotElfError
from ..errors import InputError
from ..frameworks import ABI
from ..link import Link, Process
from ..link.names import is_driver, is_library_name, is_vendored
from ..link_policy import Tolerance, faults, no_driver
from ..problems import Fact, Finding, Kind
from ..target import Target
from .manifest import Variant, file_sha256
from .project import Component

_FLAGS = {True: "the CXX11 ABI", False: "the pre-CXX11 ABI", None: "no known C++ ABI"}


def misfit(variant: Variant, abi: ABI | None, target: Target) -> Finding | None:
    """What the manifest alone says against using `variant` with `abi`."""
    architecture, python = target.platform.architecture, target.platform.python_abi
    if variant.machine != architecture:
        return Finding.error(Kind.SYSTEM_RUNTIME, f"built for {variant.machine}, not {architecture}")
    if variant.python not in (None, "abi3", python):
        return Finding.error(Kind.PYTHON_ABI, f"built for Python {variant.python}, not {python}")
    if variant.framework is None:
        return None
    if abi is None or abi.name != variant.framework:
        return Finding.error(Kind.NOT_BUILT, f"built for {variant.framework}, which is not installed")
    kind, flag = variant.line.misfit(abi.line), _FLAGS[variant.cxx11_abi]
    if kind is Kind.CXX11_ABI:
        return Finding.error(kind, f"built with {flag}, but {abi.title} has {_FLAGS[abi.cxx11_abi]}")
    if kind is Kind.CUDA_MISMATCH:
        return Finding.error(kind, f"needs {variant.accelerator}, but {abi.title} is a {abi.runtime} build")
    if kind is None:
        return None
    detail = f"built for {abi.name} {variant.series}{' and later' * variant.stable}, not {abi.series}"
    if not variant.stable and variant.cxx11_abi != abi.cxx11_abi:
        detail += f", and with {flag}"
    return Finding.error(frameworks.get(abi.name).mismatch_kind, detail)


def outdated(variant: Variant, component: Component) -> Finding | None:
    if variant.sources_sha256 != component.sources_sha256:
        return Finding.error(
            Kind.STALE_BUILD, "built from other sources than this release of the package has"
        )
    return None


def lacks_only_framework(variant: Variant, component: Component, target: Target) -> bool:
    """Whether its manifest would fit, if the right build of its framework were installed."""
    reason = misfit(variant, None, target)
    return reason is not None and reason.kind is Kind.NOT_BUILT and not outdated(variant, component)


def intact(variant: Variant) -> Variant | Finding:
    """`variant`, if the files in its folder are the ones that were built."""
    try:
        for name, sha256 in variant.files.items():
            if file_sha256(os.path.join(variant.folder, name)) != sha256:
                return replaced(name)
    except OSError as error:
        return Finding.error(Kind.STALE_BUILD, f"cannot read {error.filename}: {error.strerror}")
    return variant


def replaced(name: str) -> Finding:
    return Finding.error(
        Kind.STALE_BUILD, f"{name} has been replaced: its sha256 is not the one in its manifest"
    )


def links(variant: Variant, process: Process) -> list[Link]:
    """The outcome for its library, then for any others. Its Python code is taken to preload those."""
    others = [name for name in variant.files if name != variant.library and is_library_name(name)]
    paths = [os.path.join(variant.folder, name) for name in others if not is_vendored(name)]
    if paths:
        process = process.copy()
        process.offer({os.path.basename(path): path for path in (*paths, variant.path)})
    found = [process.check(variant.path)]
    for path in paths:
        try:
            found.append(process.check(path))
        except NotElfError:
            continue  # A linker script.
    return found


def link_fault(
    variant: Variant, process: Process, target: Target, *, partial: bool = False, strict: bool = False
) -> Finding | None:
    """An error if it does not link. A doubt if it lacks only the driver, or a part that it may never open.

    With `strict`, as when it is built, every part must link.
    """
    try:
        main, *others = links(variant, process)
    except (InputError, OSError) as error:
        return Finding.error(Kind.STALE_BUILD, str(error))
    elsewhere = absent_components(variant, main) if partial else ()
    doubts = [
        no_driver(f"{missing.needed_by.name} needs {missing.name}")
        for missing in main.missing_libraries
        if is_driver(missing.name)
    ]
    for link in (main, *others):
        is_needed = strict or link is main
        is_plugin = not is_needed and link.closure[0].name.startswith("lib")
        tolerance = Tolerance.DRIVER | Tolerance.OPTIONAL_LIBRARIES if is_plugin else Tolerance.DRIVER
        remaining = faults(link, tolerance, target, elsewhere)
        if problem := remaining.problem:
            if is_needed or any(frameworks.of_symbol(missing.name) for missing in remaining.missing_symbols):
                return Finding.error(_kind_of(remaining, variant), problem)
            doubts.append(Finding.doubt(_kind_of(remaining, variant), problem, facts=Fact.OPTIONAL))
    return next(iter(doubts), None)


def absent_components(variant: Variant, link: Link) -> list[str]:
    """The libraries that it lacks of the components that it links."""
    if not variant.links:
        return []
    absent = {missing.name for missing in link.missing_libraries if not missing.detail}
    return sorted(name for name in absent if name.startswith(f"lib{variant.package}_"))


def _kind_of(link: Link, variant: Variant) -> Kind:
    if variant.framework:
        framework = frameworks.get(variant.framework)
        if any(framework.owns_library(name) or framework.owns_symbol(name) for name in link.lacking):
            return framework.mismatch_kind
    return Kind.SYSTEM_RUNTIME
