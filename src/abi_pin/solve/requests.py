"""What the user asked for: requirements, files, project folders and git URLs."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.core import tools
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, ExternalError, InputError
from abi_pin.core.files import read_text
from abi_pin.core.log import without_credentials
from abi_pin.core.problems import Step
from abi_pin.core.processes import Progress
from abi_pin.core.variants.project import Project
from abi_pin.formats.built_package import installed_project
from abi_pin.formats.declarations import project_table
from abi_pin.formats.requirements import applies, is_source_archive, required_name
from abi_pin.formats.requirements_file import split_marker
from abi_pin.indexes import listing
from abi_pin.indexes.addresses import is_remote, last_name, local_path, printable
from abi_pin.model.goal import Goal, Request
from abi_pin.model.world import World
from abi_pin.solve.sources import Sources

_WITH_EXTRAS = r"(?s)(.+?)\[([\w, .-]*)\]"
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_LISTS = (
    ".txt",
    "uv.lock",
    "poetry.lock",
    "Pipfile.lock",
    "pylock.toml",
    "pixi.lock",
    "conda-lock.yml",
    "environment.yml",
    "environment.yaml",
)
_LISTS_IF_PRESENT = (".in", ".pip", ".lock", ".toml", ".yml", ".yaml", ".cfg", "Pipfile", "setup.py")
"""`ruamel.yaml` and `zc.lock` could be packages."""


def read_requests(
    arguments: Sequence[str],
    environment: Environment,
    cleanup: ExitStack,
    progress: Progress,
    *,
    to_ship: bool,
) -> list[Request]:
    """With no argument: the current folder's project, else the abi-pin packages that are installed.

    `to_ship` says that a project among them is to be packed.
    """
    here = _local_project(to_ship=to_ship and not arguments)
    if not arguments and here:
        return [here]
    if not arguments:
        names = [
            name
            for name, distribution in environment.distributions.items()
            if installed_project(distribution, environment)
        ]
        if not names:
            problem = (
                f"this folder has no [tool.abi-pin] table, and {environment.prefix} has no abi-pin package"
            )
            raise AbiPinError(f"nothing to resolve: {problem}", fix="abi-pin resolve PACKAGE")
        return [Request(Requirement(name)) for name in names]
    requests: dict[str, Request] = {}
    for argument in arguments:
        argument, marker = _split_marker(argument)
        if marker and not applies(_requirement(f"any; {marker}"), environment.platform):
            progress(f"skipping {without_credentials(argument)}: its marker does not hold here")
            continue
        request = _read(argument, cleanup, progress, to_ship)
        if here and request.name == here.name:
            request = request._replace(wheelhouses=(*request.wheelhouses, *here.wheelhouses))
        if not applies(request.requirement, environment.platform):
            progress(f"skipping {request.requirement}: its marker does not hold here")
        elif earlier := requests.get(request.name):
            earlier.requirement.specifier &= request.requirement.specifier
            earlier.requirement.extras |= request.requirement.extras
        else:
            requests[request.name] = request
    return list(requests.values())


def request_for(
    step: Step, world: World, goal: Goal, sources: Sources, channels: Sequence[str] = ()
) -> Request:
    """Return what asks for the package that a step of a remedy brings."""
    (request,) = read_requests(
        [step.wanted], world.environment, sources.cleanup, sources.progress, to_ship=goal.is_for_install
    )
    if request.folder:  # A folder's name is only a guess at its project's, and here that is known.
        request = request._replace(requirement=Requirement(step.package))
    elif step.package in world.members:
        request.requirement.extras |= world.members[step.package].extras
    own = [*channels, tools.channel_for([step.package], world.environment)] if step.by_conda else []
    return request._replace(channels=own, is_repair=True)


def prepared(request: Request, world: World, goal: Goal, sources: Sources) -> Request:
    """Return it as it stands now: a folder may have been built, and a backend may know the version."""
    project = request.project
    if project and not project.version and project.whole:
        request = (
            _with_version(request, project, world, sources)
            if goal.is_for_install
            else request._replace(project=None, folder=project.root)
        )
    if request.folder in sources.built:
        path = sources.built[request.folder]
        if (file := listing.from_path(path)) is None:
            raise ExternalError(f"the build of {request.folder} made {path}, which is not named like a wheel")
        if request.is_repair and file.name != request.name:
            raise AbiPinError(f"nothing was changed: the source of {request.name} now holds another project")
        requirement = Requirement(f"{file.name}[{','.join(request.requirement.extras)}]=={file.version}")
        request = request._replace(requirement=requirement, folder=None, file=path)
    if request.file and not sources.is_restricted(request.name):
        sources.restrict(request.name, request.file)
    if request.folder:
        sources.require_buildable(request.name)
    return request


def _with_version(request: Request, project: Project, world: World, sources: Sources) -> Request:
    from abi_pin.building.own_backend import with_version

    assert project.whole is not None
    sources.require_buildable(request.name)
    framework = project.whole.framework or ""
    if not world.target.abis(framework) or world.target.is_recorded(framework):
        raise InputError(
            f"only {project.name}'s backend knows its version: install {framework} first, "
            "or set version in [tool.abi-pin]"
        )
    if project.root not in sources.projects:
        sources.projects[project.root] = with_version(
            project, project.whole, world.target, sources.places, sources.progress
        )
    return request._replace(project=sources.projects[project.root])


def _split_marker(argument: str) -> tuple[str, str]:
    is_place = "/" in argument.partition(";")[0] or ".whl" in argument
    return split_marker(argument) if is_place and not os.path.exists(argument) else (argument, "")


def _local_project(*, to_ship: bool) -> Request | None:
    if "abi-pin" not in read_text("pyproject.toml"):  # Someone else's file is none of our business.
        return None
    from abi_pin.core.variants.table import has_table

    return _from_folder(os.getcwd(), "", to_ship=to_ship) if has_table(os.getcwd()) else None


def _read(argument: str, cleanup: ExitStack, progress: Progress, to_ship: bool) -> Request:
    named = re.fullmatch(r"([\w.-]+(?:\[[\w, .-]*\])?)\s*@\s*(\S+)", argument)
    place, extras = _split_extras(argument)
    if not named and _is_list_of_requirements(argument):
        problem = "is a file that lists packages, and resolve takes the packages themselves"
        is_requirements = argument.endswith((".txt", ".in", ".pip"))
        advice = "pass it with -r" if is_requirements else "name them as its arguments, or give it to `check`"
        raise InputError(f"{argument} {problem}: {advice}")
    if named:
        place, extras = named[2], ",".join(_requirement(named[1]).extras)
    # As to pip, a bare name is a requirement even when a folder has that name.
    elif not (
        "/" in place or place.startswith((".", "git+")) or place.endswith((*_ARCHIVES, "pyproject.toml"))
    ):
        return Request(_requirement(argument))
    project = required_name(named[1]) if named else None
    name = last_name(place) if "://" in place else os.path.basename(place)
    if name.endswith(_ARCHIVES) and not place.startswith("git+") and not is_source_archive(place, project):
        return _from_file(place, name, extras)
    from abi_pin.indexes.source_folders import is_archive, source_folder

    if is_remote(place) and not is_archive(place):
        raise InputError(f"{printable(place)} is not the URL of a wheel or an archive, nor a git+ URL")
    source = place if place.startswith("git+") or is_archive(place) else local_path(place) or place
    folder = cleanup.enter_context(source_folder(source, progress))
    return _from_folder(folder, extras, to_ship=to_ship, name=project)


def _split_extras(argument: str) -> tuple[str, str]:
    """Return the place, and the extras that its `#egg=` or a suffix names."""
    if egg := re.search(r"[#&]egg=[\w.-]+\[([\w, .-]*)\]", unquote(argument)):
        return argument, egg[1]
    if not os.path.exists(argument) and (suffixed := re.fullmatch(_WITH_EXTRAS, argument)):
        return suffixed[1], suffixed[2]
    return argument, ""


def _from_file(place: str, name: str, extras: str) -> Request:
    if (path := local_path(place)) and not os.path.isfile(path):
        raise InputError(f"{place} does not exist")
    if listing.has_variant_label(name):
        raise InputError(f"{name} has a variant label (PEP 825), which neither pip nor abi-pin can choose by")
    if (file := listing.from_name(name, place)) is None:
        raise InputError(f"{printable(place)} is not named like a wheel or an sdist")
    requirement = _requirement(f"{file.name}[{extras}]=={file.version}")
    return Request(requirement, file=os.path.abspath(path) if path else place)


def _is_list_of_requirements(argument: str) -> bool:
    """By its ending, since the name of a file that is absent must not be looked up on an index either."""
    if "://" in argument or os.path.isdir(argument) or os.path.basename(argument) == "pyproject.toml":
        return False
    if argument.endswith(_LISTS) or re.fullmatch(r"(.*/)?(requirements|constraints)[\w.-]*\.in", argument):
        return True
    return os.path.isfile(argument) and argument.endswith(_LISTS_IF_PRESENT)


def _from_folder(folder: str, extras: str, *, to_ship: bool, name: str | None = None) -> Request:
    from abi_pin.core.variants.table import has_table, read_project, wheelhouses

    if has_table(folder):
        project = read_project(folder, to_ship=to_ship)
        houses = [
            house for root in {folder, project.root} for house in wheelhouses(root) if os.path.isdir(house)
        ]
        return Request(_requirement(f"{project.name}[{extras}]"), project=project, wheelhouses=sorted(houses))
    if not any(os.path.isfile(os.path.join(folder, name)) for name in ("pyproject.toml", "setup.py")):
        raise InputError(f"{folder} is not a project: it has neither a pyproject.toml nor a setup.py")
    # Only running its build would tell the name for certain.
    name = project_table(folder).get("name", name)
    guess = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(folder)).strip("-") or "project"
    return Request(_requirement(f"{name or guess}[{extras}]"), folder=folder)


def _requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        cause = str(error).partition("\n")[0]
        shown = without_credentials(text)
        raise InputError(f"{shown!r} is not a requirement, a project folder or a git URL: {cause}") from None
