"""The verdict on one member of a world, wherever its files are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.examine import placeholders, remedies, requirements
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, Verdict, gpu_fit, judge
from abi_pin.examine.judge.case import replacing
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.requirements import applicable, required_name
from abi_pin.model.member import Member, State
from abi_pin.model.world import World


def verdict_on(member: Member, world: World, *, is_asked: bool = False) -> Verdict | None:
    """Unless it `is_asked` for, None for one that has no binaries of its own and needs no framework."""
    if member.is_skipped:
        return None
    verdict = _by_files(member, world, is_asked)
    refusals = list(requirements.refused_by_installers(member, world))
    if not refusals or (verdict and verdict.verdict == INCOMPATIBLE):
        return verdict
    verdict = verdict or _plain(member, world, *refusals)
    if member.conda:
        verdict = verdict._replace(against="what pip would install")
    # The rest would only say the same less firmly.
    said = (Kind.EVIDENCE, *(refusal.kind for refusal in refusals))
    return verdict._replace(
        reasons=tuple(reason for reason in verdict.reasons if reason.kind not in said)
    ).with_reasons(*refusals)


def verdict_on_package(package: Package, world: World, *, quick: bool = False) -> Verdict:
    verdict = judge(package, world, quick=quick)
    is_lacking = verdict.verdict != COMPATIBLE and any(row.missing_libraries for row in verdict.binaries)
    if is_lacking and (companions := package.companions()):
        verdict = judge(package, world, companions)
    if verdict.verdict == INCOMPATIBLE or not package.binaries:
        return verdict
    return verdict.with_reasons(*requirements.on_numpy(package, world, replacing(package, world)))


def frameworks_required(member: Member, world: World) -> list[str]:
    lines = [line for line in member.requires if frameworks.never_installed(required_name(line))]
    names = (member.name, *(requirement.name for requirement in applicable(lines, world.platform)))
    return list(
        dict.fromkeys(framework.name for framework in map(frameworks.never_installed, names) if framework)
    )


def without_wheel(member: Member, world: World) -> Verdict:
    if not member.must_be_built:
        return _plain(member, world, _no_file(member, world))
    detail = "It is built from its sources when it is installed, so it has no binaries to read yet"
    verdict = _plain(member, world, Finding.doubt(Kind.NO_EVIDENCE, detail))
    titles = [abi.title for name in frameworks_required(member, world) if (abi := world.target.abi(name))]
    return verdict._replace(against=listed(titles) or verdict.against)


def _by_files(member: Member, world: World, is_asked: bool) -> Verdict | None:
    if member.stands_in_for:
        return _of_framework(member, world)
    is_certain = member.locked and member.locked.is_certain and is_nvidias(member.name)
    if is_certain and not (member.file or member.must_be_built or member.conda):
        return without_wheel(member, world)
    is_carried = member.name in world.recorded_parts or (
        is_nvidias(member.name) and not (is_asked and world.is_environment)
    )
    if is_carried or (frameworks.never_installed(member.name) and not member.must_be_built and member.file):
        evidence = Finding.evidence("It comes with a framework or with CUDA, and is not judged by itself")
        return _plain(member, world, evidence) if is_asked else None
    if emptiness := placeholders.of_locked(member):
        return _plain(member, world, emptiness._replace(remedy=remedies.replace(member.name)))
    is_concerned = is_asked or member.may_be_placeholder or bool(frameworks_required(member, world))
    if package := member.needs():
        return verdict_on_package(package, world) if package.binaries or is_concerned else None
    if member.must_be_built:
        return without_wheel(member, world) if is_concerned or _may_be_an_extension(member) else None
    return without_wheel(member, world) if member.locked and member.locked.is_certain else None


def _may_be_an_extension(member: Member) -> bool:
    """Many an sdist states no requirement on the framework that its build imports."""
    from abi_pin.examine.reading import Wheels

    return (
        bool(member.file)
        and isinstance(member.reader, Wheels)
        and member.reader.has_sources_for_frameworks(member)
    )


def _of_framework(build: Member, world: World) -> Verdict:
    framework, target, platform = build.stands_in_for, world.target, world.platform
    assert framework is not None
    abi = target.abis(framework.name)[0]
    ties = dict(requirements.ties_of(build, world))
    reasons = [*ties.values(), *requirements.of_framework(build, world), *_assumed(build, world)]
    has_dependencies = build.state is not State.RECORDED  # That of `--against` comes alone.
    if has_dependencies and (absent := _without_supplier(target.absent_for(abi.name), world)):
        detail = f"Its import needs {listed(absent)}, which is in no package here and no part of Windows"
        reasons.append(Finding.error(Kind.SYSTEM_RUNTIME, detail, facts=Fact.OF_FRAMEWORK))
    if build.has_borrowed_record and platform.gpus:
        detail = f"The GPU code of {build.title} was not checked, since it has no record"
        reasons.append(
            Finding.warning(
                Kind.GPU_ARCH, f"{detail}. `abi-pin db add {build.name}=={build.version}` makes one"
            )
        )
    elif build.record and not build.has_borrowed_record:
        reasons = [*gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi), *reasons]
    if not any(reason.is_error or reason.is_doubt for reason in reasons):
        reasons.append(Finding.evidence("It is the framework, and the others are judged against it"))
    verdict = _plain(build, world, *reasons)._replace(frameworks=(abi.name,), implied=tuple(ties))
    if ties and verdict.reasons[0] in ties.values():
        return verdict._replace(against=world.members[required_name(next(iter(ties)))].title)
    hardware = [*(platform.gpus or ()), *([f"driver {platform.driver}"] if platform.driver else ())]
    return verdict._replace(against=listed(hardware, 6)) if hardware and build.record else verdict


def _without_supplier(libraries: Sequence[str], world: World) -> list[str]:
    """On Linux the system may have any library. What Windows has is known."""
    if not libraries or not world.platform.is_windows:
        return []
    outlines = (member.outline() for member in world.members.values() if not member.stands_in_for)
    supplied = {binary.name.lower() for outline in outlines if outline for binary in outline.binaries}
    return [name for name in libraries if name not in supplied]


def _assumed(build: Member, world: World) -> Iterator[Finding]:
    def assumed(text: str) -> Finding:
        return Finding.note(Kind.ASSUMPTION, f"Assumed: {text}")

    if record := build.assumed_record:
        yield assumed(f"{build.title} has no record, and is as {record.distribution} {record.version} is")
        return
    artifact, file = build.record.artifact if build.record else None, build.file
    if build.conda and artifact and build.conda.filename != artifact.filename:
        yield assumed(f"{build.conda.filename} has no record, and is as {artifact.filename} is")
    if (
        file
        and artifact
        and file.filename == artifact.filename
        and file.sha256 not in (None, artifact.sha256)
    ):
        yield assumed(f"{file.filename} is the recorded build, though its hash is another")
    others = [
        name for name, version in build.companions.items() if world.version_of(name) not in (None, version)
    ]
    if others and not world.is_environment:
        titles = [world.members[name].title for name in others]
        yield assumed(f"{listed(titles)} may stand in for what was recorded with {build.title}")


def _no_file(member: Member, world: World) -> Finding:
    platform, files = world.platform, member.locked.files if member.locked else None
    glibc = f" with glibc {platform.glibc}" if platform.glibc else ""
    has_python = any(re.search(f"-({platform.python_abi}|abi3|none)-", file.filename) for file in files or ())
    detail = f"It has no wheel for Python {platform.python} on {platform.architecture}{glibc}, and no sdist"
    remedy = () if frameworks.never_installed(member.name) else remedies.replace(member.name)
    return Finding.error(Kind.SYSTEM_RUNTIME if has_python else Kind.PYTHON_ABI, detail, remedy)


def _plain(member: Member, world: World, *reasons: Finding) -> Verdict:
    is_of_system = any(reason.kind is Kind.SYSTEM_RUNTIME for reason in reasons)
    against = world.platform.architecture if is_of_system else f"Python {world.platform.python}"
    return Verdict(member.name, member.version or None, "", against, (), (), ()).with_reasons(*reasons)
