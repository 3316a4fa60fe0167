"""`doctor --fix`: one plan for all the problems, carried out as one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress

from abi_pin.core import frameworks, inert
from abi_pin.core.elf import ElfError
from abi_pin.core.errors import AbiPinError
from abi_pin.core.fixes import Step, Verb, steps_of
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.core.target import Target
from abi_pin.core.tools import UvProject
from abi_pin.doctor.result import Change, DoctorResult, installed_version, outline
from abi_pin.repair import groundwork, replacements
from abi_pin.repair.groundwork import is_groundwork
from abi_pin.repair.replacements import Replacements
from abi_pin.resolve.after_install import FailedPackage
from abi_pin.resolve.conda_tool import CondaTool
from abi_pin.resolve.context import Context
from abi_pin.resolve.resolution import Resolution, ResolveResult
from abi_pin.transaction.changes import Changes, transaction

Examine = Callable[[Target], DoctorResult]
Agrees = Callable[[DoctorResult], bool]


class Repair:
    def __init__(self, found: DoctorResult, examine: Examine, context: Context) -> None:
        self._found, self._examine, self._context = found, examine, context
        project = UvProject.of(context.environment)
        self._locked = set(project.locked() if project else ())
        self._rule_out_failures(found)
        self._work = groundwork.prepare(found.problems, context)
        self._is_framework_broken = any(map(_blocks_verdicts, found.problems))
        self._chosen = None if self._is_framework_broken else self._preview()

    def proposal(self) -> DoctorResult:
        """What was found, with the plan. While a framework is broken, what fits it is chosen later."""
        environment, chosen = self._context.environment, self._chosen
        if chosen:
            return self._described(self._found, [*self._work.rows(self._context), *chosen.rows()], chosen)
        later = [Change.of(step, environment) for step in self._to_replace(self._found)]
        rows = self._work.rows(self._context)
        return self._described(self._found, [*rows, *later] if rows else [], None)

    def apply(self, agrees: Agrees) -> DoctorResult:
        """What the examination finds afterwards. If anything fails, the environment is put back."""
        context = self._context
        before = _frameworks_on(context.target)
        context.confirm([*self._work.wheels.values(), *(self._chosen.outcome.files if self._chosen else ())])
        with transaction(context.environment, context.progress) as changes, ExitStack() as undoing:
            conda = None
            if any(step.channel for each in self._found.problems for step in steps_of(each.fix)):
                conda = CondaTool(context.environment, changes.lock, context.progress)
                undoing.enter_context(conda.undone_on_failure())
            rows, found = self._lay_ground(changes, conda)
            known = list(self._found.problems)
            if self._is_framework_broken:  # It hid the problems of its extensions.
                known += [each for each in found.problems if not _is_of_framework(each)]
            chosen = self._replace(found, agrees)
            rows += chosen.rows()
            after = self._examine(context.target) if chosen.steps else found
            if replaced := before - _frameworks_on(context.target):
                raise AbiPinError(
                    f"nothing was changed, since the plan would have replaced {min(replaced)[0]}"
                )
            _require_no_harm(after, known)
        left = {(each.subject, each.kind) for each in after.problems}
        repaired = tuple(each for each in self._found.problems if (each.subject, each.kind) not in left)
        after = after._replace(warnings=(*after.warnings, *self._still_locked()))
        return self._described(after, rows, chosen)._replace(applied=bool(rows), repaired=repaired)

    def _lay_ground(self, changes: Changes, conda: CondaTool | None) -> tuple[list[Change], DoctorResult]:
        """A framework that was too damaged to examine may prove to lack what it requires."""
        context, found, work = self._context, self._found, self._work
        rows: list[Change] = []
        done: set[Step] = set()
        while not done.issuperset(work.steps):
            rows += work.rows(context)
            groundwork.carry_out(work, changes, conda, context)
            done.update(work.steps)
            found = self._examine(context.target)
            self._rule_out_failures(found)
            revealed = [each for each in found.problems if _blocks_verdicts(each) and _only_adds(each)]
            work = groundwork.prepare(
                [each for each in revealed if done.isdisjoint(steps_of(each.fix))], context
            )
        return rows, found

    def _replace(self, found: DoctorResult, agrees: Agrees) -> Replacements:
        """Whenever the choice names a package that the user has not seen, they are asked again."""
        context = self._context
        steps = self._exchanges if any(map(_blocks_verdicts, found.problems)) else self._to_replace(found)
        shown = {row.package for row in self._chosen.rows()} if self._chosen else set()
        chosen = (
            self._chosen if self._chosen and not self._work.steps else replacements.choose(steps, context)
        )
        given_up: list[tuple[Step, Resolution]] = []
        while chosen.steps:
            if not shown.issuperset(row.package for row in chosen.rows()):
                if not agrees(self._described(found, chosen.rows(), chosen)):
                    chosen = chosen._replace(steps=(), outcome=ResolveResult(()))
                    break
                shown.update(row.package for row in chosen.rows())
            failures = len(context.ruled_out)
            try:
                if (outcome := replacements.carry_out(chosen)).ok:
                    chosen = chosen._replace(outcome=outcome)
                    break
                if len(context.ruled_out) == failures:
                    cause = next(each.reason for each in outcome.resolutions if each.action == "none")
                    raise AbiPinError(f"nothing was changed: {cause}")
            except FailedPackage as error:
                own = [step for step in steps if step.package == error.name]
                if not own:
                    raise
                given_up.append(
                    (own[0], Resolution(error.name, None, "none", None, str(error), fix=error.fix))
                )
                steps = [step for step in steps if step not in own]
            finally:
                context.refresh()
            chosen = replacements.choose(steps, context)
        replaced = {step.package for step in chosen.steps}
        if missed := [step.package for step in self._exchanges if step.package not in replaced]:
            raise AbiPinError(f"nothing was changed, since {missed[0]} could not be installed")
        return chosen._replace(unserved=[*given_up, *chosen.unserved])

    def _still_locked(self) -> Iterator[Reason]:
        project = UvProject.of(self._context.environment)
        for name in self._work.wanted(Verb.REMOVE):
            if project and name in project.locked():
                detail = "Another package requires it, so `uv run` will install it again"
                advice = f'Add exclude-dependencies = ["{name}"] to [tool.uv] in {project.files[0]}'
                yield Reason.warning(Kind.DEPENDENCY_SKEW, inert.lines(detail, advice)).about(name)

    def _preview(self) -> Replacements:
        """Chosen as if the removals had happened. One that gets nothing in its place is called off."""
        context = self._context.varied()
        context.refresh()
        installed, deleted = context.environment.distributions, self._work.wanted(Verb.DELETE)
        for name in (
            *self._work.wanted(Verb.REMOVE),
            *(name for name in installed if installed[name].info in deleted),
        ):
            installed.pop(name, None)
        chosen = replacements.choose(self._to_replace(self._found), context)
        if lost := {step for step, _ in chosen.unserved}.intersection(self._exchanges):
            rest = [each for each in self._found.problems if lost.isdisjoint(steps_of(each.fix))]
            self._work = groundwork.prepare(rest, self._context)
        return chosen

    @property
    def _exchanges(self) -> list[Step]:
        return [step for step in self._work.steps if step.verb is Verb.REPLACE]

    def _to_replace(self, found: DoctorResult) -> list[Step]:
        alone = (
            step for each in found.problems if not is_groundwork(each.fix) for step in steps_of(each.fix)
        )
        return list(dict.fromkeys((*self._exchanges, *alone)))

    def _project_rows(self, rows: Sequence[Change]) -> list[Change]:
        project = UvProject.of(self._context.environment)
        changed = [
            row.package for row in rows if row.action not in (Verb.REINSTALL, Verb.DELETE, Verb.INSTALL)
        ]
        if project is None or self._locked.isdisjoint(changed):
            return []
        return [Change(Verb.UPDATE.value, "uv.lock", None, None, " and ".join(project.files))]

    def _rule_out_failures(self, found: DoctorResult) -> None:
        for problem in found.problems:
            version = installed_version(problem.subject, self._context.environment)
            if version and Fact.SMOKE_TEST in problem.facts:
                self._context.ruled_out[problem.subject, version] = problem

    def _described(
        self, found: DoctorResult, rows: Sequence[Change], chosen: Replacements | None
    ) -> DoctorResult:
        manual = [row for row in outline(found.problems, self._context.environment) if row.action == "manual"]
        return found._replace(
            plan=(*rows, *self._project_rows(rows), *manual),
            obstacles=(*self._work.obstacles, *(chosen.obstacles if chosen else ())),
            choices=tuple(chosen.choices if chosen else ()),
        )


def _is_of_framework(problem: Reason) -> bool:
    imported = (each for each in frameworks.every() if each.is_imported)
    return any(problem.subject in (*each.distributions, *each.conda_packages) for each in imported)


def _blocks_verdicts(problem: Reason) -> bool:
    """A framework does not load, so that nothing can be judged against it."""
    if not _is_of_framework(problem):
        return False
    if steps_of(problem.fix):
        return is_groundwork(problem.fix)
    return bool(problem.lacking) or problem.kind is Kind.NOT_BUILT


def _frameworks_on(target: Target) -> set[tuple[str, str, str]]:
    """Those that are whole enough to be read."""
    found = set()
    for framework in (each for each in frameworks.every() if each.is_never_installed):
        with suppress(ElfError):
            found |= {(abi.title, abi.label, abi.origin) for abi in target.abis(framework.name)}
    return found


def _only_adds(problem: Reason) -> bool:
    """Nothing is removed that the plan did not show."""
    return all(step.verb is Verb.INSTALL for step in steps_of(problem.fix))


def _require_no_harm(after: DoctorResult, known: Sequence[Reason]) -> None:
    before = {(each.subject, each.kind) for each in known}
    for problem in after.problems:
        if (problem.subject, problem.kind) not in before:
            raise AbiPinError(
                f"nothing was changed, since the plan would have broken {problem.subject}: {problem.headline}"
            )
