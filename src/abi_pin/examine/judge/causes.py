"""Turning what binaries lack into causes: one reason for each cause, however many files share it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from abi_pin.core import frameworks, inert
from abi_pin.core.elf import ElfError, mangling
from abi_pin.core.environment import Distribution
from abi_pin.core.frameworks import ABI
from abi_pin.core.link import Library, Link, Mapped, Missing
from abi_pin.core.link.names import RUNTIME_VERSIONS
from abi_pin.core.link_policy import follows_from_library
from abi_pin.core.platform import WINDOWS
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge import libraries, symbol_families, symbols
from abi_pin.examine.judge.case import Case
from abi_pin.examine.judge.verdict import counted, listed

_MOST_SEARCHES = 4
_UNLINKED = "the symbol is exported, but its library is not linked"


class _Why(IntEnum):
    """Why a symbol is missing. The most fundamental comes first."""

    UNLINKED = auto()
    STRING_ABI = auto()
    DEVICE = auto()
    ABSEIL = auto()
    FRAMEWORK = auto()
    OTHER = auto()


class _Cause(NamedTuple):
    why: _Why
    subject: str = ""
    """The framework that it concerns, or for `UNLINKED` the library that has the symbol."""
    kind: Kind = Kind.DEPENDENCY_SKEW


def explain(case: Case, links: Iterable[Link]) -> list[Finding]:
    """The reasons for which these files do not load, the most fundamental first."""
    absent: list[Missing] = []
    versions: list[Missing] = []
    groups: dict[_Cause, list[Missing]] = {}
    scopes: dict[Mapped, Link] = {}
    causes: dict[str, _Cause] = {}
    for link in links:
        absent += link.missing_libraries
        versions += link.missing_versions
        lacked = {missing.name for missing in link.missing_versions}
        for missing in link.missing_symbols:
            if _plainly_follows(missing.name, link):
                continue
            if missing.name not in causes:
                causes[missing.name] = _cause(case, missing)
            cause = causes[missing.name]
            if missing.detail not in lacked and not _follows(missing, cause, link):
                groups.setdefault(cause, []).append(missing)
                scopes[missing.needed_by] = link
    reasons = [*libraries.lacking_libraries(case, absent), *libraries.lacking_versions(case, versions)]
    for cause in sorted(groups, key=lambda cause: cause.why):
        reasons.append(_reason(case, cause, groups[cause], scopes[groups[cause][0].needed_by]))
    return reasons


def _cause(case: Case, missing: Missing) -> _Cause:
    name = missing.name
    if exporter := _exporter(case, name, missing.detail):
        return _Cause(_Why.UNLINKED, exporter)
    framework = frameworks.of_library(missing.detail or "") or frameworks.of_symbol(name)
    abi = case.target.abi(framework.name) if framework else None
    if abi and abi.cxx11_abi is not None:
        if _is_of_other_string_abi(case, name, abi):
            return _Cause(_Why.STRING_ABI, abi.name)
        if abi.accelerator == "cpu" and symbols.is_of_device(name):
            return _Cause(_Why.DEVICE, abi.name)
    if (namespace := mangling.abseil_namespace(name)) and (user := _abseil_user(case)):
        is_same = namespace == case.target.extras(user)["abseil"]
        return _Cause(_Why.FRAMEWORK if is_same else _Why.ABSEIL, user.name)
    if framework:
        return _Cause(_Why.FRAMEWORK, framework.name)
    if (missing.detail or "").startswith(RUNTIME_VERSIONS):
        return _Cause(_Why.OTHER, kind=Kind.SYSTEM_RUNTIME)
    if family := symbol_families.of_symbol(name):
        return _Cause(_Why.OTHER, kind=family.kind)
    return _Cause(_Why.OTHER)


def _is_of_other_string_abi(case: Case, symbol: str, abi: ABI) -> bool:
    if (flag := mangling.string_abi(symbol)) is not None:
        return flag != abi.cxx11_abi
    # A function that returns a string shows that only in the CXX11 ABI.
    return bool(abi.cxx11_abi) and any(_exporter(case, twin) for twin in symbols.tagged_twins(symbol))


def _plainly_follows(symbol: str, link: Link) -> bool:
    """A missing library may take thousands of symbols with it, and their causes need not be looked for."""
    if not follows_from_library(symbol, link, of_framework=False):
        return False
    return not frameworks.of_symbol(symbol) and not mangling.abseil_namespace(symbol)


def _follows(missing: Missing, cause: _Cause, link: Link) -> bool:
    """Whether it is only the consequence of a missing library. No library mends the wrong string ABI."""
    if cause.why is _Why.STRING_ABI:
        return False
    return follows_from_library(missing.name, link, of_framework=cause.why in (_Why.FRAMEWORK, _Why.DEVICE))


def _reason(case: Case, cause: _Cause, group: list[Missing], link: Link) -> Finding:
    names = list(dict.fromkeys(missing.name for missing in group))
    needs = f"{case.needers(group)} {counted(len(names), 'symbol')}"
    if cause.why is _Why.UNLINKED:
        text = f"{needs} from {cause.subject}: {_UNLINKED}, such as"
        return Finding.error(
            Kind.DEPENDENCY_SKEW, inert.lines(text, f"  {symbols.brief(names[0])}"), case.remedy
        )
    if cause.kind is Kind.PYTHON_ABI:
        text = f"{needs} that Python {case.target.platform.python} does not have, such as"
        return Finding.error(Kind.PYTHON_ABI, inert.lines(text, f"  {inert.quoted(names[0])}"), case.remedy)
    if cause.why is _Why.OTHER:
        return _foreign_symbols(case, cause.kind, needs, group[0], link)
    framework, abi = frameworks.get(cause.subject), case.target.abi(cause.subject)
    if abi is None:
        detail = f"{needs} from {framework.name}, which is not installed"
        return Finding.error(framework.mismatch_kind, detail, case.install_framework(framework, []))
    explainers = {_Why.STRING_ABI: _string_abi, _Why.DEVICE: _device, _Why.ABSEIL: _abseil}
    return explainers.get(cause.why, _framework_symbols)(case, abi, needs, names)


def _device(case: Case, abi: ABI, needs: str, names: list[str]) -> Finding:
    text = f"{needs} from an accelerator build, and {abi.title} is a CPU build, such as"
    return Finding.error(Kind.CUDA_MISMATCH, inert.lines(text, f"  {symbols.brief(names[0])}"), case.remedy)


def _abseil(case: Case, abi: ABI, needs: str, names: list[str]) -> Finding:
    theirs = listed(sorted({mangling.abseil_namespace(name) or "" for name in names}))
    ours = case.target.extras(abi)["abseil"]
    text = f"{needs} from abseil {theirs}, but {abi.title} has abseil {ours}, such as"
    own = [name for name in names if frameworks.get(abi.name).owns_symbol(name)]
    return Finding.error(Kind.DEPENDENCY_SKEW, _with_example(case, text, own or names, abi), case.remedy)


def _string_abi(case: Case, abi: ABI, needs: str, names: list[str]) -> Finding:
    theirs, ours = ("old", "CXX11") if abi.cxx11_abi else ("CXX11", "old")
    text = (
        f"{needs} in the {theirs} string ABI, but {abi.title} has the {ours} one"
        f" (_GLIBCXX_USE_CXX11_ABI={int(bool(abi.cxx11_abi))}), such as"
    )
    return Finding.error(Kind.CXX11_ABI, _with_example(case, text, names, abi), case.remedy)


def _framework_symbols(case: Case, abi: ABI, needs: str, names: list[str]) -> Finding:
    framework = frameworks.get(abi.name)
    what = f"that {abi.title} does not export"
    if all(name.startswith(framework.stable_prefixes) for name in names):
        what = f"from a stable ABI that is newer than {abi.title}"
    kind = Kind.STALE_BUILD if case.package.editable_in else framework.mismatch_kind
    return Finding.error(kind, _with_example(case, f"{needs} {what}, such as", names, abi), case.remedy)


def _foreign_symbols(case: Case, kind: Kind, needs: str, first: Missing, link: Link) -> Finding:
    family = symbol_families.of_symbol(first.name)
    lines = [f"{needs} that nothing exports, such as", f"  {symbols.brief(first.name)}"]
    if namespace := mangling.abseil_namespace(first.name):
        lines.append(f"it is from abseil {namespace}")
    if case.quick:
        return Finding.error(kind, inert.lines(*lines), case.remedy)

    def has_it(path: str) -> bool:
        return _provides(case, path, first.name, first.detail)

    for mapped in link.closure[1:]:
        for better in filter(has_it, libraries.other_copies(case, mapped)):
            lines.append(f"the {mapped.name} that wins is {libraries.which_copy(mapped)}")
            lines.append(f"{better} has it, but loses")
            return Finding.error(kind, inert.lines(*lines), libraries.replace_copy(case, mapped, better))
    environment = case.target.environment
    siblings = (binary.path for binary in case.package.binaries if has_it(binary.location(environment)))
    if provider := expected_in(first, link):
        lines.append(f"it is expected in {libraries.which_copy(provider)}")
        if not case.owns(provider) and (owner := _owner_of(provider, case)):
            lines.append(f"that is {owner.name} {owner.version}")
            return Finding.error(kind, inert.lines(*lines), case.remedy)._replace(supplier=owner.name)
    elif sibling := next(siblings, None):
        lines[0] = f"{needs} from {sibling}: {_UNLINKED}, such as"
    elif near := symbols.nearest(first.name, (mapped.library for mapped in link.closure)):
        holder = next(mapped for mapped in link.closure if mapped.library.provides(near.symbol))
        lines += [f"{case.name(holder)} has it with {near.words}:", f"  {symbols.brief(near.symbol)}"]
        kind = Kind.CXX11_ABI if near.difference is symbols.Difference.STRING_ABI else kind
    elif family:
        lines.append(f"it belongs to {family.title}")
    return Finding.error(kind, inert.lines(*lines), case.remedy)


def _owner_of(library: Mapped, case: Case) -> Distribution | None:
    path, installed = os.path.normpath(library.path), case.world.environment.distributions.values()
    return next(
        (
            distribution
            for distribution in installed
            if f"{os.path.relpath(path, distribution.site)}," in distribution.read("RECORD")
        ),
        None,
    )


def expected_in(missing: Missing, link: Link) -> Mapped | None:
    """The library that should have had a symbol, as its version or its name shows."""
    family = symbol_families.of_symbol(missing.name)
    sources = (
        name for name, version in missing.needed_by.library.needed_versions if version == missing.detail
    )
    stem = next(sources, family.library if family else None)
    if missing.needed_by.library.machine == WINDOWS:
        stem = missing.detail
    names = ((mapped, name) for mapped in link.closure[1:] for name in (mapped.name, mapped.library.soname))
    return next((mapped for mapped, name in names if stem and name and name.startswith(stem)), None)


def _with_example(case: Case, text: str, names: Sequence[str], abi: ABI) -> str:
    """`text` with the clearest of `names`, and the export that is nearest to it."""
    ranked = sorted(names, key=len)[:_MOST_SEARCHES]
    found = {} if case.quick else {name: symbols.nearest(name, _libraries_of(case, abi)) for name in ranked}
    example = next(
        (
            name
            for name, near in found.items()
            if near and near.difference is not symbols.Difference.SIGNATURE
        ),
        None,
    )
    example = example or next((name for name, near in found.items() if near), ranked[0])
    lines = [text, f"  {symbols.brief(example)}"]
    if near := found.get(example):
        lines += [f"{abi.title} has it with {near.words}:", f"  {symbols.brief(near.symbol)}"]
    return inert.lines(*lines)


def _provides(case: Case, path: str, symbol: str, version: str | None) -> bool:
    try:
        library = case.process.files.open(path)
        return library is not None and library.provides(symbol, version)
    except ElfError:
        return False


def _libraries_of(case: Case, abi: ABI) -> list[Library]:
    return [library for path, library in case.framework_libraries.items() if path in abi.libraries]


def _exporter(case: Case, symbol: str, version: str | None = None) -> str | None:
    """The name of the framework's library that exports `symbol`."""
    found = (path for path, library in case.framework_libraries.items() if library.provides(symbol, version))
    return next(map(os.path.basename, found), None)


def _abseil_user(case: Case) -> ABI | None:
    abis = (abi for name in case.imported for abi in case.target.abis(name))
    return next((abi for abi in abis if case.target.extras(abi).get("abseil")), None)
