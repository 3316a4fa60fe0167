"""Building one variant with the project's own backend, into the same cache as any other."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from abi_pin import frameworks, home, sdists
from abi_pin.compile import Toolchain
from abi_pin.elf import ElfFile
from abi_pin.environment import Environment
from abi_pin.errors import ExternalError, InputError
from abi_pin.frameworks import ABI
from abi_pin.frameworks.abi import make_label
from abi_pin.frameworks.details import identity
from abi_pin.installer import Places
from abi_pin.link import Process
from abi_pin.packing import whole
from abi_pin.packing.wheelfile import unpack
from abi_pin.processes import Progress
from abi_pin.sources import archives
from abi_pin.sources.package import is_library_name
from abi_pin.variants import manifest, stamp, store
from abi_pin.variants.manifest import Variant, file_sha256
from abi_pin.variants.project import Component, Project
from abi_pin.variants.selection import unloadable


def build_whole(
    project: Project,
    component: Component,
    abi: ABI,
    environment: Environment,
    toolchain: Toolchain | None,
    places: Places | None,
    progress: Progress,
) -> Variant:
    if component.accelerator != "cpu" and not abi.runtime.startswith(component.accelerator):
        raise InputError(
            f"{project.name} needs {component.accelerator}, but {abi.title} is a {abi.runtime} build"
        )
    toolchain = toolchain or Toolchain.find(environment)
    planned = _plan(project, component, abi, environment, toolchain)
    inputs = json.dumps([planned.to_json(), project.version, toolchain], sort_keys=True)
    cache, key = home.folder(store.CACHE, project.package), hashlib.sha256(inputs.encode()).hexdigest()[:24]
    process = frameworks.process_with(environment, [abi])
    with home.locked(os.path.join(cache, f".{key}.lock")):
        for found in Path(cache, key).glob(f"*/{manifest.FILE_NAME}"):
            if not unloadable(cached := Variant.read(str(found.parent)), process):
                return cached
        progress(f"building {project.name} ({planned.label}) with its own backend")
        scratch = Path(cache, f".{key}.part")
        shutil.rmtree(scratch, ignore_errors=True)  # Left by a build that was killed.
        try:
            source = scratch / project.name
            unpack({path: Path(project.root, path).read_bytes() for path in component.files}, source)
            variables = _variables(project, component, toolchain, environment, scratch)
            wheel = sdists.build_wheel(
                str(source), environment, str(scratch), progress, places=places, variables=variables
            )
            built = _collect(project, planned, wheel, scratch / "out", process)
            shutil.rmtree(Path(cache, key), ignore_errors=True)
            os.rename(scratch / "out", Path(cache, key))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return built._replace(folder=os.path.join(cache, key, built.folder_name))


def link_problem(variant: Variant, process: Process) -> str | None:
    """The first of its libraries that would not load, though its Python code preloaded the others."""
    paths = [os.path.join(variant.folder, name) for name in variant.files if is_library_name(name)]
    process = process.copy()
    process.offer({os.path.basename(path): path for path in paths})
    return next(filter(None, (process.check(path).problem for path in paths)), None)


def _plan(
    project: Project, component: Component, abi: ABI, environment: Environment, toolchain: Toolchain
) -> Variant:
    runtime = "cpu" if component.accelerator == "cpu" else abi.runtime
    return Variant(
        project=project.name,
        package=project.package,
        component=component.name,
        label=make_label(abi.name, abi.series, abi.cxx11_abi, runtime),
        framework=abi.name,
        series=abi.series,
        cxx11_abi=abi.cxx11_abi,
        machine=abi.machine,
        accelerator=runtime,
        stable=False,
        python=environment.python_abi,
        library="",
        files={},
        links=[],
        sources_sha256=component.sources_sha256,
        built_against=identity(abi),
        compiler=toolchain.version,
    )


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


def _collect(project: Project, planned: Variant, wheel: str, out: Path, process: Process) -> Variant:
    _, version, _, tags = parse_wheel_filename(os.path.basename(wheel))
    if Version(version.public) != Version(project.version):
        raise InputError(
            f"{project.name}'s backend built version {version}, but its table says {project.version}"
        )
    if any(tag.abi == "abi3" for tag in tags):
        planned = planned._replace(python="abi3")
    with archives.open_zip(wheel) as archive:
        files = {place: archive.read(name) for name in archive.namelist() if (place := _place(name))}
    folder = out / planned.folder_name
    unpack(files, folder)
    framework = frameworks.get(planned.framework or "")
    libraries = [
        name for name in sorted(files) if is_library_name(name) and files[name].startswith(b"\x7fELF")
    ]
    linking = [
        name for name in libraries if any(map(framework.owns_library, ElfFile(files[name], name).needed))
    ]
    if not linking:
        raise ExternalError(f"{os.path.basename(wheel)} was built, but nothing in it links {framework.name}")
    for name in libraries:
        stamp.write(str(folder / name), planned.label)
    # The loader link-checks one file, so it must be one that needs no help from Python code.
    alone = [name for name in linking if process.check(str(folder / name)).loads] or linking
    hashes = {name: file_sha256(folder / name) for name in sorted(files)}
    built = planned._replace(library=alone[0], files=hashes, folder=str(folder))
    if project.package not in (names := whole.top_level_names(built)):
        raise InputError(
            f"{project.name} has no module {project.package}: set package to {' or '.join(sorted(names))}"
        )
    if problem := link_problem(built, process) or process.check(built.path).problem:
        raise ExternalError(f"{project.name} ({built.label}) was built, but would not load: {problem}")
    home.write_atomically(folder / manifest.FILE_NAME, built.manifest())
    return built


def _place(member: str) -> str | None:
    """Where a member of the wheel goes in the variant."""
    top, _, rest = member.partition("/")
    if member.endswith("/") or (top.endswith(".dist-info") and rest in ("RECORD", "WHEEL")):
        return None
    if top.endswith(".dist-info"):
        return whole.INFO + rest
    if top.endswith(".data"):
        scheme, _, inside = rest.partition("/")
        return inside if scheme in ("purelib", "platlib") else whole.DATA + rest
    return member
