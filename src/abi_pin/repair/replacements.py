"""Choosing other releases of the packages that do not fit, together, and changing as little as will do."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.fixes import Step, Verb
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.problems import Kind, Reason
from abi_pin.database.errors import DatabaseError
from abi_pin.doctor.result import Change, installed_version
from abi_pin.resolve import resolver
from abi_pin.resolve.context import Context
from abi_pin.resolve.request import Request
from abi_pin.resolve.resolution import Resolution, ResolveResult


class Replacements(NamedTuple):
    steps: Sequence[Step]
    """Those that can be done."""
    context: Context
    """With the freedom that they need."""
    outcome: ResolveResult
    unserved: Sequence[tuple[Step, Resolution]]

    def rows(self) -> list[Change]:
        rows = []
        for each in (*self.outcome.resolutions, *self.outcome.dependencies):
            installed = installed_version(each.name, self.context.environment)
            if each.action != "keep":
                verb = Verb.REPLACE if installed else Verb.INSTALL
                action = "build" if each.action == "build" else verb.value
                rows.append(Change(action, each.name, installed, each.version, each.file))
        return rows

    @property
    def obstacles(self) -> list[Reason]:
        return [
            _about(step, each.reason[:1].upper() + each.reason[1:], each.fix) for step, each in self.unserved
        ]

    @property
    def choices(self) -> list[Reason]:
        return [
            _about(step, f"A release of it works with {' or '.join(each.would_work_with)}", each.choice)
            for step, each in self.unserved
            if each.choice
        ]


def choose(steps: Sequence[Step], context: Context) -> Replacements:
    """All of them at once if that can be, and else as many as can be, the earlier first."""
    ways = list(_ways(context))
    nearest = [_within_major(step, context) for step in steps]
    if (outcome := _try(nearest, ways[0])).ok:
        return Replacements(nearest, ways[0], outcome, ())
    taken: list[Step] = []
    unserved, solved = [], ResolveResult(())
    for near, step in zip(nearest, steps, strict=True):
        for way, wanted in itertools.product(ways, dict.fromkeys((near, step))):
            if (outcome := _try([*taken, wanted], way)).ok:
                taken, solved, ways = [*taken, wanted], outcome, ways[ways.index(way) :]
                break
        else:
            unserved.append((step, _failure_of(step, outcome)))
    return Replacements(taken, ways[0], solved, unserved)


def carry_out(chosen: Replacements) -> ResolveResult:
    """Inside the caller's transaction. If the outcome is not `ok`, releases have been ruled out."""
    outcome = _solve(chosen.steps, chosen.context.varied(install=True))
    if outcome.ok and (
        absent := {step.package for step in chosen.steps} - {each.name for each in outcome.resolutions}
    ):
        raise AbiPinError(f"nothing was changed: the source of {min(absent)} now holds another project")
    return outcome


def _within_major(step: Step, context: Context) -> Step:
    """A new major version may break the user's own code, so a later release of theirs is tried first."""
    installed = numbers(installed_version(step.package, context.environment) or "")
    if step.wanted != step.package or step.channel or not installed or installed[0] == 0:
        return step
    return step._replace(wanted=f"{step.package}>={'.'.join(map(str, installed))},<{installed[0] + 1}")


def _try(steps: Sequence[Step], context: Context) -> ResolveResult:
    """What is wrong with one package, such as a source folder that is no project, does not stop the rest."""
    try:
        return _solve(steps, context)
    except DatabaseError:
        raise
    except InputError as error:
        return ResolveResult([Resolution(steps[-1].package, None, "none", None, str(error), fix=error.fix)])


def _failure_of(step: Step, outcome: ResolveResult) -> Resolution:
    failed = [each for each in outcome.resolutions if each.action == "none"]
    return next((each for each in failed if each.name == step.package), failed[0])


def _ways(context: Context) -> Iterator[Context]:
    """Another release of the extension; then of NumPy too; and only then a build."""
    picking = context.varied(install=False, no_build=True)
    if "numpy" in context.environment.distributions:
        yield picking.holding_release_of("numpy")
    yield picking
    if not context.options.no_build:
        yield context.varied(install=False)


def _solve(steps: Sequence[Step], context: Context) -> ResolveResult:
    """conda goes first, since what it installs is among the things that a wheel must fit."""
    found: list[ResolveResult] = []
    for by_conda in (True, False):
        own = [step for step in steps if bool(step.channel) == by_conda]
        if not own:
            continue
        channels = list(dict.fromkeys(step.channel for step in own if step.channel))
        way = context.varied(channels=[*context.options.channels, *channels] if by_conda else ())
        if found and way.options.install:
            way.refresh()
        found.append(resolver.resolve_requests(_requests(own, way), way))
    return ResolveResult(
        [each for result in found for each in result.resolutions],
        [each for result in found for each in result.dependencies],
        warnings=[each for result in found for each in result.warnings],
        files=[file for result in found for file in result.files],
    )


def _requests(steps: Sequence[Step], context: Context) -> list[Request]:
    """A folder's name is only a guess at its project's, and here that is known."""
    named = [step.wanted for step in steps if "/" not in step.wanted]
    requests = resolver.requests_in(named, context) if named else []
    for step in (step for step in steps if step.wanted not in named):
        (request,) = resolver.requests_in([step.wanted], context)
        requests.append(
            request._replace(requirement=Requirement(step.package)) if request.folder else request
        )
    return requests


def _about(step: Step, detail: str, fix: str | None) -> Reason:
    return Reason.error(Kind.EXCLUDED, detail, fix).about(step.package)
