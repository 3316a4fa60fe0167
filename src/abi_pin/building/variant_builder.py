"""Making variants that are known to work: built, link-checked, smoke-tested and recorded."""

from __future__ import annotations

import copy
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import abi_pin
from abi_pin.building import carried_loader
from abi_pin.building.smoke import record, run_snippet
from abi_pin.building.wheels import package_files, variant_files
from abi_pin.core import processes
from abi_pin.core.compile import Toolchain, build_variant
from abi_pin.core.compile.cached import discard
from abi_pin.core.environment import Environment
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.core.variants.chooser import Chooser
from abi_pin.core.variants.manifest import Variant
from abi_pin.core.variants.project import Component, Project
from abi_pin.formats.wheel_writer import unpack
from abi_pin.indexes.places import Places

Finish = Callable[[Variant, Chooser], Variant]
"""Makes a changed copy of a built variant. The chooser has the framework and what the variant links."""


class VariantBuilder:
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
        self._made: dict[tuple[str, str], Variant] = {}
        self._settings: dict[tuple[str, str], object] = {}
        self._built: dict[str, Variant] = {}
        self._failures: dict[str, ExternalError] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}

    @property
    def variants(self) -> list[Variant]:
        by_folder = {variant.folder_name: variant for _, variant in sorted(self._made.items(), reverse=True)}
        return [by_folder[name] for name in sorted(by_folder)]

    def make(
        self,
        component: Component,
        abi: ABI | None,
        target: Target,
        *,
        stable: bool = False,
        before_test: Callable[[Variant], None] | None = None,
    ) -> Variant:
        """The variant for the line of `abi`, tested on `abi` even if it was built for another of the line."""
        chain: dict[str, Variant] = {}
        if component.variables:
            target = Target(for_component(target.environment, component))
        for part in (*self.project.with_links(component.links), component):
            own_abi, is_asked = abi if part.framework else None, part.name == component.name
            linked = [chain[link.name] for link in self.project.with_links(part.links)]
            key = part.name, "stable" if stable and is_asked else _line_of(part, own_abi, target)
            with self._lock(key):
                if is_asked and not stable:
                    self._require_one_setting(key, part, own_abi)
                if key not in self._made:
                    variant = self._build(part, own_abi, target, linked, stable and is_asked)
                    if own_abi is None or not is_asked:
                        self._test(variant, linked, own_abi, target)
                    self._made[key] = variant
            chain[part.name] = self._made[key]
        *linked, variant = chain.values()
        if before_test:
            before_test(variant)
        if abi:
            self._test(variant, linked, abi, target)
        return variant

    def built_at(self, variant: Variant) -> float:
        """When the compiler made it, which is long ago for one from the cache."""
        return os.path.getmtime(self._built[variant.folder].path)

    def _require_one_setting(self, key: tuple[str, str], component: Component, abi: ABI | None) -> None:
        archs = component.cuda_archs if component.runtime_on(abi) != "cpu" else ()
        settings = list(archs), list(component.variables)
        if self._settings.setdefault(key, settings) != settings:
            raise InputError(
                f"two entries of {component.name}'s matrix both give {component.label_on(abi)}, "
                "with different settings: remove one"
            )

    def _lock(self, key: tuple[str, str]) -> threading.Lock:
        return self._locks.setdefault(key, threading.Lock())

    def _build(
        self, component: Component, abi: ABI | None, target: Target, linked: list[Variant], stable: bool
    ) -> Variant:
        project, toolchain, progress = self.project, self.toolchain, self.progress
        try:
            if component.builder and abi:
                from abi_pin.building.own_backend import build_whole

                built = build_whole(project, component, abi, target, toolchain, self._places, progress)
            else:
                built = build_variant(
                    project,
                    component,
                    abi,
                    target,
                    linked,
                    stable=stable,
                    toolchain=toolchain,
                    progress=progress,
                )
            variant = self._finish(built, Chooser(target, abi).after(linked)) if self._finish else built
        except ExternalError as error:
            record("build", project.name, abi.label if abi else "generic", "", abi, str(error), progress)
            raise
        if variant.accelerator == "cpu" != component.runtime_on(abi):
            progress(f"note: {variant.title} is a CPU variant: it has no GPU code, and links no CUDA library")
        record("build", project.name, variant.label, variant.sha256, abi, None, progress)
        self._built[variant.folder] = built
        return variant

    def _test(self, variant: Variant, linked: Sequence[Variant], abi: ABI | None, target: Target) -> None:
        # One that failed is no longer on disk, and another environment of its line may be waiting for it.
        with self._lock(("test", variant.folder)):
            if variant.folder in self._failures:
                raise self._failures[variant.folder]
            try:
                smoke_test(self.project, variant, linked, abi, target, self.progress, self._operations)
            except ExternalError as error:
                self._failures[variant.folder] = error
                discard(variant)
                discard(self._built[variant.folder])
                raise


def for_component(environment: Environment, component: Component) -> Environment:
    """With the variables that the component's table sets, which may name a compiler or a toolkit."""
    own = {pair[0]: pair[1] for pair in component.variables}
    return copy.copy(environment).using({**own, **environment.variables})


def _line_of(component: Component, abi: ABI | None, target: Target) -> str:
    """The same for all the environments that one variant serves."""
    label = component.label_on(abi)
    return f"{label}-{target.platform.python_abi}" if component.builder else label


def smoke_test(
    project: Project,
    variant: Variant,
    linked: Sequence[Variant],
    abi: ABI | None,
    target: Target,
    progress: Progress,
    operation: bool = True,
) -> None:
    """Run the component's smoke test on exactly this variant, in a subprocess. Nothing is installed."""
    chooser = Chooser(target, abi)
    for loaded in (*linked, variant):
        if doubt := chooser.among([loaded]).no_driver:
            progress(f"{variant.label} is link-checked, but not run: {doubt.detail}")
            return
    test = project.component(variant.component).smoke_test if operation else None
    on = f" on {abi.title}" if abi else ""
    progress(f"{'smoke-testing' if test else 'loading'} {variant.label}{on}")
    loading = (
        f"from {project.loader_name} import runtime; runtime.load({project.package!r}, {variant.component!r})"
    )
    code = test or (f"import {project.package}" if project.whole else loading)
    variables = {"ABI_PIN_NO_BUILD": "1", "ABI_PIN_VARIANT": f"{variant.component}={variant.label}"}
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as stage:
        unpack({**package_files(project, variant), **variant_files([*linked, variant], "staged")}, stage)
        unpack(carried_loader.files(project), stage)
        if carried_loader.imports_abi_pin(code):  # Otherwise it runs as for a user, who has none.
            os.symlink(Path(abi_pin.__file__).resolve().parent, os.path.join(stage, "abi_pin"))
        run = run_snippet(code, target.environment, stage, cwd=stage, variables=variables, progress=progress)
    # Only an operation is evidence. That a library merely loads is a link outcome.
    record(
        "smoke" if test else "link", project.name, variant.label, variant.sha256, abi, run.failure, progress
    )
    if run.failure:
        log = processes.save_log("smoke-test", f"{code}\n\n{run.output}")
        raise ExternalError(f"the smoke test of {variant.title} failed: {run.failure} (log: {log})")
