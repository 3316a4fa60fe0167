"""The verdict on each package of a lock that matters."""

from __future__ import annotations

from collections.abc import Iterator

from abi_pin.core.environment import normalize
from abi_pin.core.problems import Fact, Kind, Reason, Severity
from abi_pin.core.target import Target
from abi_pin.formats.requirements import admits, applicable
from abi_pin.locks.contents import Contents, Entry, LockedTarget, companions_of, framework_named
from abi_pin.resolve.builds import Build
from abi_pin.verdicts import COMPATIBLE, INCOMPATIBLE, Verdict, claims, gpu_fit, jax_parts, judge
from abi_pin.verdicts.verdict import listed

TIED = ("numpy", jax_parts.JAXLIB)
"""What a framework's binaries, and not only its metadata, are made for."""


def verdict_on(
    entry: Entry, contents: Contents, target: LockedTarget, *, is_asked: bool = False
) -> Verdict | None:
    """Unless it `is_asked` for, None for what has no binaries of its own and needs no framework."""
    locked = entry.locked
    if entry.is_skipped:
        return None
    for build in contents.builds.values():
        if build.name == locked.name:
            return _of_framework(build, entry, target)
    is_concerned = is_asked or bool(_frameworks_required(entry, target))
    if entry.package:
        if entry.is_judged and (entry.package.binaries or is_concerned):
            return judge(entry.package, target)
    elif is_built_on_install(entry):
        return without_wheel(entry, target) if is_concerned else None
    elif entry.file is None:
        return without_wheel(entry, target) if locked.is_certain else None
    if not is_asked:
        return None
    return _plain(
        entry, target, Reason.evidence("It comes with a framework or with CUDA, and is not judged by itself")
    )


def without_wheel(entry: Entry, target: Target) -> Verdict:
    if not is_built_on_install(entry):
        return _plain(entry, target, _no_file(entry, target))
    detail = "It is built from its sources when it is installed, so it has no binaries to read yet"
    verdict = _plain(entry, target, Reason.doubt(Kind.NO_EVIDENCE, detail))
    titles = [abi.title for name in _frameworks_required(entry, target) if (abi := target.abi(name))]
    return verdict._replace(against=listed(titles) or verdict.against)


def matters(verdict: Verdict) -> bool:
    """Whether it has to do with a framework or a GPU, or has more against it than an optional library."""
    if verdict.verdict != COMPATIBLE or verdict.frameworks:
        return True
    if any(each.gpu_architectures for each in verdict.binaries) or any(map(_is_tie, verdict.implied)):
        return True
    warnings = (each for each in verdict.reasons if each.severity is Severity.WARNING)
    return any(each.kind in (Kind.FRAMEWORK_VERSION, Kind.PYTHON_ABI) for each in warnings)


def is_built_on_install(entry: Entry) -> bool:
    return entry.locked.files is None or (entry.file is not None and not entry.file.is_wheel)


def refused_by_installers(
    verdict: Verdict, entry: Entry, contents: Contents, target: LockedTarget
) -> Verdict:
    """A lock is installed as it is. Requirements that contradict a package's metadata are not."""
    if verdict.verdict == INCOMPATIBLE:
        return verdict
    for name, build in contents.builds.items():
        abi, pin = target.abis(name)[0], claims.read_pin(entry.requires, build.framework, target.environment)
        # A build that `--against` names has no file, and stands for its whole series.
        if pin and not pin.admits(abi.version) and (build.file or not pin.admits_series(abi.series)):
            detail = f"It requires {pin.text}, so pip and uv refuse to install it with {abi.title}"
            others = (each for each in verdict.reasons if each.kind is not Kind.FRAMEWORK_VERSION)
            refusal = Reason.error(Kind.FRAMEWORK_VERSION, detail)
            return verdict._replace(reasons=()).with_reasons(refusal, *others)
    return verdict


def _is_tie(requirement: str) -> bool:
    return requirement.startswith(jax_parts.JAXLIB)


def _frameworks_required(entry: Entry, target: Target) -> list[str]:
    lines = [line for line in entry.requires if framework_named(claims.required_name(line))]
    names = (entry.locked.name, *(each.name for each in applicable(lines, target.environment)))
    return list(dict.fromkeys(each.name for each in map(framework_named, names) if each))


def _of_framework(build: Build, entry: Entry, target: LockedTarget) -> Verdict:
    abi = target.abi(build.framework.name)
    assert abi is not None
    reasons = gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi) if build.record else []
    bounds = [name + bound for name, bound in build.framework.unstated_bounds(abi).items()]
    implied = []
    for requirement in applicable([*bounds, *entry.requires], target.environment):
        name = normalize(requirement.name)
        present = target.environment.distributions.get(name)
        if present is None or present.version == "0" or admits(requirement, present.version):
            continue
        wanted = f"{name}{requirement.specifier}"
        detail = f"It needs {wanted}, and would be installed with {name} {present.version}"
        if name in TIED:
            kind = Kind.PYTHON_ABI if name == "numpy" else Kind.FRAMEWORK_VERSION
            reasons.append(Reason.error(kind, detail, facts=Fact.IMPLIED))
            implied.append(wanted)
        else:
            reasons.append(Reason.warning(Kind.DEPENDENCY_SKEW, detail))
    if not any(each.is_error for each in reasons):
        reasons.append(Reason.evidence("It is the framework, and the others are judged against it"))
    reasons += (Reason.note(Kind.ASSUMPTION, f"Assumed: {each}") for each in _assumed(build, target))
    verdict, machine = _plain(entry, target, *reasons), target.machine
    hardware = [*(machine.gpus or ()), *([f"driver {machine.driver}"] if machine.driver else ())]
    against = listed(hardware, 6) if hardware and build.record else verdict.against
    return verdict._replace(against=against, frameworks=(abi.name,), implied=tuple(implied))


def _assumed(build: Build, target: LockedTarget) -> Iterator[str]:
    record, file = build.record, build.file
    if record is None:
        return
    if build.is_assumed:
        yield f"{build.title} has no record, and is as {record.title} is"
        return
    artifact = record.artifact
    if (
        file
        and artifact
        and file.filename == artifact.filename
        and file.sha256 not in (None, artifact.sha256)
    ):
        yield f"{file.filename} is the recorded build, though its hash is another"
    present = target.environment.distributions
    others = [
        f"{name} {present[name].version}"
        for name, version in companions_of(record).items()
        if name in present and present[name].version != version
    ]
    if others:
        yield f"{listed(others)} may stand in for what was recorded with {build.title}"


def _no_file(entry: Entry, target: Target) -> Reason:
    environment = target.environment
    glibc = f" with glibc {environment.machine.glibc}" if environment.machine.glibc else ""
    machine = f"Python {environment.python_version} on {environment.machine.architecture}{glibc}"
    has_python = any(f"-{environment.python_abi}-" in each.filename for each in entry.locked.files or ())
    kind = Kind.SYSTEM_RUNTIME if has_python else Kind.PYTHON_ABI
    return Reason.error(kind, f"It has no wheel for {machine}, and no sdist")


def _plain(entry: Entry, target: Target, *reasons: Reason) -> Verdict:
    against = f"Python {target.environment.python_version}"
    return Verdict(entry.locked.name, entry.locked.version, "", against, (), (), ()).with_reasons(*reasons)
