"""What an environment shows of a pasted error: in `doctor`'s report, the named file, or the framework."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence

from packaging.requirements import Requirement

from abi_pin.core import frameworks, inert
from abi_pin.core.errors import InputError
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.system_packages import is_for_dnf
from abi_pin.core.target import Target
from abi_pin.database.errors import DatabaseError
from abi_pin.examine import worlds
from abi_pin.examine.examination import examine
from abi_pin.examine.judge import judge, symbols
from abi_pin.examine.judge.case import replacing
from abi_pin.examine.judge.symbols import Difference
from abi_pin.explain import facts as reading
from abi_pin.explain import fixes, missing_symbol
from abi_pin.explain.cause import Cause, Facts
from abi_pin.explain.clues import Clue, Lack
from abi_pin.explain.paste import Paste
from abi_pin.explain.templates import with_known
from abi_pin.formats.requirements import admits
from abi_pin.model.world import World
from abi_pin.spell.speller import Speller

_KIND_OF_DIFFERENCE = {
    Difference.STRING_ABI: Kind.CXX11_ABI,
    Difference.INLINE_NAMESPACE: Kind.DEPENDENCY_SKEW,
    Difference.SIGNATURE: Kind.FRAMEWORK_VERSION,
}


def facts_here(facts: Facts, target: Target) -> Facts:
    """`facts`, and what a Fix for this environment must know of it."""
    environment = target.environment
    known = {name: value for name, value in facts.items() if name not in ("conda", "by_conda", "held", "rpm")}
    known["here"] = "yes"
    if is_for_dnf():
        known["rpm"] = "yes"
    if not os.environ.get("LD_LIBRARY_PATH"):
        known["no_library_path"] = "yes"
    if environment.conda_packages:
        known |= {"conda": "yes", "by_conda": "yes"}
    for abi in target.imported_abis[:1]:
        known = {name: value for name, value in known.items() if name not in ("framework", "version")}
        if abi.origin == "pip":
            known |= {"framework": abi.name, "version": abi.version.partition("+")[0]}
            known.pop("by_conda", None)
        else:
            known["conda_framework"] = "yes"
        if abi.accelerator.startswith("cuda"):
            known["cuda"] = abi.accelerator.removeprefix("cuda")
    known = with_known(known)
    if "wheel" in known and _is_pinned_otherwise(known["wheel"], target):
        del known["wheel"]
    module = known.get("lone") or known.get("module")
    if module and "of_framework" not in known:
        for distribution in environment.distributions.values():
            if re.search(rf"(?m)^{re.escape(module)}[/.]", distribution.read("RECORD")):
                return known | {"package": distribution.name, "present": "yes"}
    return known


def _is_pinned_otherwise(wheel: str, target: Target) -> bool:
    """Whether a framework requires a release of it that is not the one which is wanted."""
    wanted, world = Requirement(wheel), worlds.installed(target.environment)
    is_pinned = any(name == wanted.name for _, name, _ in world.limits_of_frameworks())
    return is_pinned and not admits(wanted, world.version_of(wanted.name) or "0")


def causes(
    paste: Paste, clues: Sequence[Clue], guesses: Sequence[Cause], world: World, folder: str | None
) -> list[Cause]:
    """Return what the environment confirms, the guesses for what it does not, and then its other problems."""
    found, others = [], []
    for reason in _problems(world, folder, guesses):
        if cause := _as_met(reason, paste, clues, guesses):
            found.append(cause)
        elif reason.is_error:
            others.append(Cause(_with_real_fix(reason, ())))
    explained = {name for cause in found for name in cause.reason.lacking}
    for clue in {clue.name: clue for clue in clues}.values():
        if clue.name not in explained:
            found += _from_file(clue, world, guesses) or _from_framework(clue, world.target)
    found += [guess for guess in guesses if guess.confirmed]
    if found:
        found.sort(key=lambda cause: not cause.confirmed)
        return found + [guess for guess in guesses if _is_another_error(guess, found)]
    alike = [other for other in others if guesses and not clues and other.kind is guesses[0].kind]
    return [*alike, *guesses, *(other for other in others if other not in alike)]


def _problems(world: World, folder: str | None, guesses: Sequence[Cause]) -> list[Finding]:
    """Return `doctor`'s findings in the order of the guesses' kinds, and errors first within each."""
    findings = Speller(world.target).filled(examine(world, folder=folder).findings)
    kinds = [guess.kind for guess in guesses]
    ordered = sorted(
        findings, key=lambda reason: ([*kinds, reason.kind].index(reason.kind), not reason.is_error)
    )
    return [reason._replace(detail=f"{inert.quoted(reason.subject)}: {reason.detail}") for reason in ordered]


def _as_met(reason: Finding, paste: Paste, clues: Sequence[Clue], guesses: Sequence[Cause]) -> Cause | None:
    """Return a problem of the environment as a confirmed cause, if it is what the pasted error met."""
    if lacking := reason.lacking & {clue.name for clue in clues}:
        return _confirmed(_with_real_fix(reason, guesses), lacking)
    if not reason.is_error:
        return None
    cause = _confirmed(_with_real_fix(reason, guesses))
    for guess in guesses:
        if guess.kind is reason.kind and reason.kind in (Kind.GPU_ARCH, Kind.DRIVER):
            return cause._replace(choice=guess.choice)
    if clues:
        return None  # The loader named what it lacks, and this problem lacks something else.
    if guesses and guesses[0].kind is Kind.BUILD_FAILURE:
        return None  # A build's log mentions many packages that it never imports.
    return cause if any(_mentions(paste, module) for module in reason.modules) else None


def _is_another_error(guess: Cause, found: Sequence[Cause]) -> bool:
    """Whether it is about a complaint of the loader that the environment has not explained."""
    explained = {name for cause in found for name in cause.reason.lacking}
    return bool(guess.reason.lacking - explained) and all(guess.kind is not cause.kind for cause in found)


def _with_real_fix(reason: Finding, guesses: Sequence[Cause]) -> Finding:
    """A command that only helps to look gives way to the text's own Fix, if it has one."""
    if reason.fix and Fact.NO_DRIVER not in reason.facts:
        return reason
    alike = (cause for cause in guesses if cause.kind is reason.kind or cause.reason.lacking & reason.lacking)
    return reason._replace(fix=next((guess.fix for guess in alike), None))


def _refit(file: str, target: Target) -> str | None:
    """The environment has shown the fault, so the package is replaced even if `doctor` did not object."""
    known = dict(facts_here(reading.of_path(file) | {"linux": "yes"}, target))
    known.pop("present", None)
    return fixes.first(["replace"], known, target)


def _from_file(clue: Clue, world: World, guesses: Sequence[Cause]) -> list[Cause]:
    """Judge the very file that the error names, if it is here. It is read, never loaded."""
    from abi_pin.formats.opening import open_package

    target = world.target
    path = _locate(clue.file, target)
    if path is None:
        return []
    fix = _refit(path, target)
    try:
        with open_package(path) as package:
            verdict = judge(package, world)
            replacement = replacing(package, world)
    except DatabaseError:
        raise
    except InputError:
        return []
    if not any(clue.name in (*row.missing_symbols, *row.missing_versions) for row in verdict.binaries):
        return []
    # A bare file's verdict cannot say how to replace it, and its path may.
    errors = [
        reason._replace(fix=fix) if reason.remedy == replacement else reason
        for reason in verdict.reasons
        if reason.is_error
    ]
    errors = list(Speller(target).filled(errors))
    if fix is None and "local" in reading.of_path(path):  # The user built it, and a flag may mend the build.
        stated = {guess.kind: guess.fix for guess in guesses if clue.name in guess.reason.lacking}
        errors = [reason._replace(fix=stated.get(reason.kind) or reason.fix) for reason in errors]
    return [_confirmed(reason, [clue.name]) for reason in errors]


def _locate(file: str, target: Target) -> str | None:
    """The library at the path that the text gives, or at the same place in this site-packages."""
    within_site = re.split(r"(?:site|dist)-packages/", file)[-1]
    for path in (file, os.path.join(target.environment.site, within_site)):
        if path.endswith(".so") and os.path.isfile(path):
            return path
    return None


def _from_framework(clue: Clue, target: Target) -> list[Cause]:
    """Without the file, the installed framework still shows whether it has the symbol, or one near it."""
    if clue.what is not Lack.SYMBOL:
        return []
    framework = frameworks.of_symbol(clue.name)
    abi = target.abi(framework.name) if framework else None
    if abi is None:
        return []
    fix = _refit(clue.file, target)
    files = target.process().files
    libraries = {path: library for path in abi.libraries if (library := files.open(path))}
    for path, library in libraries.items():
        if library.provides(clue.name):
            holder = inert.one_line(f"{inert.quoted(os.path.basename(path))} of {abi.title}")
            detail = inert.lines(
                clue.needs,
                f"{holder} has it. If that is the {abi.name} that failed, "
                "the symbol is exported, but its library is not linked.",
            )
            reason = Finding.doubt(Kind.DEPENDENCY_SKEW, detail)
            return [Cause(reason._replace(lacking=frozenset([clue.name])))]
    absent = f"{abi.title} does not export it"
    if near := symbols.nearest(clue.name, libraries.values()):
        detail = inert.lines(
            clue.needs, f"{absent}, but has it with {near.words}:", f"  {symbols.brief(near.symbol)}"
        )
        reason = Finding.error(_KIND_OF_DIFFERENCE[near.difference], detail)
    else:
        reason = Finding.error(Kind.FRAMEWORK_VERSION, inert.lines(clue.needs, f"{absent}."))
    return [_confirmed(reason._replace(fix=fix), [clue.name])]


def _confirmed(reason: Finding, lacking: Collection[str] = ()) -> Cause:
    """If a framework's symbol is among the lacking names, the detail gains the builds that export it."""
    for name in sorted(lacking):
        if framework := frameworks.of_symbol(name):
            reason = reason._replace(detail=f"{reason.detail}\n{missing_symbol.exporters(framework, name)}")
            break
    return Cause(reason._replace(lacking=reason.lacking | set(lacking)), confirmed=True)


def _mentions(paste: Paste, module: str) -> bool:
    return bool(re.search(rf"(?i)(?<![a-z]){re.escape(module)}(?![a-z])", paste.text))
