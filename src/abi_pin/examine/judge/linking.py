"""Laying a package where it would be installed, and asking the link check about each of its binaries."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from abi_pin.binaries.package import Binary, Package, place
from abi_pin.binaries.python_code import PythonCode
from abi_pin.core import frameworks
from abi_pin.core.elf import ElfError, ForeignElfError, Import, NotElfError, Tables, mangling
from abi_pin.core.environment import normalize
from abi_pin.core.frameworks import Framework
from abi_pin.core.link import Library, Link, Missing, Process
from abi_pin.core.link.bindings import hashed, provided_by
from abi_pin.core.link.names import is_driver, is_library_name
from abi_pin.core.link_policy import with_driver
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge import symbol_families, tags
from abi_pin.examine.judge.verdict import BinaryVerdict
from abi_pin.formats.package_kinds import is_nvidias
from abi_pin.model.member import Declared, Member, State
from abi_pin.model.world import World


class Linked(NamedTuple):
    """One binary and its outcome. One that cannot even be read has an `error` and no `link`."""

    binary: Binary
    link: Link | None
    frameworks: tuple[str, ...] = ()
    error: Finding | None = None
    here: Link | None = None
    """The outcome on this very machine, where `link` assumes a driver that it lacks."""

    @property
    def loads(self) -> bool:
        return self.link is not None and self.link.loads

    def imports_from(self, framework: Framework) -> list[str]:
        return self.binary.imports_from(framework) if self.link else []

    def row(self, counts: bool) -> BinaryVerdict:
        if self.link is None:
            return BinaryVerdict(self.binary.path, False, counts=counts)
        imported = (name for each in self.frameworks for name in self.imports_from(frameworks.get(each)))
        flag = next((flag for flag in map(mangling.string_abi, imported) if flag is not None), None)
        row = BinaryVerdict.of(self.binary.path, self.here or self.link)
        return row._replace(frameworks=self.frameworks, cxx11_abi=flag, counts=counts)


class Stage:
    """A target's interpreter that has imported the frameworks, with a package and its companions in place."""

    def __init__(self, package: Package, world: World, companions: Sequence[Package] = ()) -> None:
        self.package = package
        self.world = world
        self.target = target = world.target
        self.companions = companions
        self.assumptions: list[str] = []
        self.binaries = [each for each in package.binaries if not each.vendored] or package.binaries
        environment = target.environment
        self.by_location = {each.location(environment): each for each in package.binaries}
        named = frameworks.of_libraries(name for binary in self.binaries for name in needed_by(binary))
        # What links no framework, such as a plain CUDA library, is still loaded after one.
        self.imported = [each.name for each in named if each.is_imported] or target.importable
        base = target.process(self.imported)
        self.process = base.copy(base.files.with_overlay(self._overlay(), self._replaced_files()))
        for library in filter(None, map(_opened, self.binaries)):
            self.process.files.adopt(library)
        self._offer_unimported(named)
        self._twins = self._offer_own()
        self._nearest_by_folder: dict[str, dict[str, str]] = {}
        self._openers: dict[str, list[Binary]] = {}
        self._code = PythonCode.of(package, environment)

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

    def _overlay(self) -> dict[str, Callable[[], Library]]:
        """The libraries that are still in archives, by where they would be installed."""
        environment = self.target.environment
        places: list[tuple[str, Binary]] = []
        for package in (*self.companions, self.package):
            places += [(binary.location(environment), binary) for binary in package.binaries]
            places += [(place(root, link, environment), binary) for root, link, binary in package.links]
        return {path: binary.open for path, binary in places if not binary.on_disk}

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
        path = binary.location(self.target.environment)
        if self._twins:
            process = process.copy()
            process.offer(self._nearest_twins(os.path.dirname(path)))
        link = process.check(path)
        if any(map(_may_come_with_a_package, link.missing_libraries)) and self._uninstalled_libraries:
            process = process.copy(process.files.with_overlay(self._uninstalled_libraries))
            link = process.check(path)
        if any(map(_may_come_with_a_package, link.missing_libraries)) and (
            supplied := self._from_requirements(link)
        ):
            process = process.copy()
            process.offer({name: path for name, (path, _) in self._required_libraries.items()})
            link = process.check(path)
            self.assumptions += [f"Its Python code loads {name} from {by} first." for name, by in supplied]
        if self.target.platform.is_windows:  # It has no global scope.
            return link, process
        if link.missing_symbols and (toolkit := self._global_toolkit(link)):
            process = process.copy()
            for name, (library, by) in toolkit.items():
                process.load(library, globally=True)
                self.assumptions.append(f"Its Python code loads {name} from {by} first, with RTLD_GLOBAL.")
            link = process.check(path)
        if link.missing_symbols and (siblings := self._global_siblings(link, process)):
            process = process.copy()
            for sibling in siblings:
                process.load(sibling.location(self.target.environment), globally=True)
                opener = self._global_opener(sibling, link)
                self.assumptions.append(f"Its {opener} code loads {sibling.path} first, with RTLD_GLOBAL.")
            link = process.check(path)
        if link.missing_symbols and (framework := self._reopened_framework(binary, link)):
            process = process.copy()
            for library in self.target.abis(framework.name)[0].libraries:
                process.load(library, globally=True)
            link = process.check(path)
            self.assumptions.append(f"Its code opens {framework.name} again first, with RTLD_GLOBAL.")
        return self._with_unrecorded(link) if link.missing_symbols else link, process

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

    def _global_toolkit(self, link: Link) -> dict[str, tuple[str, str]]:
        """Return those of NVIDIA's libraries that it uses and does not link, if its code may open them."""
        families = filter(None, (symbol_families.of_symbol(each.name) for each in link.missing_symbols))
        stems = {family.library.partition(".")[0] for family in families if family.is_nvidias}
        stems -= {mapped.name.partition(".")[0] for mapped in link.closure}
        if not stems or link.missing_libraries or not self._code.opens_globally:
            return {}
        return {
            name: held for name, held in self.nvidias_libraries.items() if name.partition(".")[0] in stems
        }

    def _reopened_framework(self, binary: Binary, link: Link) -> Framework | None:
        """A module may link no library of a framework on purpose, so that the package does not need one."""
        if any(frameworks.of_library(mapped.name) for mapped in link.closure):
            return None
        owners = (frameworks.of_symbol(each.name) for each in link.missing_symbols)
        framework = next((each for each in owners if each and self.target.abis(each.name)), None)
        if framework is None:
            return None
        return (
            framework
            if binary.constants.names_rtld_global or framework.module in self._code.reopened
            else None
        )

    def _frameworks_of(self, binary: Binary, link: Link, process: Process) -> tuple[str, ...]:
        own = [each.library for each in link.closure[1:] if os.path.normpath(each.path) in self.by_location]
        closure = [each.library for each in link.closure]
        if link.missing_symbols or self._has_global_framework(process):
            linked = frameworks_of(binary, through=own, providers=closure)
        else:  # It has nowhere to take a framework's symbol from, but the libraries that it names.
            linked = frameworks.of_libraries({name for each in (closure[0], *own) for name in each.needed})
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
            library = _opened(binary) if binary.path in self._asked else None
            for name in dict.fromkeys((binary.name, library.soname if library else None)):
                if name:
                    yield name, binary.location(environment)

    @cached_property
    def _asked(self) -> set[str]:
        return {binary.path for binary in self.binaries}

    def _replaced_files(self) -> frozenset[str]:
        """The installed libraries that this one, and others that are planned, would replace."""
        names = [member.name for member in self._replacing]
        if self.package.kind in ("wheel", "conda"):
            names.append(normalize(self.package.name))
        leaving = filter(None, map(self.world.environment.distributions.get, names))
        return frozenset(path for installed in leaving for path in _paths(installed.site, installed.files))

    @cached_property
    def _replacing(self) -> list[Member]:
        world = self.world
        planned = (member for member in world.members.values() if member.is_planned and member.file)
        replacing = (member for member in planned if member.name in world.environment.distributions)
        return [member for member in replacing if member.name not in world.recorded_parts]

    @cached_property
    def _required(self) -> list[Member]:
        """All that it requires, however indirectly, but through no framework."""
        package = self.package
        owner = Member(
            package.name, "", State.PLANNED, Declared(() if package.conda_style else package.requires)
        )
        return self.world.required_by(
            [owner], lambda each: not frameworks.never_installed(normalize(each.name))
        )

    @cached_property
    def _uninstalled_libraries(self) -> dict[str, Callable[[], Library]]:
        """Those of other members. A planned wheel is not read unless this package may need it."""
        locked = (member for member in self.world.members.values() if member.state is State.LOCKED)
        others = {member.name: member for member in (*locked, *self._replacing, *self._required)}
        others.pop(self.package.name, None)
        binaries = (binary for member in others.values() for binary in self._binaries_of(member))
        return {binary.location(self.world.environment): binary.open for binary in binaries}

    def _binaries_of(self, member: Member) -> Sequence[Binary]:
        if member.state is State.INSTALLED or member.name in self.world.recorded_parts:
            return ()
        is_pure = member.is_planned and member.is_pure
        package = None if is_pure else member.outline()
        return package.binaries if package else ()

    def _from_requirements(self, link: Link) -> list[tuple[str, str]]:
        names = dict.fromkeys(missing.name for missing in link.missing_libraries if not missing.detail)
        return [
            (name, self._required_libraries[name][1]) for name in names if name in self._required_libraries
        ]

    @cached_property
    def _required_libraries(self) -> dict[str, tuple[str, str]]:
        """The path and the owner of each library in its companions, and in all that it requires.

        Code that opens libraries globally may take NVIDIA's from any wheel that is there.
        """
        environment = self.world.environment
        found = dict(self.nvidias_libraries) if self._code.opens_globally else {}
        found |= self._libraries_of(self._required)
        for companion in self.companions:
            found |= {each.name: (each.location(environment), companion.name) for each in companion.binaries}
        return found

    @cached_property
    def nvidias_libraries(self) -> dict[str, tuple[str, str]]:
        return self._libraries_of([each for each in self.world.members.values() if is_nvidias(each.name)])

    def _libraries_of(self, members: Sequence[Member]) -> dict[str, tuple[str, str]]:
        environment = self.world.environment
        found: dict[str, tuple[str, str]] = {}
        for member in reversed(members):
            paths = [binary.location(environment) for binary in self._binaries_of(member)]
            if member.state is State.INSTALLED:
                installed = environment.distributions[member.name]
                paths += _paths(installed.site, installed.files)
            for framework, build in self.world.stand_ins.items():
                if build.record and member.name in build.companions:
                    others = (
                        path for path in build.record.files if not path.startswith(f"{framework.module}/")
                    )
                    paths += _paths(environment.site, others)
            found |= {os.path.basename(path): (path, member.name) for path in paths}
        return found

    def _global_siblings(self, link: Link, process: Process) -> list[Binary]:
        """The package's other libraries that export what `link` lacks, if its code may make them global."""
        loaded = {mapped.library for mapped in link.closure}
        foreign = (each for each in link.missing_symbols if not frameworks.is_a_frameworks(each.name))
        lacking = hashed(Import(each.name, each.detail, False) for each in foreign)
        found = []
        for sibling in self.binaries:
            library = _opened(sibling)
            if library is None or library in loaded:
                continue
            provided = provided_by(library, lacking)
            if not provided or not self._global_opener(sibling, link):
                continue
            if process.check(sibling.location(self.target.environment)).loads:
                found.append(sibling)
                for each in provided:
                    del lacking[each]
        return found

    def _global_opener(self, sibling: Binary, link: Link) -> str | None:
        """Which of the package's code may open `sibling` into the global scope before the file of `link`."""
        if self._code.opens_globally:
            return "Python"
        plugin = link.closure[0]
        if not plugin.name.startswith("lib") or tags.module_python(plugin.name):
            return None  # Python imports it, so no native code comes first.
        for opener in self._openers_of(plugin.name):
            if (
                opener is not sibling
                and sibling.name not in needed_by(opener)
                and opener.constants.opens(sibling.name)
            ):
                return "native"
        return None

    def _openers_of(self, name: str) -> list[Binary]:
        if name not in self._openers:
            self._openers[name] = native_openers(self.binaries, name)
        return self._openers[name]


def _may_come_with_a_package(library: Missing) -> bool:
    framework = frameworks.of_library(library.name)
    return not (library.detail or is_driver(library.name) or (framework and framework.is_never_installed))


def native_openers(binaries: Iterable[Binary], name: str) -> list[Binary]:
    """Return those others that call `dlopen`, and have the file name `name` among their constants."""
    return [
        binary
        for binary in binaries
        if binary.name != name and _opened(binary) and binary.constants.opens(name)
    ]


def frameworks_of(
    binary: Binary, through: Sequence[Library] = (), providers: Sequence[Library] = ()
) -> list[Framework]:
    """The frameworks that `binary` links. Raises `ElfError`.

    Those are the ones whose libraries it names, itself or `through` others of its package, and those
    whose symbols it imports, unless they are all from `providers`.
    """
    named = frameworks.of_libraries(name for each in (binary.open(), *through) for name in each.needed)

    def takes_symbols(framework: Framework) -> bool:
        imported = binary.imports_from(framework)
        return not all(any(each.provides(name) for each in providers) for name in imported)

    return [
        each for each in frameworks.every() if each in named or (each.is_imported and takes_symbols(each))
    ]


def unreadable(binary: Binary) -> Finding | None:
    try:
        binary.open().require_whole()
    except ElfError as error:
        if isinstance(error, NotElfError) and not _must_be_code(binary):
            return None
        kind = Kind.SYSTEM_RUNTIME if isinstance(error, ForeignElfError) else Kind.NOT_BUILT
        return Finding.error(kind, str(error))
    return None


def is_shared_object(binary: Binary) -> bool:
    """A file that is named like a library may be a linker script, or a program."""
    library = _opened(binary)
    return library is not None and library.is_shared_object


def _opened(binary: Binary) -> Tables | None:
    try:
        return binary.open()
    except ElfError:
        return None


def needed_by(binary: Binary) -> Sequence[str]:
    return library.needed if (library := _opened(binary)) else ()


def _must_be_code(binary: Binary) -> bool:
    """`libfoo.so` may be a linker script, or a link that was stored as text. Nothing else has an excuse."""
    return tags.module_python(binary.name) is not None or not re.match(r"lib.*\.so", binary.name)


def _paths(site: str, files: Iterable[str]) -> Iterator[str]:
    return (os.path.normpath(os.path.join(site, file)) for file in files if is_library_name(file))


def _nearest(paths: list[str], to: str) -> str:
    return max(paths, key=lambda path: len(os.path.commonpath([path, to])))
