"""Carrying a plan out, as one transaction. The installer gets exact files, so it has no say in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from abi_pin.apply import build_checks, packages, source_builds, uv_project, verification
from abi_pin.apply.import_test import Importer
from abi_pin.apply.trials import Trials
from abi_pin.apply.verification import FailedRelease, FailedTrial, ImportTest
from abi_pin.core import frameworks
from abi_pin.core.errors import AbiPinError, ExternalError
from abi_pin.core.problems import Finding, Verb
from abi_pin.examine import worlds
from abi_pin.examine.examination import examine
from abi_pin.formats.guard_marks import has_guard
from abi_pin.formats.pixi_project import PixiProject
from abi_pin.model.plan import Change, Plan
from abi_pin.model.world import World
from abi_pin.solve import built_wheels
from abi_pin.solve.sources import Sources
from abi_pin.transaction.changes import Changes, transaction

MOST_TRIES = 5
"""Releases of one package."""

Replan = Callable[[World, Plan], Plan]
"""Given the environment as it is now and what has been done to it, return what is left to do."""


def apply(
    plan: Plan,
    world: World,
    sources: Sources,
    replan: Replan,
    test: ImportTest,
    conclude: Callable[[World], None] = lambda _: None,
    trials: Trials | None = None,
) -> Plan:
    """Return what was done. If anything raises, `replan` and `conclude` too, the environment is put back.

    A release that is installed and does not work gets other releases of what came with it, and then gives
    way to the next. A repair has `trials` of its own.
    """

    def can_be_had(_: Finding) -> bool:
        with suppress(AbiPinError):
            return not replan(world, Plan()).unmet
        return False

    failures: Counter[str] = Counter()
    trials = trials or Trials(world, sources, can_be_had)
    while True:
        try:
            with transaction(world.environment, sources.progress) as changes:
                application = _Application(world, sources, changes, trials)
                done = application.carry_out(plan, replan, test)
                conclude(application.world)
                return done
        except FailedTrial as failure:
            sources.progress(str(failure))
            _try_next(failure, trials, test.importer(world))
        except FailedRelease as failure:
            sources.progress(str(failure))
            if not failures and not any(change.is_first for change in plan.moves):
                test.require_working_frameworks(world)
            if not _try_beside(failure, plan, trials):
                failures[failure.name] += 1
                _rule_out(failure, plan, sources, is_last=failures[failure.name] == MOST_TRIES)
        plan = replan(world, Plan())


def _try_next(failure: FailedTrial, trials: Trials, before: Importer) -> None:
    """Raise if the plan breaks what ran before, and there is no trial to blame."""
    reason = failure.reason
    statement = reason.skew.statement
    if statement not in trials.open and before.failure(statement):  # Another fault had hidden it.
        trials.begin(reason)
    elif trial := trials.responsible(failure.name, reason) or next(reversed(trials.open.values()), None):
        trials.go_on(trial, reason)
    else:
        raise AbiPinError(f"nothing was changed, since the plan would have broken {failure.name}: {failure}")


def _try_beside(failure: FailedRelease, plan: Plan, trials: Trials) -> bool:
    """Return whether there is more to try before this release is given up."""
    if trial := trials.responsible(failure.name, failure.reason):
        return trials.go_on(trial, failure.reason) or trial.only is None
    skew = failure.reason.skew
    others = {change.name for change in plan.moves if not change.is_first} - {failure.name}
    if skew and skew.provider.name and not skew.provider.version:
        others.add(skew.provider.name)  # It is absent, so nobody loses by it.
    if skew is None or skew.provider.name not in others or skew.statement in trials.lost:
        return False
    return trials.begin(failure.reason.about(failure.name), only=others)


def _rule_out(failure: FailedRelease, plan: Plan, sources: Sources, *, is_last: bool) -> None:
    """Raise it where there is no other release to try, as of a framework or a source folder."""
    release = failure.name, failure.version
    own = (change.member for change in plan.changes if change.name == failure.name)
    is_from_folder = any(member and member.source for member in own)
    if frameworks.of_distribution(failure.name) or is_from_folder or release in sources.failed:
        raise failure
    sources.failed[release] = failure.reason._replace(detail=f"installed, {failure.reason.headline}")
    if is_last:
        raise failure.after([version for name, version in sources.failed if name == failure.name])


class _Application:
    def __init__(self, world: World, sources: Sources, changes: Changes, trials: Trials) -> None:
        self.world, self._sources, self._changes, self._trials = world, sources, changes, trials
        self._warnings: list[Finding] = []
        self._compiled: set[str] = set()
        self._taken: set[tuple[Verb, str, str | None, str]] = set()

    def carry_out(self, plan: Plan, replan: Replan, test: ImportTest) -> Plan:
        """Only an installed framework or a built wheel tells the rest for certain, so each is a stage."""
        done, sources = Plan(), self._sources
        test = test.knowing(self.world, self._replaced(change for change in plan.moves if change.moves_along))
        test = test.replacing(self.world, self._replaced(change for change in plan.moves if change.is_asked))
        if self._trials.open:
            test = test.watching(self.world, self._replaced(plan.moves))
        while True:
            sources.confirm(plan.files)
            self._warnings += build_checks.require_possible(plan, self.world, sources)
            first = [change for change in plan.moves if change.is_first]
            if builds := list(filter(_is_source_build, first or plan.moves)):
                self._build(builds)
            elif first:
                over_wheels = self._replaced(
                    change for change in first if change.conda and not change.is_asked
                )
                over_wheels = {name for name in over_wheels if not self.world.conda_name(name)}
                test = test.watching(self.world, over_wheels, sparing=[change.name for change in first])
                done = done.then(_only(self._make(first), plan))
            else:
                break
            plan = replan(self.world, done)
        self._make([change for change in plan.moves if change.variants is None])
        for change in plan.moves:
            if change.variants:
                self._install(*packages.wheels_of(change.variants, self.world, sources))
                packages.verify(change.variants, self.world, sources)
        done = done.then(plan)
        self._warnings += verification.verify(done, self.world, test, self._trials)
        self._keep_files_in_step(done)
        changes = [
            change._replace(verb=Verb.BUILD) if change.name in self._compiled else change
            for change in done.changes
        ]
        return done._replace(changes=changes, remarks=list(dict.fromkeys((*done.remarks, *self._warnings))))

    def _replaced(self, changes: Iterable[Change]) -> set[str]:
        return {change.name for change in changes if change.member} & self.world.members.keys()

    def _keep_files_in_step(self, done: Plan) -> None:
        """A project's lock, and a guard. The old guard may forbid the lock that the new one is made for."""
        world, sources, changes = self.world, self._sources, self._changes
        is_guarded = has_guard(world.environment)
        self._lift_guard()
        self._warnings += uv_project.keep_in_step(done, world, sources, changes)
        if project := PixiProject.of(world.environment):
            from abi_pin.apply import pixi_project

            self._warnings += pixi_project.keep_in_step(done, project, world, sources, changes)
        if not is_guarded:
            return
        from abi_pin.apply.guarding import Guard
        from abi_pin.examine.bounds import Bounds

        guard = Guard(world.environment)
        named = {change.name for change in done.moves}.intersection(guard.file.projects if guard.file else ())
        new = Bounds(world, examine(world).verdicts).file(guard.file, named, sources.wheels)
        guard.write(guard.outdated(new), changes)
        if guard.project:
            uv_project.lock(guard.project, [], sources, changes)

    def _build(self, builds: Sequence[Change]) -> None:
        self._require_new(builds)
        for member in (change.member for change in builds if change.member):
            try:
                self._compiled.add(source_builds.build(member, self.world, self._sources))
            except AbiPinError as error:
                error.unbuilt = member.name
                raise

    def _make(self, stage: Sequence[Change]) -> list[Change]:
        """Return them as they were made. What can fail early does, before any change."""
        if not stage:
            return []
        self._require_new(stage)
        sources, before = self._sources, verification.framework_builds(self.world, sparing=stage)
        own = [change for change in stage if not change.by_conda]
        files = [change.member.file for change in own if change.member and change.member.file]
        sources.index.download_all(files)
        paths = [sources.index.download(file) for file in files]
        removed = [change.name for change in own if change.verb is Verb.REMOVE]
        self._changes.delete([change.wanted for change in own if change.verb is Verb.DELETE])
        uv_project.unlist(removed, self.world, self._changes)
        self._install(paths, removed)
        if by_conda := [change for change in stage if change.by_conda]:
            from abi_pin.apply import conda_changes  # It is slow to import.

            self._lift_guard()
            by_conda = conda_changes.make(by_conda, self.world, sources, self._changes)
            self._reread()
        verification.require_untouched(before, self.world)
        return [*own, *by_conda]

    def _lift_guard(self) -> None:
        if has_guard(self.world.environment):
            from abi_pin.apply.guarding import Guard

            Guard(self.world.environment).lift(self._changes)

    def _install(self, paths: Sequence[str], removed: Sequence[str]) -> None:
        built_here = list(filter(built_wheels.holds, paths))
        self._warnings += self._changes.install(paths, built_here, removed, self._sources.origins)
        self._reread()

    def _reread(self) -> None:
        self.world = worlds.installed(self.world.environment.reread())

    def _require_new(self, stage: Sequence[Change]) -> None:
        keys = {(change.verb, change.name, change.version, change.wanted) for change in stage}
        if keys <= self._taken:
            raise ExternalError(f"{stage[0].name} was built or installed, but abi-pin cannot find its files")
        self._taken |= keys


def _is_source_build(change: Change) -> bool:
    return change.variants is None and change.member is not None and change.member.must_be_built


def _only(changes: Sequence[Change], plan: Plan) -> Plan:
    """Return these, with what `plan` says of them."""
    names = {change.name for change in changes}
    rejected = {name: findings for name, findings in plan.rejected.items() if name in names}
    return Plan(changes, (), rejected, [remark for remark in plan.remarks if remark.subject in names])
