"""Asking a published index what a user's installer will ask it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.machine import this_machine
from abi_pin.core.variants.manifest import Variant
from abi_pin.indexes.listing import IndexFile
from abi_pin.publish.items import Item
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.release.conda.solving import Solver, UnsolvableError


def conda_problems(
    channel: str | Path,
    upstream: Sequence[str],
    items: Sequence[Item],
    variants: Mapping[str, Sequence[Variant]],
) -> Iterator[str]:
    """Each package must be installable, beside the framework of its line."""
    solver = Solver([channel, *upstream], fresh=True)
    for item in items:
        if item.record is None or item.record["subdir"] not in ("noarch", this_machine().conda_subdir):
            continue
        held = variants[item.file_name]
        specs = [f"{item.name} =={item.version} {item.record['build']}"]
        for variant in held if len(held) == 1 else ():
            if variant.framework and (framework := frameworks.get(variant.framework)).needs_evidence:
                versions = f">={variant.series}" if variant.stable else f"{variant.series}.*"
                specs.append(f"{framework.conda_packages[0]} {versions}")
        try:
            solution = solver.solve(specs, cuda=any(variant.accelerator != "cpu" for variant in held))
        except UnsolvableError as error:
            yield f"{item.file_name} cannot be installed: {error}"
            continue
        chosen = next(each for each in solution if each.name.normalized == item.name)
        if chosen.file_name == item.file_name and (chosen.sha256 or b"").hex() != item.sha256:
            yield f"the index has another sha256 for {item.file_name}"


def wheel_problems(index: StaticIndex, items: Sequence[Item]) -> Iterator[str]:
    """Each file must be listed, and what no other index can supply must be here, for whichever Python."""
    for item in items:
        if not any(each.filename == item.file_name for each in index.files(item.name)):
            yield f"the index does not list {item.file_name}"
        for requirement in _requirements(item):
            files = [each for each in index.files(normalize(requirement.name)) if _meets(each, requirement)]
            if not any(index.store.has(each.url) for each in files):
                yield f"it lacks {requirement.name}{requirement.specifier}, for {item.file_name}"


def _meets(file: IndexFile, requirement: Requirement) -> bool:
    return not file.yanked and requirement.specifier.contains(file.version, prereleases=True)


def _requirements(item: Item) -> Iterator[Requirement]:
    """Those on abi-pin, and those between a project and its variants' distributions."""
    for requirement in item.requirements:
        name = normalize(requirement.name)
        is_pinned = any(
            each.version.removesuffix(".*") == item.version.partition(".post")[0]
            for each in requirement.specifier
        )
        if name == "abi-pin" or (
            is_pinned and (name.startswith(f"{item.name}-") or item.name.startswith(f"{name}-"))
        ):
            yield requirement
