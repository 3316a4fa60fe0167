"""What pip or uv would take: the newest releases whose metadata agrees, whether or not they fit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from abi_pin.core.environment import normalize
from abi_pin.core.frameworks import Framework
from abi_pin.formats.requirements import is_exact
from abi_pin.resolve.candidate import Candidate
from abi_pin.resolve.context import Context
from abi_pin.resolve.limits import Limit
from abi_pin.resolve.releases import Releases, UnjudgedReleases
from abi_pin.resolve.solver import ConflictError, Solver


def solve_as_installer(
    requirements: Sequence[Requirement], settled: Sequence[str], context: Context
) -> dict[str, Candidate]:
    """Where exact versions contradict each other's metadata they all stay, so that they can be judged."""
    asked = [normalize(each.name) for each in requirements]
    try:
        return _Solver(context, asked, settled).solve(requirements)
    except ConflictError as conflict:
        for name in conflict.names:
            if failure := context.index.failure(name):
                raise failure from None
        pinned = {normalize(each.name) for each in requirements if is_exact(each.specifier)}
        if not pinned:
            raise
    insisting = context.varied()
    insisting.overrides = {
        **{name: [each for each in requirements if normalize(each.name) == name] for name in pinned},
        **context.overrides,
    }
    return _Solver(insisting, asked, settled).solve(requirements)


class _Solver(Solver):
    def _new_releases(self, name: str) -> Releases:
        return _Newest(name, self._context, asked=name in self._asked)

    def _may_choose(self, framework: Framework, name: str) -> bool:
        return True


class _Newest(UnjudgedReleases):
    def _listed(
        self, specifier: SpecifierSet, limits: Sequence[Limit], extras: Collection[str]
    ) -> Iterator[Candidate]:
        postponed = []
        for _, wheels, sdists in self._allowed(specifier, limits):
            if not wheels and self._context.settings.policy.prefer_binary:
                postponed += sdists[:1]
                continue
            for file in (wheels or sdists)[:1]:
                yield from self._admit(file.filename, self._candidate(file))
        for file in postponed:
            yield from self._admit(file.filename, self._candidate(file))
