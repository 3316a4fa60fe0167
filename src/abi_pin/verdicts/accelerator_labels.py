"""What a label that names only an accelerator, such as `+cu126` or `+cpu`, says against a package."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.problems import Kind, Reason
from abi_pin.verdicts import claims
from abi_pin.verdicts.case import Case


def objections(case: Case, framework: Framework, abi: ABI) -> Iterator[Reason]:
    """For a package that links `framework`. Such a label is never evidence: it names no release."""
    label = _label(case)
    built = claims.read_accelerator(label)
    if built is None:
        return
    if built == abi.runtime:
        release = _cuda_release(label)
        if release and f"cuda{release}" != abi.accelerator and _compares_cuda_minors(case):
            detail = (
                f"It is built for CUDA {release}, and its import refuses any other: "
                f"{abi.title} has CUDA {abi.accelerator.removeprefix('cuda')}"
            )
            yield Reason.error(Kind.CUDA_MISMATCH, detail, case.fix)
    elif claims.read_label(label, framework) and "+" in case.package.labelled_version:
        return  # It names a release too, so it is weighed with the evidence.
    elif built == "cpu":
        detail = f"Its label {label} says that it has no GPU code, and {abi.title} is a {abi.runtime} build"
        yield Reason.warning(Kind.CUDA_MISMATCH, detail)
    elif not built.startswith(abi.runtime):  # A framework may not state its runtime's version.
        detail = f"Its label {label} says {built}, but {abi.title} is a {abi.runtime} build"
        yield Reason.doubt(Kind.CUDA_MISMATCH, detail, case.fix)


def reads_cuda_version(code: str) -> bool:
    return bool(re.search(r"version(\.| import )cuda", code))


def _label(case: Case) -> str:
    """PyPI takes no label in a version, so a wheel from there has it only in its `version.py`."""
    package = case.package
    if label := package.labelled_version.partition("+")[2]:
        return label.lower()
    code = case.reach.source(f"{case.reach.namesake}.version")
    stated = re.search(r"""(?m)^__version__\s*=\s*["'][\w.]+\+([\w.]+)""", code)
    return stated[1].lower() if stated else ""


def _cuda_release(label: str) -> str | None:
    match = re.search(r"(?<![a-z])cu(?:da)?[._-]?(1\d)[._]?(\d)(?!\d)", label)
    return f"{match[1]}.{match[2]}" if match else None


def _compares_cuda_minors(case: Case) -> bool:
    """CUDA's minor releases are compatible, so only the package's own check can object to one."""
    for _, code, _ in case.reach.modules:
        if not reads_cuda_version(code):
            continue
        try:
            tree = ast.parse(code)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        if any(map(_raises_on_minor, functions)):
            return True
    return False


def _raises_on_minor(function: ast.FunctionDef) -> bool:
    """Whether it reads `version.cuda`, and raises when what it made of a second part differs."""
    if not reads_cuda_version(ast.unparse(function)):
        return False
    minors = set()
    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and "[1]" in ast.unparse(node.value):
            minors |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    for node in ast.walk(function):
        if isinstance(node, ast.If) and any(isinstance(each, ast.Raise) for each in node.body):
            test = ast.unparse(node.test)
            if "!=" in test and minors.intersection(re.findall(r"\w+", test)):
                return True
    return False
