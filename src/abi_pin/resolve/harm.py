"""Judging a plan as the environment that it would make. Only what the plan itself brings in counts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from abi_pin.core.environment import Environment
from abi_pin.core.problems import Kind, Reason
from abi_pin.indexes.index import IndexFile
from abi_pin.resolve.candidate import Candidate, exactly
from abi_pin.resolve.context import Context
from abi_pin.resolve.limits import Limit
from abi_pin.resolve.streaks import cuda_majors
from abi_pin.transaction.footprint import Footprint, Scheme
from abi_pin.transaction.overwrites import overwrites
from abi_pin.verdicts.kernels import Kernels


def harm(releases: Mapping[str, Candidate], asked: Collection[str], context: Context) -> list[Reason]:
    """An error refuses the plan. The subject of each reason is the release that it is about."""
    environment = context.environment
    changing = {name: each for name, each in releases.items() if each.action != "keep"}
    if not changing:
        return []
    files = []
    for name, candidate in changing.items():
        file = candidate.file
        if file is None or not file.is_wheel:
            continue
        # A report looks only at those that it has judged. An install looks at every wheel.
        is_at_hand = file.path or (not candidate.is_presumed and (name in asked or not file.is_pure))
        may_be_empty = not candidate.requires and candidate.version.release[:2] == (0, 0)
        if is_at_hand or may_be_empty or context.options.install:
            files.append(file)
    if context.options.install:
        context.index.download_all(files)
    wheels = [_footprint(file, context) for file in files]
    reasons = []
    for limit in broken_limits(releases, [name for name in asked if name not in releases], context):
        version = releases[limit.name].version
        weigh = Reason.warning if limit.loosened().admits(version) else Reason.error
        reasons.append(weigh(Kind.DEPENDENCY_SKEW, f"{limit}, not {version}").about(limit.name))
    reasons += [*overwrites(wheels, environment), *_placeholders(wheels, changing)]
    return [*reasons, *_beyond_driver(changing, environment), *_taken_from_conda(changing, environment)]


def _footprint(wheel: IndexFile, context: Context) -> Footprint:
    """Its table of contents is enough, so one that has been pruned is read by range."""
    with context.index.open(wheel) as stream:
        return Footprint.of(wheel.path or wheel.address, Scheme.of(context.environment), stream)


def broken_limits(
    releases: Mapping[str, Candidate], settled: Collection[str], context: Context
) -> list[Limit]:
    """What these would break of the packages that stay. Those that are `settled` are decided elsewhere."""
    installed = context.environment.distributions
    replaced = {
        name: each.version for name, each in releases.items() if each.action != "keep" and name in installed
    }
    broken = (
        limit
        for owner, limit in (context.holding if replaced else ())
        if limit.name in replaced and owner not in replaced and owner not in settled
    )
    return list(dict.fromkeys(limit for limit in broken if not limit.admits(replaced[limit.name])))


def _placeholders(wheels: Collection[Footprint], changing: Mapping[str, Candidate]) -> Iterator[Reason]:
    """A project that publishes on its own index often reserves its name on the public one."""
    for wheel in wheels:
        if (
            not (wheel.files or wheel.commands)
            and wheel.name in changing
            and not changing[wheel.name].requires
        ):
            detail = f"{wheel.title} holds nothing and requires nothing. The real one may be on another index"
            yield Reason.warning(Kind.NOT_BUILT, detail).about(wheel.name)


def _beyond_driver(changing: Mapping[str, Candidate], environment: Environment) -> Iterator[Reason]:
    """A dependency that links no framework is not judged, but NVIDIA's wheels tell which CUDA it is for."""
    names = {major: name for name, each in changing.items() for major in cuda_majors([str(exactly(each))])}
    for major, name in names.items():
        for each in Kernels({}, (major,)).objections(name, environment.machine):
            yield Reason.warning(each.kind, each.detail).about(name)


def _taken_from_conda(changing: Collection[str], environment: Environment) -> Iterator[Reason]:
    for name in changing:
        if (old := environment.distributions.get(name)) and old.installer == "conda":
            detail = f"A wheel takes the place of conda's {name} {old.version}, which conda will still list"
            yield Reason.warning(Kind.DEPENDENCY_SKEW, detail).about(name)
