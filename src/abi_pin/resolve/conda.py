"""Resolving against conda channels. The solver goes by versions; here the symbols are checked first."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.problems import Reason
from abi_pin.core.target import Target
from abi_pin.core.tools import channels_of, find_conda
from abi_pin.core.variants.project import SHIPPED
from abi_pin.formats.matchspec import MatchSpec, in_force
from abi_pin.formats.opening import archived_files, installed_package, open_package
from abi_pin.formats.requirements import admits
from abi_pin.indexes.channels import Channels, CondaFile, virtual_packages
from abi_pin.indexes.condarc import CondaSettings, read_condarc
from abi_pin.resolve import after_install
from abi_pin.resolve.conda_tool import CondaTool
from abi_pin.resolve.context import Context
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import Action, Resolution, ResolveResult, excluded, refused
from abi_pin.transaction.changes import transaction
from abi_pin.transaction.lock import exclusively
from abi_pin.verdicts import COMPATIBLE, Verdict, judge

_FromIndexes = Callable[[Sequence[Request], Context], ResolveResult]


class _Plan(NamedTuple):
    decided: dict[str, Resolution]
    files: list[CondaFile]
    rest: list[Request]
    """What is built or picked from the indexes, once the files are in."""


class _Unserved(AbiPinError):
    """What the indexes were to supply has failed, so the conda packages must go as well."""


def resolve_in_channels(
    requests: Sequence[Request],
    context: Context,
    from_indexes: _FromIndexes,
) -> ResolveResult:
    """Pick from the channels. What they have nothing for goes to `from_indexes`, which may build it."""
    if not context.environment.is_conda:
        raise InputError(f"--channel needs a conda environment, and {context.environment.prefix} is not one")
    if context.options.pin:
        raise InputError(
            "--pin writes a file for pip and uv, which cannot name conda packages: drop --channel"
        )
    channels = channels_for(context)
    if not context.options.install:
        return ResolveResult(list(_plan(requests, channels, context, from_indexes).decided.values()))
    with exclusively(context.environment, context.progress):
        context.refresh()  # Another install may have held the lock.
        for tries in itertools.count(1):
            plan = _plan(requests, channels, context, from_indexes)
            if not (outcome := ResolveResult(list(plan.decided.values()))).ok:
                break
            try:
                return _carry_out(plan, context, from_indexes)
            except _Unserved:
                return ResolveResult(list(plan.decided.values()))
            except after_install.FailedRelease as failed:
                context.refresh()
                file = {normalize(each.name): each for each in plan.files}.get(normalize(failed.name))
                if file is None or tries >= after_install.MOST_TRIES:
                    raise
                context.progress(f"{file.name} {file.version} failed: {failed.reason.headline}")
                context.ruled_out[file.name, file.version] = failed.reason
    return outcome


def channels_for(context: Context) -> Channels:
    return Channels(
        context.options.channels, context.progress, _settings(context.environment), context.index.allowance
    )


def sources_for(context: Context) -> list[str]:
    """Where nothing is configured, new dependencies come from where the environment did."""
    environment = context.environment
    own = () if _settings(environment).channels else channels_of(_held(environment), environment)
    return list(dict.fromkeys([*channels_for(context).wanted, *own]))


def held_specs(environment: Environment) -> list[str]:
    return [f"{name}=={version}={build}" for name, (version, build) in _held(environment).items()]


def _settings(environment: Environment) -> CondaSettings:
    return read_condarc(environment.prefix, find_conda(environment))


def _plan(
    requests: Sequence[Request], channels: Channels, context: Context, from_indexes: _FromIndexes
) -> _Plan:
    decided: dict[str, Resolution] = {}
    files: list[CondaFile] = []
    rest, unserved = [], []
    for request in requests:
        resolution, file = _pick(request, channels, context)
        base = _buildable_base(request, channels, context) if resolution.action == "none" else None
        if base:
            label = context.label
            resolution = resolution._replace(version=base.version, action="build", variant=label)
        decided[request.name] = resolution
        files += filter(None, [file or base])
        rest += [request] if resolution.action in ("build", "none") else []
        unserved += [request] if resolution.action == "none" else []

    for resolution in from_indexes(unserved, context.varied(install=False)).resolutions if unserved else ():
        _merge(decided, resolution)
    return _Plan(decided, files, rest)


def _carry_out(plan: _Plan, context: Context, from_indexes: _FromIndexes) -> ResolveResult:
    decided, files, rest = plan
    with ExitStack() as undoing:
        if files:
            changes = undoing.enter_context(transaction(context.environment, context.progress))
            tool = CondaTool(context.environment, changes.lock, context.progress)
            undoing.enter_context(tool.undone_on_failure())
            changes.install((), remove=_installed_by_pip([*decided], files, context.environment))
            _install(files, tool, context)
        unbuilt = {request.name for request in rest}
        warnings = after_install.verify([file.name for file in files if file.name not in unbuilt], context)
        later = from_indexes(rest, context) if rest else ResolveResult(())
        for resolution in later.resolutions:
            _merge(decided, resolution)
            if resolution.action == "none":
                raise _Unserved(f"nothing fits for {resolution.name}: {resolution.reason}")
    return ResolveResult(list(decided.values()), later.dependencies, True, [*warnings, *later.warnings])


def _merge(decided: dict[str, Resolution], later: Resolution) -> None:
    earlier = decided[later.name].rejected if later.name in decided else ()
    decided[later.name] = later._replace(rejected=list(dict.fromkeys([*earlier, *later.rejected])))


def _pick(request: Request, channels: Channels, context: Context) -> tuple[Resolution, CondaFile | None]:
    name, files = _builds(request, channels, context)
    rejected: list[Reason] = []

    def chosen(version: str, verdict: Verdict, action: Action, filename: str | None = None) -> Resolution:
        reason = f"{verdict.verdict}: {verdict.summary}"
        return Resolution(
            request.name, version, action, context.variant_of(verdict), reason, rejected, filename
        )

    if (held := context.environment.conda_packages.get(name)) and admits(request.requirement, held[0]):
        with installed_package(context.environment, name) as package:
            verdict = judge(package, context.target)
        if context.accepts(verdict) and (name, held[0]) not in context.ruled_out:
            return chosen(held[0], verdict, "keep"), None
        rejected.append(refused(verdict).about(f"{name} {held[0]} (installed)"))
    possible = []
    for file in files:
        if failure := context.ruled_out.get((file.name, file.version)):
            rejected.append(failure.about(file.filename))
        elif objection := _excluded(file, context.target):
            rejected.append(excluded(objection).about(file.filename))
        elif _may_be_namesake(file, context):
            rejected.append(
                excluded("it needs no framework, so it may be another project").about(file.filename)
            )
        else:
            possible.append(file)
    for file in possible:
        verdict = _judge(file, channels, context)
        if context.accepts(verdict):
            return chosen(file.version, verdict, "pick", file.filename), file
        rejected.append(refused(verdict).about(file.filename))
    return Resolution(request.name, None, "none", None, "no build in the channels fits", rejected), None


def _builds(request: Request, channels: Channels, context: Context) -> tuple[str, list[CondaFile]]:
    """conda has no extras: `name[torch]` is the package `name-torch`, if that depends on `name`."""
    if request.folder or request.file:
        return request.name, []
    for extra in sorted(request.requirement.extras) or context.target.importable:
        adapters = channels.files(f"{request.name}-{extra}")
        if any(request.name in _needs(file) for file in adapters):
            name, files = adapters[0].name, adapters
            break
    else:
        found = (
            (each, channels.files(each))
            for each in dict.fromkeys([request.requirement.name.lower(), request.name])
        )
        name, files = next((pair for pair in found if pair[1]), (request.name, []))
    return name, [file for file in files if admits(request.requirement, file.version)]


def _buildable_base(request: Request, channels: Channels, context: Context) -> CondaFile | None:
    """The base package of an abi-pin project, which ships the sources to build a variant from."""
    if context.options.no_build or request.project:
        return None
    for file in channels.files(request.name):
        if not admits(request.requirement, file.version) or _excluded(file, context.target):
            continue
        # Only the build strings that abi-pin's recipes give are worth a download.
        if re.fullmatch(r"(base|\w+_(cpu|cuda\d*)_py\d+)_\d+", file.build):
            with open_package(channels.download(file)) as package:
                if any(path.endswith(f"/{SHIPPED}") for _, path, _ in archived_files(package)):
                    return file
    return None


def _may_be_namesake(file: CondaFile, context: Context) -> bool:
    """A repair takes the channel's build for an extension that came from a file only if it is one too."""
    installed = context.environment.distributions.get(normalize(file.name))
    if not (context.options.is_repair and installed and installed.origin) or installed.installer == "conda":
        return False
    return all(name not in each.conda_packages for name in _needs(file) for each in frameworks.every())


def _needs(file: CondaFile) -> list[str]:
    return [MatchSpec.parse(spec).name for spec in file.depends]


def _held(environment: Environment) -> dict[str, tuple[str, str]]:
    """The conda packages that must stay exactly as they are."""
    names = {"python", "python_abi", *(name for each in frameworks.every() for name in each.conda_packages)}
    return {name: found for name, found in environment.conda_packages.items() if name in names}


def _in_force(requires: Sequence[str], environment: Environment) -> list[str]:
    return in_force(requires, environment, virtual_packages())


def _excluded(file: CondaFile, target: Target) -> str | None:
    held = _held(target.environment) | virtual_packages()
    for spec in map(MatchSpec.parse, _in_force((*file.depends, *file.constrains), target.environment)):
        if spec.name == "__archspec":
            continue  # The tools name one processor differently, so the one that installs decides.
        if spec.name in held:
            version, build = held[spec.name]
            if not spec.matches(version, build):
                return f"it requires {spec.text}, not {version} {build}"
        elif spec.text in file.depends:
            if spec.name.startswith("__"):
                override = f"CONDA_OVERRIDE_{spec.name[2:].upper()}"
                return f"it requires {spec.text}, which this machine lacks, and {override} is not set"
            for abi in target.every_abi:
                if abi.origin == "pip" and spec.name in frameworks.get(abi.name).conda_packages:
                    return f"it requires conda's {spec.name}, which would be installed over {abi.title}"
    return None


def _judge(file: CondaFile, channels: Channels, context: Context) -> Verdict:
    with ExitStack() as stack:
        package = stack.enter_context(open_package(channels.download(file)))
        # A channel mends a package's pins in its repodata, and leaves the archive as it was.
        package.requires = tuple(_in_force((*file.depends, *file.constrains), context.environment))
        verdict = judge(package, context.target)
        if verdict.verdict != COMPATIBLE and any(row.missing_libraries for row in verdict.binaries):
            companions = [
                stack.enter_context(open_package(path)) for path in _companions(file, channels, context)
            ]
            verdict = judge(package, context.target, companions)
        return verdict


def _companions(file: CondaFile, channels: Channels, context: Context) -> Iterator[str]:
    """The libraries that it lacks may come with what it depends on."""
    pending, seen = [file], {*context.environment.conda_packages}
    seen |= {name for each in frameworks.every() if each.is_never_installed for name in each.conda_packages}
    for each in pending:
        for spec in _in_force(each.depends, context.environment):
            name = MatchSpec.parse(spec).name
            # Past the direct dependencies, only libraries matter.
            if name in seen or name.startswith("__") or not (each is file or name.startswith("lib")):
                continue
            seen.add(name)
            usable = (other for other in channels.files(spec) if not _excluded(other, context.target))
            if match := next(usable, None):
                pending.append(match)
                yield channels.download(match)


def _installed_by_pip(
    asked: Sequence[str], files: Sequence[CondaFile], environment: Environment
) -> list[str]:
    """conda would write over these, and leave their other files and their metadata behind."""
    names = {normalize(file.name) for file in files}.intersection(asked, environment.distributions)
    return [name for name in sorted(names) if not installed_package(environment, name).conda_style]


def _install(files: Sequence[CondaFile], tool: CondaTool, context: Context) -> None:
    before = after_install.framework_builds(context)
    specs = [f"{file.name}=={file.version}={file.build}" for file in files]
    context.progress(f"conda install: {', '.join(specs)}")
    listed, sources = context.environment.conda_packages, sources_for(context)
    # conda would do nothing for a build that it lists, though pip or a user has changed its files.
    if stale := [file.name for file in files if listed.get(file.name) == (file.version, file.build)]:
        tool.change("remove", ["--force", *stale], sources)
    tool.change("install", [*specs, *held_specs(context.environment)], sources)
    context.refresh()
    after_install.require_untouched(before, context)
