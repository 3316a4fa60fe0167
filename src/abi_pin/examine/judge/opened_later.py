"""CUDA libraries that a binary opens by name once it has a GPU, so that no link check meets them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from abi_pin.binaries.package import Binary
from abi_pin.core import inert
from abi_pin.core.elf import ElfError
from abi_pin.core.link.search import system_places
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.stage import Stage
from abi_pin.examine.judge.verdict import BinaryVerdict
from abi_pin.formats.package_kinds import is_nvidias

_VERSIONED = r"(libcu(?:dnn|dart|blas|fft|rand|solver|sparse(?!Lt))|libnvrtc)\w*\.so\.(\d+)[\d.]*"
"""A family, and its major version. Profilers are left out, since nothing stops without them."""


def objections(case: Case, stage: Stage, rows: Sequence[BinaryVerdict]) -> Iterator[Finding]:
    """Yield one for each family of which the world has only another major version."""
    if not case.target.platform.gpus or case.own_framework or is_nvidias(case.package.name):
        return
    used = {row.path for row in rows if row.counts}
    families: dict[str, dict[str, Binary]] = {}
    for binary in (binary for binary in case.package.binaries if binary.path in used or binary.vendored):
        with suppress(ElfError):
            for name in binary.constants.opened_libraries:
                if found := re.fullmatch(_VERSIONED, name):
                    families.setdefault(found[1], {}).setdefault(name, binary)
    for family, openers in families.items():
        wanted = {_major(name) for name in openers}
        held = {
            mapped.name for mapped in case.process.loaded.values()
        } | stage.layout.nvidias_libraries.keys()
        held |= {binary.name for binary in case.package.binaries}
        others = sorted(name for name in held if name.startswith(family) and _major(name))
        if (
            others
            and wanted.isdisjoint(map(_major, others))
            and not any(_is_on_path(name, case) for name in openers)
        ):
            name, binary = next(iter(openers.items()))
            detail = f"On a GPU, {binary.path} opens {name}, and there is only {others[0]}"
            yield Finding.doubt(
                Kind.CUDA_MISMATCH,
                inert.lines(detail, "Take another release, or put that library in LD_LIBRARY_PATH"),
                case.remedy,
            )


def _major(name: str) -> str | None:
    found = re.fullmatch(_VERSIONED, name)
    return found[2] if found else None


def _is_on_path(name: str, case: Case) -> bool:
    folders = (*case.process.library_path.split(":"), os.path.join(case.world.environment.prefix, "lib"))
    places = [
        *(os.path.join(folder, name) for folder in folders if folder),
        *system_places(name, case.process.machine),
    ]
    return case.target.platform.has_this_system and any(map(os.path.exists, places))
