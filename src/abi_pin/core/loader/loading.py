"""Choosing a component's variant for this process, and opening it."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from importlib import import_module

from .. import frameworks
from ..environment import Environment
from ..errors import AbiPinError
from ..frameworks import ABI, Framework
from ..problems import Kind
from ..target import Target
from ..variants.chooser import Chooser, none_fits
from ..variants.manifest import FILE_NAME, Variant
from ..variants.project import SHIPPED, Component, Project
from . import opened, receipts
from .failure import LoadError, broken_framework, with_abi_pin
from .live import live_process
from .selection import Selection

_projects: dict[str, Project] = {}


def load(package: str, component: str, opener: opened.Opener | None) -> None:
    """Choose or build each variant that `component` needs, check it, and open it."""
    try:
        project, chain = _project(package), []
        for part in project.with_links([component]):
            # Outside the lock: another thread may be importing the framework, and then want the lock.
            target, abi = _import_framework(project, part)
            with opened.lock:
                if (package, part.name) not in opened.loaded:
                    variant = _pick_or_build(project, part, target, abi)
                    usual = str if part.builder else ctypes.CDLL  # Python opens extension modules itself.
                    own = opener if opener and part.name == component else usual
                    opened.open_variant(
                        package, part.name, variant.label, variant.folder, variant.library, own
                    )
            chain.append((part, abi))
    except (AbiPinError, OSError) as error:
        fix = getattr(error, "fix", None)
        raise LoadError(f"{package} cannot load its {component} component: {error}", fix=fix) from None
    with suppress(AbiPinError):
        _keep_receipt(project, chain)


def _keep_receipt(project: Project, chain: list[tuple[Component, ABI | None]]) -> None:
    """Only where importing the framework and opening the library are all that there is to repeat."""
    # A checkout lacks this file, and so gets no receipt: its sources may be edited.
    steps, files = [], [os.path.join(opened.imported_folder(project.package) or project.package_dir, SHIPPED)]
    for component, abi in chain:
        module = None
        if abi:
            framework = frameworks.get(abi.name)
            if type(framework).activate is not Framework.activate:
                return
            module = framework.module
            files += abi.libraries
        variant = _opened_variant(project, component)
        location = opened.imported_folder(module) if module else None
        steps.append((component.name, variant.label, variant.folder, variant.library, module, location))
        files += [os.path.join(variant.folder, name) for name in (FILE_NAME, *variant.files)]
    receipts.keep(project.package, chain[-1][0].name, steps, files, is_whole=bool(project.whole))


def _opened_variant(project: Project, component: Component) -> Variant:
    return Variant.read(opened.folders[project.package, component.name])


def select(package: str, component: str) -> Selection:
    try:
        project, target = _project(package), Target(Environment.current())
        wanted = project.component(component)
        abi = _installed_abi(project, wanted, target)
        reached, choice = Chooser(target, abi).along_links(project, wanted)
    except LoadError as error:
        return Selection(None, (), error.detail)
    except (AbiPinError, OSError) as error:
        return Selection(None, (), str(error))
    if doubt := choice.no_driver:
        return Selection.of(None, (doubt, *choice.rejected), doubt.detail)
    if choice.chosen:
        return Selection.of(choice.chosen, choice.rejected, None)
    problem = none_fits(abi if reached.framework else None)
    if reached is not wanted:
        problem = f"it links {reached.name}, of which {problem}"
    return Selection.of(None, choice.rejected, problem)


def _project(package: str) -> Project:
    if package not in _projects:
        if sys.platform != "linux":
            raise LoadError(f"{package} runs on Linux only", Kind.SYSTEM_RUNTIME, "wsl --install")
        folder = opened.imported_folder(package) or Environment.current().find_package(package)
        if folder is None:
            raise LoadError(f"{package} is not installed", Kind.NOT_BUILT)
        project = Project.of_package(folder) or _in_source_folder(package, folder)
        if project is None:
            raise LoadError(
                f"{package} is imported from {folder}, which abi-pin did not build", Kind.SHADOWED
            )
        _projects[package] = project
    return _projects[package]


def _in_source_folder(package: str, folder: str) -> Project | None:
    from .source_folder import project_around

    return project_around(package, folder)


def _import_framework(project: Project, component: Component) -> tuple[Target, ABI | None]:
    target = Target(Environment.current())
    if component.framework is None:
        return target, None
    framework = frameworks.get(component.framework)
    try:
        if framework.module:
            import_module(framework.module)
            # The copy that was imported counts, whatever has happened to the path since.
            if folder := opened.imported_folder(framework.module):
                target.environment.path.insert(0, os.path.dirname(folder))
        if abi := _installed_abi(project, component, target):
            framework.activate(abi)
    except LoadError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == framework.module:
            raise _absent(project, component) from None
        raise broken_framework(project.name, framework.name, error) from None
    return target, abi


def _installed_abi(project: Project, component: Component, target: Target) -> ABI | None:
    if component.framework is None:
        return None
    framework = frameworks.get(component.framework)
    if not (abis := target.abis(framework.name)):
        raise _absent(project, component)
    try:
        return framework.choose(abis)
    except AbiPinError as error:
        raise LoadError(str(error), framework.mismatch_kind, error.fix or with_abi_pin("probe")) from None


def _absent(project: Project, component: Component) -> LoadError:
    from .fallback import absent_framework

    return absent_framework(project, component)


def _pick_or_build(project: Project, component: Component, target: Target, abi: ABI | None) -> Variant:
    process = live_process()
    if abi:  # Opened by path, these answer to their sonames, which their file names need not show.
        process.offer({os.path.basename(path): path for path in abi.libraries})
    chooser = Chooser(target, abi, process)
    choice = chooser.on_disk(project, component)
    if choice.chosen and not choice.no_driver:
        return choice.chosen
    from .fallback import build_or_fail

    linked = [_opened_variant(project, linked) for linked in project.with_links(component.links)]
    return build_or_fail(project, component, target, abi, linked, choice)
