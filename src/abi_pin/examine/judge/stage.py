"""Asking the link check about each binary of a package, in the process that would import it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from abi_pin.binaries.package import Binary, Package
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError
from abi_pin.core.frameworks import Framework
from abi_pin.core.link import Link, Process
from abi_pin.core.link_policy import with_driver
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge import symbol_families
from abi_pin.examine.judge.layout import Layout
from abi_pin.examine.judge.linking import (
    Linked,
    frameworks_of,
    is_shared_object,
    needed_by_any,
    opened,
    unreadable,
)
from abi_pin.examine.judge.preloads import Preloads
from abi_pin.model.world import World


class Stage:
    """A target's interpreter that has imported the frameworks, with a package and its companions in place."""

    def __init__(self, package: Package, world: World, companions: Sequence[Package] = ()) -> None:
        self.package = package
        self.target = target = world.target
        self.companions = companions
        self.assumptions: list[str] = []
        self.binaries = [binary for binary in package.binaries if not binary.vendored] or package.binaries
        environment = target.environment
        self.by_location = {binary.location(environment): binary for binary in package.binaries}
        named = frameworks.of_libraries(needed_by_any(self.binaries))
        # What links no framework, such as a plain CUDA library, is still loaded after one.
        self.imported = [framework.name for framework in named if framework.is_imported] or target.importable
        self.layout = Layout(package, world, companions)
        base = target.process(self.imported)
        self.process = base.copy(self.layout.laid_over(base.files))
        for library in filter(None, map(opened, self.binaries)):
            self.process.files.adopt(library)
        self._offer_unimported(named)
        self._twins = self._offer_own()
        self._nearest_by_folder: dict[str, dict[str, str]] = {}
        self._preloads = Preloads(self.layout, self.binaries, self.assumptions)

    def link(self, binary: Binary, process: Process | None = None) -> Linked | None:
        """The outcome for `binary`, or None when it is no shared object: a linker script or a program."""
        if error := unreadable(binary):
            return Linked(binary, None, error=error)
        if not is_shared_object(binary):
            return None
        try:
            link, process = self._link(binary, process or self.process)
            linked = Linked(binary, link, self._frameworks_of(binary, link, process))
            if self.target.platform.gpus != () and (assumed := with_driver(link)) is not link:
                return linked._replace(link=assumed, here=link)
            return linked
        except ElfError as damage:  # In a table that is read only now.
            return Linked(binary, None, error=Finding.error(Kind.NOT_BUILT, str(damage)))

    def _offer_unimported(self, named: Sequence[Framework]) -> None:
        """No import loads MPI or NCCL. Packages that use them look in the same places as the probe."""
        for framework in named:
            if not framework.is_imported:
                for abi in reversed(self.target.abis(framework.name)):
                    self.process.offer({os.path.basename(path): path for path in abi.libraries})

    def _offer_own(self) -> dict[str, list[str]]:
        """Returns the paths of those that share a name, by that name."""
        by_name: dict[str, list[str]] = {}
        for name, path in self._own_names():
            by_name.setdefault(name, []).append(path)
        self.process.offer({name: paths[0] for name, paths in by_name.items()})
        return {name: paths for name, paths in by_name.items() if len(paths) > 1}

    def _nearest_twins(self, folder: str) -> dict[str, str]:
        """Of the libraries that share a name, the nearest. It is the same for a whole folder."""
        if folder not in self._nearest_by_folder:
            self._nearest_by_folder[folder] = {
                name: _nearest(paths, folder) for name, paths in self._twins.items()
            }
        return self._nearest_by_folder[folder]

    def _link(self, binary: Binary, process: Process) -> tuple[Link, Process]:
        """The outcome, and the process with what was assumed to come first."""
        if self._twins:
            process = process.copy()
            process.offer(self._nearest_twins(os.path.dirname(binary.location(self.target.environment))))
        link, process = self._preloads.link(binary, process)
        if link.missing_symbols and not self.target.platform.is_windows:
            link = self._with_unrecorded(link)
        return link, process

    def _with_unrecorded(self, link: Link) -> Link:
        """A record lacks what conda's build takes from other packages, and an extension may use that too."""
        unrecorded = [library for name in self.imported for library in self.target.absent_for(name)]
        if not unrecorded or not any(mapped.name in self._framework_files for mapped in link.closure):
            return link
        left = []
        for missing in link.missing_symbols:
            family = symbol_families.of_symbol(missing.name)
            if family and family.standard and any(re.match(family.standard, name) for name in unrecorded):
                self.assumptions.append(f"It takes {family.title} from the library that its framework loads.")
            else:
                left.append(missing)
        return link._replace(missing_symbols=tuple(left))

    def _frameworks_of(self, binary: Binary, link: Link, process: Process) -> tuple[str, ...]:
        own = [
            mapped.library for mapped in link.closure[1:] if os.path.normpath(mapped.path) in self.by_location
        ]
        closure = [mapped.library for mapped in link.closure]
        if link.missing_symbols or self._has_global_framework(process):
            linked = frameworks_of(binary, through=own, providers=closure)
        else:  # It has nowhere to take a framework's symbol from, but the libraries that it names.
            linked = frameworks.of_libraries(
                {name for library in (closure[0], *own) for name in library.needed}
            )
        return tuple(framework.name for framework in linked)

    def _has_global_framework(self, process: Process) -> bool:
        return any(mapped.name in self._framework_files for mapped in process.global_scope)

    @cached_property
    def _framework_files(self) -> set[str]:
        return {os.path.basename(path) for abi in self.target.imported_abis for path in abi.libraries}

    def _own_names(self) -> Iterator[tuple[str, str]]:
        """Packages preload their own libraries, which then answer to their file names and their sonames."""
        environment = self.target.environment
        # Windows has no rpath, so a package's code adds the folder of what it vendors.
        own = self.package.binaries if environment.platform.is_windows else self.binaries
        for binary in (*own, *self.package.neighbours):
            library = opened(binary) if binary.path in self._asked else None
            for name in dict.fromkeys((binary.name, library.soname if library else None)):
                if name:
                    yield name, binary.location(environment)

    @cached_property
    def _asked(self) -> set[str]:
        return {binary.path for binary in self.binaries}


def _nearest(paths: list[str], to: str) -> str:
    return max(paths, key=lambda path: len(os.path.commonpath([path, to])))
