"""What a label that names only an accelerator, such as `+cu126` or `+cpu`, says against a package."""

from __future__ import annotations

import re
from collections.abc import Iterator

from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge import claims
from abi_pin.examine.judge.case import Case


def objections(case: Case, framework: Framework, abi: ABI) -> Iterator[Finding]:
    """For a package that links `framework`. Such a label is never evidence: it names no release."""
    label = case.package.labelled_version.partition("+")[2].lower() or case.code.version_label
    built = claims.read_accelerator(label)
    if built is None:
        return
    if built == abi.runtime:
        release = _cuda_release(label)
        # CUDA's minor releases are compatible, so only the package's own check can object to one.
        if release and f"cuda{release}" != abi.accelerator and case.code.compares_cuda_minors:
            detail = (
                f"It is built for CUDA {release}, and its import refuses any other: "
                f"{abi.title} has CUDA {abi.accelerator.removeprefix('cuda')}"
            )
            yield Finding.error(Kind.CUDA_MISMATCH, detail, case.remedy)
    elif claims.read_label(label, framework) and "+" in case.package.labelled_version:
        return  # It names a release too, so it is weighed with the evidence.
    elif built == "cpu":
        detail = f"Its label {label} says that it has no GPU code, and {abi.title} is a {abi.runtime} build"
        yield Finding.warning(Kind.CUDA_MISMATCH, detail)
    elif not built.startswith(abi.runtime):  # A framework may not state its runtime's version.
        detail = f"Its label {label} says {built}, but {abi.title} is a {abi.runtime} build"
        yield Finding.doubt(Kind.CUDA_MISMATCH, detail, case.remedy)


def _cuda_release(label: str) -> str | None:
    match = re.search(r"(?<![a-z])cu(?:da)?[._-]?(1\d)[._]?(\d)(?!\d)", label)
    return f"{match[1]}.{match[2]}" if match else None
