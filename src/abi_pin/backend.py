"""The PEP 517 backend of a project whose components are lists of sources.

It builds for the framework that it sees in the environment being installed into, and fails the install
when it cannot. Where it sees none, the loader builds at the first import. It downloads nothing, and
its wheels never pin a framework. The setting `python` names the environment, for installers that hide
it, and `components` limits what is built. An sdist carries a copy of it: see `building/sdists.py`.

https://peps.python.org/pep-0517/ and https://peps.python.org/pep-0660/
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from abi_pin.building import carried_loader, sdists, wheels
from abi_pin.building.variant_builder import VariantBuilder
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.platform import this_platform
from abi_pin.core.target import Target
from abi_pin.core.variants.chooser import abis_for
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Component, Project
from abi_pin.core.variants.table import read_project
from abi_pin.formats.requirements import applicable
from abi_pin.formats.wheel_writer import PURE, Wheel, unpack

__all__ = ["build_editable", "build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

_Settings = Mapping[str, "str | list[str]"] | None


def build_wheel(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    with _current_project() as project:
        variants = _variants(project, config_settings or {})
        return wheels.project_wheel(project, variants, this_platform().tag).write(wheel_directory).name


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: _Settings = None) -> str:
    with _current_project() as project:
        wheel = wheels.project_wheel(project, [])
        unpack(wheel.info, os.path.join(metadata_directory, folder := f"{wheel.stem}.dist-info"))
        return folder


def build_sdist(sdist_directory: str, config_settings: _Settings = None) -> str:
    with _current_project() as project:
        if not project.ships_sources:
            raise InputError(f"{project.name} has ship-sources = false, so it has no sdist: build a wheel")
        return sdists.project_sdist(project, project.version).write(sdist_directory).name


def build_editable(
    wheel_directory: str, config_settings: _Settings = None, metadata_directory: str | None = None
) -> str:
    """Nothing is compiled: the loader builds from the checkout, and again after each change."""
    with _current_project(is_editable=True) as project:
        files = {
            f"_{project.package}_editable.pth": os.fsencode(os.path.dirname(project.package_dir)) + b"\n"
        }
        files |= carried_loader.files(project)
        info = wheels.info_files(project, project.version)
        return Wheel(project.name, project.version, PURE, files, info).write(wheel_directory).name


@contextmanager
def _current_project(*, is_editable: bool = False) -> Iterator[Project]:
    """An installer shows whatever the hook prints, and a traceback would bury the cause."""
    try:
        project = read_project(".", to_ship=not is_editable)
        if project.whole:
            raise InputError(f"{project.name} is built by its own backend: name that in [build-system]")
        yield project
    except AbiPinError as error:
        raise SystemExit(f"abi-pin: error: {error}" + (f". Fix: {error.fix}" if error.fix else "")) from None


def _wanted(project: Project, settings: Mapping[str, str | list[str]]) -> list[Component]:
    named = list(filter(None, _setting(settings, "components").split(",")))
    if named == ["none"]:
        return []
    wanted = project.wanted(named)
    if named:  # The setting limits what is built, to these and what needs no framework.
        wanted = [component for component in wanted if component.name in named or component.framework is None]
    return wanted


def _variants(project: Project, settings: Mapping[str, str | list[str]]) -> list[Variant]:
    # pip isolates the backend through this variable, which would hide the target from a smoke test too.
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(
        folder for folder in inherited if "/pip-build-env-" not in folder
    )
    environment = Environment.locate(_setting(settings, "python") or sys.executable)
    target, wanted = Target(environment), _wanted(project, settings)
    builder = VariantBuilder(
        project, operations=_has_dependencies(project, wanted, environment), progress=_say
    )
    for component in wanted:
        if abis := abis_for(component.framework, target):
            builder.make(component, abis[0], target)
        else:
            _say(
                f"{environment.prefix} has no {component.framework}, or the installer hides the environment "
                f"that has it. {project.name} will choose or build its {component.name} component at import."
            )
    return builder.variants


def _has_dependencies(project: Project, wanted: list[Component], environment: Environment) -> bool:
    """An installer builds before it installs anything, so a smoke test may lack what it imports."""
    metadata, target = wheels.declared_metadata(project), Target(environment)
    stated = list(metadata.dependencies)
    for component in wanted:
        if abis_for(component.framework, target):
            stated += metadata.optional_dependencies.get(component.extra or "", ())
    names = {
        normalize(requirement.name) for requirement in applicable(map(str, stated), environment.platform)
    }
    return names <= environment.distributions.keys()


def _setting(settings: Mapping[str, str | list[str]], name: str) -> str:
    value = settings.get(name, "")
    return value if isinstance(value, str) else ",".join(value)


def _say(line: str) -> None:
    sys.stderr.write(f"abi-pin: {line}\n")
