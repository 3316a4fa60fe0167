"""Building each variant in a manylinux container. cibuildwheel has no framework axis, so each is a run.

Its repair step is abi-pin's: that gives a wheel with the one variant, and the wheels of all runs are merged.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from abi_pin.building import repacking, wheels
from abi_pin.building.sdists import source_files
from abi_pin.building.variant_builder import VariantBuilder
from abi_pin.core import frameworks, home, processes
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants.chooser import abis_for
from abi_pin.core.variants.project import Project
from abi_pin.core.wheel_pages import pages_for
from abi_pin.formats.wheel_writer import unpack
from abi_pin.indexes import extras
from abi_pin.indexes.places import Places
from abi_pin.release import portable, wheelhouse
from abi_pin.release.build import Job, with_cuda
from abi_pin.release.conda.recipes import HEADER
from abi_pin.release.matrix_entries import (
    Entry,
    backend_requirements,
    entries_of,
    requirements_of,
    with_dependencies,
)
from abi_pin.release.provision import Provision
from abi_pin.release.tasks import Done, Result, Task, run_tasks
from abi_pin.release.wheelhouse import Artifact

_USUAL_PYTHON = "3.11"
_STABLE = ":stable"


class Run(NamedTuple):
    entry: Entry
    stable: bool = False

    @property
    def id(self) -> str:
        return f"{self.entry.component.name}-stable" if self.stable else self.entry.id


def runs(project: Project) -> Iterator[Run]:
    for component in project.components.values():
        entries = entries_of(component)
        yield from map(Run, entries)
        since = numbers(component.stable_since or "")
        if since and (recent := [entry for entry in entries if _version(entry) >= since]):
            yield Run(min(recent, key=_version), stable=True)


def configuration(project: Project, run: Run) -> str:
    """It expects abi-pin's wheel in `wheels/`, in the folder that cibuildwheel is started from."""
    entry, component = run.entry, run.entry.component
    pythons = project.pythons if component.builder else project.pythons[:1]
    needed = ["auditwheel", "patchelf", *with_dependencies(project, component, entry.requires)]
    if component.accelerator != "cpu":
        needed.append("py-rattler")  # It fetches a toolkit that NVIDIA's wheels do not make.
    needed += map(str, backend_requirements(project) if component.builder else ())
    step = component.name + (_STABLE if run.stable else "")
    if entry.key:
        step += f" --entry {entry.key}"
    needed += _index_options(entry)
    settings = {
        "build": json.dumps(
            [f"cp{python.replace('.', '')}-manylinux_*" for python in pythons or [_USUAL_PYTHON]]
        ),
        "archs": '["auto64"]',
        "manylinux-x86_64-image": '"manylinux_2_28"',
        "manylinux-aarch64-image": '"manylinux_2_28"',
        "before-build": _text(f"python -m pip install {{project}}/wheels/abi_pin-*.whl {shlex.join(needed)}"),
        # An isolated build would not see the framework.
        "build-frontend": '{ name = "pip", args = ["--no-build-isolation"] }',
        "repair-wheel-command": _text(
            f"python -m abi_pin recipes {{package}} --run-wheel {step} --out {{dest_dir}}"
        ),
    }
    if component.builder:
        pairs = (f"{name} = {_text(shlex.quote(value))}" for name, value in component.variables)
        settings["environment"] = f"{{ {', '.join(pairs)} }}"
    else:
        # The repair step builds the variant, with the compiler and the toolkit that it needs.
        settings["config-settings"] = '{ components = "none" }'
    return HEADER + "[tool.cibuildwheel]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())


def run_step(
    project: Project, step: str, environment: Environment, out: Path, progress: Progress, key: str = ""
) -> Artifact:
    """What the configuration's repair command does."""
    component = project.component(step.removesuffix(_STABLE)).for_entry(key)
    target = Target(environment)
    if not (abis := abis_for(component.framework, target)):
        raise InputError(f"{environment.prefix} has no {component.framework}")
    if step.endswith(_STABLE) and not component.stable_since:
        raise InputError(f"{component.name} has no stable variant", fix="abi-pin recipes")
    builder = VariantBuilder(
        project, toolchain=portable.toolchain(progress), finish=portable.repair, progress=progress
    )
    # The container is not the user's, so it gets a toolkit as a matrix's environment does.
    job = Job(component, step, Provision([], None, Places(), {}, progress))
    target = Target(with_cuda(job, abis[0], environment, builder.toolchain, progress))
    variant = builder.make(component, abis[0], target, stable=step.endswith(_STABLE))
    out.mkdir(parents=True, exist_ok=True)
    # cibuildwheel takes no label in a wheel's name, and all its runs may share a folder.
    wheel = wheels.project_wheel(project, builder.variants, portable.platform())
    wheel = wheel._replace(build=f"0{variant.component}.{variant.label}".replace("-", "_"))
    return wheelhouse.artifact(wheel.write(out), "slim", [variant], variant.label)


def build(
    project: Project, asked: Sequence[str], out: Path, post: int, parallel: int, progress: Progress
) -> tuple[list[Result], list[Artifact]]:
    extras.require("--builder cibuildwheel", "build", "cibuildwheel")
    engine = os.environ.get("CIBW_CONTAINER_ENGINE") or next(filter(shutil.which, ("docker", "podman")), None)
    if engine is None:
        raise ExternalError("cibuildwheel needs docker or podman", fix="abi-pin build --matrix --manylinux")
    wanted = project.with_links(component.name for component in project.wanted(asked))

    def make(run: Run, stage: str) -> Done:
        Path(stage, f".{run.id}.toml").write_text(configuration(project, run))
        own = run.entry.component
        inputs = json.dumps(
            [own.sources_sha256, own.accelerator, own.cuda_archs, own.variables, run.entry.requires]
        )
        key = hashlib.sha256(inputs.encode()).hexdigest()[:24]
        done = Path(home.folder("cibuildwheel-v1", key), project.version, run.id)
        if not (cached := done.exists()):
            command = [sys.executable, "-m", "cibuildwheel", "--platform", "linux"]
            command += ["--config-file", f".{run.id}.toml", "--output-dir", f"{done}.part"]
            variables = {"CIBW_CONTAINER_ENGINE": engine}
            progress(f"building {run.id} with cibuildwheel")
            processes.run_or_fail(
                f"building {run.id}", command, cwd=stage, variables=variables, progress=progress
            )
            os.rename(f"{done}.part", done)
        folders.append(done)
        found = wheelhouse.variants_in(project, done.glob("*.whl"), Path(scratch))
        return Done([variant.label for variant in found], cached)

    folders: list[Path] = []
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        own = repacking.own_wheel()
        unpack(
            {**source_files(project), f"wheels/{own.file_name}": own.content()}, stage := f"{scratch}/source"
        )
        tasks = [
            Task(run.entry.component.name, " ".join(run.entry.requires[:1]), partial(make, run, stage))
            for run in runs(project)
            if run.entry.component.name in {component.name for component in wanted}
        ]
        results = run_tasks(tasks, parallel)
    failed = any(result.error for result in results)
    return results, [] if failed else wheelhouse.merge(project, sorted(folders), out, post)


def _index_options(entry: Entry) -> list[str]:
    """A container has none of the user's settings, and a build such as `+cu126` is on no usual index."""
    if entry.index_url:
        return ["--extra-index-url", entry.index_url]
    name, version = _pin(entry)
    return [word for page in pages_for(name, None, version, None)[:1] for word in (page.option, page.address)]


def _pin(entry: Entry) -> tuple[str, str]:
    """Return the name and the version of the entry's framework."""
    own = (
        requirement
        for requirement in requirements_of(entry.requires)
        if frameworks.of_distribution(requirement.name)
    )
    return next(
        ((requirement.name, clause.version) for requirement in own for clause in requirement.specifier),
        ("", ""),
    )


def _version(entry: Entry) -> tuple[int, ...]:
    return numbers(_pin(entry)[1])


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
