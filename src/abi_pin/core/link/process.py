"""A model of one process's dynamic loader, which answers for `dlopen(path, RTLD_NOW)`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from ..elf import ElfError, ForeignElfError
from ..platform import this_platform
from .files import Files, Mapped
from .library import Library


class Missing(NamedTuple):
    """A library, a version or a symbol that `needed_by` cannot get."""

    name: str
    needed_by: Mapped
    detail: str | None = None
    """For a symbol, its version. For a library that is there but unusable, what is wrong with it."""
    library: Mapped | None = None
    """For a version, the copy of the library that lacks it."""
    is_foreign: bool = False
    """Whether the library is there and whole, but for another machine."""
    is_refused: bool = False
    """Whether `dlopen` refuses the library, though a program could start with it."""
    tunables: str | None = None
    """A command after which the loader would take it."""


class Link(NamedTuple):
    """The outcome for one file. A missing symbol may well belong to a missing library."""

    closure: tuple[Mapped, ...]
    """The file itself, then what it needs, breadth first."""
    missing_libraries: tuple[Missing, ...]
    missing_versions: tuple[Missing, ...]
    missing_symbols: tuple[Missing, ...]

    @property
    def loads(self) -> bool:
        return not (self.missing_libraries or self.missing_versions or self.missing_symbols)

    @property
    def lacking(self) -> list[str]:
        return [
            missing.name
            for missing in (*self.missing_libraries, *self.missing_versions, *self.missing_symbols)
        ]

    @property
    def problem(self) -> str | None:
        """The first thing that stops the file from loading, in a line."""
        for missing in self.missing_libraries:
            return missing.detail or f"{missing.needed_by.name} needs {missing.name}, which is not found"
        for missing in self.missing_versions:
            where = missing.library.path if missing.library else "its library"
            return f"{missing.needed_by.name} needs version {missing.name}, which {where} lacks"
        for missing in self.missing_symbols:
            count = len(self.missing_symbols)
            symbols = "1 symbol" if count == 1 else f"{count} symbols"
            return f"{missing.needed_by.name} needs {symbols} that nothing exports, such as {missing.name}"
        return None


class Process:
    """What is loaded so far, under which names, and which of it is in the global scope."""

    def __init__(
        self, files: Files | None = None, machine: str | None = None, library_path: str | None = None
    ) -> None:
        self.files = files or Files()
        self.machine = machine or this_platform().architecture
        self.library_path = os.environ.get("LD_LIBRARY_PATH", "") if library_path is None else library_path
        self.glibc = this_platform().glibc
        self.program: Mapped | None = None
        self._at_start: tuple[Mapped, ...] = ()
        self.loaded: dict[Library, Mapped] = {}
        self.global_scope: list[Mapped] = []
        self.opened: list[tuple[str, bool]] = []  # The arguments of each `load`, in order.
        self._names: dict[str, Mapped] = {}
        self._offered: dict[str, str] = {}
        self._resident: Mapping[str, str] = {}
        self._ambient: Callable[[str, str | None], bool] | None = None
        self._system: Callable[[str], Library | None] | None = None

    def copy(self, files: Files | None = None) -> Process:
        """An independent process in the same state, which may see other files."""
        twin = type(self)(files or self.files, self.machine, self.library_path)
        twin.program, twin._resident, twin._ambient = self.program, self._resident, self._ambient
        twin.loaded, twin._names, twin._offered = dict(self.loaded), dict(self._names), self._offered
        twin.glibc, twin._at_start, twin._system = self.glibc, self._at_start, self._system
        twin.global_scope, twin.opened = list(self.global_scope), list(self.opened)
        return twin

    def start(self, program: str) -> None:
        """Begin as `program`, whose exports and libraries every later file can use."""
        self.program = self._open(os.path.realpath(program))
        self.global_scope += self._map(self.program, [])
        for name in os.environ.get("LD_PRELOAD", "").replace(":", " ").split():
            if preloaded := self._find(name, self.program, []):
                self.global_scope += self._map(preloaded, [])
        self._at_start = tuple(self.global_scope)

    def start_elsewhere(self, program: Library, system: Callable[[str], Library | None] | None) -> None:
        """Begin as a program that is not here. `system` takes the place of this machine's libraries."""
        if system:
            self._system, self.library_path = system, ""
        self.program = self._admit(program, f"/{program.soname}", None, "being the program")
        self.global_scope += self._map(self.program, [])
        self._at_start = tuple(self.global_scope)

    def adopt(self, resident: Mapping[str, str], ambient: Callable[[str, str | None], bool]) -> None:
        """Stand for a live process: `resident` has its libraries by name, `ambient` asks its global scope."""
        self._resident, self._ambient = resident, ambient

    def offer(self, paths_by_name: Mapping[str, str]) -> None:
        """Name libraries that Python code would preload if the search did not find them."""
        self._offered = {**self._offered, **paths_by_name}  # Copies of the process share the old one.

    def withdraw_offers(self) -> None:
        self._offered = {}

    def load(self, path: str, *, globally: bool = False) -> list[Mapped]:
        """Take `path` and what it needs as loaded, without checking their symbols."""
        closure = self._map(self._open(path), [])
        self.opened.append((path, globally))
        if globally:
            self.global_scope += [mapped for mapped in closure if mapped not in self.global_scope]
        return closure

    def check(self, path: str, *, recheck: Iterable[Library] = ()) -> Link:
        """Would `path` load? This process is left as it was.

        The file itself is always examined; what is already loaded is trusted, except for `recheck`.
        """
        trial = self.copy()
        libraries: list[Missing] = []
        closure = trial._map(trial._open(path), libraries)
        if closure[0].library.machine != self.machine:
            wrong = f"{closure[0].name} is built for {closure[0].library.machine}, not {self.machine}"
            return Link(
                tuple(closure[:1]), (Missing(closure[0].name, closure[0], wrong, is_foreign=True),), (), ()
            )
        examined = {closure[0].library, *recheck}
        fresh = [m for m in closure if m.library in examined or not self._is_trusted(m)]
        versions = [
            Missing(version, mapped, library=provider)
            for mapped in fresh
            for name, version in mapped.library.needed_versions
            # A library with no versions at all gets a warning from the loader, not a refusal.
            if (provider := trial._names.get(name))
            and provider.library.defined_versions
            and version not in provider.library.defined_versions
        ]
        absent = [missing for missing in libraries if missing.needed_by in fresh]
        absent += trial._refused(fresh)
        return Link(tuple(closure), tuple(absent), tuple(versions), tuple(trial._unbound(fresh, closure)))

    def named(self, name: str) -> Mapped | None:
        """The loaded library that would satisfy a `DT_NEEDED` of `name`."""
        return self._names.get(name)

    def places(self, name: str, requester: Mapped) -> list[str]:
        """Each path that would be tried for `name`, in order."""
        return [path for path, _ in self._places(name, requester)]

    def _is_trusted(self, mapped: Mapped) -> bool:
        if mapped.library in self.loaded:
            return True
        return bool(self._resident) and self._resident.get(mapped.name) == mapped.path

    def _unbound(self, examined: list[Mapped], closure: list[Mapped]) -> Iterator[Missing]:
        scope = dict.fromkeys(mapped.library for mapped in (*self.global_scope, *closure))
        bindings = self.files.bindings
        for mapped in examined:
            if bindings.are_known_to_hold(mapped.library, scope.keys()):
                continue
            direct = (self._names[name].library for name in mapped.library.needed if name in self._names)
            for name, version, _ in bindings.unbound(mapped.library, list(dict.fromkeys(direct) | scope)):
                if self._ambient is None or not self._ambient(name, version):
                    yield Missing(name, mapped, version)

    def _refused(self, examined: list[Mapped]) -> Iterator[Missing]:
        if not self._at_start:
            return  # It depends on the program. A live process has its own loader to say so.
        from .refusals import refusals

        for mapped, detail, tunables in refusals(examined, self.loaded.values(), self._at_start, self.glibc):
            yield Missing(mapped.name, mapped, detail, is_refused=True, tunables=tunables)

    def _open(self, path: str) -> Mapped:
        if (library := self.files.open(path)) is None:
            raise ElfError(f"{path} does not exist or cannot be read")
        return self._admit(library, path, None, "its path")

    def _admit(self, library: Library, path: str, requester: Mapped | None, rule: str) -> Mapped:
        if library not in self.loaded:
            path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            self.loaded[library] = Mapped(library, path, requester, rule, self.files.is_overlaid(path))
            if library.soname:
                self._names.setdefault(library.soname, self.loaded[library])
        return self.loaded[library]

    def _map(self, root: Mapped, missing: list[Missing]) -> list[Mapped]:
        closure, seen = [root], {root}
        for requester in closure:
            for name in requester.library.needed:
                found = self._find(name, requester, missing)
                if found and found not in seen:
                    seen.add(found)
                    closure.append(found)
        return closure

    def _find(self, name: str, requester: Mapped, missing: list[Missing]) -> Mapped | None:
        if name in self._names:
            return self._names[name]
        for path, rule in self._places(name, requester):
            try:
                library = self.files.open(path)
            except ForeignElfError:
                continue
            except ElfError as error:  # The loader stops at a bad file; it does not search on.
                missing.append(Missing(name, requester, str(error)))
                return None
            if library is not None and library.machine == self.machine:
                self._names[name] = self._admit(library, path, requester, rule)
                return self._names[name]
        if self._system and (library := self._system(name)):
            return self._admit(library, f"/lib/{name}", requester, "the described platform")
        missing.append(Missing(name, requester))
        return None

    def _places(self, name: str, requester: Mapped) -> Iterator[tuple[str, str]]:
        if name in self._resident:
            yield self._resident[name], "being loaded already"
        from . import search

        yield from search.places(name, requester, self.program, self.library_path, not self._system)
        if name in self._offered:
            yield self._offered[name], "being preloaded from Python"
