"""Binaries of which a package uses only one: a build for each Python, machine, torch, CUDA or MPI."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.target import Target
from abi_pin.examine.judge import claims, tags
from abi_pin.examine.judge.claims import Label
from abi_pin.examine.judge.linking import Linked

_PLATFORM = (
    r"\.(cp|abi3|pypy)[\w-]*(?=\.(so|pyd)$)|(?<![a-z0-9])(x86[-_]64|amd64|x64|x86|i[36]86|aarch64|arm64"
    r"|ppc64le|s390x)"
)
_FLAVOUR = (
    r"(?<![a-z])(cpu|gpu|cuda|cu|rocm|hip|xpu|nocublaslt|mpich|openmpi|ompi|impi|mpiabi|cxx11|cxx98"
    r"|abi)(?![a-z])"
    r"|[\d._-]+"
)


class Choice(NamedTuple):
    counting: list[Linked]
    labels: dict[str, Label]
    """For each binary that counts and whose path names a framework's version, that label."""


def choose(linked: Sequence[Linked], target: Target) -> Choice:
    """Leave out each binary in whose place the package would use another."""
    groups: dict[str, list[Linked]] = {}
    labels = {}
    for outcome in linked:
        path = re.sub(_PLATFORM, "", outcome.binary.path.lower())
        label = claims.read_label(path, frameworks.get(outcome.frameworks[0])) if outcome.frameworks else None
        if label:
            labels[outcome.binary.path] = label._replace(text=outcome.binary.path)
        # PyG's `_scatter_cpu.so` does not stand in for `_scatter_cuda.so`: a package that links a framework
        # and ships a CUDA build expects that build to load, unless it ships one for each version too.
        if label or not any(frameworks.get(name).needs_evidence for name in outcome.frameworks):
            path = re.sub(_FLAVOUR, "", path)
        groups.setdefault(path, []).append(outcome)
    kept = {outcome.binary.path for group in groups.values() for outcome in _best(group, labels, target)}
    counting = [outcome for outcome in linked if outcome.binary.path in kept]
    return Choice(counting, {path: label for path, label in labels.items() if path in kept})


def _best(group: list[Linked], labels: dict[str, Label], target: Target) -> list[Linked]:
    def is_for_this_series(linked: Linked) -> bool:
        label = labels.get(linked.binary.path)
        return label is None or any(
            abi.series in label.line.series for abi in target.abis(linked.frameworks[0])
        )

    def is_for_this_machine(linked: Linked) -> bool:
        return (
            linked.link is not None and linked.link.closure[0].library.machine == target.platform.architecture
        )

    def is_for_this_python(linked: Linked) -> bool:
        return tags.is_importable(linked.binary.name, target.platform)

    for fits in (is_for_this_machine, is_for_this_python, is_for_this_series):
        group = list(filter(fits, group)) or group
    # Flavours differ in the libraries that they need. A missing symbol is a fault in any of them.
    if any(linked.loads for linked in group):
        return [linked for linked in group if linked.link is None or not linked.link.missing_libraries]
    return group
