"""Building a variant into the cache, once, however many processes ask for it and whatever builds it."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress

from .. import home, log
from ..elf import ElfFile, NotElfError
from ..errors import ExternalError, InputError
from ..files import list_folder
from ..frameworks import ABI
from ..frameworks.details import identity
from ..link.names import is_library_name
from ..problems import Finding
from ..target import Target
from ..variants import fitness, manifest, stamp, store
from ..variants.accelerator import CudaUse
from ..variants.chooser import Chooser, read_folders
from ..variants.manifest import Variant, file_sha256
from ..variants.project import AUTO, Component, Project

Make = Callable[[str, str], Variant]
"""Given a folder to work in and one for the result, it builds the variant's files in a subfolder of that."""


def plan_variant(
    project: Project,
    component: Component,
    abi: ABI | None,
    target: Target,
    compiler: str,
    stable: bool = False,
) -> Variant:
    """The manifest, but for the hashes of the files that are yet to be built."""
    if not project.can_be_built:
        raise InputError(f"{project.name} {project.version} ships no sources, so no variant can be built")
    if component.accelerator not in ("cpu", AUTO) and not (
        abi and abi.runtime.startswith(component.accelerator)
    ):
        found = f"{abi.title} is a {abi.runtime} build" if abi else "it names no framework"
        raise InputError(
            f"{project.name}'s {component.name} component needs {component.accelerator}, but {found}"
        )
    variant = Variant(
        project=project.name,
        package=project.package,
        component=component.name,
        label="",
        framework=component.framework,
        series=abi.series if abi else "",
        cxx11_abi=abi.cxx11_abi if abi else None,
        machine=target.platform.architecture,
        accelerator=component.runtime_on(abi),
        stable=stable,
        python=target.platform.python_abi if component.builder else None,
        library=project.library_name(component),
        files={},
        links=list(component.links),
        sources_sha256=component.sources_sha256,
        built_against=identity(abi) if abi else None,
        compiler=compiler,
    )
    if component.entry_variables:
        settings = json.dumps(component.entry_variables).encode()
        variant = variant._replace(settings_sha256=hashlib.sha256(settings).hexdigest())
    if stable:
        variant = variant._replace(series=component.stable_since or "", cxx11_abi=None)
    return variant._replace(label=variant.derived_label)


def possible_runtimes(project: Project, component: Component, abi: ABI | None) -> set[str]:
    """The accelerators that its label may end in. Of two, the binary decides."""
    # The user of an installed package cannot mend its table, and a `setup.py` may go by their GPU.
    if component.accelerator == AUTO or (project.is_installed and component.accelerator == "cpu"):
        return {"cpu", component.needing(AUTO).runtime_on(abi)}
    return {component.runtime_on(abi)}


def build_once(planned: Variant, inputs: str, chooser: Chooser, make: Make, runtimes: set[str]) -> Variant:
    """The variant for `inputs`, from the cache or from `make`, and link-checked either way.

    `runtimes` is from `possible_runtimes`.
    """
    cache = home.folder(store.CACHE, planned.package)
    key = hashlib.sha256(inputs.encode()).hexdigest()[:24]
    kept, scratch = os.path.join(cache, key), os.path.join(cache, f".{key}.part")
    with home.locked(os.path.join(cache, f".{key}.lock")):
        folders = (os.path.join(kept, name) for name in list_folder(kept))
        for cached in read_folders(folders, planned.component)[0]:
            if cached.accelerator in runtimes and _error(cached, chooser) is None:
                log.debug("reusing the build in %s", cached.folder)
                return cached
        shutil.rmtree(scratch, ignore_errors=True)  # Left by a build that was killed.
        try:
            made = make(os.path.join(scratch, "work"), os.path.join(scratch, "out"))
            built = sealed(_as_its_binaries_say(made, runtimes))
            if error := _error(built, chooser):
                raise ExternalError(f"{built.title} was built, but would not load: {error.detail}")
            shutil.rmtree(kept, ignore_errors=True)
            os.rename(os.path.dirname(built.folder), kept)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return built._replace(folder=os.path.join(kept, built.folder_name))


def _as_its_binaries_say(variant: Variant, runtimes: set[str]) -> Variant:
    libraries = {}
    for name in filter(is_library_name, _files_in(variant.folder)):
        with suppress(NotElfError):
            libraries[name] = ElfFile.open(os.path.join(variant.folder, name), name)
    use = CudaUse.of(libraries)
    variant = variant._replace(gpu_architectures=use.architectures)
    if (lie := use.contradiction(variant.accelerator)) is None:
        return variant
    truthful = [runtime for runtime in runtimes if use.contradiction(runtime) is None]
    if not truthful:
        advice = 'Set accelerator = "auto", and build against a CUDA framework'
        if variant.accelerator != "cpu":
            advice = 'See why its build left CUDA out, or set accelerator = "cpu"'
        raise InputError(f"{variant.title} was built, but its label would be false: {lie}. {advice}")
    variant = variant._replace(accelerator=truthful[0])
    variant = variant._replace(label=variant.derived_label)
    for name in libraries:
        stamp.write(os.path.join(variant.folder, name), variant.label)
    folder = os.path.join(os.path.dirname(variant.folder), variant.folder_name)
    os.rename(variant.folder, folder)
    return variant._replace(folder=folder)


def _files_in(root: str) -> list[str]:
    walked = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    return [os.path.relpath(path, root) for path in sorted(walked)]


def sealed(variant: Variant) -> Variant:
    """`variant` with the hash of each file that is now in its folder, and with its manifest written."""
    files = {name: file_sha256(os.path.join(variant.folder, name)) for name in _files_in(variant.folder)}
    variant = variant._replace(files=files)
    home.write_atomically(os.path.join(variant.folder, manifest.FILE_NAME), variant.manifest())
    return variant


def discard(variant: Variant) -> None:
    """Take a variant that failed its smoke test out of the cache, where the loader would find it."""
    shutil.rmtree(os.path.dirname(variant.folder), ignore_errors=True)


def _error(variant: Variant, chooser: Chooser) -> Finding | None:
    if isinstance(damage := fitness.intact(variant), Finding):
        return damage
    fault = chooser.link_fault(variant, strict=True)
    return fault if fault and fault.is_error else None
