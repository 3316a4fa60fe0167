"""What an install or an uninstall that was cut off leaves behind."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.environment import (
    Distribution,
    Environment,
    distributions_in,
    header_values,
    normalize,
)
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.link.names import is_library_name
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine import remedies
from abi_pin.examine.judge.verdict import counted, listed
from abi_pin.formats.wheel import STRAYS


def findings(installed: Sequence[Package], environment: Environment) -> Iterator[Finding]:
    """The subject of each is a distribution. conda's files are conda's to account for."""
    copies = _copies(environment)
    for records in copies.values():
        yield _listed_twice(records, environment)
    for package in installed:
        if package.conda_style or package.name in copies:
            continue
        distribution = environment.distributions[package.name]
        if lost := _lost_files(distribution):
            detail = f"{package.title} has lost {counted(len(lost), 'file')}: {listed(lost)}"
            weigh = Finding.error if _is_crippled(package, lost, environment) else Finding.warning
            remedy = remedies.reinstall(package.name, environment)
            yield weigh(Kind.NOT_BUILT, detail, remedy).about(package.name, _top_names(lost))
    yield from _set_aside(environment)


def without_stale(installed: Iterable[Package], environment: Environment) -> list[Package]:
    """conda writes over what pip installed, and leaves pip's record, which then describes nothing."""
    stale = {name for name, records in _copies(environment).items() if any(map(_is_condas, records))}
    return [package for package in installed if package.conda_style or package.name not in stale]


def _copies(environment: Environment) -> dict[str, list[Distribution]]:
    """The distributions that are listed more than once."""
    found: dict[str, list[Distribution]] = {}
    for distribution in distributions_in(environment.site):
        if distribution.info.endswith(".dist-info"):
            found.setdefault(distribution.name, []).append(distribution)
    return {name: records for name, records in found.items() if len(records) > 1}


def _is_condas(distribution: Distribution) -> bool:
    return distribution.installer == "conda"


def _is_crippled(package: Package, lost: Sequence[str], environment: Environment) -> bool:
    """People slim an image by deleting a subpackage, or all of a tool such as pip, and it goes on working."""
    outermost = [path for path in lost if path.count("/") <= 1]
    if not outermost:
        return False
    site = environment.distributions[package.name].site
    is_partly_there = any(os.path.isdir(os.path.join(site, path.partition("/")[0])) for path in outermost)
    return is_partly_there or bool(package.binaries) or frameworks.of_distribution(package.name) is not None


def _lost_files(distribution: Distribution) -> list[str]:
    """Its code, without what people strip from an image, and the marker of a folder that others share."""
    by_folder: dict[str, list[str]] = {}
    for path in distribution.files:
        if path.endswith(".py") or is_library_name(path):
            folder, _, name = path.rpartition("/")
            by_folder.setdefault(folder, []).append(name)
    lost = []
    for folder, names in by_folder.items():
        present = set(list_folder(os.path.join(distribution.site, folder)))
        absent = [name for name in names if name not in present and f"{name}c" not in present]
        if not absent or folder.startswith("..") or any(part in STRAYS for part in folder.split("/")):
            continue
        if names != ["__init__.py"] or not present:
            lost += [os.path.join(folder, name) for name in absent if name.removesuffix(".py") not in STRAYS]
    return [path for path in lost if not os.path.basename(path).startswith(("test_", "conftest."))]


def _top_names(paths: Sequence[str]) -> set[str]:
    return {path.partition("/")[0].partition(".")[0] for path in paths}


def _listed_twice(records: Sequence[Distribution], environment: Environment) -> Finding:
    """Installers go by either one, so one that is stale makes them keep or replace the wrong release."""
    differing = {
        distribution: 0 if _is_condas(distribution) else _differing_files(distribution)
        for distribution in records
    }
    true, *stale = sorted(
        records,
        key=lambda distribution: (
            differing[distribution],
            not _is_condas(distribution),
            -os.path.getmtime(distribution.info),
        ),
    )
    detail = f"{true.name} is listed as {listed([distribution.version for distribution in records])}"
    remedy = remedies.delete(true.name, [distribution.info for distribution in stale])
    if differing[true]:
        whole = remedies.in_turn(remedy, remedies.reinstall(true.name, environment, true.version))
        return Finding.error(Kind.NOT_BUILT, f"{detail}, and its files are a mixture", whole).about(
            true.name, [true.name]
        )
    weigh = Finding.error if frameworks.of_distribution(true.name) else Finding.warning
    return weigh(Kind.NOT_BUILT, f"{detail}, and its files are those of {true.version}", remedy).about(
        true.name
    )


def _differing_files(distribution: Distribution) -> float:
    rows = [row for row in distribution.record() if len(row) > 2 and row[2] and not row[0].startswith("..")]
    sizes = ((os.path.join(distribution.site, row[0]), row[2]) for row in rows)
    count = sum(not os.path.exists(path) or str(os.path.getsize(path)) != size for path, size in sizes)
    return count if distribution.files else float("inf")


def _set_aside(environment: Environment) -> Iterator[Finding]:
    """Before pip removes a folder, it renames it: `torch` becomes `~orch`."""
    aside = [name for name in list_folder(environment.site) if name.startswith("~")]
    for info in (name for name in aside if name.endswith(".dist-info")):
        metadata = read_text(os.path.join(environment.site, info, "METADATA"))
        stated = [*header_values(metadata, "Name")[:1], *header_values(metadata, "Version")[:1]]
        if len(stated) < 2:
            continue
        name, version = normalize(stated[0]), stated[1]
        tops = {path.partition("/")[0] for path in Distribution(environment.site, info).files} - {".."}
        own = [entry for entry in aside if entry == info or any(entry[1:] == top[1:] for top in tops)]
        remedy = remedies.delete(name, [os.path.join(environment.site, entry) for entry in own])
        detail = f"pip was cut off while it removed {name} {version}, and left {listed(own)}"
        if name in environment.distributions:
            yield Finding.warning(Kind.NOT_BUILT, detail, remedy).about(name)
            continue
        # What still bears its name would be imported in its place.
        renamed = (top for top in tops if f"~{top[1:]}" in own)
        remains = any(os.path.exists(os.path.join(environment.site, top)) for top in renamed)
        whole = remedies.in_turn(remedy, remedies.reinstall(name, environment, version))
        yield (Finding.error if remains else Finding.warning)(Kind.NOT_BUILT, detail, whole).about(name, tops)
