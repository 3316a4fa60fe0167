"""A known build, and its libraries as the link check sees them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.elf import Import
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import Line, make_label, numbers
from abi_pin.core.gpu_code import GpuCode
from abi_pin.core.link import Files, Library, Mapped, Process
from abi_pin.core.link.names import is_system_library
from abi_pin.core.link.search import system_places
from abi_pin.core.platform import of_windows
from abi_pin.database.errors import DatabaseError
from abi_pin.database.snapshot import Artifact

if TYPE_CHECKING:
    from abi_pin.database.symbols import Group, SymbolTable


class Laid(NamedTuple):
    """An environment as it would be with a recorded build in place of its own."""

    abi: ABI
    """Its paths exist only in `process.files`."""
    process: Process
    """After the framework's import."""
    assumptions: list[str]
    absent: list[str]
    """The libraries that its import needs, and that neither it nor the system has."""


class Record:
    """What the index says of a build is at hand. Its contents and its exports are read when first needed."""

    def __init__(
        self,
        build: Mapping[str, Any],
        source: str,
        read_contents: Callable[[], dict[str, Any]],
        read_table: Callable[[], SymbolTable],
    ) -> None:
        self.build = build
        self.source = source  # "shipped", "local", or the name of an exported file.
        self.id: str = build["id"]
        self.name: str = build["name"]
        self.version: str = build["version"]
        self.series: str = build["series"]
        self.cxx11_abi: bool | None = build["cxx11_abi"]
        self.accelerator: str = build["accelerator"]
        self.machine: str = build["machine"]
        self.origin: str = build["origin"]
        self.distribution: str = build["distribution"]
        self.python: str | None = build["python"]
        self.artifact = Artifact(**build["artifact"]) if build["artifact"] else None
        self._read_contents, self._read_table = read_contents, read_table

    def __repr__(self) -> str:
        return f"Record({self.id})"

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" + (" (conda)" if self.origin == "conda" else "")

    @property
    def line(self) -> Line:
        return Line((self.series,), self.cxx11_abi, self.runtime)

    @property
    def label(self) -> str:
        return make_label(self.name, self.series, self.cxx11_abi, self.runtime)

    @property
    def runtime(self) -> str:
        """The accelerator as far as binaries depend on it: `cuda12` for `cuda12.4`."""
        return self.accelerator.partition(".")[0]

    @property
    def requirement(self) -> str:
        """What its own installer, pip or conda, takes for this release."""
        # Old conda packages tell Python a version such as 1.7.1.post2, which conda does not know.
        version = ".".join(map(str, numbers(self.version))) if self.origin == "conda" else self.version
        return f"{self.distribution}=={version}"

    @cached_property
    def contents(self) -> dict[str, Any]:
        return self._read_contents()

    @cached_property
    def table(self) -> SymbolTable:
        return self._read_table()

    @property
    def extras(self) -> dict[str, str | None]:
        return dict(self.contents["extras"])

    @cached_property
    def gpu_code(self) -> dict[str, GpuCode] | None:
        """As `gpu_code.of_framework` read it. None for a CUDA build whose record is of format 1."""
        if "gpu_code" not in self.contents:
            return None if self.runtime.startswith("cuda") else {}
        try:
            return {name: GpuCode.from_json(stored) for name, stored in self.contents["gpu_code"].items()}
        except (ValueError, AttributeError) as error:
            raise DatabaseError(f"the record {self.id} ({self.source}) has damaged GPU code") from error

    @property
    def build_ids(self) -> dict[str, str | None]:
        """None for a library that has none, as in conda-forge's torch. To compare, use `describes`."""
        return {os.path.basename(path): self.files[path].build_id for path in self.contents["libraries"]}

    def describes(self, abi: ABI) -> bool:
        """Whether this is the record of the installed build `abi`."""
        if (self.name, self.version, self.origin) != (abi.name, abi.version, abi.origin):
            return False
        from abi_pin.core.frameworks import details
        from abi_pin.database.capture import capture

        if all(self.build_ids.values()):
            return self.build_ids == details.build_ids(abi)
        # What stands in for a build-id is made from the file's bytes, which a record does not hold.
        return bool(capture(abi).build["id"] == self.id)

    def build_ids_in(self, environment: Environment) -> dict[str, str | None]:
        """What its outcomes are kept by. If it is the installed build, that is `details.build_ids`."""
        from abi_pin.core.frameworks import details

        if not all(self.build_ids.values()):
            for abi in frameworks.get(self.name).builds_in(environment):
                if self.describes(abi):
                    return details.build_ids(abi)
        return self.build_ids

    @cached_property
    def files(self) -> dict[str, RecordedLibrary]:
        """Every library by its path from site-packages. One with several paths comes once for each."""
        return self._new_libraries()

    def _new_libraries(self) -> dict[str, RecordedLibrary]:
        found: dict[str, RecordedLibrary] = {}
        first = 0
        for file in self.contents["files"]:
            found |= dict.fromkeys(file["paths"], RecordedLibrary(self, file, first))
            first += len(file["exports"])
        return found

    def exports(self, symbol: str) -> bool:
        """Whether any of its libraries exports the mangled name `symbol`, at any version."""
        exporters = self.table.exporters(symbol)
        return any(group in exporters for group in self.table.groups_of(self.id))

    def to_json(self) -> dict[str, Any]:
        return {**self.build, "label": self.label, "source": self.source}

    def lay_over(self, environment: Environment) -> Laid:
        """Nothing is written, and the build that `environment` has, if any, is treated as absent."""
        if self.machine != environment.platform.architecture:
            raise InputError(
                f"{self.id} is for {self.machine}, not {environment.platform.architecture}. "
                "Describe its machine with --platform, or record the other build with `abi-pin db add WHEEL`"
            )

        def place(path: str) -> str:
            return os.path.normpath(os.path.join(environment.site, path))

        libraries = self._new_libraries()
        openers = {library: partial(_itself, library) for library in libraries.values()}
        overlay = {place(path): openers[library] for path, library in libraries.items()}
        started = _started(environment, self.name)
        process = started.copy(started.files.with_overlay(overlay))
        absent = _drop_absent_needs(
            {place(opener.name): opener for opener in openers}, process, overlay, environment
        )
        process.offer({os.path.basename(path): path for path in overlay})
        for path, globally in self.contents["opened"]:
            process.load(place(path), globally=globally)
        process.withdraw_offers()
        for library in openers.keys() - process.loaded.keys():
            library.needed = [*library.needed, *sorted(absent[library])]  # What opens it must meet these.
        abi = ABI(
            **{field: self.build[field] for field in ABI._fields if field in self.build},
            location=place(self.contents["location"]),
            libraries=tuple(map(place, self.contents["libraries"])),
        )
        process.offer({os.path.basename(path): path for path in abi.libraries})  # Some have no soname.
        recorded = [mapped.library for mapped in process.loaded.values() if mapped.overlaid]
        needs = {name for library in recorded for name in (*library.needed, *absent[library])}
        needs.discard(f"python{self.python}.dll".replace(".", "", 1))  # Each Python's wheel names its own.
        unmet = sorted(name for name in needs if not process.named(name))
        return Laid(abi, process, list(self._assumptions(environment, process, recorded, unmet)), unmet)

    def _assumptions(
        self, environment: Environment, process: Process, recorded: Sequence[Library], absent: Sequence[str]
    ) -> Iterator[str]:
        others = "conda's other packages" if self.origin == "conda" else "the system"
        if environment.is_imagined and environment.is_conda:
            return  # A lock has all that its framework depends on.
        if environment.platform.has_this_system and not environment.platform.is_windows:
            yield (
                f"The libraries that {self.title} takes from {others}, such as libc and libstdc++, "
                "are those found here; a record does not hold them."
            )
        if absent:
            more = f" and {len(absent) - 3} more" if len(absent) > 3 else ""
            yield f"{self.title} itself would find {', '.join(absent[:3])}{more}, which is not here."
        lacking = {
            version
            for library in recorded
            for name, version in library.needed_versions
            if (provider := process.named(name))
            and provider.library.defined_versions
            and version not in provider.library.defined_versions
        }
        if lacking:
            versions = ", ".join(sorted(lacking)[-3:])
            yield f"{self.title} itself would find system libraries with {versions}; those here lack that."
        if self.python and not environment.platform.python.startswith(f"{self.python}."):
            yield f"For this Python, {self.title} exports what it does for Python {self.python}."


class RecordedLibrary:
    """The second implementation of `link.Library`."""

    # A record stands for a build that works, so what it imports is taken to be there.
    imports: Sequence[Import] = ()

    def __init__(self, record: Record, file: Mapping[str, Any], first_group: int) -> None:
        self._record, self._file, self._first_group = record, file, first_group
        self.name: str = file["paths"][0]
        self.machine = record.machine
        self.soname: str | None = file["soname"]
        self.needed: Sequence[str] = file["needed"]
        self.all_needed: Sequence[str] = file["needed"]  # `needed` loses those that this machine lacks.
        self.rpath: str | None = file["rpath"]
        self.runpath: str | None = file["runpath"]
        self.build_id: str | None = file["build_id"]
        self.defined_versions = frozenset[str](file["defined_versions"])

    @property
    def needed_versions(self) -> Sequence[tuple[str, str]]:
        return [
            (name, version)
            for name, versions in self._file["needed_versions"].items()
            for version in versions
        ]

    @property
    def export_count(self) -> int:
        return sum(count for _, _, count in self._file["exports"])

    @cached_property
    def groups(self) -> list[tuple[Group, str | None, bool]]:
        """Each group of exports, its version, and whether an unversioned reference binds to it."""
        groups = self._record.table.groups_of(self._record.id)[self._first_group :]
        listed = self._file["exports"]
        return [
            (group, version, default) for group, (version, default, _) in zip(groups, listed, strict=False)
        ]

    def provides(self, symbol: str, version: str | None = None) -> bool:
        """By the rules of `ElfFile.provides`."""
        if exporters := self._record.table.exporters(symbol):
            for group, defined, default in self.groups:
                if group in exporters and (default if version is None else defined in (None, version)):
                    return True
        return False

    def exports(self) -> list[str]:
        return self._own(self._record.table.scan())

    def exports_with_prefix(self, prefix: str) -> list[str]:
        return self._own(self._record.table.starting(prefix))

    def _own(self, pairs: Iterator[tuple[str, str]]) -> list[str]:
        groups = [group for group, _, _ in self.groups]
        return [name for name, exporters in pairs for group in groups if group in exporters]


def _drop_absent_needs(
    libraries: Mapping[str, RecordedLibrary], process: Process, paths: Iterable[str], environment: Environment
) -> dict[Library, set[str]]:
    """Take from each library the needs that no search could meet here, and return them.

    A conda build names some 80 libraries of other packages. Searching for each, on every load and
    every check, was a third of the time of `db matrix`.
    """
    searching = {
        (os.path.dirname(path), library.rpath, library.runpath): path for path, library in libraries.items()
    }
    folders = {
        os.path.normpath(place)
        for path in searching.values()
        for place in process.places("", Mapped(libraries[path], path, None, "", True))
    }
    present = [_names_in(environment, folder) for folder in folders]
    present.append({*map(os.path.basename, paths), *(library.soname or "" for library in libraries.values())})
    absent = {
        name
        for name in {name for library in libraries.values() for name in library.needed}
        if not (any(name in names for names in present) or "/" in name or _is_on_system(environment, name))
    }
    dropped: dict[Library, set[str]] = {
        library: absent.intersection(library.needed) for library in libraries.values()
    }
    for library in libraries.values():
        library.needed = [name for name in library.needed if name not in absent or process.named(name)]
    return dropped


# An `Environment` is read anew after each install, so as a key it keeps these from going stale.
@lru_cache(maxsize=1024)
def _names_in(_environment: Environment, folder: str) -> set[str]:
    return set(list_folder(folder))


@lru_cache(maxsize=4096)
def _is_on_system(environment: Environment, name: str) -> bool:
    if environment.platform.is_windows:
        return of_windows("loader").is_assumed(name, environment.platform) or is_system_library(name)
    if not environment.platform.has_this_system:
        return is_system_library(name)
    return any(map(os.path.exists, system_places(name, environment.platform.architecture)))


def _itself(library: RecordedLibrary) -> RecordedLibrary:
    return library


@lru_cache(maxsize=8)
def _started(environment: Environment, name: str) -> Process:
    """The interpreter, blind to any installed build. Records share it, to open system libraries once."""
    framework = frameworks.get(name)
    sites = tuple(folder + os.sep for folder in (environment.site, *environment.path))
    packages = tuple(f"{site}{framework.module}{os.sep}" for site in sites)

    def is_installed_build(path: str) -> bool:
        is_shared = not path.startswith(sites) and framework.owns_library(os.path.basename(path))
        return is_shared or path.startswith(packages)

    return frameworks.process_with(environment, [], Files(hidden=is_installed_build))
