"""What `abi-pin resolve` prints: a line for each package, and for one that fails, why."""

from __future__ import annotations

from collections.abc import Sequence

from abi_pin.cli import output
from abi_pin.commands.resolve_result import Resolution, ResolveResult
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.examine.judge.verdict import listed

_MOST_NAMED = 8
_VERBS = {
    "keep": ("keep", "kept"),
    "pick": ("would install", "installed"),
    "build": ("would build", "built and installed"),
}
_BY_FACT = {
    Fact.OTHER_BUILD: "for another framework version",
    Fact.UNUSABLE: "not installable here",
    Fact.UNBUILT: "not prebuilt",
    Fact.NO_SUPPLIER: "lacking a system library",
    Fact.UNRECORDED: "with no record",
    Fact.UNWANTED: "that would not suit the other packages",
}
_BY_KIND = {
    Kind.FRAMEWORK_VERSION: "for another framework version",
    Kind.CXX11_ABI: "for the other C++ ABI",
    Kind.CUDA_MISMATCH: "for another accelerator",
    Kind.GPU_ARCH: "without code for the GPU",
    Kind.DRIVER: "for a newer driver",
    Kind.PYTHON_ABI: "for another Python or NumPy",
    Kind.SYSTEM_RUNTIME: "for another system",
    Kind.NO_EVIDENCE: "unproven",
    Kind.EXCLUDED: "that a requirement or a setting excludes",
}


def show(outcome: ResolveResult, *, verbose: bool) -> None:
    plain = []
    failing: dict[str, list[Resolution]] = {}
    for row in outcome.resolutions:
        if row.action == "none":
            failing.setdefault(row.reason, []).append(row)
        else:
            _show_success(row, done=outcome.installed, verbose=verbose)
    for group in failing.values():
        _show_failure(group, verbose=verbose)
    for row in outcome.dependencies:
        if row.variant or row.replaces or row.action == "build":
            _show_success(row, done=outcome.installed, verbose=verbose)
        else:
            plain.append(f"{row.name} {row.version}")
    if len(plain) > _MOST_NAMED and not verbose:
        output.say(f"Also {_VERBS['pick'][outcome.installed]} {len(plain)} dependencies, which -v lists")
    elif plain:
        output.say(f"Also {_VERBS['pick'][outcome.installed]}: {', '.join(plain)}")
    for warning in outcome.warnings:
        output.say(f"Warning: {warning.headline}", fg="yellow")
    for assumption in outcome.assumptions:
        output.say(f"Assumed: {assumption}")


def show_next_step(outcome: ResolveResult, *, pin: str | None, can_install: bool) -> None:
    """After a run without `--install`."""
    if not outcome.ok:
        return
    if pin:
        output.note(f"Wrote {pin}, for pip or uv. Nothing was installed.")
    elif all(row.action == "keep" for row in (*outcome.resolutions, *outcome.dependencies)):
        return
    elif outcome.command:
        output.say(f"To carry this out: {outcome.command}")
    elif can_install:
        output.note(f"Nothing was changed. Add {listed([*outcome.unasked, '--install'])} to carry this out.")
    else:
        output.note("Nothing was changed. --pin FILE writes these releases for pip or uv.")


def _show_success(resolution: Resolution, *, done: bool, verbose: bool) -> None:
    output.say(_success(resolution, done=done))
    _show_prebuilt(resolution)
    if resolution.build:
        output.say(f"  The build would use {resolution.build.summary}")
    if verbose:
        output.say(f"  {resolution.reason}")
        _show_details(resolution)


def _show_failure(group: Sequence[Resolution], *, verbose: bool) -> None:
    """These fail for one reason."""
    first = group[0]
    output.say(f"{listed([row.name for row in group], _MOST_NAMED)}: nothing fits", bold=True, fg="red")
    output.say(f"  {first.reason}")
    for resolution in group:
        if verbose:
            _show_details(resolution)
            continue
        for words, alike in _by_reason(resolution.rejected).items():
            if len(alike) == 1 and alike[0].detail in first.reason:
                continue
            lead = f"{len(alike)} {words}, such as" if len(alike) > 1 else "rejected"
            output.say(f"  {lead} {alike[0].subject}: {alike[0].detail}")
    for number, (requirement, version) in enumerate(first.relax):
        change = f"relax {requirement}: {version} would do" if version else f"leave out {requirement}"
        output.say(f"  Or {change}" if number else f"  {change[0].upper()}{change[1:]}")
    for resolution in group:
        _show_prebuilt(resolution)
    for fix in dict.fromkeys(row.fix for row in group if row.fix):
        output.say(f"  Fix: {fix}")
    for choice in dict.fromkeys(row.choice for row in group if row.choice):
        output.say(f"  Your choice, since it changes the framework: {choice}")


def _show_prebuilt(resolution: Resolution) -> None:
    if resolution.prebuilt:
        output.say(f"  First try its prebuilt wheels: {resolution.prebuilt}")


def _success(resolution: Resolution, *, done: bool) -> str:
    title = " ".join(filter(None, (resolution.name, resolution.version)))
    line = " ".join(filter(None, (f"{title}:", _VERBS[resolution.action][done], resolution.variant)))
    if resolution.replaces:
        line += f" in place of {resolution.replaces}"
    if resolution.replaced_for:
        line += f", since {resolution.replaced_for}"
    if resolution.version is None or resolution.action == "build":
        line += f", since {resolution.reason}"
    if counts := [f"{len(group)} {words}" for words, group in _by_reason(resolution.rejected).items()]:
        line += f" (passed over {', '.join(counts)})"
    return line


def _show_details(resolution: Resolution) -> None:
    if resolution.file:
        output.say(f"  from {resolution.file}")
    for part in resolution.components:
        if part.variant and part.variant != resolution.variant:
            output.say(f"  component {part.component}: {part.action} {part.variant}")
    for rejected in resolution.rejected:
        output.say(f"  rejected {rejected.subject}: {rejected.detail}")


def _by_reason(rejected: Sequence[Finding]) -> dict[str, list[Finding]]:
    """In each group, those whose binaries were read come first."""
    groups: dict[str, list[Finding]] = {}
    for reason in sorted(rejected, key=lambda finding: Fact.UNEXAMINED in finding.facts):
        by_fact = (words for fact, words in _BY_FACT.items() if fact in reason.facts)
        words = next(by_fact, _BY_KIND.get(reason.kind, "that would not load"))
        groups.setdefault(words, []).append(reason)
    return groups
