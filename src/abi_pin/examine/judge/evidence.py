"""Whether anything shows that a package which links was built for this ABI."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from abi_pin.binaries.package import Binary
from abi_pin.core import link_policy
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.problems import Fact, Finding, Kind, Severity, Step, Verb
from abi_pin.examine.judge import built_for, claims
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.claims import Label
from abi_pin.examine.judge.linking import Linked


def weigh(
    case: Case, framework: Framework, abi: ABI, linked: Sequence[Linked], labels: Mapping[str, Label]
) -> list[Finding]:
    """The evidence and the doubts, for the binaries that link one framework."""
    loading = [outcome for outcome in linked if outcome.loads]
    if not framework.needs_evidence:
        if not loading:
            return []
        return [Finding.evidence(f"It links {framework.name}, whose C ABI is named by its soname")]
    outcomes = list(_from_outcomes(case, abi, loading))
    has_run = any(finding.severity is Severity.EVIDENCE for finding in outcomes)
    reasons = [
        *from_pin(case, framework, abi),
        *_from_label(case, framework, abi),
        *_from_paths(case, abi, linked, labels),
        *_from_stable_abi(case, framework, abi, linked),
        *outcomes,
        *built_for.from_asserts(case, abi, linked, has_run=has_run),
    ]
    is_vouched_for = any(reason.severity is Severity.EVIDENCE for reason in reasons)
    if is_vouched_for:  # Why something else is no evidence no longer matters.
        reasons = [reason for reason in reasons if reason.kind is not Kind.NO_EVIDENCE]
    for outcome in loading:
        reasons += _shared_types(case, framework, abi, outcome.binary, is_vouched_for)
    if loading and not is_vouched_for and not any(reason.is_doubt for reason in reasons):
        reasons.append(_no_evidence(case, framework, abi, linked))
    return reasons


def from_pin(case: Case, framework: Framework, abi: ABI) -> Iterator[Finding]:
    pin = case.pin(framework)
    if pin and not pin.admits_series(abi.series) and not pin.admits(abi.version):
        yield Finding.doubt(
            Kind.FRAMEWORK_VERSION, f"It requires {pin.text}, which excludes {abi.title}", case.remedy
        )
        return
    if pin and not pin.admits(abi.version):
        detail = f"It requires {pin.text}, so an installer would replace {abi.title}: use --no-deps"
        yield Finding.warning(Kind.FRAMEWORK_VERSION, detail)
    if pin is None and not case.package.conda_style:
        # It may be behind an extra that is named for the framework, as in `tensorflow-io[tensorflow]`.
        pin = claims.read_pin(case.package.requires, framework, case.world.platform, [framework.name])
    if pin and pin.vouches_for(abi):
        yield Finding.evidence(f"It requires {pin.text}, which admits {abi.name} {abi.series} and no other")


def _from_label(case: Case, framework: Framework, abi: ABI) -> Iterator[Finding]:
    if label := claims.read_version_label(case.package.labelled_version, framework):
        if objection := label.objection(abi):
            yield Finding.doubt(
                objection.kind, f"Its label {label.text} says {objection.detail}", case.remedy
            )
        else:
            yield Finding.evidence(f"Its label {label.text} names {abi.name} {abi.series}")


def _from_paths(
    case: Case, abi: ABI, linked: Sequence[Linked], labels: Mapping[str, Label]
) -> Iterator[Finding]:
    """Only where every binary is named for a release. An accelerator in a path is too often chance."""
    label = next((labels[outcome.binary.path] for outcome in linked if outcome.binary.path in labels), None)
    if label is None or len(labels) < len(linked):
        return
    if objection := label._replace(line=label.line._replace(accelerator=None)).objection(abi):
        yield Finding.doubt(objection.kind, f"{label.text} is named for {objection.detail}", case.remedy)
    else:
        yield Finding.evidence(f"{label.text} is named for {abi.name} {abi.series}")


def _from_stable_abi(
    case: Case, framework: Framework, abi: ABI, linked: Sequence[Linked]
) -> Iterator[Finding]:
    if not all(_lacks_only_optional_libraries(case, outcome) for outcome in linked):
        return  # With no pin to go by, the file that does not load may be the one that matters.
    imported = [name for outcome in linked for name in outcome.imports_from(framework)]
    if imported and all(name.startswith(framework.stable_prefixes) for name in imported):
        yield Finding.evidence(
            f"It uses only the stable ABI of {abi.name}, and {abi.title} has all that it uses"
        )


def _lacks_only_optional_libraries(case: Case, linked: Linked) -> bool:
    if linked.link is None:
        return False
    return link_policy.faults(linked.link, link_policy.Tolerance.OPTIONAL_LIBRARIES, case.target).loads


def _from_outcomes(case: Case, abi: ABI, loading: Sequence[Linked]) -> Iterator[Finding]:
    """What happened on this machine to these very files, with this very build."""
    from abi_pin.database import outcomes

    build_ids = case.target.build_ids(abi) if loading and case.world.platform.has_this_system else {}

    def latest(kind: outcomes.Kind) -> list[outcomes.Outcome]:
        if not outcomes.has_outcomes(kind, build_ids):
            return []  # Which saves hashing the binaries.
        found = (outcomes.latest(kind, linked.binary.sha256, build_ids) for linked in loading)
        return [outcome for outcome in found if outcome]

    if (built := latest("build")) and len(built) == len(loading) and all(outcome.ok for outcome in built):
        yield Finding.evidence(f"It was built on this machine, against this very build of {abi.title}")
    smoked = latest("smoke")
    if failed := next((outcome for outcome in smoked if not outcome.ok), None):
        yield Finding.doubt(
            Kind.RUNTIME_MISMATCH,
            f"A smoke test on this build failed: {failed.detail}",
            case.remedy,
            Fact.SMOKE_TEST,
        )
    elif smoked:
        yield Finding.evidence(
            f"A smoke test ran an operation with this very file on this build of {abi.title}"
        )


def _shared_types(
    case: Case, framework: Framework, abi: ABI, binary: Binary, is_vouched_for: bool
) -> Iterator[Finding]:
    """pybind11 modules see each other's classes only when they keep them under the same tag."""
    library = binary.open()
    if not framework.bound_types or not any(imported.name == "PyCapsule_New" for imported in library.imports):
        return
    theirs = binary.constants.pybind11
    ours = theirs and case.target.extras(abi).get("pybind11")
    if not theirs or not ours or theirs == ours:
        return
    tags = f"{binary.path} has pybind11 internals {theirs}, and {abi.title} has {ours}"
    if shared := next((name for name in framework.bound_types if name in binary.constants.bound_types), None):
        # Releases that work with their framework often differ in the compiler's part of the tag.
        is_slight = is_vouched_for and theirs.partition("_")[0] == ours.partition("_")[0]
        detail = f"{tags}, so it may not accept a {shared} from Python"
        if is_slight:  # It has no remedy, since `resolve` would keep this release.
            yield Finding.warning(Kind.RUNTIME_MISMATCH, detail)
        else:
            yield Finding.doubt(Kind.RUNTIME_MISMATCH, detail, case.remedy)
    elif any(framework.owns_library(name) and "python" in name for name in library.needed):
        yield Finding.note(Kind.RUNTIME_MISMATCH, f"{tags}; it shows no sign of sharing a class with it")


def _no_evidence(case: Case, framework: Framework, abi: ABI, linked: Sequence[Linked]) -> Finding:
    said = f"it does not pin {abi.name}"
    if pin := case.pin(framework):
        said = f"its requirement {pin.text} admits other versions too"
        if pin.series == abi.series:
            said = f"it requires {pin.text}, this is {abi.version}, and nightly builds differ from day to day"
    state = f"It loads and does not link {abi.name}"
    if any(outcome.frameworks for outcome in linked):
        state = "It links"
    package = case.package
    given = package.name if package.kind == "installed" else package.source
    return Finding.doubt(
        Kind.NO_EVIDENCE,
        f"{state}, but nothing shows that it was built for {abi.name} {abi.series}: {said}",
        (Step(Verb.SMOKE, package.name, given),),
    )
