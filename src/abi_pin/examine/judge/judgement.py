"""The verdict on one package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks, log
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.link.names import is_driver
from abi_pin.core.problems import Fact, Finding, Kind, Severity
from abi_pin.core.target import Target
from abi_pin.examine import placeholders
from abi_pin.examine.judge import (
    accelerator_labels,
    alternatives,
    built_for,
    evidence,
    framework_names,
    gpu_needs,
    jax_parts,
    numpy_abi,
    opened_later,
    tags,
)
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.failures import failures
from abi_pin.examine.judge.linking import Linked
from abi_pin.examine.judge.stage import Stage
from abi_pin.examine.judge.verdict import BinaryVerdict, OfVariants, Verdict, listed
from abi_pin.formats.package_kinds import JAXLIB, NUMPY
from abi_pin.model.world import World


def verdict_of(package: Package, world: World, companions: Sequence[Package], *, quick: bool) -> Verdict:
    stage = Stage(package, world, companions)
    case = Case(package, world, stage.process, stage.imported, quick=quick)
    target = world.target
    variants = _variants(case, stage)
    linked = [outcome for outcome in map(stage.link, variants.others) if outcome]
    choice, unserved = _choice(case, linked)
    rows = _rows(package, variants, linked, choice.counting)
    used = set(variants.frameworks).union(*(binary.frameworks for binary in choice.counting))
    names = tuple(name for name in frameworks.NAMES if name in used)

    reasons = [*_of_tags(case, choice.counting), *variants.reasons, *unserved]
    if not any(reason.is_error for reason in unserved):
        reasons += failures(case, choice.counting)
    if not package.manifests:
        reasons += (*_of_labels(case, names), *_of_pure_code(case))
    uses = numpy_abi.uses(package, choice.counting, world.platform)
    reasons += numpy_abi.objections(uses, world.version_of(NUMPY), case.remedy)
    implied = numpy_abi.implied(uses)
    if is_of_jax := jax_parts.is_part(package, target.environment):
        reasons += jax_parts.weigh(package, world, case.remedy)
        implied += jax_parts.implied(package)
    if not world.is_environment:
        reasons = [_on_any_system(reason, target) for reason in reasons]
    reasons += _evidence(case, choice, broken=any(reason.is_error for reason in reasons))
    reasons += (*gpu_needs.of_package(case, rows, names), *opened_later.objections(case, stage, rows))
    reasons += _assumptions(stage, target, rows)

    against = _against(target, names or stage.imported)
    verdict = Verdict(package.name, package.version, "", against, (), rows, names, tuple(variants.labels))
    verdict = verdict._replace(implied=implied).with_reasons(*reasons)
    log.debug("%s is %s on %s: %s", package.title, verdict.verdict, against, verdict.summary)
    return verdict._replace(against=_at_fault(verdict, world, is_of_jax=is_of_jax) or against)


def _variants(case: Case, stage: Stage) -> OfVariants:
    if not case.package.manifests:
        return OfVariants(others=stage.binaries)
    from abi_pin.examine.judge.shipped_variants import judge_variants

    return judge_variants(case, stage)


def _choice(case: Case, linked: Sequence[Linked]) -> tuple[alternatives.Choice, list[Finding]]:
    """Return the binaries that count, and the objections if none of them is for the framework here."""
    choice = alternatives.choose(linked, case.target)
    unserved = list(_unserved(case, choice))
    if any(reason.is_doubt for reason in unserved):
        choice = alternatives.Choice([outcome for outcome in choice.counting if not outcome.frameworks], {})
    return choice, unserved


def _rows(
    package: Package, variants: OfVariants, linked: Sequence[Linked], counting: Sequence[Linked]
) -> tuple[BinaryVerdict, ...]:
    paths = {outcome.binary.path for outcome in counting}
    rows = (*variants.rows, *(outcome.row(outcome.binary.path in paths) for outcome in linked))
    return gpu_needs.with_architectures(built_for.with_built_for(rows, package), package)


def _of_labels(case: Case, linked: Sequence[str]) -> Iterator[Finding]:
    for framework in map(frameworks.get, linked):
        if framework.needs_evidence and (abi := case.target.abi(framework.name)):
            yield from accelerator_labels.objections(case, framework, abi)


def _of_pure_code(case: Case) -> Iterator[Finding]:
    """Yield what would stop the import of a package that has no binaries."""
    if case.package.binaries:
        return
    yield from framework_names.objections(case)
    if placeholders.only_raises(case.package, case.target.environment):
        detail = "Its import only raises an error. The real package may be on another index"
        yield Finding.error(Kind.NOT_BUILT, detail, case.remedy)


def _assumptions(stage: Stage, target: Target, rows: Sequence[BinaryVerdict]) -> Iterator[Finding]:
    for assumption in (*stage.assumptions, *target.assumptions, *_of_machine(target, rows)):
        yield Finding.note(Kind.ASSUMPTION, f"Assumed: {assumption.rstrip('.')}")


def _at_fault(verdict: Verdict, world: World, *, is_of_jax: bool) -> str | None:
    """Return what it does not fit, where that is no framework."""
    faults = [reason for reason in verdict.reasons if reason.is_error or reason.is_doubt]
    first = next((reason for reason in faults if reason.kind is not Kind.NO_EVIDENCE), None)
    if first is None:
        return None
    others = world.members.keys() - {verdict.name}
    if first.kind is Kind.DRIVER and world.platform.driver:
        return f"driver {world.platform.driver}"
    if first.kind is Kind.GPU_ARCH and world.platform.gpus:
        return listed(world.platform.gpus, 6)
    if first.kind is Kind.PYTHON_ABI and Fact.IMPLIED in first.facts:
        return f"NumPy {world.version_of(NUMPY)}"
    if first.kind is Kind.FRAMEWORK_VERSION and not verdict.frameworks and is_of_jax:
        return next((world.members[name].title for name in (JAXLIB, "jax") if name in others), None)
    if first.kind is Kind.PYTHON_ABI:
        return f"Python {world.platform.python}"
    is_the_systems = Fact.NO_SUPPLIER in first.facts or first.kind is Kind.SYSTEM_RUNTIME
    return "the system's libraries" if is_the_systems else None


def _on_any_system(reason: Finding, target: Target) -> Finding:
    """The machine may have what this one lacks."""
    is_the_systems = Fact.NO_SUPPLIER in reason.facts or (
        reason.kind is Kind.MPI_ABI and not target.abis("mpi")
    )
    if reason.is_error and is_the_systems:
        return reason.weighing(Severity.DOUBT)._replace(facts=reason.facts | Fact.NO_SUPPLIER)
    return reason


def _of_machine(target: Target, rows: Sequence[BinaryVerdict]) -> Iterator[str]:
    absent = {name for row in rows if row.counts for name in row.missing_libraries if is_driver(name)}
    if absent and target.platform.gpus != ():
        yield f"NVIDIA's driver supplies {listed(sorted(absent))}. Without it, as here, that does not load"
    if rows and target.platform.is_windows and not target.platform.has_this_system:
        yield "That machine has Windows' own DLLs, and a recent Visual C++ runtime"
    elif rows and not target.platform.has_this_system:
        yield "That machine's Python and system libraries have what it needs. Only glibc was checked"
    elif rows and target.environment.is_elsewhere and not target.environment.is_conda:
        yield f"Python {target.platform.python} exports all that it needs of Python"


def _of_tags(case: Case, counting: Sequence[Linked]) -> Iterator[Finding]:
    """Tags are for installers. Once a package is installed, binaries that load can show them to be wrong."""
    is_read = case.package.kind == "installed" and bool(counting) and all(linked.link for linked in counting)
    for kind, text in tags.objections(case.package, case.target.environment):
        if is_read and kind is Kind.PYTHON_ABI and not any(map(_calls_python, counting)):
            yield Finding.warning(kind, f"{text}. Its binaries call no Python")
        elif is_read and kind is not Kind.PYTHON_ABI and all(linked.loads for linked in counting):
            yield Finding.warning(kind, f"{text}. Its binaries load all the same")
        else:
            yield Finding.error(kind, text, case.remedy)


def _calls_python(linked: Linked) -> bool:
    return any(imported.name.startswith(("Py", "_Py")) for imported in linked.binary.open().imports)


def _against(target: Target, names: Sequence[str]) -> str:
    titles = [abi.title for name in names if (abi := target.abi(name))]
    if target.recorded_title and not any(map(target.is_recorded, names)):
        titles.append(target.recorded_title)
    return listed(titles) or f"Python {target.platform.python}"


def _evidence(case: Case, choice: alternatives.Choice, *, broken: bool) -> list[Finding]:
    links_none = not case.package.manifests and not any(linked.frameworks for linked in choice.counting)
    reasons = []
    for framework in frameworks.every():
        reasons += _evidence_for(framework, case, choice, links_none=links_none)
    if broken:  # What it claims still helps to explain why; what is unproven no longer matters.
        contrary = [reason for reason in reasons if reason.is_doubt and reason.kind is not Kind.NO_EVIDENCE]
        return [finding.weighing(Severity.NOTE) for finding in contrary]
    if links_none and not reasons:
        if choice.counting:
            return [Finding.evidence("Its binaries link no framework, so no framework's ABI matters to it")]
        unused = " that would be used here" if case.package.binaries else ""
        return [Finding.evidence(f"It has no binaries{unused}. Its Python code was not run")]
    return reasons


def _evidence_for(
    framework: Framework, case: Case, choice: alternatives.Choice, *, links_none: bool
) -> list[Finding]:
    users = [linked for linked in choice.counting if framework.name in linked.frameworks]
    if not users and not (framework.is_never_installed and case.pin(framework)):
        return []
    abi = case.target.abi(framework.name)
    if abi is None:
        return _without_framework(framework, case, [linked for linked in users if linked.loads])
    if framework is case.own_framework:
        return [Finding.evidence(f"It is {abi.title} itself, or a part of it")]
    # Native code that goes with a framework can be tied to its release all the same.
    if links_none and framework.needs_evidence:
        users = choice.counting
    if users:
        return evidence.weigh(case, framework, abi, users, choice.labels)
    return [finding for finding in evidence.from_pin(case, framework, abi) if finding.is_doubt]


def _without_framework(framework: Framework, case: Case, loading: Sequence[Linked]) -> list[Finding]:
    """These load though it is not installed, so they find some other copy of its libraries."""
    if not loading:
        return []
    found = [
        mapped
        for linked in loading
        if linked.link
        for mapped in linked.link.closure
        if framework.owns_library(mapped.name)
    ]
    if not framework.needs_evidence or (all(map(case.owns, found)) and not case.pin(framework)):
        return [
            Finding.evidence(
                f"It finds a copy of {framework.name} by itself, so no installed one matters to it"
            )
        ]
    detail = (
        f"It is built for {framework.name}, which is not installed. "
        "It finds only a stray copy of its libraries"
    )
    return [Finding.error(framework.mismatch_kind, detail, case.install_framework(framework, []))]


def _unserved(case: Case, choice: alternatives.Choice) -> Iterator[Finding]:
    """A package that has a build for each of several releases has nothing to load on any other."""
    named = {series for label in choice.labels.values() for series in label.line.series}
    is_several = len({label.line.series for label in choice.labels.values()}) > 1
    for name in {linked.frameworks[0] for linked in choice.counting if linked.binary.path in choice.labels}:
        if is_several and (abi := case.target.abi(name)) and abi.series not in named:
            detail = (
                f"It has builds for {name} {listed(sorted(named, key=numbers), 12)}, and none for "
                f"{abi.series}"
            )
            if _may_need_none(case, choice, abi, max(named, key=numbers)):
                detail += f". It first tests what {name} offers, so it may need none"
                yield Finding.doubt(Kind.NO_EVIDENCE, detail)
            else:
                yield Finding.error(Kind.FRAMEWORK_VERSION, detail, case.remedy)


def _may_need_none(case: Case, choice: alternatives.Choice, abi: ABI, newest: str) -> bool:
    """It may only add to old releases what later ones have: the code that names its builds tests for that."""
    stem = next(
        binary for binary in case.package.binaries if binary.path == min(choice.labels)
    ).unnumbered_stem
    if numbers(abi.series) < numbers(newest):
        return False
    return case.code.tests_for(frameworks.get(abi.name).module, stem)
