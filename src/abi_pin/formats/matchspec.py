"""Reading a conda requirement, without rattler: that is optional, and slow to import.

https://conda.org/learn/ceps/cep-0029
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks.abi import numbers

Present = Mapping[str, tuple[str, str]]
"""The version and the build of each package, by name."""

_LONGEST_CONDITION = 1000
_PLAIN_FORM = r"([a-z0-9_][a-z0-9_.-]*) *([\w.*<>=!~,|+]+)?( [\w.*+]+)?"


class MatchSpec(NamedTuple):
    text: str
    name: str
    version: str
    """In conda's words, such as `>=2.5,<2.6|2.7.*`. Empty for any."""
    build: str
    """A glob."""
    when: str = ""
    """The condition under which it is required at all, such as `python>=3.12 and __linux`."""

    @classmethod
    def parse(cls, text: str) -> MatchSpec:
        """Other people's packages hold anything, so a part that cannot be read admits everything."""
        positional, _, bracketed = text.partition("[")
        positional = positional.rpartition("::")[2].strip()
        name = re.split(r"[^\w.-]", positional)[0]
        version, build = _version_and_build(positional.removeprefix(name))
        keywords = _keywords(bracketed)
        version = _without_gaps(keywords.get("version", version))
        return cls(text, name, version, keywords.get("build", build) or "*", keywords.get("when", ""))

    @property
    def specifiers(self) -> tuple[SpecifierSet, ...]:
        """Any one of these will do."""
        try:
            return tuple(map(_specifier_set, self.version.split("|")))
        except InvalidSpecifier:
            return (SpecifierSet(),)

    def matches(self, version: str, build: str | None = None) -> bool:
        """With no `build`, whether some build of this version would do."""
        if build is not None and not fnmatch.fnmatchcase(build, self.build):
            return False
        return any(
            specifier.contains(nearest_version(version), prereleases=True) for specifier in self.specifiers
        )


def in_force(requires: Iterable[str], environment: Environment, virtual: Present | None = None) -> list[str]:
    """Those whose `when=` holds there. Without `virtual`, nothing is known of a GPU."""
    platform = environment.platform
    present = {"python": (environment.platform.python, ""), "__unix": ("0", "0"), "__linux": ("0", "0")}
    if platform.glibc:
        present["__glibc"] = (platform.glibc, "0")
    present |= {**environment.conda_packages, **(virtual or {})}
    return [text for text in requires if _holds(MatchSpec.parse(text).when, present)]


def _holds(condition: str, present: Present) -> bool:
    """MatchSpecs, joined by `and` and `or`, with parentheses."""
    if not condition or len(condition) > _LONGEST_CONDITION:
        return True
    if inner := re.search(r"\(([^()]*)\)", condition):
        outcome = "__unix" if _holds(inner[1], present) else "__never"
        return _holds(f"{condition[: inner.start()]} {outcome} {condition[inner.end() :]}", present)
    for alternative in re.split(r"\sor\s", condition):
        specs = map(MatchSpec.parse, re.split(r"\sand\s", alternative))
        if all(spec.name in present and spec.matches(*present[spec.name]) for spec in specs):
            return True
    return False


def plain_form(text: str) -> str:
    """`text` as `name version build`, which both builders read, and which holds no template."""
    match = re.fullmatch(_PLAIN_FORM, text, re.ASCII)
    if match is None:
        raise InputError(f"{text!r} is not a conda requirement of the form 'name [version [build]]'")
    name, version, build = match.groups("")
    if re.fullmatch(r"=?\d[\d.]*(?<!\.)", version):
        version = version.lstrip("=") + ".*"
    return f"{name} {version}{build}".strip()


@lru_cache(maxsize=1024)
def nearest_version(text: str) -> Version:
    """Where Python's rules do not allow a version, such as `1.1.1w`, its leading numbers stand for it."""
    try:
        return Version(text)
    except InvalidVersion:
        return Version(".".join(map(str, numbers(text))) or "0")


def _version_and_build(text: str) -> tuple[str, str]:
    """A space lies between them, or an `=` that is no part of an operator."""
    version, build, *_ = [*re.split(r" |(?<=[\w*])=", _without_gaps(text)), ""]
    return version, build


def _without_gaps(text: str) -> str:
    """`>= 2.5, <2.6` is one word."""
    return re.sub(r"(?<=[<>=!~,|]) | (?=[,|])", "", " ".join(text.split()))


def _keywords(bracketed: str) -> dict[str, str]:
    pairs = re.findall(r"""\b(\w+)=("[^"]*"|'[^']*'|[^,\]]*)""", bracketed)
    return {key: value.strip("'\"") for key, value in pairs}


def _specifier_set(text: str) -> SpecifierSet:
    return SpecifierSet(",".join(map(_specifier, text.split(","))))


def _specifier(clause: str) -> str:
    """One of conda's clauses in Python's words. Empty if it admits everything."""
    pattern = clause.lstrip("<>=!~")
    operator = clause.removesuffix(pattern)
    version = pattern.rstrip("*").rstrip(".")
    if operator not in ("", "=", "==", "!="):
        return operator + version
    if not version:
        return ""
    if "*" in pattern or operator == "=":
        version += ".*"
    if operator == "!=":
        return f"!={version}"
    return f"=={version}"
