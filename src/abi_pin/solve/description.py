"""A solution as a plan: what changes and why, and what was passed over."""

from __future__ import annotations

from collections.abc import Iterator

from abi_pin.core import frameworks
from abi_pin.core.problems import Fact, Finding, Kind, Verb
from abi_pin.examine import arrivals
from abi_pin.examine.judge import Verdict, gpu_fit
from abi_pin.formats.package_kinds import TIED
from abi_pin.formats.requirements import admits
from abi_pin.indexes.addresses import file_url, printable
from abi_pin.model.member import Member, State
from abi_pin.model.plan import Change, Demand, Plan
from abi_pin.model.world import World
from abi_pin.solve import built_wheels, failures
from abi_pin.solve.candidates import Candidates
from abi_pin.solve.lessons import excluded, title_of
from abi_pin.solve.provider import Solution
from abi_pin.solve.review import Review
from abi_pin.solve.search import combined

_VERBS = {"keep": Verb.KEEP, "build": Verb.BUILD}
_TOLD_OF_A_FRAMEWORK = (Kind.ASSUMPTION, Kind.GPU_ARCH, Kind.DRIVER)


class Description:
    def __init__(self, solution: Solution, after: World, candidates: Candidates, review: Review) -> None:
        self._solution, self._after, self._candidates = solution, after, candidates
        self._search, self._review = candidates.search, review
        self._before, self._lessons = self._search.world, self._search.lessons

    def plan(self) -> Plan:
        members, first, changes = self._solution.members, self._first(), []
        for name, member in members.items():
            change = self._explained(self._change(member), member)
            change = change._replace(is_first=name in first, is_asked=self._search.is_asked(name))
            changes.append(change._replace(moves_along=change.is_asked and name not in self._search.requests))
        for name in sorted(self._before.members.keys() - self._after.members.keys()):
            # The parts of an old framework may share files with the new one's.
            removal = Change(Verb.REMOVE, name, replaces=self._before.version_of(name))
            changes.append(removal._replace(is_first=bool(first)))
        if self._search.is_as_installer:
            return Plan(changes)
        chosen = {change.conda.name for change in changes if change.conda}
        others = [
            change for change in self._review.by_conda if not (change.conda and change.conda.name in chosen)
        ]
        displaced = {change.name for change in others if change.member}
        changes = [*(change for change in changes if change.name not in displaced), *others]
        remarks = [*self._review.warnings, *arrivals.cautions(Plan(changes), self._before), *self._remarks()]
        rejected = {
            name: [*self._outdone(member), *self._refused(member)] for name, member in members.items()
        }
        return Plan(changes, (), rejected, list(dict.fromkeys(remarks)))

    def _change(self, member: Member) -> Change:
        change = Change(
            Verb.INSTALL,
            member.name,
            member.version or None,
            member,
            "it is required",
        )
        if not (member.is_planned or (member.state is State.RECORDED and member.file)):
            return change._replace(verb=Verb.KEEP, reason="it is installed")
        change = change._replace(by_conda=member.conda is not None, conda=member.conda)
        present = self._before.members.get(member.name)
        if present is None or present == member:
            return change
        causes = [
            demand for demand in self._excluding(present) if demand.by and demand.by.name != member.name
        ]
        return change._replace(verb=Verb.REPLACE, replaces=present.version, cause=next(iter(causes), None))

    def _explained(self, change: Change, member: Member) -> Change:
        """Return it with its reason, and with the build that it is for."""
        if chosen := self._search.variants.get(member):
            verb = _VERBS.get(
                chosen.action, Verb.REPLACE if member.name in self._before.members else Verb.INSTALL
            )
            return change._replace(verb=verb, reason=chosen.reason, label=chosen.label, variants=chosen)
        if member.stands_in_for:
            reason, label = "it is the newest build that fits the other packages", None
            if member.record:
                reason += " and this machine"
                label = None if member.has_borrowed_record else member.record.label
            return change._replace(reason=reason, label=label, is_delicate=True)
        if reason := self._why_built(member):
            labels = [abi.label for abi in self._after.target.imported_abis]
            return change._replace(verb=Verb.BUILD, reason=reason, label=next(iter(labels), None))
        verdict = self._review.judging.verdicts.get(member)
        if member.file and member in self._candidates.releases(member.name).twins:
            path = member.file.path
            change = change._replace(address=file_url(path) if path else printable(member.file.url))
        change = change._replace(
            is_delicate=self._lessons.are_about(member.name) or bool(verdict and verdict.frameworks)
        )
        if verdict is None or not (self._search.is_asked(member.name) or verdict.frameworks):
            return change
        reason, path = f"{verdict.verdict}: {verdict.summary}", member.file and member.file.path
        if built_wheels.holds(path) and not self._search.sources.is_restricted(member.name):
            reason = "it was built here, against this very build"
        return change._replace(reason=reason, label=self._label(verdict, path))

    def _why_built(self, member: Member) -> str:
        if member in self._search.bases:
            return "no build in the channels fits"
        if not (member.is_planned and member.must_be_built):
            return ""
        if member.file:
            return "no wheel fits"
        return (
            "it is a source folder"
            if self._search.is_asked(member.name)
            else "it is required from its sources"
        )

    def _label(self, verdict: Verdict, path: str | None) -> str | None:
        """Return that of the package's own variant, else that of the framework that it links."""
        if verdict.variants:
            return verdict.variants[0]
        for abi in filter(None, map(self._after.target.abi, verdict.frameworks)):
            return (
                built_wheels.true_label(path, abi.label) if path and built_wheels.holds(path) else abi.label
            )
        return None

    def _first(self) -> set[str]:
        """Return what must be installed before the rest is certain: a framework, and conda's packages."""
        new = [member for member in self._solution.members.values() if member.is_planned]
        # A new MPI may call for one more variant.
        is_beneath = frameworks.of_distribution if self._search.variants else frameworks.never_installed
        builds = [member for member in new if is_beneath(member.name) and member not in self._search.variants]
        first = {member.name for member in new if member.conda}
        if builds:
            first.update(TIED, (member.name for member in (*builds, *self._after.required_by(builds))))
        return first

    def _remarks(self) -> Iterator[Finding]:
        for name, member in self._solution.members.items():
            verdict = self._review.judging.verdicts.get(member)
            if member.is_planned and not member.stands_in_for:
                yield from filter(None, [self._candidates.releases(name).cautions.get(member)])
            if verdict and member.stands_in_for:
                yield from (
                    reason.about(name) for reason in verdict.reasons if reason.kind in _TOLD_OF_A_FRAMEWORK
                )
            elif verdict and any(row.has_kernels for row in verdict.binaries):
                yield from gpu_fit.assumed(self._before.platform)

    def _outdone(self, chosen: Member) -> Iterator[Finding]:
        """Yield each better candidate of a framework or a request, which only other packages ruled out."""
        name, request = chosen.name, self._search.requests.get(chosen.name)
        is_framework = self._candidates.open_framework(name) is not None
        if not (request or is_framework):
            return
        specifier = combined(
            demand.requirement for demand in self._solution.demands[name] if demand.by is None
        )
        for better in self._candidates.matching(
            name, specifier, request.requirement.extras if request else ()
        ):
            if better.version == chosen.version:
                return
            words = "it conflicts with another requirement"
            if not is_framework:
                yield excluded(words, Fact.NONE).about(better.title)
                continue
            for demand in self._excluding(better)[:1]:
                words = failures.in_words(demand, self._lessons)
            yield excluded(words, Fact.UNEXAMINED | Fact.UNWANTED).about(title_of(better))

    def _refused(self, chosen: Member) -> list[Finding]:
        refusals = dict(self._lessons.rejected[chosen.name])
        refusals.pop(title_of(chosen), None)
        if not (chosen.file and self._candidates.open_framework(chosen.name)):
            return list(refusals.values())
        # Older builds were looked at only for the sake of other packages.
        newer: set[str] = set()
        for version, release in self._candidates.listing(chosen.name).releases.items():
            if version > chosen.file.version:
                newer.update([f"{chosen.name} {version}"], (file.filename for file in release.files))
        return [refusal for title, refusal in refusals.items() if title in newer]

    def _excluding(self, member: Member) -> list[Demand]:
        return [
            demand
            for demand in self._solution.demands[member.name]
            if not admits(demand.requirement, member.version)
        ]
