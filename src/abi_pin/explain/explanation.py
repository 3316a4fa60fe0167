"""The cause of a pasted error: decided from its text, and confirmed in an environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from abi_pin.core import inert
from abi_pin.core.commands import Commands
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.target import Target
from abi_pin.examine import worlds
from abi_pin.explain import clues, facts, fixes, gpus, loader_errors, missing_name, torch_builds, wordings
from abi_pin.explain.cause import Cause, Facts, Rank, Sign
from abi_pin.explain.paste import Paste, is_warning
from abi_pin.explain.templates import applicable, data
from abi_pin.formats.report import report

_MOST_CAUSES = 8
_MOST_OF_A_KIND = 3


class ExplainResult(NamedTuple):
    causes: tuple[Cause, ...]
    """The likeliest first."""
    has_clue: bool
    note: str | None

    @property
    def ok(self) -> bool:
        return bool(self.causes)

    def with_fixes(self, fixes: Mapping[str, str | None]) -> ExplainResult:
        """Return it with these in place of its own, by package."""
        reasons = (
            cause.reason._replace(fix=fixes.get(cause.reason.subject) or cause.fix) for cause in self.causes
        )
        return self._replace(
            causes=tuple(cause._replace(reason=new) for cause, new in zip(self.causes, reasons, strict=True))
        )

    def to_json(self) -> dict[str, Any]:
        causes = [cause.to_json() for cause in self.causes]
        return report(causes=causes, clue=self.has_clue, note=self.note)


def explain(text: str, target: Target | None = None, folder: str | None = None) -> ExplainResult:
    paste = Paste(text)
    known = facts.of_text(paste, target.environment if target else None)
    if target and ("windows" if target.platform.is_windows else "linux") not in known:
        result = explain(text)
        system = "Windows" if "windows" in known else "macOS" if "macos" in known else "Linux"
        return result._replace(note=f"The error is from {system}, so this environment was not examined.")
    if target:
        target = gpus.as_the_text_says(target, known)
    complaints = clues.find(paste)
    findings = [loader_errors.finding(clue, paste, known) for clue in complaints]
    world = worlds.installed(target.environment) if target else None
    findings += (*missing_name.signs(paste, known, world), *wordings.findings(paste, known))
    findings = [gpus.with_fit(sign, target) for sign in _in_order(findings, paste)]
    if target is None or world is None:
        causes = _guesses(findings, None)
        has_clue = bool(causes)
    else:
        from abi_pin.explain import confirmation

        findings = [sign._replace(facts=confirmation.facts_here(sign.facts, target)) for sign in findings]
        guesses = _guesses(findings, target)
        has_clue = bool(guesses)
        causes = confirmation.causes(paste, complaints, guesses, world, folder)
    return ExplainResult(tuple(causes[:_MOST_CAUSES]), has_clue, _note(causes, has_clue, known, target))


def likeliest_cause(text: str, target: Target) -> Cause | None:
    """For an error that is known to come from `target`, which therefore need not be examined."""
    from abi_pin.explain import confirmation

    paste = Paste(text)
    findings = sorted(wordings.findings(paste, facts.of_text(paste, None)), key=lambda finding: finding.rank)
    findings = [sign._replace(facts=confirmation.facts_here(sign.facts, target)) for sign in findings]
    return next(iter(_guesses(findings, target)), None)


def _in_order(signs: Sequence[Sign], paste: Paste) -> list[Sign]:
    """A warning that comes after an error only reports what followed from it."""
    errors = (sign.at for sign in signs if sign.rank < Rank.HINT and not is_warning(paste.line_at(sign.at)))
    first = min(errors, default=len(paste.text))
    return sorted(signs, key=lambda sign: (sign.at > first and is_warning(paste.line_at(sign.at)), sign.rank))


def _guesses(findings: Sequence[Sign], target: Target | None) -> list[Cause]:
    """The likeliest cause of each error that stands by itself, then the other causes of the first error."""
    likeliest: list[Cause] = []
    others: list[Cause] = []
    for finding in findings:
        causes = [_cause(name, finding, target) for name in applicable(finding.causes, finding.facts)]
        if not causes:
            continue
        if not likeliest:
            likeliest, others = causes[:1], causes[1:]
        elif _adds_to(likeliest, causes[0], finding.rank):
            likeliest.append(causes[0])
    for cause in others:
        if all(cause.kind is not other.kind for other in likeliest):
            likeliest.append(cause)
    return likeliest


def _adds_to(shown: Sequence[Cause], cause: Cause, rank: Rank) -> bool:
    """A message often matches several wordings, but each of the loader's complaints is another error."""
    alike = sum(other.kind is cause.kind for other in shown)
    if rank is Rank.LOADER:
        return alike < _MOST_OF_A_KIND
    headline = cause.detail.partition("\n")[0]
    return rank < Rank.SYMPTOM and not alike and not any(other.detail.startswith(headline) for other in shown)


def _cause(name: str, finding: Sign, target: Target | None) -> Cause:
    table = data("causes")["cause"][name]
    known = torch_builds.with_builds(finding.facts)
    if table["kind"] in (Kind.GPU_ARCH, Kind.DRIVER):
        known |= gpus.of_recorded_builds(known, target)
    sentences = [sentence.format_map(known) for sentence in applicable(table["words"], known)]
    fix = fixes.first(table.get("fix", ()), known, target)
    if fix and {".", "setup.py"} & set(fix.split()):
        sentences.append("Run the Fix in the folder that has its setup.py.")
    choice = None
    if "conda_framework" not in known:  # Each is pip's, and would overwrite conda's files.
        choice = fixes.first(table.get("choice", ()), known, target)
    reason = Finding.doubt(Kind(table["kind"]), inert.lines(finding.headline, *sentences))
    return Cause(reason._replace(lacking=finding.lacking, fix=fix), "confirmed" in known, choice)


def _note(causes: Sequence[Cause], has_clue: bool, known: Facts, target: Target | None) -> str | None:
    if has_clue:
        # Files cannot show that a build failed, or what the GPU lacks.
        is_beyond_files = causes[0].kind in (Kind.BUILD_FAILURE, Kind.GPU_ARCH, Kind.DRIVER)
        if target is None or causes[0].confirmed or is_beyond_files or "from_here" in known:
            return None
        return f"Nothing in {target.environment.prefix} confirms this. Is it the environment that failed?"
    subject = "A crash by itself" if "crash" in known else "The text"
    if "macos" in known:
        sequel = "and abi-pin cannot examine an environment on macOS"
    elif target is None:
        sequel = "so look at the environment: abi-pin doctor --import"
    elif causes:
        sequel = "but the environment has these problems"
    else:
        command = Commands(target.environment).abi_pin("doctor", "--import")
        sequel = f"and the environment's files show no problem. To import the packages: {command}"
    return f"{subject} holds no clue to the cause, {sequel}"
