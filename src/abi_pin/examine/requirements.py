"""The requirements that a world does not meet, where that would stop an installer or break native code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.binaries.package import Package
from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.problems import Fact, Finding, Kind, Remedy
from abi_pin.examine import remedies
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats.package_kinds import NUMPY, TIED, is_nvidias
from abi_pin.formats.requirements import admits, applicable, is_pin, required_name
from abi_pin.model.member import Declared, Member, State
from abi_pin.model.world import Basis, World


def excluding(requirements: Iterable[Requirement], world: World) -> Iterator[tuple[Requirement, Member]]:
    """Yield each of these that excludes a member's version, with that member."""
    for requirement in requirements:
        member = world.members.get(normalize(requirement.name))
        if member is None or not member.version or admits(requirement, member.version):
            continue
        # A build that `--against` names stands for its whole series.
        if member.state is not State.RECORDED or not with_any_patch(requirement.specifier).contains(
            member.version, True
        ):
            yield requirement, member


def with_any_patch(specifier: SpecifierSet) -> SpecifierSet:
    """Return it with any patch release in place of one that it pins."""
    clauses = []
    for clause in specifier:
        names_patch = clause.operator == "==" and clause.version.removesuffix(".*").count(".") >= 2
        clauses.append(f"=={minor_series(clause.version)}.*" if names_patch else str(clause))
    return SpecifierSet(",".join(clauses))


def refused_by_installers(member: Member, world: World) -> Iterator[Finding]:
    if world.basis is not Basis.REQUIREMENTS:
        return
    stated = (requirement for _, requirement in world.requirements([member]))
    for requirement, other in excluding(stated, world):
        if other.name in world.overridden():
            continue
        wanted = f"{other.name}{requirement.specifier}"
        kind = Kind.FRAMEWORK_VERSION if other.stands_in_for else Kind.DEPENDENCY_SKEW
        remedy = _bringing(wanted) if member.stands_in_for else remedies.replace(member.name)
        outcome = f"so pip and uv refuse to install it with {other.title}"
        if other.conda:
            outcome = f"so pip would install that over conda's {other.conda.name} {other.version}"
        elif member.conda:
            outcome, remedy = f"and pip would install {other.title} in its place", _bringing(wanted)
        yield Finding.error(kind, f"It requires {wanted}, {outcome}", remedy)


def on_numpy(package: Package, world: World, remedy: Remedy) -> Iterator[Finding]:
    """A native package that bounds NumPy does so for its C API, and some refuse to import past the bound."""
    for requirement, numpy in excluding(map(Requirement, numpy_bounds(package, world)), world):
        if package.binaries and NUMPY not in world.overridden():
            detail = f"It requires {requirement}, and the environment has NumPy {numpy.version}"
            yield Finding.doubt(Kind.PYTHON_ABI, detail, remedy)


def numpy_bounds(package: Package, world: World) -> list[str]:
    lines = (line for line in package.requires if required_name(line) == NUMPY and not package.conda_style)
    return [f"{NUMPY}{requirement.specifier}" for requirement in applicable(lines, world.platform)]


def of_framework(build: Member, world: World) -> Iterator[Finding]:
    """Yield what is wrong with the packages beside a framework, where no link check shows it."""
    is_installed = build.state is State.INSTALLED
    stated = applicable(build.requires, world.platform)
    for requirement, other in excluding(stated, world):
        wanted = f"{other.name}{requirement.specifier}"
        detail = f"It requires {wanted}, not {other.version}"
        if other.name in TIED or (is_installed and is_nvidias(other.name)):
            continue  # Their binaries tell.
        if other.name in build.companions:
            yield Finding.doubt(Kind.NO_EVIDENCE, f"{detail}, which may lack what it uses")
        elif other.name in world.overridden():
            continue
        elif _is_another_build(other, requirement):
            yield Finding.doubt(Kind.DEPENDENCY_SKEW, detail, _bringing(wanted))
        elif not is_installed:
            yield Finding.warning(Kind.DEPENDENCY_SKEW, detail)
    absent = [
        required
        for required in stated
        if normalize(required.name) in build.companions.keys() - world.members.keys()
    ]
    if absent:
        detail = (
            f"It requires {listed([required.name for required in absent])}, and would be installed without"
        )
        advice = "It imports only if the system has those libraries"
        remedy = remedies.install(*(f"{required.name}{required.specifier}" for required in absent))
        yield Finding.doubt(Kind.DEPENDENCY_SKEW, f"{detail}. {advice}", remedy)


def ties_of(build: Member, world: World) -> Iterator[tuple[str, Finding]]:
    """Yield each NumPy or jaxlib that a framework which is not installed needs, and does not get."""
    framework = build.stands_in_for
    assert framework is not None
    bounds = [
        name + bound
        for name, bound in framework.unstated_bounds(world.target.abis(framework.name)[0]).items()
    ]
    for requirement, other in excluding(applicable([*bounds, *build.requires], world.platform), world):
        if other.name in TIED:
            wanted, kind = f"{other.name}{requirement.specifier}", Kind.FRAMEWORK_VERSION
            detail = f"It needs {wanted}, and would be installed with {other.title}"
            yield (
                wanted,
                Finding.error(
                    Kind.PYTHON_ABI if other.name == NUMPY else kind, detail, _bringing(wanted), Fact.IMPLIED
                ),
            )


def unmet(package: Package, world: World) -> list[str]:
    owner = Member(package.name, "", State.INSTALLED, Declared(package.requires))
    return [] if package.conda_style else unmet_by(owner, world)


def unmet_by(owner: Member, world: World) -> list[str]:
    """Return what it requires and lacks, and so on through all that it takes with extras."""
    found: dict[str, str] = {}
    for _, requirement in world.requirements([owner], lambda required: bool(required.extras), of_absent=True):
        name = normalize(requirement.name)
        version = world.version_of(name)
        if not frameworks.never_installed(name) and (version is None or not admits(requirement, version)):
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            found.setdefault(name, f"{requirement.name}{extras}{requirement.specifier}")
    return list(found.values())


def _is_another_build(part: Member, requirement: Requirement) -> bool:
    """Whether it is native, and of another minor version than the one that is pinned."""
    if not is_pin(requirement.specifier) or with_any_patch(requirement.specifier).contains(
        part.version, True
    ):
        return False
    if part.file:
        return not part.file.is_pure
    package = part.outline()
    return package is not None and bool(package.binaries)


def _bringing(wanted: str) -> Remedy:
    return remedies.replace(wanted) if required_name(wanted) in TIED else remedies.install(wanted)
