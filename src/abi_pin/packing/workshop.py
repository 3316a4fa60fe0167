"""Making variants that are known to work: built, link-checked, smoke-tested and recorded."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import abi_pin
from abi_pin import frameworks, processes
from abi_pin.compile import Toolchain, build_variant, discard
from abi_pin.database import outcomes
from abi_pin.environment import Environment
from abi_pin.errors import AbiPinError, ExternalError
from abi_pin.frameworks import ABI
from abi_pin.frameworks.details import build_ids, identity
from abi_pin.installer import Places
from abi_pin.link import Process
from abi_pin.packing.wheelfile import unpack as unpack
from abi_pin.packing.wheels import package_files, variant_files
from abi_pin.processes import Progress
from abi_pin.variants.manifest import Variant
from abi_pin.variants.project import Component, Project

_SMOKE_SECONDS = 300


Finish = Callable[[Variant, Process], Variant]
"""Makes a changed copy of a built variant. The process has the framework and what the variant links."""


class Workshop:
    """Makes one project's variants, each once. Several threads may ask at a time.

    Without `operations` a variant is only loaded, for where the project's dependencies are not there yet.
    """

    def __init__(
        self,
        project: Project,
        *,
        toolchain: Toolchain | None = None,
        finish: Finish | None = None,
        places: Places | None = None,
        operations: bool = True,
        progress: Progress = processes.silent,
    ) -> None:
        self.project = project
        self.toolchain = toolchain
        self.progress = progress
        self._finish = finish
        self._places = places
        self._operations = operations
        self._made: dict[tuple[str, object], Variant] = {}
        self._built: dict[str, Variant] = {}
        self._failures: dict[str, ExternalError] = {}
        self._locks: dict[tuple[str, object], threading.Lock] = {}

    @property
    def variants(self) -> list[Variant]:
        return sorted(self._made.values(), key=lambda variant: variant.folder_name)

    def make(
        self, component: Component, abi: ABI | None, environment: Environment, *, stable: bool = False
    ) -> Variant:
        """The variant for the line of `abi`, tested on `abi` even if it was built for another of the line."""
        *linked, variant = self._chain(component, abi, environment, stable)
        if abi:
            self._test(variant, linked, abi, environment)
        return variant

    def built_at(self, variant: Variant) -> float:
        """When the compiler made it, which is long ago for one from the cache."""
        return os.path.getmtime(self._built[variant.folder].path)

    def _chain(
        self, component: Component, abi: ABI | None, environment: Environment, stable: bool
    ) -> list[Variant]:
        chain: list[Variant] = []
        for each in self.project.with_links([component.name]):
            own_abi, is_stable = abi if each.framework else None, stable and each.name == component.name
            line = own_abi and (
                own_abi.series,
                own_abi.cxx11_abi,
                each.accelerator != "cpu" and own_abi.runtime,
                each.builder and environment.python_abi,
            )
            key = each.name, "stable" if is_stable else line
            linked = [
                v for v in chain if v.component in {c.name for c in self.project.with_links(each.links)}
            ]
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._made:
                    variant = self._build(each, own_abi, environment, linked, is_stable)
                    if own_abi is None or each.name != component.name:
                        self._test(variant, linked, own_abi, environment)
                    self._made[key] = variant
            chain.append(self._made[key])
        return chain

    def _build(
        self,
        component: Component,
        abi: ABI | None,
        environment: Environment,
        linked: list[Variant],
        stable: bool,
    ) -> Variant:
        name, toolchain, progress = self.project.name, self.toolchain, self.progress
        try:
            if component.builder and abi:
                from abi_pin.packing.pep517 import build_whole

                built = build_whole(
                    self.project, component, abi, environment, toolchain, self._places, progress
                )
            else:
                built = build_variant(
                    *(self.project, component, abi, environment, linked),
                    stable=stable,
                    toolchain=toolchain,
                    progress=progress,
                )
            variant = built
            if self._finish:
                process = frameworks.process_with(environment, [abi] if abi else [])
                for each in linked:
                    process.load(each.path)
                variant = self._finish(built, process)
        except ExternalError as error:
            record("build", name, abi.label if abi else "generic", "", abi, str(error), progress)
            raise
        record("build", name, variant.label, variant.sha256, abi, None, progress)
        self._built[variant.folder] = built
        return variant

    def _test(
        self, variant: Variant, linked: Sequence[Variant], abi: ABI | None, environment: Environment
    ) -> None:
        # One that failed is no longer on disk, and another environment of its line may be waiting for it.
        with self._locks.setdefault(("test", variant.folder), threading.Lock()):
            if variant.folder in self._failures:
                raise self._failures[variant.folder]
            try:
                smoke_test(self.project, variant, linked, abi, environment, self.progress, self._operations)
            except ExternalError as error:
                self._failures[variant.folder] = error
                discard(self._built[variant.folder])
                raise


def smoke_test(
    project: Project,
    variant: Variant,
    linked: Sequence[Variant],
    abi: ABI | None,
    environment: Environment,
    progress: Progress,
    operation: bool = True,
) -> None:
    """Run the component's smoke test on exactly this variant, in a subprocess. Nothing is installed."""
    test = project.component(variant.component).smoke_test if operation else None
    progress(
        f"{'smoke-testing' if test else 'loading'} {variant.label}" + (f" on {abi.title}" if abi else "")
    )
    loading = f"from abi_pin import runtime; runtime.load({project.package!r}, {variant.component!r})"
    code = test or (f"import {project.package}" if project.whole else loading)
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as stage:
        unpack({**package_files(project, variant), **variant_files([*linked, variant], "staged")}, stage)
        os.symlink(Path(abi_pin.__file__).resolve().parent, os.path.join(stage, "abi_pin"))
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, (stage, os.environ.get("PYTHONPATH")))),
            "PYTHONOPTIMIZE": "",  # It would strip the test's assertions.
            "ABI_PIN_NO_BUILD": "1",
            "ABI_PIN_VARIANT": f"{variant.component}={variant.label}",
        }
        command = [environment.python, "-c", code]
        finished = processes.run(
            command, cwd=stage, variables=variables, timeout=_SMOKE_SECONDS, progress=progress
        )
    failure = None if finished.status == 0 else f"it {finished.ending}: {_exception_line(finished)}"
    # Only an operation is evidence. That a library merely loads is a link outcome.
    record("smoke" if test else "link", project.name, variant.label, variant.sha256, abi, failure, progress)
    if failure:
        discard(variant)
        log = processes.save_log("smoke-test", f"{code}\n\n{finished.output}")
        title = f"{project.name}'s {variant.component} component ({variant.label})"
        raise ExternalError(f"the smoke test of {title} failed: {failure} (log: {log})")


def record(
    kind: Literal["build", "link", "smoke"],
    package: str,
    label: str,
    sha256: str,
    abi: ABI | None,
    failure: str | None,
    progress: Progress,
) -> None:
    """Note an outcome in the local database. A database that refuses it does not undo the work."""
    try:
        if abi:
            outcomes.record_abi(identity(abi))
        ids = build_ids(abi) if abi else {}
        outcomes.record_outcome(
            kind,
            package=package,
            label=label,
            sha256=sha256,
            build_ids=ids,
            ok=not failure,
            detail=failure or "",
        )
    except AbiPinError as error:
        progress(f"the outcome was not recorded: {error}")


def installed_abis(component: Component, environment: Environment) -> list[ABI | None]:
    """What `component` can be built against there: [None] if it needs no framework."""
    return list(frameworks.get(component.framework).probe(environment)) if component.framework else [None]


def _exception_line(finished: processes.Finished) -> str:
    unindented = [line for line in finished.output.splitlines() if line[:1].strip()]
    return unindented[-1] if unindented else "it printed nothing"
