"""Choosing the frameworks that are absent: the newest releases of the packages, then the newest builds.

To this solver a framework is one more package, and the last that it decides. A wheel whose binaries do not
fit a build comes to require another, just as if its metadata had said so.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from abi_pin.core import frameworks
from abi_pin.core.environment import name_in, normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.formats.requirements import admits, is_exact
from abi_pin.indexes.index import IndexFile
from abi_pin.resolve import examination
from abi_pin.resolve.builds import Build
from abi_pin.resolve.candidate import Candidate
from abi_pin.resolve.context import Context
from abi_pin.resolve.examination import Examined
from abi_pin.resolve.framework_releases import FrameworkReleases
from abi_pin.resolve.limits import Limit
from abi_pin.resolve.releases import Releases
from abi_pin.resolve.resolution import excluded, is_near_miss
from abi_pin.resolve.solver import Solver, combined
from abi_pin.verdicts import claims
from abi_pin.verdicts.verdict import listed

_OF_THE_WHEEL_ALONE = (Kind.GPU_ARCH, Kind.DRIVER, Kind.PYTHON_ABI, Kind.NOT_BUILT)
"""No other build of a framework cures these."""


class StackSolver(Solver):
    def __init__(
        self, context: Context, asked: Sequence[str], settled: Sequence[str], *, records_any: bool = False
    ) -> None:
        super().__init__(context, asked, settled)
        self._records_any = records_any
        self._names = {each: name for name in reversed(asked) if (each := context.absent(name))}
        self.stack: dict[str, Build] = {}
        """By framework, the builds of the last choice."""
        self.learnt: set[str] = set()
        """The requirements that come from a wheel's binaries or label, and not from its metadata."""

    @property
    def absent(self) -> list[FrameworkReleases]:
        return [each for each in self._releases.values() if isinstance(each, FrameworkReleases)]

    def releases_of(self, framework: Framework) -> FrameworkReleases:
        releases = self.releases(self._names.setdefault(framework, framework.distributions[0]))
        assert isinstance(releases, FrameworkReleases)
        return releases

    def options(self, framework: Framework, asker: str) -> Iterator[IndexFile]:
        """Its wheels that the user allows: directly, or by pinning a package other than `asker`."""
        releases = self.releases_of(framework)
        firm = []
        for requirement, by in self.demands.get(releases.name, ()):
            users = [each.requirement for each in self.demands[by.name] if each.by is None] if by else []
            if by is None or (by.name != asker and is_exact(combined(users))):
                firm.append(requirement)
        return releases.wheels(combined(firm), tuple(self._limits[releases.name]))

    def passed_over(self, build: Build) -> list[Reason]:
        """The builds that the user allows and that are newer, each with why it was not chosen."""
        releases, demands = self.releases_of(build.framework), self.demands[build.name]
        allowed = combined(each.requirement for each in demands if each.by is None)
        conflicts = []
        for wheel in releases.wheels(allowed, tuple(self._limits[build.name])):
            if wheel.version <= Version(build.version):
                break
            against = (each for each in demands if not admits(each.requirement, str(wheel.version)))
            words = next((self._in_words(*each) for each in against), "it conflicts with another requirement")
            conflicts.append(excluded(words, Fact.UNEXAMINED | Fact.UNWANTED).about(wheel.filename))
        return [*conflicts, *releases.rejected_for(Version(build.version))]

    def get_preference(self, identifier: str, *arguments: Any, **named: Any) -> tuple[bool | int | str, ...]:
        is_framework = self._context.absent(identifier.partition("[")[0]) is not None
        return is_framework, *super().get_preference(identifier, *arguments, **named)

    def _confirm(self, chosen: Mapping[str, Candidate], names: Collection[str]) -> bool:
        """The frameworks come first, since the rest is judged against their records."""
        self.stack = {}
        for releases in self.absent:
            if releases.name not in chosen or (wheel := chosen[releases.name].file) is None:
                continue
            if (build := releases.build_of(wheel)) is None:
                releases.confirm(wheel, SpecifierSet(), ())
                return True
            self.stack[releases.framework.name] = build
        return super()._confirm(chosen, names)

    def _new_releases(self, name: str) -> Releases:
        if framework := self._context.absent(name):
            return FrameworkReleases(framework, name, self._context, records_any=self._records_any)
        if self._context.build_named(name):
            return super()._new_releases(name)
        return _OpenReleases(name, self._context, self, asked=name in self._asked)

    def _may_choose(self, framework: Framework, name: str) -> bool:
        return not self._context.held(name)

    def _open(self, requirements: Iterable[Requirement], *, is_new: bool = True) -> list[Requirement]:
        """Any of a framework's names satisfies a requirement, so all become the first that came up."""
        found = []
        for each in super()._open(requirements, is_new=is_new):
            name = normalize(each.name)
            if (framework := self._context.absent(name)) and self._names.setdefault(framework, name) != name:
                each = Requirement(f"{self._names[framework]}{each.specifier}")
            found.append(each)
        return found

    def _in_words(self, requirement: Requirement, parent: Candidate | None) -> str:
        if parent and requirement.specifier and str(requirement) in self.learnt:
            versions = sorted((Version(each.version) for each in requirement.specifier), reverse=True)
            misfits = listed([str(each) for each in versions])
            return f"{parent.name} {parent.version} does not fit {requirement.name} {misfits}"
        return super()._in_words(requirement, parent)


class _OpenReleases(Releases):
    """A package's releases while the frameworks are open. A wheel is judged anew for each choice of them."""

    def __init__(self, name: str, context: Context, solver: StackSolver, *, asked: bool) -> None:
        super().__init__(name, context, asked=asked)
        self._solver = solver
        self._fitting: set[tuple[IndexFile, frozenset[Build]]] = set()
        self._asked_for_another: set[Version] = set()

    def is_confirmed(self, candidate: Candidate) -> bool:
        return (candidate.file, frozenset(self._solver.stack.values())) in self._fitting

    def _judged_in_place(self, candidate: Candidate) -> Candidate | Reason:
        return candidate

    def _by_pins(self, version: Version, pins: Sequence[tuple[Framework, claims.Pin]]) -> str | None:
        self.pins.update({(version, framework, pin): None for framework, pin in pins})
        return super()._by_pins(version, [each for each in pins if self._context.target.abi(each[0].name)])

    def _may_fit_anyway(self, wheel: IndexFile, extras: Collection[str]) -> bool:
        pins = self._pins(self._requires(wheel), extras)
        return all(self._context.target.abi(each.name) for each, _ in pins) and super()._may_fit_anyway(
            wheel, extras
        )

    def _by_metadata(self, wheel: IndexFile) -> Candidate | Reason:
        candidate = super()._by_metadata(wheel)
        for framework in frameworks.every() if wheel.version.local else ():
            label = claims.read_version_label(str(wheel.version), framework)
            if label and isinstance(candidate, Candidate) and self._is_absent(framework):
                releases = self._solver.releases_of(framework)
                builds = filter(None, map(releases.build_of, releases.wheels(SpecifierSet(), ())))
                others = [each for each in builds if each.record and label.line.misfit(each.record.line)]
                candidate = self._requiring(candidate, framework, others)
        return candidate

    def _older(
        self, wheel: IndexFile, specifier: SpecifierSet, limits: Sequence[Limit]
    ) -> Iterator[IndexFile]:
        for older in super()._older(wheel, specifier, limits):
            if self._stack_for(older) is not None:
                yield older

    def _examined(self, wheel: IndexFile, candidate: Candidate) -> Examined:
        """A candidate as long as some build that the user allows may fit it."""
        stack = self._stack_for(wheel) or {}
        first = self._under(stack, wheel, candidate)
        if isinstance(first.outcome, Candidate):
            return Examined(first.outcome._replace(is_presumed=True))
        linked = [frameworks.get(name) for name in first.frameworks]
        if unnamed := [each for each in linked if self._is_absent(each) and each.name not in stack]:
            return Examined(self._requiring(candidate, unnamed[0], ()))
        # If a newer release asked for another build in vain, each older one would be downloaded to ask too.
        has_lost = any(version > candidate.version for version in self._asked_for_another)
        if not stack or has_lost or first.outcome.kind in _OF_THE_WHEEL_ALONE:
            return first
        varied = next((each for each in linked if each.name in stack), next(iter(stack.values())).framework)
        misfits = {stack[varied.name]: first}
        if self._may_fit_another(varied, stack, candidate, misfits):
            self._asked_for_another.add(candidate.version)
            return Examined(self._requiring(candidate, varied, misfits))
        near = (
            each
            for each in misfits.values()
            if isinstance(each.outcome, Reason) and is_near_miss(each.outcome)
        )
        return next(near, first)

    def _may_fit_another(
        self,
        framework: Framework,
        stack: Mapping[str, Build],
        candidate: Candidate,
        misfits: dict[Build, Examined],
    ) -> bool:
        """Adds to `misfits`. The first time it stops at a build that fits; after that it tries them all."""
        assert candidate.file is not None
        may_fit = False
        for other in self._admitted(framework, candidate):
            if may_fit and candidate.version not in self._asked_for_another:
                break
            if (build := self._solver.releases_of(framework).build_of(other)) is None:
                may_fit = True
                continue
            alike = (each for known, each in misfits.items() if known.record is build.record)
            found = next(alike, None) or self._under(
                {**stack, framework.name: build}, candidate.file, candidate
            )
            if isinstance(found.outcome, Reason):
                misfits[build] = found
            else:
                may_fit = True
        return may_fit

    def _under(self, stack: Mapping[str, Build], wheel: IndexFile, candidate: Candidate) -> Examined:
        examined = examination.examine(wheel, candidate, self._context.assuming(stack), asked=self._asked)
        if isinstance(examined.outcome, Candidate):
            self._fitting.add((wheel, frozenset(stack.values())))
        return examined

    def _stack_for(self, wheel: IndexFile) -> dict[str, Build] | None:
        """The chosen builds, with the best other in place of any that the wheel's requirements exclude."""
        candidate, stack = self._candidate(wheel), dict(self._solver.stack)
        for framework, pin in self._pins(candidate.requires) if isinstance(candidate, Candidate) else ():
            if framework.name in stack and not pin.admits(stack[framework.name].version):
                assert isinstance(candidate, Candidate)
                builds = map(
                    self._solver.releases_of(framework).build_of, self._admitted(framework, candidate)
                )
                if (build := next(filter(None, builds), None)) is None:
                    return None
                stack[framework.name] = build
        return stack

    def _admitted(self, framework: Framework, candidate: Candidate) -> Iterator[IndexFile]:
        pin = dict(self._pins(candidate.requires)).get(framework)
        for wheel in self._solver.options(framework, self.name):
            if pin is None or pin.admits(str(wheel.version)):
                yield wheel

    def _requiring(self, candidate: Candidate, framework: Framework, misfits: Iterable[Build]) -> Candidate:
        name = self._solver.releases_of(framework).name
        earlier = [
            each for each in candidate.requires if each in self._solver.learnt and name_in(each) == name
        ]
        specifier = combined(map(Requirement, earlier)) & ",".join(f"!={each.version}" for each in misfits)
        self._solver.learnt.add(f"{name}{specifier}")
        rest = [each for each in candidate.requires if each not in earlier or each == name]
        return candidate._replace(requires=(*rest, f"{name}{specifier}"))

    def _is_absent(self, framework: Framework) -> bool:
        return self._context.absent(framework.distributions[0]) is not None
