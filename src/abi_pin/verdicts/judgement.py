"""The verdict on one package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from abi_pin import frameworks
from abi_pin.sources.package import Package
from abi_pin.verdicts import alternatives, causes, evidence, libraries, tags
from abi_pin.verdicts.case import Case
from abi_pin.verdicts.host import Host
from abi_pin.verdicts.linking import Linked, Stage
from abi_pin.verdicts.verdict import INCOMPATIBLE, Reason, Verdict, listed


def judge(
    package: Package, host: Host, companions: Sequence[Package] = (), *, quick: bool = False
) -> Verdict:
    """Would `package` load on `host`, and was it built for it?

    `companions` would be installed with it. `quick` gives the same verdict, and does not look for the
    exports that are near the missing ones. A damaged archive raises `InputError`.
    """
    stage = Stage(package, host, companions)
    case = Case(package, host, stage.process, stage.imported, quick=quick)
    reasons = [
        Reason("error", kind, text, case.fix) for kind, text in tags.objections(package, host.environment)
    ]
    rows, labels, names, plain = [], [], [], stage.binaries
    if package.manifests:
        from abi_pin.verdicts import shipped

        variants = shipped.variants_of(package)
        found = shipped.judge_variants(case, stage, variants)
        rows += [each.row(each in found.counting) for each in found.linked]
        reasons, labels, names = reasons + found.reasons, found.labels, found.frameworks
        owned = {os.path.join(each.variant.folder, file) for each in variants for file in each.variant.files}
        plain = [binary for binary in plain if binary.path not in owned]
    linked = [each for each in map(stage.link, plain) if each]
    choice = alternatives.choose(linked, host)
    counting = {each.binary.path for each in choice.counting}
    rows += [each.row(each.binary.path in counting) for each in linked]
    names = [
        n for n in frameworks.NAMES if n in names or any(n in each.frameworks for each in choice.counting)
    ]
    reasons += _failures(case, choice.counting)
    reasons += _evidence(case, choice, has_variants=bool(package.manifests), broken=_has_error(reasons))
    assumed = (*stage.assumptions, *host.assumptions)
    reasons += [Reason("note", "assumption", f"Assumed: {text.rstrip('.')}") for text in assumed]
    titles = [abi.title for name in names or stage.imported for abi in host.abis(name)[:1]]
    if host.record and not any(map(host.is_recorded, names or stage.imported)):
        titles.append(host.record.title)
    against = listed(titles) or f"Python {host.environment.python_version}"
    verdict = Verdict(
        package.name, package.version, INCOMPATIBLE, against, (), tuple(rows), tuple(names), tuple(labels)
    )
    return verdict.with_reasons(*reasons)


def _failures(case: Case, linked: Sequence[Linked]) -> Iterator[Reason]:
    environment = case.host.environment
    foreign = [each.binary.path for each in linked if not tags.is_importable(each.binary.name, environment)]
    if foreign:
        detail = f"Python {environment.python_version} does not import {listed(foreign, 2)}, built for another Python"
        yield Reason("error", "python-abi", detail, case.fix)
    for each in linked:
        if each.error:
            kind = "system-runtime" if "64-bit" in each.error else "not-built"
            yield Reason("error", kind, each.error, case.fix)
    central = [each for each in linked if _links_importable(each)] or linked
    nothing_loads = not any(each.loads for each in central)
    failing = [each for each in linked if each.link and not each.loads]
    plugins = [] if nothing_loads else [each for each in failing if _is_engine_plugin(each, linked)]
    reasons = causes.explain(case, [each.link for each in failing if each.link and each not in plugins])
    if nothing_loads and not _has_error(reasons):
        reasons = [reason._replace(severity="error") for reason in reasons]
    yield from reasons
    for reason in causes.explain(case, [each.link for each in plugins if each.link]):
        yield reason._replace(severity="warning")


def _evidence(case: Case, choice: alternatives.Choice, *, has_variants: bool, broken: bool) -> list[Reason]:
    reasons = []
    for framework in frameworks.every():
        users = [each for each in choice.counting if framework.name in each.frameworks]
        if users and (abi := case.host.abi(framework.name)):
            reasons += evidence.weigh(case, framework, abi, users, choice.labels)
        elif framework.module and case.package.requires and (abi := case.host.abi(framework.name)):
            reasons += [each for each in evidence.from_pin(case, framework, abi) if each.severity == "doubt"]
    if broken:  # What it claims still helps to explain why; what is unproven no longer matters.
        return [
            r._replace(severity="note") for r in reasons if r.severity == "doubt" and r.kind != "no-evidence"
        ]
    if not has_variants and not any(each.frameworks for each in choice.counting):
        what = "Its binaries link no framework" if choice.counting else "It has no binaries"
        reasons.append(Reason("evidence", "evidence", f"{what}, so no framework's ABI matters to it"))
    return reasons


def _links_importable(linked: Linked) -> bool:
    return any(frameworks.get(name).module for name in linked.frameworks)


def _is_engine_plugin(linked: Linked, others: Sequence[Linked]) -> bool:
    """A library that is opened only when MPI or NCCL is in use: no module, and nothing needs it."""
    missing = linked.link.missing_libraries if linked.link else ()
    return (
        any(libraries.owner(each.name) for each in missing)
        and not _links_importable(linked)
        and tags.module_python(linked.binary.name) is None
        and not any(linked.binary.name in each.binary.open().needed for each in others if each.link)
    )


def _has_error(reasons: Sequence[Reason]) -> bool:
    return any(reason.severity == "error" for reason in reasons)
