"""Downloading a candidate wheel, and judging it by its binaries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.environment import header_values, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Kind, Reason
from abi_pin.database.errors import DatabaseError
from abi_pin.formats.package import Package
from abi_pin.formats.requirements import applicable
from abi_pin.indexes.index import IndexFile
from abi_pin.indexes.usable import usable_files
from abi_pin.resolve import source_builds
from abi_pin.resolve.candidate import Candidate, with_implied
from abi_pin.resolve.context import Context
from abi_pin.resolve.resolution import refused
from abi_pin.resolve.streaks import Fault
from abi_pin.verdicts import INCOMPATIBLE, Verdict, judge, needs


class Examined(NamedTuple):
    outcome: Candidate | Reason
    fault: Fault | None = None
    """Also for a candidate that would do only with another release of an installed package."""
    frameworks: tuple[str, ...] = ()
    """Those that it links."""


def fetch(wheels: Iterable[IndexFile], context: Context) -> None:
    """Get those whose needs have no record all at once, so that `opened` need not wait for each."""
    context.index.download_all([each for each in wheels if not is_at_hand(each, context)])


def is_at_hand(wheel: IndexFile, context: Context) -> bool:
    return bool(wheel.path or needs.recorded(needs.sha256_of(wheel, context.index), wheel.filename))


def opened(wheel: IndexFile, context: Context) -> Package:
    fetch([wheel], context)
    return needs.open_wheel(wheel, context.index, context.environment)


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
    candidate = candidate._replace(has_gpu_code=any(each.gpu_architectures for each in verdict.binaries))
    if context.accepts(verdict) or (lenient and verdict.verdict != INCOMPATIBLE):
        label, path = context.variant_of(verdict), candidate.file.path if candidate.file else None
        if label and path and not verdict.variants and source_builds.holds(path):
            label = source_builds.true_label(path, label)
        return candidate._replace(reason=f"{verdict.verdict}: {verdict.summary}", variant=label)
    return refused(verdict)


def damaged(wheel: IndexFile, error: InputError) -> Reason:
    """A file of the user's own is bad input. They cannot mend somebody else's index."""
    if wheel.path:
        raise error
    return Reason.error(Kind.NOT_BUILT, str(error))


def _judge(wheel: IndexFile, requires: Sequence[str], context: Context, *, asked: bool) -> Verdict:
    with ExitStack() as stack:
        package = stack.enter_context(opened(wheel, context))
        verdict = judge(package, context.target)
        if not asked and not verdict.frameworks:
            return verdict
        companions: dict[IndexFile, Package] = {}
        while verdict.verdict == INCOMPATIBLE:
            wheels = [each for each in _suppliers(verdict, requires, context) if each not in companions]
            if not wheels:
                break
            fetch(wheels, context)
            companions |= {each: stack.enter_context(opened(each, context)) for each in wheels}
            verdict = judge(package, context.target, list(companions.values()))
        return verdict


def _suppliers(verdict: Verdict, requires: Sequence[str], context: Context) -> Iterator[IndexFile]:
    """The wheels that it requires and that have a library which it lacks, by their tables of contents."""
    missing = {name for binary in verdict.binaries for name in binary.missing_libraries}
    if not missing or any(each.is_never_installed for each in frameworks.of_libraries(missing)):
        return
    for wheel in _required_wheels(requires, context):
        with needs.open_outline(wheel, context.index, context.environment) as outline:
            is_supplier = any(binary.name in missing for binary in outline.binaries)
        if is_supplier:
            yield wheel


def _required_wheels(requires: Sequence[str], context: Context) -> Iterator[IndexFile]:
    environment = context.environment
    present = set(environment.distributions)
    for file in filter(None, (each.file for each in context.stack.values())):  # Its record holds these.
        lines = header_values(context.index.metadata(file), "Requires-Dist")
        present.update(normalize(each.name) for each in applicable(lines, environment))
    for requirement in applicable(requires, environment):
        name = normalize(requirement.name)
        if name not in present and not frameworks.never_installed(name):
            wheels = usable_files(context.index_for(name).offered(name), environment).wheels
            specifier = requirement.specifier & context.constraint_on(name)
            best = next((file for file in wheels if file.version in specifier), None)
            if best and not best.is_pure:
                yield best
