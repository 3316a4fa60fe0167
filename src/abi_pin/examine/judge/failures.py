"""How much it matters that a binary does not load. Each rule is a row in docs/reference/verdicts.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from abi_pin.binaries.package import Binary
from abi_pin.core import frameworks, inert
from abi_pin.core.link import Link
from abi_pin.core.link.names import accelerator_of
from abi_pin.core.link_policy import Supplier, follows_from_library, supplier
from abi_pin.core.problems import Fact, Finding, Kind, Severity
from abi_pin.examine.judge import causes, tags
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.linking import Linked, is_shared_object, native_openers
from abi_pin.examine.judge.verdict import listed


def failures(case: Case, linked: Sequence[Linked]) -> list[Finding]:
    strays = [
        outcome for outcome in linked if not tags.is_importable(outcome.binary.name, case.target.platform)
    ]
    linked = [outcome for outcome in linked if outcome not in strays]
    reasons = [_for_another_python(case, strays, has_others=bool(linked))] if strays else []
    reasons += _unreadable(case, linked)

    spare = _for_absent_frameworks(case, linked)
    used = [outcome for outcome in linked if outcome not in spare]
    nothing_loads = not any(outcome.loads for outcome in list(filter(_is_adapter, used)) or used)
    # One that leans on what needs it, and so fails alone, is never opened alone.
    carried = {
        mapped.library
        for outcome in used
        if outcome.link and outcome.loads
        for mapped in outcome.link.closure
    }
    needed, optional, ordinary = [], _failed(spare), []
    for outcome in used:
        if outcome.link is None or outcome.loads or outcome.link.closure[0].library in carried:
            continue
        if case.import_opens(outcome.binary) or _lacks_own_library(case, outcome.link):
            needed.append(outcome.link)
        elif _is_not_for_python(case, outcome, outcome.link) or (
            not nothing_loads and _is_dispensable(case, outcome, outcome.link, used)
        ):
            optional.append(outcome.link)
        else:
            ordinary.append(outcome.link)

    grave = [finding if finding.is_doubt else _as_error(finding) for finding in causes.explain(case, needed)]
    grave += causes.explain(case, ordinary)
    if nothing_loads and not any(reason.is_error for reason in grave):
        grave = list(map(_as_error, grave))
    slight = [reason.weighing(Severity.WARNING) for reason in causes.explain(case, optional)]
    return [*reasons, *grave, *slight]


def _as_error(reason: Finding) -> Finding:
    if Fact.NO_SUPPLIER in reason.facts and not reason.is_error:
        advice = "No package that it requires has that. Install it from the system's packages"
        reason = reason._replace(detail=inert.lines(reason.detail, advice))
    return reason.weighing(Severity.ERROR)


def _for_another_python(case: Case, strays: Sequence[Linked], *, has_others: bool) -> Finding:
    """Python does not see such a file, so the question is whether the package does without it."""
    paths = listed([linked.binary.path for linked in strays], 2)
    detail = f"Python {case.target.platform.python} does not import {paths}, built for another Python"
    package = case.package
    if any(case.import_opens(linked.binary) for linked in strays):
        is_needed = True
    elif any(tag.endswith("-any") for tag in package.tags):
        is_needed = not has_others and not case.code.has_package
    elif any("-abi3" in tag or "-none-" in tag for tag in package.tags):
        is_needed = not has_others
    else:  # A build for one Python has no use for another's modules, unless they are all that it has.
        is_needed = not has_others or any(case.code.names(linked.binary) for linked in strays)
    if is_needed:
        return Finding.error(Kind.PYTHON_ABI, detail, case.remedy)
    return Finding.warning(Kind.PYTHON_ABI, detail)


def _unreadable(case: Case, linked: Sequence[Linked]) -> Iterator[Finding]:
    for outcome in linked:
        if outcome.error is None:
            continue
        is_foreign = outcome.error.kind is Kind.SYSTEM_RUNTIME
        if is_foreign and any(other.loads for other in linked) and not _is_module(outcome.binary):
            yield outcome.error.weighing(Severity.WARNING)
        else:
            yield outcome.error._replace(remedy=case.remedy if is_foreign else case.for_damage)


def _for_absent_frameworks(case: Case, linked: Sequence[Linked]) -> list[Linked]:
    """An adapter for a framework that is not installed matters only when the package has no other use."""
    adapters = list(filter(_is_adapter, linked))
    unused = [outcome for outcome in adapters if not any(map(case.target.abis, outcome.frameworks))]
    if len(unused) < len(adapters):
        return unused
    if not unused or not any(outcome.loads and _is_module(outcome.binary) for outcome in linked):
        return []
    absent = {frameworks.get(name) for outcome in unused for name in outcome.frameworks}
    if not case.code.has_package or any(case.import_opens(outcome.binary) for outcome in unused):
        return []
    if any(
        case.pin(framework) or (framework.module or framework.name) in case.code.imports
        for framework in absent
    ):
        return []
    return unused


def _lacks_own_library(case: Case, link: Link) -> bool:
    """The package lists it, so it is no optional extra: the install is damaged."""
    own = {binary.name for binary in case.package.binaries if binary.vendored}
    return any(missing.name in own for missing in link.missing_libraries)


def _is_not_for_python(case: Case, linked: Linked, link: Link) -> bool:
    """It needs a program of its own: one that starts with it, or that exports what its plug-ins use."""
    if _is_adapter(linked) or _is_module(linked.binary) or link.missing_versions:
        return False
    if not all(missing.is_refused for missing in link.missing_libraries):
        return False
    if _serves_other_programs(case, linked.binary):
        return True
    return bool(link.missing_libraries) and case.code.preloads


def _is_dispensable(case: Case, linked: Linked, link: Link, others: Sequence[Linked]) -> bool:
    """Whether the package does without this file, which its import is not sure to open."""
    binary = linked.binary
    if _is_adapter(linked):
        return _is_unlinked(link) and _is_leftover(case, binary)
    if _is_module(binary):
        return case.code.has_package and _lacks_only_extras(case, link)
    if _serves_other_programs(case, binary) or link.closure[0].library.machine != case.process.machine:
        return True
    if any(frameworks.of_library(missing.name) for missing in link.missing_libraries):
        return True  # A back end for an MPI or an NCCL that is not here. What needs it fails by itself.
    if any(accelerator_of(missing.name) for missing in link.missing_libraries):
        return not case.code.names(binary) and not _has_lost_the_gpu(others)
    if link.missing_versions or not all(missing.is_refused for missing in link.missing_libraries):
        return False
    return _is_leftover(case, binary)


def _lacks_only_extras(case: Case, link: Link) -> bool:
    """Whole libraries, of which a package tells its user when the module is first imported."""
    if not link.missing_libraries or link.missing_versions:
        return False
    for missing in link.missing_libraries:
        if missing.detail or supplier(missing.name, case.target) is Supplier.ANOTHER_PYTHON:
            return False
    return all(
        follows_from_library(missing.name, link, of_framework=False) for missing in link.missing_symbols
    )


def _serves_other_programs(case: Case, binary: Binary) -> bool:
    """It is installed outside Python's path. A module that needs it fails by itself."""
    package = case.package
    is_installable = package.kind not in ("file", "folder") and package.lists_its_files
    return is_installable and not case.code.is_on_path(binary)


def _has_lost_the_gpu(linked: Sequence[Linked]) -> bool:
    """Whether it is an extension of which no GPU code loads. A toolkit's own parts have no module."""
    loading = (outcome.link for outcome in linked if outcome.link and outcome.loads)
    if any(accelerator_of(mapped.name) for link in loading for mapped in link.closure):
        return False
    return any(_is_module(outcome.binary) for outcome in linked)


def _is_unlinked(link: Link) -> bool:
    return not link.missing_libraries and not any(
        frameworks.of_library(mapped.name) for mapped in link.closure
    )


def _is_leftover(case: Case, binary: Binary) -> bool:
    """A library of its build that no code names. What needs it fails by itself."""
    if not binary.name.startswith("lib") or _is_module(binary) or case.code.names(binary):
        return False
    return not native_openers(case.package.binaries, binary.name)


def _is_module(binary: Binary) -> bool:
    if tags.module_python(binary.name):
        return True
    return is_shared_object(binary) and binary.open().provides(f"PyInit_{binary.name.partition('.')[0]}")


def _is_adapter(linked: Linked) -> bool:
    return any(frameworks.get(name).is_imported for name in linked.frameworks)


def _failed(linked: Sequence[Linked]) -> list[Link]:
    return [outcome.link for outcome in linked if outcome.link and not outcome.loads]
