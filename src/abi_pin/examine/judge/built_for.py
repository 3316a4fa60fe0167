"""Which releases a binary can have been compiled against, by the asserts that it took from their headers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from weakref import WeakKeyDictionary

from abi_pin.binaries.assert_strings import Assert
from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.frameworks import ABI
from abi_pin.core.inert import quoted
from abi_pin.core.platform import WINDOWS
from abi_pin.core.problems import Finding, Kind
from abi_pin.database import assert_table, extensions
from abi_pin.database.assert_table import Release
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.linking import Linked
from abi_pin.examine.judge.verdict import BinaryVerdict

_read: WeakKeyDictionary[Binary, dict[str, list[Release]]] = WeakKeyDictionary()
"""A file's row and its package's evidence both ask, and `db matrix` asks for each build."""


def with_built_for(rows: Iterable[BinaryVerdict], package: Package) -> tuple[BinaryVerdict, ...]:
    binaries = {binary.path: binary for binary in package.binaries}
    filled = []
    for row in rows:
        releases = []
        for name in row.frameworks:
            releases += _releases_of(binaries[row.path], name)
        filled.append(row._replace(built_for=_series(releases)))
    return tuple(filled)


def from_asserts(case: Case, abi: ABI, linked: Sequence[Linked], *, has_run: bool) -> list[Finding]:
    """`has_run` says that these very files were built, or passed a smoke test, on this very build."""
    by_path = _releases_by_path(linked, abi.name)
    table = assert_table.shipped(abi.name)
    if table is None or not by_path:
        return []
    installed = table.release(abi.version)
    if installed is None:
        return []  # A nightly, or a series after the table, may have the headers of any release near it.

    per_file = [set(releases) for releases in by_path.values()]
    possible = set.intersection(*per_file)
    if not possible:
        # It may hold a build for each of several releases, under names that do not say so.
        possible = set.union(*per_file)
        if abi.series in _series(possible):
            return _for_another_series(abi, by_path)
    in_order = [release for release in table.releases if release in possible]
    if _is_tie(installed, in_order):
        ruled_out = _not_linking(abi, _series(possible), [outcome.binary for outcome in linked])
        in_order = [release for release in in_order if release.series not in ruled_out]
    if _is_tie(installed, in_order) and (built := _day_of(case.package)):
        existing = [release for release in in_order if release.may_be_in(built)]
        # A date is never evidence against it: it may be false, or the build was against a release candidate.
        if abi.series in _series(existing) and not _is_tie(installed, existing):
            later = next(release for release in in_order if release.dispatch_keys != installed.dispatch_keys)
            shown = f"Its assert messages show that it was {_compiled_against(abi, in_order)}"
            return [Finding.evidence(f"{shown}, and its wheel of {built} is older than {later.series}")]
    return [_weigh(case, abi, installed, in_order, has_run=has_run)]


def _is_tie(installed: Release, possible: Sequence[Release]) -> bool:
    """Whether it may be for the installed series, or for one that numbers its dispatch keys differently."""
    is_among = installed.series in _series(possible)
    return is_among and any(release.dispatch_keys != installed.dispatch_keys for release in possible)


def _day_of(package: Package) -> str | None:
    """An installer keeps no date, so a public wheel that is installed has that of its release's record."""
    if package.kind != "installed":
        return package.built
    machine = WINDOWS if any(WINDOWS in tag for tag in package.tags) else ""
    is_public = machine or any("manylinux" in tag for tag in package.tags)
    known = extensions.of_release(package.name, package.version or "", machine) if is_public else None
    return known[1]["built"] if known else None


def _not_linking(abi: ABI, possible: Sequence[str], binaries: Sequence[Binary]) -> set[str]:
    """Return the series whose recorded builds it would not link against, and so was not compiled against."""
    from abi_pin.examine.judge import recorded_builds

    framework = frameworks.get(abi.name)
    records = [
        record for record in recorded_builds.recorded(framework, abi.machine) if record.series in possible
    ]
    linking = {record.series for record in recorded_builds.fitting(framework, binaries, records)}
    # If not even its own series' records will do, it is for a kind of build that none of them is.
    return {record.series for record in records} - linking if abi.series in linking else set()


def _weigh(
    case: Case, abi: ABI, installed: Release, possible: Sequence[Release], *, has_run: bool
) -> Finding:
    """The table under "What a binary was built for" in docs/reference/verdicts.md."""
    shown = f"Its assert messages show that it was {_compiled_against(abi, possible)}"
    numberings = {release.dispatch_keys for release in possible}
    is_numbered_alike = numberings == {installed.dispatch_keys}
    if abi.series in _series(possible):
        if is_numbered_alike:
            return Finding.evidence(shown)
        return Finding.note(Kind.NO_EVIDENCE, f"{shown}, which number their dispatch keys differently")
    if installed.dispatch_keys not in numberings:
        detail = f"{shown}, and {abi.title} numbers its dispatch keys differently"
        return Finding.doubt(Kind.FRAMEWORK_VERSION, detail, case.remedy)
    if has_run and is_numbered_alike:
        return Finding.warning(Kind.FRAMEWORK_VERSION, f"{shown}, not {abi.series}")
    return Finding.doubt(Kind.FRAMEWORK_VERSION, f"{shown}, not {abi.series}", case.remedy)


def _for_another_series(abi: ABI, by_path: Mapping[str, list[Release]]) -> list[Finding]:
    for path, releases in by_path.items():
        if abi.series not in _series(releases):
            detail = f"{quoted(path)} was {_compiled_against(abi, releases)}, not {abi.series}"
            return [Finding.warning(Kind.FRAMEWORK_VERSION, detail)]
    return []


def _releases_by_path(linked: Sequence[Linked], framework: str) -> dict[str, list[Release]]:
    """Only the files that say something."""
    by_path = {}
    for outcome in linked:
        if framework not in outcome.frameworks:
            continue
        if releases := _releases_of(outcome.binary, framework):
            by_path[outcome.binary.path] = releases
    return by_path


def _releases_of(binary: Binary, framework: str) -> list[Release]:
    """Empty when the file does not say. It must be one that links `framework`."""
    table = assert_table.shipped(framework)
    if table is None:
        return []
    known = _read.setdefault(binary, {})
    if framework not in known:
        known[framework] = table.releases_with(map(Assert._make, binary.constants.asserts))
    return known[framework]


def _series(releases: Iterable[Release]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(release.series for release in releases))


def _compiled_against(abi: ABI, releases: Iterable[Release]) -> str:
    *others, last = _series(releases)
    either = f"{', '.join(others)} or {last}" if others else last
    return f"compiled against {abi.name} {either}"
