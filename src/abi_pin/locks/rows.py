"""The verdict on each package of a lock that matters."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import name_in, normalize
from abi_pin.core.problems import Fact, Kind, Reason, Severity
from abi_pin.core.target import Target
from abi_pin.formats.requirements import admits, applicable
from abi_pin.locks.contents import Contents, Entry, LockedTarget, companions_of
from abi_pin.resolve.builds import Build
from abi_pin.verdicts import COMPATIBLE, INCOMPATIBLE, Verdict, claims, gpu_fit, jax_parts, judge
from abi_pin.verdicts.verdict import listed

TIED = ("numpy", jax_parts.JAXLIB)
"""What a framework's binaries, and not only its metadata, are made for."""


def verdicts_on(
    names: Iterable[str],
    contents: Contents,
    target: LockedTarget,
    *,
    asked: Collection[str] = (),
    is_locked: bool = False,
) -> dict[str, Verdict]:
    """What `is_locked` is installed as it is. Otherwise an installer must agree to it."""
    found = {}
    for name in names:
        entry = contents.entries[name]
        if verdict := _verdict_on(entry, contents, target, is_asked=name in asked):
            found[name] = verdict if is_locked else _refused_by_installers(verdict, entry, contents, target)
    return found


def _verdict_on(entry: Entry, contents: Contents, target: LockedTarget, *, is_asked: bool) -> Verdict | None:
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


def _refused_by_installers(
    verdict: Verdict, entry: Entry, contents: Contents, target: LockedTarget
) -> Verdict:
    if any(build.name == entry.locked.name for build in contents.builds.values()):
        for wanted, present in _unmet(applicable(entry.requires, target.environment), target):
            if wanted not in verdict.implied:
                detail = f"It requires {wanted}, so pip and uv refuse to install it with {present}"
                others = [
                    each
                    for each in verdict.reasons
                    if each.kind is not Kind.EVIDENCE and present not in each.detail
                ]
                refusal = Reason.error(Kind.DEPENDENCY_SKEW, detail, facts=Fact.IMPLIED)
                verdict = verdict._replace(reasons=(), implied=(*verdict.implied, wanted))
                verdict = verdict.with_reasons(refusal, *others)
        return verdict
    if verdict.verdict == INCOMPATIBLE:
        return verdict
    for name, build in contents.builds.items():
        abi, pin = target.abis(name)[0], claims.read_pin(entry.requires, build.framework, target.environment)
        # A build that `--against` names has no file, and stands for its whole series.
        if pin and not pin.admits(abi.version) and (build.file or not pin.admits_series(abi.series)):
            detail = f"It requires {pin.text}, so pip and uv refuse to install it with {abi.title}"
            others = [each for each in verdict.reasons if each.kind is not Kind.FRAMEWORK_VERSION]
            refusal = Reason.error(Kind.FRAMEWORK_VERSION, detail)
            return verdict._replace(reasons=()).with_reasons(refusal, *others)
    return verdict


def _is_tie(requirement: str) -> bool:
    return requirement.startswith(jax_parts.JAXLIB)


def _frameworks_required(entry: Entry, target: Target) -> list[str]:
    lines = [line for line in entry.requires if frameworks.never_installed(claims.required_name(line))]
    names = (entry.locked.name, *(each.name for each in applicable(lines, target.environment)))
    return list(dict.fromkeys(each.name for each in map(frameworks.never_installed, names) if each))


def _of_framework(build: Build, entry: Entry, target: LockedTarget) -> Verdict:
    abi = target.abi(build.framework.name)
    assert abi is not None
    reasons = gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi) if build.record else []
    bounds = [name + bound for name, bound in build.framework.unstated_bounds(abi).items()]
    implied = []
    required = applicable([*bounds, *entry.requires], target.environment)
    companions = companions_of(build.record)
    for wanted, present in _unmet(required, target):
        name = name_in(wanted)
        detail = f"It needs {wanted}, and would be installed with {present}"
        if name in TIED:
            kind = Kind.PYTHON_ABI if name == "numpy" else Kind.FRAMEWORK_VERSION
            reasons.append(Reason.error(kind, detail, facts=Fact.IMPLIED))
            implied.append(wanted)
        elif name in companions:
            reasons.append(Reason.doubt(Kind.NO_EVIDENCE, f"{detail}, which may lack what it uses"))
        else:
            reasons.append(Reason.warning(Kind.DEPENDENCY_SKEW, detail))
    names = (normalize(each.name) for each in required)
    if absent := [
        each for each in names if each in companions and each not in target.environment.distributions
    ]:
        detail = f"It requires {listed(absent)}, and would be installed without"
        reasons.append(
            Reason.doubt(Kind.NO_EVIDENCE, f"{detail}. It imports only if the system has those libraries")
        )
    if not any(each.is_error or each.is_doubt for each in reasons):
        reasons.append(Reason.evidence("It is the framework, and the others are judged against it"))
    reasons += (Reason.note(Kind.ASSUMPTION, f"Assumed: {each}") for each in _assumed(build, target))
    verdict, machine = _plain(entry, target, *reasons), target.machine
    hardware = [*(machine.gpus or ()), *([f"driver {machine.driver}"] if machine.driver else ())]
    against = listed(hardware, 6) if hardware and build.record else verdict.against
    return verdict._replace(against=against, frameworks=(abi.name,), implied=tuple(implied))


def _unmet(requirements: Iterable[Requirement], target: Target) -> Iterator[tuple[str, str]]:
    """Each of these that another release stands in the way of, and the title of that."""
    for requirement in requirements:
        name = normalize(requirement.name)
        present = target.environment.distributions.get(name)
        if present and present.version != "0" and not admits(requirement, present.version):
            yield f"{name}{requirement.specifier}", f"{name} {present.version}"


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
