"""Building one variant with the project's own backend, into the same cache as any other."""

from __future__ import annotations

import json
import os
import shlex
import tempfile
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import InvalidVersion, Version

from abi_pin.building import pep517, stub_wheel
from abi_pin.building.build_log import BuildLog
from abi_pin.building.build_setup import set_up_variant
from abi_pin.building.sdists import as_if_tracked
from abi_pin.core import frameworks
from abi_pin.core.compile import Toolchain
from abi_pin.core.compile.cached import build_once, plan_variant, possible_runtimes
from abi_pin.core.elf import ElfFile
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.link import Process
from abi_pin.core.link.names import is_library_name
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants import stamp
from abi_pin.core.variants.chooser import Chooser
from abi_pin.core.variants.ignored import git, is_in_checkout
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Component, Project
from abi_pin.formats.wheel import WheelArchive, destination
from abi_pin.formats.wheel_writer import unpack
from abi_pin.indexes.places import Places


def build_whole(
    project: Project,
    component: Component,
    abi: ABI,
    target: Target,
    toolchain: Toolchain | None,
    places: Places | None,
    progress: Progress,
) -> Variant:
    environment = target.environment
    tools = toolchain or Toolchain.find(environment)
    planned = plan_variant(project, component, abi, target, tools.version)
    chooser = Chooser(target, abi)
    setup = set_up_variant(project, component, abi, target, tools)
    if setup.obstacle:
        raise setup.obstacle

    def make(work: str, out: str) -> Variant:
        progress(f"building {project.name} ({planned.label}) with its own backend")
        progress(f"  using {setup.summary or tools.version}")
        log = BuildLog(f"{project.name}-{planned.label}", progress)
        with pep517.steady_folder(log.name, environment) as scratch:
            source = Path(scratch, project.name)
            files = {path: Path(project.root, path).read_bytes() for path in component.files}
            unpack(as_if_tracked(files), source)
            variables = _variables(project, component, tools, environment, Path(scratch))
            with pep517.backend_of(str(source), target, setup, log, places, variables) as hooks:
                _require_version(project, pep517.version_from(hooks))  # Not only after the compile.
                os.makedirs(work)
                wheel = os.path.join(work, hooks.build_wheel(work))
        return _collect(project, planned, wheel, Path(out), chooser.process, log)

    settings = [tools, component.variables, setup.key(environment)]
    inputs = json.dumps([planned.to_json(), project.version, *settings], sort_keys=True)
    return build_once(planned, inputs, chooser, make, possible_runtimes(project, component, abi))


def with_version(
    project: Project, component: Component, target: Target, places: Places | None, progress: Progress
) -> Project:
    """With the version that its backend gives it, less any local part. `target` has its framework."""
    progress(f"asking {project.name}'s backend for its version")
    setup = set_up_variant(project, component, target.abi(component.framework or ""), target)
    log = BuildLog(f"{project.name}-version", progress)
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        source = _with_history(project.root, scratch)
        unpack({path: Path(project.root, path).read_bytes() for path in component.files}, source)
        variables = {pair[0]: pair[1] for pair in component.variables}
        with pep517.backend_of(source, target, setup, log, places, variables) as hooks:
            version = pep517.version_from(hooks)
    if version is None:
        raise InputError(
            f"{project.name}'s backend tells its version only by building: set it in [tool.abi-pin]"
        )
    return project._replace(version=_public(version))


def _with_history(root: str, scratch: str) -> str:
    """Where to put a copy of the project: in a clone of its checkout, whose tags may give the version."""
    if not is_in_checkout(root):
        return scratch
    top = git(root, "rev-parse", "--show-toplevel")[0].removesuffix("\n")
    git(root, "clone", "--quiet", "--shared", "--", top, scratch)
    return os.path.normpath(os.path.join(scratch, os.path.relpath(os.path.realpath(root), top)))


def _require_version(project: Project, version: str | None) -> None:
    if version and Version(_public(version)) != Version(project.version):
        raise InputError(
            f"{project.name}'s backend says version {version}, not {project.version}. "
            "Remove any version from [tool.abi-pin], and mind that builds do not see git's history"
        )


def _public(version: str) -> str:
    try:
        return Version(version).public
    except InvalidVersion as error:
        raise InputError(f"the backend gives {version!r}, which is not a version") from error


def _variables(
    project: Project, component: Component, toolchain: Toolchain, environment: Environment, scratch: Path
) -> dict[str, str]:
    places = {environment.prefix: "environment", environment.site: "site-packages", str(scratch): "source"}
    maps = scratch / "prefix-maps"
    maps.write_text(shlex.join(f"-ffile-prefix-map={folder}={name}" for folder, name in places.items()))
    return {
        "CC": shlex.join(toolchain.cc),
        "CXX": shlex.join(toolchain.cxx),
        "ABI_PIN_PREFIX_MAPS": str(maps),  # For the scripts of `release.compilers`.
        "SETUPTOOLS_SCM_PRETEND_VERSION": project.version,  # The copy has no history.
        **{name: value for name, value in component.variables},  # noqa: C416
    }


def _collect(
    project: Project, planned: Variant, wheel: str, out: Path, process: Process, log: BuildLog
) -> Variant:
    _, version, _, tags = parse_wheel_filename(os.path.basename(wheel))
    _require_version(project, str(version))
    if any(tag.abi == "abi3" for tag in tags):
        planned = planned._replace(python="abi3")
    with WheelArchive(wheel) as archive:
        files = {place: archive.read(name) for name in archive.members if (place := _place(name))}
    folder = out / planned.folder_name
    unpack(files, folder)
    framework = frameworks.get(planned.framework or "")
    libraries = [
        name for name in sorted(files) if is_library_name(name) and files[name].startswith(b"\x7fELF")
    ]
    linking = [
        name for name in libraries if framework in frameworks.of_libraries(ElfFile(files[name], name).needed)
    ]
    if not linking:
        raise log.failure(f"{os.path.basename(wheel)} was built, but nothing in it links {framework.name}")
    if project.package not in (names := stub_wheel.top_level_names(files)):
        raise InputError(
            f"{project.name} has no module {project.package}: set package to {' or '.join(sorted(names))}"
        )
    for name in libraries:
        stamp.write(str(folder / name), planned.label)
    # The first release's loader link-checks only this file, and without the help of Python code.
    alone = [name for name in linking if process.check(str(folder / name)).loads] or linking
    main = min(alone, key=lambda name: not name.startswith(f"{project.package}/"))
    return planned._replace(library=main, folder=str(folder))


def _place(member: str) -> str | None:
    """Where a member of the wheel goes in the variant."""
    top, _, rest = member.partition("/")
    if top.endswith(".dist-info") and rest in ("RECORD", "WHEEL"):
        return None
    if top.endswith(".dist-info"):
        return stub_wheel.INFO + rest
    root, path = destination(member)
    return path if root == "site" else stub_wheel.DATA + rest
