"""Judging the variants that abi-pin built. Those of one component are alternatives: one must fit."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from abi_pin import frameworks
from abi_pin.errors import InputError
from abi_pin.link import Link, Process
from abi_pin.sources.package import Binary, Package
from abi_pin.variants import selection, store
from abi_pin.variants.manifest import Variant
from abi_pin.verdicts import causes
from abi_pin.verdicts.case import Case
from abi_pin.verdicts.linking import Linked, Stage
from abi_pin.verdicts.verdict import Reason, listed


class Shipped(NamedTuple):
    variant: Variant
    binary: Binary | None


class Findings(NamedTuple):
    linked: list[Linked]
    counting: list[Linked]
    reasons: list[Reason]
    labels: list[str]
    frameworks: list[str]


def variants_of(package: Package) -> list[Shipped]:
    """The best first. A manifest that cannot be read raises `InputError`."""
    by_path = {binary.path: binary for binary in package.binaries}
    found = []
    for path, content in package.manifests.items():
        variant = Variant.parse(content, f"{path} in {package.source}", posixpath.dirname(path))
        if variant.framework not in (None, *frameworks.NAMES):
            raise InputError(f"{path} in {package.source} names a framework that this abi-pin does not know")
        found.append(Shipped(variant, by_path.get(variant.path)))
    return sorted(found, key=lambda each: selection.preference(each.variant))


def judge_variants(case: Case, stage: Stage, shipped: list[Shipped]) -> Findings:
    components: dict[tuple[str, str], list[Shipped]] = {}
    for each in shipped:
        components.setdefault((each.variant.package, each.variant.component), []).append(each)
    findings, optional = Findings([], [], [], [], []), []
    for (_, component), alternatives in components.items():
        tried = [(each, *_try(case, stage, each)) for each in alternatives]
        findings.linked.extend(linked for _, linked, _ in tried if linked)
        fitting = [(each, linked) for each, linked, _ in tried if linked and _fits(case, each, linked)]
        name = alternatives[0].variant.framework
        if fitting:
            variant = fitting[0][0].variant
            findings.counting.append(fitting[0][1])
            findings.labels.append(variant.label)
            findings.reasons.append(
                Reason(
                    "evidence", "evidence", f"The manifest of its {component} variant names {variant.label}"
                )
            )
        elif name and not (frameworks.get(name).module and case.host.abis(name)):
            optional += _failure(case, component, tried)
        else:
            findings.reasons.extend(_failure(case, component, tried))
        findings.frameworks.extend(filter(None, [name]))
    # An engine or an adapter for something that is not here does not break the rest.
    findings.reasons.extend(r._replace(severity="note") if findings.labels else r for r in optional)
    return findings


def _fits(case: Case, shipped: Shipped, linked: Linked) -> bool:
    return (
        linked.error is None and _links(shipped.variant, linked) and _mismatch(case, shipped.variant) is None
    )


def _mismatch(case: Case, variant: Variant) -> selection.Objection | None:
    abis = case.host.abis(variant.framework) if variant.framework else []
    python = case.host.environment.python_abi
    found = [selection.mismatch(variant, abi, python) for abi in abis] or [
        selection.mismatch(variant, None, python)
    ]
    return None if None in found else found[0]


def _try(case: Case, stage: Stage, shipped: Shipped) -> tuple[Linked | None, str | None]:
    """The outcome of the link check, and what is wrong with the variant's file."""
    variant, binary = shipped
    if binary is None:
        return None, f"{variant.path} is missing"
    linked = stage.link(binary, _with_links(case, stage, variant))
    if linked is None or linked.error:
        return linked, linked.error if linked else f"{variant.path} is not a shared object"
    if binary.sha256 != variant.sha256:
        replaced = f"{variant.path} has been replaced: its sha256 is not the one in its manifest"
        return linked._replace(error=replaced), replaced
    if _absent_links(variant, linked.link) and _mismatch(case, variant) is None:
        stage.assumptions += [
            f"{name} comes with a package that it requires, and exports what it needs."
            for name in _absent_links(variant, linked.link)
        ]
    return linked, None


def _with_links(case: Case, stage: Stage, variant: Variant) -> Process:
    """The process, offered the library of each component that `variant` links, wherever that ships."""
    environment, process = case.host.environment, stage.process.copy()
    for component in variant.links:
        places = [
            (each.variant, each.binary.location(environment))
            for package in (case.package, *stage.companions)
            for each in variants_of(package)
            if each.binary and (each.variant.package, each.variant.component) == (variant.package, component)
        ]
        places += ((each, each.path) for each in _installed(case, variant.package, component))
        fitting = ({each.library: path} for each, path in places if _mismatch(case, each) is None)
        process.offer(next(fitting, {}))
    return process


def _installed(case: Case, package: str, component: str) -> Iterator[Variant]:
    for folder in store.installed(package, component, case.host.environment.path):
        try:
            yield Variant.read(folder)
        except InputError:
            continue  # `doctor` reports it, under the distribution that owns it.


def _absent_links(variant: Variant, link: Link | None) -> list[str]:
    stem = f"lib{variant.package}_"
    missing = link.missing_libraries if link and variant.links else ()
    return sorted({each.name for each in missing if each.name.startswith(stem) and not each.detail})


def _links(variant: Variant, linked: Linked) -> bool:
    """Whether it loads, or lacks only what a component that ships in another wheel would supply."""
    link, absent = linked.link, _absent_links(variant, linked.link)
    if link is None or not absent:
        return linked.loads
    names = (missing.name for missing in link.missing_symbols)
    return (
        all(missing.name in absent for missing in link.missing_libraries)
        and not link.missing_versions
        and not any(each.owns_symbol(name) for name in names for each in frameworks.every())
    )


def _failure(
    case: Case, component: str, tried: list[tuple[Shipped, Linked | None, str | None]]
) -> list[Reason]:
    labelled = [(linked, damage) for each, linked, damage in tried if _mismatch(case, each.variant) is None]
    for linked, damage in labelled:  # The manifest fits, and the file does not.
        if damage or linked is None or linked.link is None:
            return [Reason("error", "stale-build", damage or "", case.fix)]
        return [r._replace(severity="error") for r in causes.explain(case, [linked.link])]
    objections = [
        (each.variant, objection) for each, _, _ in tried if (objection := _mismatch(case, each.variant))
    ]
    kinds = [kind for _, (kind, _) in objections]
    kind = next((each for each in ("cxx11-abi", "cuda-mismatch") if each in kinds), kinds[0])
    if len(objections) == 1:
        detail = f"Its {component} variant {objections[0][0].label} is {objections[0][1][1]}".replace(
            "is needs", "needs"
        )
    else:
        labels = listed([variant.label for variant, _ in objections])
        lines = (f"  {variant.label}: {words}" for variant, (_, words) in objections)
        detail = "\n".join([f"None of its {component} variants ({labels}) fits:", *lines])
    loads = any(linked and not damage and _links(each.variant, linked) for each, linked, damage in tried)
    is_near = loads and kind not in ("python-abi", "not-built", "system-runtime")
    fix = case.host.abi_pin("resolve", objections[0][0].project, "--install")
    return [Reason("doubt" if is_near else "error", kind, detail, fix)]
