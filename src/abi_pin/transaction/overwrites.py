"""The files of other packages that a wheel would replace. Neither pip nor uv looks."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from enum import Enum
from typing import NamedTuple

from abi_pin.core.environment import Distribution, Environment
from abi_pin.core.files import read_text
from abi_pin.core.inert import lines, quoted
from abi_pin.core.problems import Finding, Kind
from abi_pin.formats.conda_package import installed_files
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.formats.wheel import STRAYS
from abi_pin.transaction.footprint import Content, Footprint, Scheme, as_installed, owned_by

_CODE = (".py", ".pyi", ".pth", ".so")
_SHOWN = 20


class _Harm(Enum):
    NONE = "shares {} with {}, the same or of no use to it"
    COMMAND = "replaces {} of {}"
    EARLIER = "shares {} with {}, as its installed release does"
    LOSS = "would overwrite {} of {}"


class _Owner(NamedTuple):
    title: str
    has_lost_it: bool = False
    """The release that is leaving had overwritten the file already."""


def overwrites(
    wheels: Sequence[Footprint], environment: Environment, removed: Collection[str] = ()
) -> list[Finding]:
    """A reason for each pair of packages that would share files. Its subject is the one that is new."""
    site = Scheme.of(environment).site
    present = {path for wheel in wheels for path in (*wheel.files, *wheel.commands) if os.path.isfile(path)}
    owners = _owners(present, environment, {*removed, *(wheel.name for wheel in wheels)})
    for wheel in wheels:
        # A reinstall brings back what the package had, and the clash is there already.
        if (installed := environment.distributions.get(wheel.name)) and installed.version == wheel.version:
            for path in owners.keys() & set(owned_by(installed)):
                owners[path] = owners[path]._replace(has_lost_it=True)
    arriving: dict[str, Footprint] = {}
    reasons = []
    for wheel in wheels:
        shared: dict[tuple[str, _Harm], list[str]] = {}
        paths = dict.fromkeys((*wheel.files, *wheel.commands), wheel)
        for path in paths:
            earlier = arriving.get(path)
            if owner := _Owner(earlier.title) if earlier else owners.get(path):
                name = os.path.relpath(path, site)
                shared.setdefault((owner.title, _harm(path, name, wheel, owner, earlier)), []).append(name)
        arriving |= paths
        for (title, harm), names in shared.items():
            if harm is not _Harm.NONE or not is_nvidias(
                wheel.name
            ):  # All of those have `nvidia/__init__.py`.
                reasons.append(_reason(wheel, title, names, harm))
    return reasons


def co_owned(leaving: Sequence[Distribution], environment: Environment) -> set[str]:
    """The paths that go with these, though a package that stays has them too."""
    going = {path for distribution in leaving for path in owned_by(distribution)}
    names = {distribution.name for distribution in leaving}
    staying = [
        distribution
        for distribution in environment.distributions.values()
        if going and distribution.name not in names
    ]
    return {path for distribution in staying for path in going.intersection(owned_by(distribution))}


def _harm(path: str, name: str, wheel: Footprint, owner: _Owner, earlier: Footprint | None) -> _Harm:
    if path in wheel.commands:
        return _Harm.COMMAND
    content = wheel.files[path]
    if earlier:
        is_same = earlier.files.get(path) == content
    else:
        is_same = os.path.getsize(path) == content.size and Content.of(path) == content
    if is_same or is_stray(name) or _only_marks_namespace(path, wheel):
        return _Harm.NONE
    return _Harm.EARLIER if owner.has_lost_it else _Harm.LOSS


def _reason(wheel: Footprint, owner: str, names: list[str], harm: _Harm) -> Finding:
    names = sorted(names, key=lambda name: (".so" not in name, name))
    noun = "command" if harm is _Harm.COMMAND else "file"
    amount = f"1 {noun}" if len(names) == 1 else f"{len(names)} {noun}s"
    shown = names[: _SHOWN if harm is _Harm.LOSS else 1]
    detail = lines(
        f"{wheel.title} {harm.value.format(amount, owner)}, such as", *(f"  {quoted(name)}" for name in shown)
    )
    return (Finding.error if harm is _Harm.LOSS else Finding.warning)(Kind.DEPENDENCY_SKEW, detail).about(
        wheel.name
    )


def _owners(paths: Collection[str], environment: Environment, leaving: Collection[str]) -> dict[str, _Owner]:
    """A package that stays and that owns it, for each of `paths` that has one."""
    if not paths:
        return {}
    installed = environment.distributions
    going = {path for name in leaving if name in installed for path in owned_by(installed[name])}
    found: dict[str, _Owner] = {}
    for name, distribution in installed.items():
        if name not in leaving and (owned := {path for path in owned_by(distribution) if path in paths}):
            lost = (owned & going) - as_installed(distribution, owned & going)
            found |= {path: _Owner(f"{name} {distribution.version}", path in lost) for path in owned}
    if unclaimed := set(paths) - found.keys() - going:
        for name, (version, _) in environment.conda_packages.items():
            owned = unclaimed.intersection(installed_files(environment, name))
            found |= dict.fromkeys(owned, _Owner(f"conda's {name} {version}"))
    return found


def is_stray(name: str) -> bool:
    """`name` starts from site-packages. A README or a licence there is nobody's code."""
    top, _, rest = name.partition(os.sep)
    if top.removesuffix(".py") in STRAYS or top == "__init__.py" or "__pycache__" in name:
        return True
    return not rest and not name.endswith(_CODE) and ".so." not in name


def _only_marks_namespace(path: str, wheel: Footprint) -> bool:
    """Each part of an old-style namespace package has an `__init__.py`, and they differ in their comments."""
    if os.path.basename(path) != "__init__.py" or wheel.files[path].size > 2000:
        return False
    folder = os.path.dirname(path)
    if os.path.isdir(folder) and any(
        name.endswith(_CODE) and name != "__init__.py" for name in os.listdir(folder)
    ):
        return False
    has_modules = any(os.path.dirname(other) == folder and other != path for other in wheel.files)
    has_parts = any(os.path.dirname(other).startswith(folder + os.sep) for other in wheel.files)
    present = read_text(path)
    code = [line for line in present.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    is_marker = not code or "extend_path" in present or "declare_namespace" in present
    return is_marker and has_parts and not has_modules
