"""A folder or a file that hides an installed package."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from abi_pin.core.environment import Environment
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.link.names import is_library_name
from abi_pin.core.problems import Finding, Kind, Step, Verb
from abi_pin.examine import remedies
from abi_pin.formats.wheel import STRAYS


def shadows(environment: Environment, folder: str) -> Iterator[Finding]:
    """What `python -c`, `python -m` or a script in `folder` would import in place of an installed package."""
    ahead = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]
    sites = [site for site in environment.path if site not in ahead]
    has_safe_path = numbers(environment.platform.python) >= (3, 11)
    searched = [] if has_safe_path and os.environ.get("PYTHONSAFEPATH") else [folder]
    for place in dict.fromkeys((*searched, *ahead)):
        for name, local, hidden in _hiding(place, sites):
            lacks_binaries = _has_binaries(hidden) and not _has_binaries(local)
            if place in searched and place not in ahead:
                where, remedy = "the current folder", remedies.setting("PYTHONSAFEPATH", "1")
                if local.endswith(".py") or not has_safe_path:
                    remedy = (Step(Verb.MOVE, local, os.path.join(place, f"my_{os.path.basename(local)}")),)
            elif lacks_binaries:
                rest = ":".join(earlier for earlier in ahead if earlier != place)
                where, remedy = "PYTHONPATH", remedies.setting("PYTHONPATH", rest)
            else:
                continue  # Putting another complete copy first is what PYTHONPATH is for.
            detail = f"{local}, in {where}, hides the installed {hidden}"
            if lacks_binaries:
                detail += ", and has none of its compiled libraries"
            package = _distribution_of(hidden, environment) or name
            yield Finding.error(Kind.SHADOWED, detail, remedy).about(package, modules=[name])


def _hiding(place: str, sites: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each name that can be imported both from `place` and from a site, and its path in each."""
    for entry in list_folder(place):
        name = entry.removesuffix(".py")
        if not name.isidentifier() or name in STRAYS:
            continue
        if local := _importable(place, name):
            hidden = next(filter(None, (_importable(site, name) for site in sites)), None)
            if hidden and os.path.realpath(local) != os.path.realpath(hidden):
                yield name, local, hidden


def _importable(folder: str, name: str) -> str | None:
    """A folder without `__init__.py` is a namespace package, which loses to any other."""
    path = os.path.join(folder, name)
    if os.path.isfile(os.path.join(path, "__init__.py")):
        return path
    return f"{path}.py" if os.path.isfile(f"{path}.py") else None


def _has_binaries(package: str) -> bool:
    return any(is_library_name(name) for _, _, names in os.walk(package) for name in names)


def _distribution_of(path: str, environment: Environment) -> str | None:
    site, name = os.path.split(path)
    start = name if name.endswith(".py") else f"{name}/__init__.py"
    distributions = (
        distribution for distribution in environment.distributions.values() if distribution.site == site
    )
    return next(
        (
            distribution.name
            for distribution in distributions
            if f"\n{start}," in f"\n{distribution.read('RECORD')}"
        ),
        None,
    )
