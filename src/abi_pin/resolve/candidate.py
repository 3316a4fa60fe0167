"""A release that would do, with all that it requires: by its metadata, and by its binaries."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.problems import Fact, Reason, Severity
from abi_pin.formats.requirements import admits, applicable
from abi_pin.indexes.index import IndexFile
from abi_pin.resolve.resolution import Action
from abi_pin.verdicts import Verdict


class Candidate(NamedTuple):
    name: str
    version: Version
    action: Action
    requires: tuple[str, ...]
    reason: str
    file: IndexFile | None = None
    """The wheel to pick, or the sdist to build."""
    variant: str | None = None
    displaces: bool = False
    """Its binaries need another release of an installed package, which its metadata does not say."""
    is_presumed: bool = False
    """Only its metadata has been read. It is downloaded and judged once the solver has chosen it."""
    has_gpu_code: bool = False
    replaces: str | None = None
    replaced_for: str | None = None


def exactly(candidate: Candidate) -> Requirement:
    return Requirement(f"{candidate.name}=={candidate.version}")


def with_implied(
    candidate: Candidate, verdict: Verdict, environment: Environment
) -> tuple[Candidate, Verdict]:
    """What its binaries imply becomes a requirement, so that the solver meets it."""
    stated = applicable(candidate.requires, environment)
    known = {*environment.distributions, *(normalize(each.name) for each in stated)}
    implied = [each for each in verdict.implied if name_in(each) in known]
    rest = [each for each in verdict.reasons if Fact.IMPLIED not in each.facts]
    candidate = candidate._replace(requires=(*candidate.requires, *implied))
    if len(rest) == len(verdict.reasons):
        return candidate, verdict
    names = set(map(name_in, implied)) & environment.distributions.keys()
    is_stated = any(
        normalize(each.name) == name and not admits(each, environment.distributions[name].version)
        for name in names
        for each in stated
    )
    if not any(each.severity is not Severity.NOTE for each in rest):
        rest.append(Reason.evidence(f"It fits with {' and '.join(implied)}"))
    return candidate._replace(displaces=not is_stated), verdict._replace(reasons=()).with_reasons(*rest)


def displacing_last(candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """After the other wheels, but before a build."""
    waiting: list[Candidate] = []
    for candidate in candidates:
        if candidate.displaces:
            waiting.append(candidate)
            continue
        while waiting and candidate.action == "build":
            yield waiting.pop(0)
        yield candidate
    yield from waiting
