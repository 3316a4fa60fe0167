"""The steps that would cure what is found. None changes a framework's version or origin."""

from __future__ import annotations

import os
from collections.abc import Iterable
from urllib.parse import unquote

from abi_pin.core import frameworks
from abi_pin.core.environment import Distribution, Environment, name_in, normalize
from abi_pin.core.problems import Remedy, Step, Verb


def install(*requirements: str, by_conda: bool = False) -> Remedy:
    """For what metadata alone decides, such as a framework's own requirements."""
    return _steps(Verb.INSTALL, requirements, by_conda)


def replace(*requirements: str, by_conda: bool = False) -> Remedy:
    """For what only the binaries can decide."""
    return _steps(Verb.REPLACE, requirements, by_conda)


def update(*names: str) -> Remedy:
    return _steps(Verb.UPDATE, names, by_conda=True)


def delete(package: str, paths: Iterable[str]) -> Remedy:
    return tuple(Step(Verb.DELETE, package, path) for path in paths)


def setting(variable: str, value: str) -> Remedy:
    return (Step(Verb.SET, variable, value),)


def remove(name: str, environment: Environment, *, by_conda: bool = False) -> Remedy:
    return _steps(Verb.REMOVE, [name], by_conda) if by_conda or _may_change(name, environment) else ()


def reinstall(
    name: str, environment: Environment, version: str | None = None, *, by_conda: bool = False
) -> Remedy:
    """That very build, by default of the installed version. Nothing where no place can supply it."""
    if by_conda:
        return (
            Step(Verb.REINSTALL, name, "=".join((name, *environment.conda_packages.get(name, ()))), True),
        )
    if not _may_change(name, environment):
        return ()
    installed = environment.distributions.get(name)
    version = version or (installed.version if installed else None)
    wanted = f"{name}=={version}" if version else name
    if installed is None or installed.version != version or not installed.origin:
        return (Step(Verb.REINSTALL, name, wanted),)
    source = _source_of(installed)
    if installed.origin.endswith(".whl"):
        return (Step(Verb.REINSTALL, name, source or wanted, is_foreign=source is None),)
    return rebuild(installed) if source and not frameworks.of_distribution(name) else ()


def rebuild(installed: Distribution, *, by_conda: bool = False) -> Remedy:
    """For a package that came from a file, a folder or a repository: its source again, if that is there."""
    if not installed.origin.endswith(".whl") and (source := _source_of(installed)):
        return (Step(Verb.REPLACE, installed.name, source),)
    return (Step(Verb.REPLACE, installed.name, installed.name, by_conda, is_foreign=True),)


def in_turn(*remedies: Remedy) -> Remedy:
    """One after the other. If one cannot be had, nor can the whole."""
    return tuple(step for remedy in remedies for step in remedy) if all(remedies) else ()


def _steps(verb: Verb, wanted: Iterable[str], by_conda: bool) -> Remedy:
    return tuple(
        Step(verb, name_in(text) if by_conda else normalize(name_in(text)), text, by_conda) for text in wanted
    )


def _may_change(name: str, environment: Environment) -> bool:
    """One that belongs to the Python that a virtual environment was made from is left alone."""
    installed = environment.distributions.get(name)
    return installed is None or environment.may_change(installed.site)


def _source_of(distribution: Distribution) -> str | None:
    """Return the repository, folder or file that it was installed from, if that is still to be had."""
    stated, url = distribution.direct_url, distribution.origin
    if isinstance(vcs := stated.get("vcs_info"), dict):
        commit = f"@{vcs['commit_id']}" if vcs.get("commit_id") else ""
        folder = f"#subdirectory={stated['subdirectory']}" if stated.get("subdirectory") else ""
        return f"git+{url}{commit}{folder}" if vcs.get("vcs") == "git" else None
    if url.startswith("file:///"):
        path = unquote(url.removeprefix("file://"))
        return path if os.path.exists(path) else None
    return url if url.startswith(("https://", "http://")) else None
