"""Downloading a candidate wheel, and judging it by its binaries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Kind, Reason
from abi_pin.database.errors import DatabaseError
from abi_pin.formats.opening import open_package
from abi_pin.formats.package import Package
from abi_pin.formats.requirements import applicable
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve import remembered
from abi_pin.resolve.candidate import Candidate, with_implied
from abi_pin.resolve.context import Context
from abi_pin.resolve.resolution import refused
from abi_pin.resolve.streaks import Fault
from abi_pin.verdicts import INCOMPATIBLE, Verdict, judge


class Examined(NamedTuple):
    outcome: Candidate | Reason
    fault: Fault | None = None
    """Also for a candidate that would do only with another release of an installed package."""
    frameworks: tuple[str, ...] = ()
    """Those that it links."""


def fetch(wheels: Iterable[IndexFile], context: Context) -> None:
    """Get them all at once, so that `opened` need not wait for each."""
    context.index.download_all(wheels)


def opened(wheel: IndexFile, context: Context) -> Package:
    fetch([wheel], context)
    return open_package(context.index.download(wheel))


def examine(wheel: IndexFile, candidate: Candidate, context: Context, *, asked: bool) -> Examined:
    """`asked`: by the user. A mere dependency is left alone unless a framework is at stake."""
    key = (wheel, asked, context.environment, *context.stack.values())
    try:
        if key not in context.verdicts:
            context.verdicts[key] = _judge(wheel, candidate.requires, context, asked=asked)
    except DatabaseError:
        raise
    except InputError as error:
        return Examined(damaged(wheel, error), Fault(Kind.NOT_BUILT))
    verdict = context.verdicts[key]
    outcome = weigh(candidate._replace(is_presumed=False), verdict, context, asked=asked)
    if isinstance(outcome, Candidate) and not outcome.displaces:
        return Examined(outcome, None, verdict.frameworks)
    return Examined(outcome, Fault.of(verdict, candidate.requires), verdict.frameworks)


def weigh(
    candidate: Candidate, verdict: Verdict, context: Context, *, asked: bool, lenient: bool = False
) -> Candidate | Reason:
    candidate, verdict = with_implied(candidate, verdict, context.environment)
    if not asked and not verdict.frameworks:
        return candidate
    if context.accepts(verdict) or (lenient and verdict.verdict != INCOMPATIBLE):
        reason = f"{verdict.verdict}: {verdict.summary}"
        return candidate._replace(reason=reason, variant=context.variant_of(verdict))
    return refused(verdict)


def damaged(wheel: IndexFile, error: InputError) -> Reason:
    """A file of the user's own is bad input. They cannot mend somebody else's index."""
    if wheel.path:
        raise error
    return Reason.error(Kind.NOT_BUILT, str(error))


def _judge(wheel: IndexFile, requires: Sequence[str], context: Context, *, asked: bool) -> Verdict:
    fetch([wheel], context)
    path = context.index.download(wheel)
    if earlier := remembered.recall(path, context.target):
        return earlier
    with ExitStack() as stack:
        package = stack.enter_context(opened(wheel, context))
        verdict = judge(package, context.target)
        remembered.keep(path, verdict, context.target)
        missing = {name for binary in verdict.binaries for name in binary.missing_libraries}
        is_beyond_help = any(each.is_never_installed for each in frameworks.of_libraries(missing))
        matters = asked or bool(verdict.frameworks)
        if verdict.verdict == INCOMPATIBLE and missing and matters and not is_beyond_help:
            # The libraries may come with a package that it requires.
            wheels = list(_companions(requires, context))
            fetch(wheels, context)
            companions = [stack.enter_context(opened(each, context)) for each in wheels]
            verdict = judge(package, context.target, companions) if companions else verdict
        return verdict


def _companions(requires: Sequence[str], context: Context) -> Iterator[IndexFile]:
    environment = context.environment
    for requirement in applicable(requires, environment):
        name = normalize(requirement.name)
        framework = frameworks.of_distribution(name)
        if name not in environment.distributions and not (framework and framework.is_never_installed):
            wheels = usable_files(context.index_for(name).offered(name), environment).wheels
            specifier = requirement.specifier & context.constraint_on(name)
            best = next((file for file in wheels if file.version in specifier), None)
            if best and not best.is_pure:
                yield best
