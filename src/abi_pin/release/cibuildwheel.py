"""Building each variant in a manylinux container. cibuildwheel has no framework axis, so each is a run.

Its repair step is abi-pin's: that gives the variant's slim wheel, and the wheels of all runs are merged.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from abi_pin.building import wheels
from abi_pin.building.sdists import source_files
from abi_pin.building.variant_builder import VariantBuilder
from abi_pin.core import frameworks, home, processes
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants.chooser import abis_for
from abi_pin.core.variants.project import Component, Project
from abi_pin.formats.wheel_writer import unpack
from abi_pin.indexes import extras
from abi_pin.release import portable, wheelhouse
from abi_pin.release.conda.recipes import HEADER
from abi_pin.release.matrix_entries import backend_requirements, requirements_of, with_dependencies
from abi_pin.release.tasks import Done, Result, Task, run_tasks
from abi_pin.release.wheelhouse import Artifact

_USUAL_PYTHON = "3.11"
_STABLE = ":stable"


class Run(NamedTuple):
    id: str
    component: Component
    entry: Sequence[str]
    stable: bool = False
    key: str = ""
    """Of its entry's own settings, if it has any."""


def runs(project: Project) -> Iterator[Run]:
    for component in project.components.values():
        if component.framework is None:
            yield Run(component.name, component, [])
        for at, entry in enumerate(component.matrix):
            name = re.sub(r"[^a-z0-9.]+", "-", entry[0].lower()).strip("-.")
            if not name.startswith(f"{component.name}-"):
                name = f"{component.name}-{name}"
            key = f"matrix.{at}"
            settings = component.entry_settings.get(key, {})
            if "accelerator" in settings:
                name += f"-{settings['accelerator']}"
            yield Run(name, component.for_entry(key), entry, key=key if settings else "")
        since = numbers(component.stable_since or "")
        if since and (recent := [entry for entry in component.matrix if _version(entry) >= since]):
            yield Run(f"{component.name}-stable", component, min(recent, key=_version), stable=True)


def configuration(project: Project, run: Run) -> str:
    """It expects abi-pin's wheel in `wheels/`, in the folder that cibuildwheel is started from."""
    component = run.component
    pythons = project.pythons if component.builder else project.pythons[:1]
    needed = ["auditwheel", "patchelf", *with_dependencies(project, component, run.entry)]
    needed += map(str, backend_requirements(project) if component.builder else ())
    step = component.name + (_STABLE if run.stable else "")
    if run.key:
        step += f" --entry {run.key}"
    settings = {
        "build": json.dumps(
            [f"cp{each.replace('.', '')}-manylinux_*" for each in pythons or [_USUAL_PYTHON]]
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
        settings["config-settings"] = f"{{ components = {_text(component.name)} }}"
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
    variant = builder.make(component, abis[0], target, stable=step.endswith(_STABLE))
    out.mkdir(parents=True, exist_ok=True)
    return wheelhouse.artifact(
        wheels.slim_wheel(project, variant, portable.platform()).write(out), "slim", [variant]
    )


def build(
    project: Project, asked: Sequence[str], out: Path, post: int, parallel: int, progress: Progress
) -> tuple[list[Result], list[Artifact]]:
    extras.require("--builder cibuildwheel", "build", "cibuildwheel")
    engine = os.environ.get("CIBW_CONTAINER_ENGINE") or next(filter(shutil.which, ("docker", "podman")), None)
    if engine is None:
        raise ExternalError("cibuildwheel needs docker or podman", fix="abi-pin build --matrix --manylinux")
    wanted = project.with_links(each.name for each in project.wanted(asked))

    def make(run: Run, stage: str) -> Done:
        Path(stage, f".{run.id}.toml").write_text(configuration(project, run))
        own = run.component
        inputs = json.dumps([own.sources_sha256, own.accelerator, own.cuda_archs, own.variables, run.entry])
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
        own = wheels.own_wheel()
        unpack(
            {**source_files(project), f"wheels/{own.file_name}": own.content()}, stage := f"{scratch}/source"
        )
        tasks = [
            Task(run.component.name, " ".join(run.entry[:1]), partial(make, run, stage))
            for run in runs(project)
            if run.component.name in {each.name for each in wanted}
        ]
        results = run_tasks(tasks, parallel)
    failed = any(result.error for result in results)
    return results, [] if failed else wheelhouse.merge(project, sorted(folders), out, post)


def _version(entry: Sequence[str]) -> tuple[int, ...]:
    own = (each for each in requirements_of(entry) if frameworks.of_distribution(each.name))
    return next((numbers(clause.version) for each in own for clause in each.specifier), ())


def _text(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
