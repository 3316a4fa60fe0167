"""All that conda would do for some specs, as changes, and whether that would harm what pip has installed."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.inert import quoted
from abi_pin.core.problems import Verb
from abi_pin.examine.conda_packages import distribution_of
from abi_pin.examine.examination import examine
from abi_pin.examine.judge.linking import needed_by_any
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats import guard_file
from abi_pin.formats.conda_package import destination, installed_files
from abi_pin.formats.package_kinds import TIED
from abi_pin.indexes.channels import Unsolvable
from abi_pin.indexes.conda_files import CondaFile, CondaSet
from abi_pin.indexes.conda_tool import CondaTool
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change
from abi_pin.model.world import World
from abi_pin.solve import limits
from abi_pin.solve.limits import Limit
from abi_pin.solve.sources import Sources
from abi_pin.transaction.footprint import owned_by
from abi_pin.transaction.overwrites import is_stray

_METADATA = r"site-packages/([\w.]+)-([\w.+!]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info(?:/(?:METADATA|PKG-INFO))?$"


def held_by(world: World, freed: Collection[str] = ()) -> dict[str, tuple[str, str]]:
    """Return the conda packages that stay exactly as they are: the frameworks, and Python's ABI."""
    moving = {*freed, *(framework.name for framework, build in world.stand_ins.items() if build.is_planned)}
    names = {
        name
        for framework in frameworks.every()
        if framework.name not in moving
        for name in framework.conda_packages
    }
    return {name: found for name, found in world.environment.conda_packages.items() if name in names}


def holds(world: World) -> list[str]:
    specs = [f"{name}=={version}={build}" for name, (version, build) in held_by(world).items()]
    present = world.environment.conda_packages
    if "python" in present:
        specs.append(f"python={minor_series(present['python'][0])}")
    if "python_abi" in present:  # Its build string begins with a number that does not matter.
        specs.append(f"python_abi=*=*_{present['python_abi'][1].rpartition('_')[2]}")
    return specs


class Transaction:
    """`world` is as the rest of a plan would leave it. Its environment is as it is now."""

    def __init__(self, world: World, sources: Sources) -> None:
        self._world, self._environment, self._sources = world, world.environment, sources
        self._reader = sources.conda_packages()

    def changes(self, specs: Sequence[str]) -> list[Change]:
        """Where a package would be harmed, ask again with its needs. Raises `Unsolvable`."""
        needed: dict[str, str] = {}
        while True:
            try:
                linked, unlinked = self._solved([*specs, *needed])
            except Unsolvable as error:
                if needed:
                    raise Unsolvable(f"{list(needed.values())[-1]}, and conda can do no better") from None
                held = listed([name_in(spec) for spec in holds(self._world) if "_abi" not in spec])
                holding = f" while abi-pin holds {held}" if held else ""
                pins = read_text(f"{self._environment.prefix}/conda-meta/pinned")
                if pinned := re.findall(r"(?m)^[\w.-]+", pins):  # mamba does not say that a pin is the cause.
                    holding += f" (conda-meta/pinned names {listed(pinned)})"
                raise Unsolvable(f"conda cannot solve the environment{holding}: {error}") from None
            objections = dict(self.objections(linked, unlinked))
            if not objections:
                return self.described(linked, unlinked)
            if repeated := objections.keys() & {*needed, ""}:
                raise Unsolvable(objections[min(repeated)])
            needed |= objections

    def described(self, linked: Sequence[CondaFile], unlinked: Collection[str]) -> list[Change]:
        present, changes = self._environment.conda_packages, []
        for file, held in self.distributions(linked).items():
            name = next((name for name in (distribution_of(file), *held) if name in held), None)
            old = (self._world.version_of(name) if name else None) or present.get(file.name, [None])[0]
            member = Member(name, file.version, State.PLANNED, conda=file) if name else None
            verb, reason = Verb.REPLACE if old else Verb.INSTALL, "conda's solver takes it"
            changes.append(Change(verb, name or file.name, file.version, member, reason, old, conda=file))
        for name in sorted(set(unlinked) - {file.name for file in linked}):
            reason, old = "conda's solver removes it", present.get(name, [None])[0]
            changes.append(Change(Verb.REMOVE, name, reason=reason, replaces=old))
        return [change._replace(by_conda=True, is_first=True) for change in changes]

    def distributions(self, files: Sequence[CondaFile]) -> dict[CondaFile, dict[str, str]]:
        """Return the version of each Python distribution that each holds."""
        found: dict[CondaFile, dict[str, str]] = {file: {} for file in files}
        if not self._world.is_environment:
            return found | {
                file: {distribution_of(file): file.version} for file in files if "python" in file.needs
            }
        for file, paths in self._reader.channels.paths(files).items():
            matches = (re.search(_METADATA, path) for path in paths if "-info" in path)
            found[file] = {normalize(match[1]): match[2] for match in matches if match}
        return found

    def objections(self, linked: Sequence[CondaFile], unlinked: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield each harm, after the spec that would prevent it. That is empty where none would."""
        world, held = self._world, self.distributions(linked)
        arriving = {name: (file, version) for file in linked for name, version in held[file].items()}
        for limit in self._limits(arriving.keys()):
            file, version = arriving.get(limit.name, (None, ""))
            is_harmed = file and not limit.admits(version) and limit.owner not in arriving
            if file and is_harmed and not world.conda_name(limit.owner):
                spec = file.name + ",".join(map(_in_condas_words, map(str, limit.specifier)))
                yield spec, f"conda would install {limit.name} {version}, and {limit}"
        for name in set(unlinked) - {file.name for file in linked}:
            for owner, requirement in world.requirements(world.members.values()):
                required = normalize(requirement.name)
                if (
                    required == normalize(name)
                    and required not in arriving
                    and not world.conda_name(owner.name)
                ):
                    yield name, f"conda would remove {name}, which {owner.title} requires"
        if world.is_environment:
            yield from self._lost_libraries(linked, unlinked, arriving.keys())
            yield from (("", loss) for loss in self._losses(linked, unlinked, arriving.keys()))

    def _limits(self, names: Collection[str]) -> list[Limit]:
        found = limits.of_members(self._world)
        for name, stated in self._sources.constraints.items():
            found += [Limit(origin, name, requirement.specifier) for origin, requirement in stated]
        if not set(names).intersection(TIED):
            return found
        for verdict in examine(self._world).verdicts:
            for bound in map(Requirement, verdict.implied):
                found.append(
                    Limit(f"the binary of {verdict.name}", bound.name, bound.specifier, verdict.name)
                )
        return found

    def _lost_libraries(
        self, linked: Sequence[CondaFile], unlinked: Collection[str], arriving: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        """A wheel may link a library of conda's, such as FFmpeg's, and no metadata says so."""
        environment, world = self._environment, self._world
        owners = {path: name for name in unlinked for path in installed_files(environment, name)}
        coming = {path for paths in self._reader.channels.paths(linked).values() for path in paths}
        lost = {}
        for path, name in owners.items():
            library = os.path.basename(path)
            is_shared = os.path.dirname(path) == os.path.join(environment.prefix, "lib")
            if is_shared and f"lib/{library}" not in coming and not frameworks.of_library(library):
                lost[library] = name
        if not lost:
            return
        for member in world.members.values():
            is_wheel = member.name not in arriving and not world.conda_name(member.name)
            package = member.needs() if is_wheel else None
            needed = needed_by_any(package.binaries) if package else set()
            for library in sorted(needed & lost.keys()):
                version = environment.conda_packages[lost[library]][0]
                harm = f"conda would take away {library}, which {member.title} links"
                yield f"{lost[library]}={minor_series(version)}", harm

    def _losses(
        self, linked: Sequence[CondaFile], unlinked: Collection[str], arriving: Collection[str]
    ) -> Iterator[str]:
        """conda neither knows nor spares the files of a wheel."""
        environment = self._environment
        touched = {path: name for name in unlinked for path in installed_files(environment, name)}
        for file, paths in self._reader.channels.paths(linked).items():
            touched |= dict.fromkeys((place_of(path, environment) for path in paths), file.name)
        for name, installed in environment.distributions.items():
            if name in arriving or name not in self._world.members:
                continue
            shared = (
                os.path.relpath(path, installed.site) for path in owned_by(installed) if path in touched
            )
            lost = [path for path in shared if not is_stray(path) and not path.startswith(os.pardir)]
            if lost and not self._world.conda_name(name):
                package = touched[os.path.join(installed.site, lost[0])]
                yield f"conda's {package} would overwrite {quoted(lost[0])} of {name} {installed.version}"

    def _solved(self, specs: Sequence[str]) -> tuple[list[CondaFile], list[str]]:
        environment, sources, locked = self._environment, self._sources, self._sources.conda_set
        named = set(map(name_in, specs))
        specs = [*specs, *(spec for spec in holds(self._world) if name_in(spec) not in named)]
        key = (*specs, *environment.conda_packages.items())
        if key not in sources.dry_runs:
            try:
                sources.dry_runs[key] = (
                    self._by_rattler(specs, named, locked) if locked else self._by_tool(specs)
                )
            except Unsolvable as error:
                sources.dry_runs[key] = error
        if isinstance(outcome := sources.dry_runs[key], Exception):
            raise outcome
        return outcome

    def _by_tool(self, specs: Sequence[str]) -> tuple[list[CondaFile], list[str]]:
        channels, progress = self._reader.channels, self._sources.progress
        tool = CondaTool(self._environment, channels.wanted, progress)
        progress(f"{tool.name} install --dry-run: {', '.join(specs)}")
        linked, unlinked = tool.dry_run(specs, self._unguarded())
        return channels.described(linked, self._world.platform), unlinked

    def _by_rattler(
        self, specs: Sequence[str], named: set[str], locked: CondaSet
    ) -> tuple[list[CondaFile], list[str]]:
        """It is pixi's solver, and pixi has no dry run. What the author said of a named package gives way."""
        required = {name for file in locked.files for name in file.needs}
        stated = {*map(name_in, locked.specs), *(locked.present.keys() - required)} & locked.present.keys()
        moving = named | set(filter(frameworks.of_conda_package, locked.present))
        constraints = [spec for spec in locked.specs if name_in(spec) not in moving]
        files = self._reader.channels.solve(
            [*specs, *sorted(stated)], self._world.platform, self._reader.virtual, locked.files, constraints
        )
        return difference(files, self._environment.conda_packages)

    def _unguarded(self) -> str:
        """Return the prefix, or where a guard pins a framework that is to move, a view of it without that."""
        prefix = self._environment.prefix
        guard = guard_file.GuardFile.read(guard_file.path_in(prefix))
        if not (guard and guard.pinned and any(build.is_planned for build in self._world.stand_ins.values())):
            return prefix
        records, copy = Path(prefix, "conda-meta"), Path(self._sources.scratch(), "conda-meta")
        copy.mkdir()
        for source, folder in ((records, copy), (records.parent, copy.parent)):
            for name in set(list_folder(str(source))) - {"pinned", "conda-meta"}:
                (folder / name).symlink_to(source / name)
        lines = read_text(f"{records}/pinned").splitlines()
        (copy / "pinned").write_text("".join(f"{line}\n" for line in lines if line not in guard.pinned))
        return str(copy.parent)


def difference(
    files: Sequence[CondaFile], present: Mapping[str, tuple[str, str]]
) -> tuple[list[CondaFile], list[str]]:
    """Return what is to be linked, and the names to unlink, so that just `files` are there."""
    after = {file.name: (file.version, file.build) for file in files}
    linked = [file for file in files if present.get(file.name) != after[file.name]]
    return linked, [name for name in present if after.get(name) != present[name]]


def place_of(path: str, environment: Environment) -> str:
    root, relative = destination(path)
    return os.path.join(environment.site if root == "site" else environment.prefix, relative)


def _in_condas_words(clause: str) -> str:
    """A label, such as `+cpu`, is only a wheel's."""
    clause = clause.partition("+")[0].replace("===", "==")
    return clause.removeprefix("=") if clause.startswith("==") and clause.endswith("*") else clause
