"""Another build of a framework, where no release of a package would mend the lock."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from abi_pin.core import frameworks
from abi_pin.core.errors import ExternalError
from abi_pin.core.frameworks import Framework
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.formats.locks.locked import Locked
from abi_pin.locks import mending, requested, rows
from abi_pin.locks.contents import Contents, Entry, LockedTarget, known_record
from abi_pin.locks.mending import Constraint
from abi_pin.locks.wheels import Wheels
from abi_pin.resolve.builds import Build
from abi_pin.verdicts import INCOMPATIBLE, Verdict, gpu_fit

_MOST_TRIED = 2
"""Minor releases. For each, other releases of the extensions may be downloaded."""


def constraints(unmended: Mapping[str, Verdict], contents: Contents, wheels: Wheels) -> list[Constraint]:
    """The nearest build under which the whole lock can be mended, and all that must change with it."""
    owners = {build.name for build in contents.builds.values()}
    unfit = [name for name in unmended if name in owners and mending.lacks_the_machine(unmended[name])]
    staying = [] if unfit else [name for name in unmended if name not in owners]
    linked = (frameworks.get(each) for name in unfit or staying for each in unmended[name].frameworks)
    framework = next((each for each in linked if each.is_never_installed and each.is_recordable), None)
    if framework is None:
        return []
    tried: set[str] = set()
    try:
        for entry, build in _builds(framework, contents, wheels):
            if len(tried) == _MOST_TRIED:
                break
            switched = contents.with_build(build).with_entry(entry)
            if minor_series(build.version) in tried or not _pass(staying, switched, wheels):
                continue
            tried.add(minor_series(build.version))
            if (others := _whole_mending(switched, wheels)) is not None:
                return [Constraint(f"{build.name}=={build.version}"), *others]
    except ExternalError as error:
        wheels.index.progress(f"Warning: no other release of {framework.name} could be looked for: {error}")
    return []


def _builds(framework: Framework, contents: Contents, wheels: Wheels) -> Iterator[tuple[Entry, Build]]:
    """Those on its own index that have a record and fit the machine: the next newer first, then the older."""
    own = contents.builds.get(framework.name)
    locked = contents.entries[own.name].locked if own else Locked(framework.distributions[0], None)
    releases = [each for each in requested.releases(locked, wheels) if _label(each) == _label(locked)]
    newer = [each for each in releases if own and _series(each) >= _series(locked)]
    for release in (*sorted(newer, key=_series), *(each for each in releases if each not in newer)):
        file = wheels.chosen(release)
        record = known_record(framework, file, wheels.environment) if file else None
        if record is None or release.version == locked.version:
            continue
        build = Build(framework, release.name, str(release.version), record, file)
        machine = wheels.environment.machine
        is_a_loss = bool(machine.gpus) and not record.gpu_code
        if not is_a_loss and not any(each.is_error for each in gpu_fit.of_record(record, machine)):
            yield Entry(release, file), build


def _label(package: Locked) -> str:
    """A `+cpu` build stays one."""
    return (package.version or "").partition("+")[2]


def _series(package: Locked) -> tuple[int, ...]:
    return numbers(package.version or "")[:2]


def _pass(names: Sequence[str], contents: Contents, wheels: Wheels) -> bool:
    verdicts = rows.verdicts_on(names, contents, LockedTarget(contents, wheels.environment))
    return not any(map(mending.needs_mending, verdicts.values()))


def _whole_mending(contents: Contents, wheels: Wheels) -> list[Constraint] | None:
    verdicts = rows.verdicts_on(contents.entries, contents, LockedTarget(contents, wheels.environment))
    mended = mending.constraints(verdicts, contents, wheels)
    if any(each.verdict == INCOMPATIBLE and name not in mended for name, each in verdicts.items()):
        return None
    return mending.together(mended)
