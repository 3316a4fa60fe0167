"""The changes that need no verdict: removing, reinstalling, and restoring what a framework requires."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core import frameworks, tools
from abi_pin.core.environment import header_values, name_in
from abi_pin.core.errors import AbiPinError
from abi_pin.core.problems import Remedy, Step, Verb
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Goal, Request
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change
from abi_pin.model.world import World
from abi_pin.solve.namesakes import Namesakes
from abi_pin.solve.solver import solve
from abi_pin.solve.sources import Sources
from abi_pin.spell.speller import Speller
from abi_pin.transaction.footprint import is_from

_EXACT = SpecifierSet("==0")
"""Any exact request, for which a yanked file will do."""


class UnavailableError(AbiPinError):
    pass


def needs_verdicts(step: Step) -> bool:
    """Whether binaries decide on it: on another release, or on the framework that a package lacks."""
    adds_framework = (
        step.verb is Verb.INSTALL and not step.by_conda and frameworks.never_installed(step.package)
    )
    return step.verb is Verb.REPLACE or bool(adds_framework)


def changes_for(remedy: Remedy, world: World, sources: Sources) -> list[Change]:
    """Raises `UnavailableError`, so that nothing is removed for what cannot be had."""
    changes, required, specs = [], [], []
    for step in (step for step in remedy if not needs_verdicts(step)):
        if step.by_conda and step.verb in (Verb.INSTALL, Verb.UPDATE):
            installed = world.environment.conda_packages.get(step.package)
            specs.append(
                f"{step.package}>{installed[0]}" if installed and step.verb is Verb.UPDATE else step.wanted
            )
        elif step.by_conda or step.verb not in (Verb.INSTALL, Verb.REINSTALL):
            changes.append(world.change_for(step))
        elif step.verb is Verb.REINSTALL:
            changes.append(_same_build(step, world, sources))
        else:
            required.append(Request(Requirement(step.wanted), is_repair=True))
    changes += [*_by_metadata(required, world, sources), *_by_conda(specs, world, sources)]
    return [change._replace(is_first=True, is_asked=False, is_delicate=change.is_asked) for change in changes]


def _by_conda(specs: Sequence[str], world: World, sources: Sources) -> list[Change]:
    if not specs:
        return []
    from abi_pin.indexes.channels import Unsolvable
    from abi_pin.solve.conda_transactions import Transaction

    names = list(map(name_in, specs))
    sources.conda_packages([tools.channel_for(names, world.environment)])
    try:
        changes = Transaction(world, sources).changes(specs)
    except Unsolvable as error:
        raise UnavailableError(str(error)) from None
    return [change._replace(is_asked=bool(change.conda and change.conda.name in names)) for change in changes]


def _by_metadata(wanted: Sequence[Request], world: World, sources: Sources) -> list[Change]:
    if not wanted:
        return []
    libraries = frozenset(
        framework.name for framework in frameworks.every() if not framework.is_never_installed
    )
    goal = Goal(wanted, frees=libraries, adds_frameworks=False, examined=frozenset(), may_build=False)
    plan = solve(world, goal, sources)
    if plan.unmet:
        name, refusals = plan.unmet[0].name, plan.rejected.get(plan.unmet[0].name, ())
        raise UnavailableError(f"{name}: {refusals[0].detail}" if refusals else plan.unmet[0].reason)
    return plan.moves


def _same_build(step: Step, world: World, sources: Sources) -> Change:
    """`==2.7.1` would also match `2.7.1+cpu`, which is another build."""
    name, version = step.package, step.wanted.partition("==")[2]
    if step.wanted.endswith(".whl"):
        sources.restrict(name, step.wanted)
        version = ""
    index = sources.index_for(name)
    listed = [file for file in index.files(name) if version in ("", str(file.version))]
    namesakes = Namesakes(name, index, world, sources, is_named=False)
    wheels = usable_files(namesakes.without(listed), world.platform, _EXACT).wheels
    if not wheels and name in sources.namesakes:
        raise UnavailableError(sources.namesakes[name])
    if not wheels:
        speller = Speller(world.target)
        fixes = (
            speller.abi_pin("doctor", "--fix", page.option, page.address) for page in speller.pages(name)
        )
        raise UnavailableError(
            sources.not_found(name).replace(name, f"a wheel of {name} {version}", 1), next(fixes, None)
        )
    installed = world.environment.distributions.get(name)
    tags = set(header_values(installed.read("WHEEL"), "Tag")) if installed else set()
    file = next((wheel for wheel in wheels if set(map(str, wheel.tags)) == tags), wheels[0])
    is_same_version = installed is not None and str(file.version) == installed.version
    # Somebody may have built a framework themselves, or a wheel that is gone, under the same version.
    is_in_doubt = installed and is_same_version and (installed.origin or frameworks.of_distribution(name))
    if installed and is_in_doubt and not is_from(sources.index_for(name).download(file), installed):
        raise UnavailableError(f"{file.filename} is another build than the installed {name}: reinstall yours")
    member = Member(name, str(file.version), State.PLANNED, sources.wheels, file)
    verb = Verb.REINSTALL if is_same_version else Verb.INSTALL
    return Change(verb, name, member.version, member, replaces=world.version_of(name))
