"""What the loader does when no variant fits: build one, or say why not and what to type."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

from .. import frameworks
from ..commands import Commands
from ..compile import NoCompilerError, build_variant
from ..environment import Environment, normalize
from ..errors import AbiPinError
from ..frameworks import ABI
from ..inert import lines, one_line
from ..problems import Finding, Kind
from ..target import Target
from ..variants import fitness, store
from ..variants.chooser import Choice, Chooser, forced_label, none_fits, preference, read_folders
from ..variants.manifest import Variant
from ..variants.project import Component, Project
from .failure import LoadError, with_abi_pin


class _OtherWheel(NamedTuple):
    advice: str
    command: str
    is_certain: bool


def build_or_fail(
    project: Project,
    component: Component,
    target: Target,
    abi: ABI | None,
    linked: Sequence[Variant],
    choice: Choice,
) -> Variant:
    failure = f"{project.name} cannot load its {component.name} component"
    _require_driver(failure, choice.no_driver)
    requirement = f"{project.name}[{component.extra}]" if component.extra else project.name
    resolve = with_abi_pin(f"resolve {shlex.quote(requirement)} --install")
    shipped = _shipped(project, component, target)
    fix = resolve
    if forced := forced_label(component):
        obstacle, fix = f"ABI_PIN_VARIANT allows only {forced}", "unset ABI_PIN_VARIANT"
    elif not project.can_be_built:
        obstacle, fix, resolve = "it ships no sources to build one from", "", ""
    elif component.builder:
        obstacle = "its build system may need the network, so an import does not run it"
    elif os.environ.get("ABI_PIN_NO_BUILD", "").lower() not in ("", "0", "false", "no"):
        obstacle, fix = "ABI_PIN_NO_BUILD forbids building one", resolve or "unset ABI_PIN_NO_BUILD"
    else:

        def announce(line: str) -> None:
            _say(f"{none_fits(abi)}, so {line}")

        try:
            variant = build_variant(project, component, abi, target, linked, progress=_say, announce=announce)
            _require_driver(failure, Chooser(target, abi).after(linked).among([variant]).no_driver)
            return variant
        except NoCompilerError as error:
            obstacle, fix = f"none can be built: {error}", " && ".join(filter(None, (error.fix, resolve)))
            obstacle += ". Install g++ first" * (not error.fix)
        except AbiPinError as error:
            obstacle, fix = str(error), error.fix or fix
        except OSError as error:
            obstacle = f"none can be built: {error}"
    said = [f"{failure}: {none_fits(abi)}, and {obstacle}."]
    if shipped:
        said.append(f"  It has variants for {_served(shipped)}.")
    said += [f"  {reason.subject}: {reason.detail}" for reason in choice.rejected]
    if abi and not forced and (newer := _other_wheel(project, component, abi, target)):
        said.append(f"  {newer.advice}")
        if newer.is_certain or not fix:
            fix = newer.command
        elif fix != resolve:  # That looks for a newer wheel by itself.
            fix = f"{newer.command} || {fix}"
    if not resolve and (command := _other_framework(shipped, abi, target)):
        said.append(f"  To use one of those variants, you could change the framework: {command}")
    raise LoadError(lines(*said), choice.kind, fix) from None


def absent_framework(project: Project, component: Component) -> LoadError:
    framework = frameworks.get(component.framework or "")
    target = Target(Environment.current())
    shipped = _shipped(project, component, target)
    needs, requirement = framework.name, framework.distributions[0]
    if shipped:
        needs += f" (it has variants for {_served(shipped)})"
        if (
            component.builder or not project.can_be_built
        ):  # The newest release may have none, and an import cannot build one.
            requirement = framework.requirement(shipped[0].series)
    detail = f"{project.name} needs {needs}, which is not installed"
    return LoadError(detail, Kind.NOT_BUILT, Commands(target.environment).install(requirement))


def _shipped(project: Project, component: Component, target: Target) -> list[Variant]:
    """The installed variants that only another build of the framework would make usable, the best first."""
    path = [os.path.dirname(project.package_dir), *target.environment.path]
    variants, _ = read_folders(store.installed(project.package, component.name, path), component.name)
    usable = (variant for variant in variants if fitness.lacks_only_framework(variant, component, target))
    return sorted(usable, key=preference)


def _served(variants: Sequence[Variant]) -> str:
    names = []
    for variant in variants:
        name = f"{variant.framework} {variant.series}" if variant.series[:1].isdigit() else variant.series
        names.append(f"{name} and later" if variant.stable else name)
    return ", ".join(dict.fromkeys(names))


def _other_wheel(project: Project, component: Component, abi: ABI, target: Target) -> _OtherWheel | None:
    """Return how to get a wheel that has the variant. None unless this one came from an index."""
    installed = target.environment.distributions.get(normalize(project.name))
    # A package from a file or a folder may have a stranger's namesake on the index.
    if not project.is_installed or not installed or installed.origin or installed.installer in ("", "conda"):
        return None
    commands = Commands(target.environment)
    for variant in store.omitted(project.package, installed.name, installed.site):
        fits = variant.component == component.name and not fitness.misfit(variant, abi, target)
        if fits and target.environment.may_change(installed.site):
            command = commands.pip(
                "install", "--force-reinstall", "--no-deps", f"{installed.name}=={installed.version}"
            )
            advice = f"Its full wheel has {variant.label}: reinstall it from the index that it came from."
            return _OtherWheel(advice, command, is_certain=True)
    # The bounds make the command fail where there is no post release, and keep out a namesake's versions.
    if not (parts := re.fullmatch(r"([\d.!abrc]+)(?:\.post(\d+))?", installed.version)):
        return None
    release, post = parts[1], int(parts[2] or 0) + 1
    later = f"{project.name}>={release}.post{post},<={release}.post{post + 98}"
    advice = f"A post release may have one: upgrade {project.name} from the index that it came from."
    return _OtherWheel(advice, commands.upgrade(later), is_certain=False)


def _other_framework(shipped: Sequence[Variant], abi: ABI | None, target: Target) -> str:
    """Without abi-pin and without a build, a release that has a variant is all that is left."""
    if abi is None or not shipped or any(variant.series == abi.series for variant in shipped):
        return ""
    framework, series = frameworks.get(abi.name), shipped[0].series
    if framework.is_imported:
        return Commands(target.environment).switch(abi, f"=={series}.*")
    return Commands(target.environment).install(framework.requirement(series))


def _require_driver(failure: str, doubt: Finding | None) -> None:
    """Another build would lack it too."""
    if doubt:
        raise LoadError(f"{failure}: {doubt.detail}", doubt.kind, "")


def _say(line: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"abi-pin: {one_line(line)}\n")
