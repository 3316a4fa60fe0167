"""What abi-pin must know about a framework. Each has one subclass, in a file of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib import import_module

from ..elf import ElfError, File, mangling, reader_of
from ..environment import Distribution, Environment, distributions_in
from ..link import Library, Process
from ..link.names import soname_of
from ..platform import WINDOWS
from ..problems import Kind
from .abi import ABI, minor_series, numbers


class Flags:
    """How to compile and link against one build. The framework's headers go first on the command."""

    def __init__(
        self,
        include_dirs: Sequence[str] = (),
        defines: Sequence[str] = (),
        standard: str = "c++17",
        link: Sequence[str] = (),
    ) -> None:
        self.include_dirs = list(include_dirs)
        self.defines = list(defines)
        self.standard = standard
        self.link = list(link)

    @property
    def preprocess(self) -> list[str]:
        return [*(f"-I{folder}" for folder in self.include_dirs), *(f"-D{name}" for name in self.defines)]


class Framework:
    name: str
    module: str | None = None
    """What Python code imports, if it is a Python package."""
    is_imported = False
    """Importing it loads its libraries. Otherwise a package finds and opens them itself."""
    needs_evidence = False
    """Its ABI changes between releases in ways that linking does not show."""
    is_recordable = False
    """The database can hold its builds."""
    is_never_installed = False
    """It is the user's choice: never installed as a mere dependency. Packages are chosen to fit it."""
    is_known_on_windows = False
    """Otherwise only its version counts there."""
    is_slow_to_fetch = False
    """Too large to download unless that is asked for."""
    header_folders: tuple[str, ...] = ()
    """How the paths in an `#include` of its headers begin, up to the first slash or dot."""
    distributions: tuple[str, ...] = ()
    """The names that it has on package indexes, the usual one first."""
    conda_packages: tuple[str, ...] = ()
    """The names that it has on conda channels, the one to pin first."""
    conda_cuda_headers: tuple[str, ...] = ()
    """The conda packages whose headers its own CUDA headers include, beyond the runtime's."""
    library_prefixes: tuple[str, ...] = ()
    """How the names of its libraries begin, in every build."""
    unbundled: tuple[tuple[str, str], ...] = ()
    """What its wheels export and conda packages apart: each package, and how its libraries' names begin."""
    namespaces: tuple[str, ...] = ()
    symbol_prefixes: tuple[str, ...] = ()
    """How the names of its C functions begin."""
    stable_prefixes: tuple[str, ...] = ()
    """How the names in its stable ABI begin, if it has one."""
    label_prefixes: tuple[str, ...] = ()
    """What stands before its version in a label, such as `pt` in `2.1.2+pt25cu124`."""
    bound_types: tuple[str, ...] = ()
    """The classes that it registers with pybind11, and that extensions take from Python."""
    toolkit_setting: tuple[str, str] | None = None
    """The module, and the name in it, that tell a `setup.py` where the CUDA toolkit is."""
    wheel_pythons: tuple[tuple[str, str, str], ...] = ()
    """A series, and the oldest and newest Python that PyPI has wheels for from it on. Oldest series first."""
    mismatch_kind = Kind.FRAMEWORK_VERSION
    """The `kind` of problem that a binary built for another series has."""

    def probe(self, environment: Environment) -> list[ABI]:
        """The builds that `environment` has. Cheap enough to run at import time."""
        raise NotImplementedError

    def builds_in(self, environment: Environment) -> list[ABI]:
        """As `probe`, for any system."""
        is_known = self.is_known_on_windows or not environment.platform.is_windows
        return self.probe(environment) if is_known else self.by_version_alone(environment)

    def is_recordable_for(self, machine: str) -> bool:
        return self.is_recordable and (self.is_known_on_windows or machine != WINDOWS)

    def by_version_alone(self, environment: Environment) -> list[ABI]:
        folder = environment.find_package(self.module) if self.module else None
        if folder is None:
            return []
        distribution, origin = self.installed_as(folder, environment)
        if distribution is None:
            return []
        return [
            ABI(
                name=self.name,
                version=distribution.version,
                series=minor_series(distribution.version),
                cxx11_abi=None,
                accelerator="any",
                machine=environment.platform.architecture,
                origin=origin,
                distribution=distribution.name,
                location=folder,
                libraries=(),
            )
        ]

    def flags(self, abi: ABI, stable_since: str | None = None) -> Flags:
        raise NotImplementedError

    def least_standard(self, abi: ABI) -> str:
        """The oldest C++ that its headers take. Old sources may not compile as a later one."""
        return self.flags(abi).standard

    def cmake_without_cuda(self, abi: ABI) -> dict[str, str]:
        """Return, by CMake package, a config file to use in place of one that would ask for a toolkit."""
        return {}

    def has_wheel(self, series: str, python_version: str) -> bool:
        """Whether PyPI has that series for that Python. True where `wheel_pythons` does not say."""
        for since, oldest, newest in reversed(self.wheel_pythons):
            if numbers(series) >= numbers(since):
                return numbers(oldest) <= numbers(python_version)[:2] <= numbers(newest)
        return True

    def load(self, abi: ABI, process: Process) -> None:
        """Do to the model `process` what importing the framework does to a real one."""
        for path in abi.libraries:
            process.load(path)

    def activate(self, abi: ABI) -> None:
        """Make the libraries of `abi` available to a variant in this very process."""
        if self.module:
            import_module(self.module)

    def choose(self, abis: Sequence[ABI]) -> ABI:
        """Which of several builds this process should use. Raises `AbiPinError` when none will do."""
        return abis[0]

    def extras(self, abi: ABI) -> dict[str, str | None]:
        """What only this framework has to tell, such as its pybind11 tag. It may read whole files."""
        return {}

    def unstated_bounds(self, abi: ABI) -> dict[str, str]:
        """By package, the versions that this build works with, where its metadata does not say."""
        return {}

    def owns_distribution(self, name: str) -> bool:
        """Whether the normalised `name` is one of this framework's."""
        return name in self.distributions

    def is_named(self, package: str) -> bool:
        """Whether this is one of its names, as a wheel or in conda."""
        return self.owns_distribution(package) or package in self.conda_packages

    def distribution_of(self, abi: ABI) -> str:
        """Its name to Python, which conda's package need not have."""
        return abi.distribution if abi.origin == "pip" else self.distributions[0]

    def owns_library(self, name: str) -> bool:
        return soname_of(name).startswith(self.library_prefixes)

    def owns_symbol(self, symbol: str) -> bool:
        if not self._symbol_hint(symbol):
            return False
        return mangling.plain_name(symbol).startswith(self.symbol_prefixes) or (
            bool(self.namespaces) and mangling.namespace(symbol) in self.namespaces
        )

    def own_imports(self, library: Library) -> list[str]:
        """This framework's symbols that `library` imports."""
        if library.machine == WINDOWS:
            return [
                imported.name for imported in library.imports if self.owns_library(imported.version or "")
            ]
        hinted = filter(self._symbol_hint, [imported.name for imported in library.imports])
        return list(filter(self.owns_symbol, hinted))

    @cached_property
    def _symbol_hint(self) -> Callable[[str], object]:
        """A quick test that all of its symbols pass, and few others."""
        parts = (*self.symbol_prefixes, *(f"{len(name)}{name}" for name in self.namespaces))
        parts += tuple(f"{name}@@" for name in self.namespaces)
        return re.compile("|".join(map(re.escape, parts))).search

    def requirement(self, series: str) -> str:
        """The pip requirement for the newest build of `series`."""
        return f"{self.distributions[0]}=={series}.*"

    def installed_as(self, folder: str, environment: Environment) -> tuple[Distribution | None, str]:
        """The distribution that put the package `folder` there, and its origin."""
        site = os.path.dirname(folder)
        found = distributions_in(site, tuple({name.partition("-")[0] for name in self.distributions}))
        distribution = next(
            (installed for installed in found if self.owns_distribution(installed.name)), None
        )
        by_conda = (
            any(name in environment.conda_packages for name in self.conda_packages)
            and site.startswith(environment.prefix + os.sep)
            and (distribution is None or distribution.installer not in ("pip", "uv"))
        )
        return distribution, "conda" if by_conda else "pip"

    def cxx11_abi(self, library: File) -> bool | None:
        """The string ABI of the framework's own symbols.

        An old-ABI build also exports `std::__cxx11` templates, from a statically linked libstdc++.
        """
        own = tuple(f"_ZN{const}{len(name)}{name}" for name in self.namespaces for const in ("", "K"))
        for text, flag in (("cxx11", True), ("Ss", False)):
            names = library.names_containing(text)
            if any(name.startswith(own) and mangling.string_abi(name) is flag for name in names):
                return flag
        return None

    def open_library(self, path: str) -> File:
        """One of the framework's own libraries, without which it cannot be probed."""
        try:
            return reader_of(path).open(path)
        except OSError as error:
            raise ElfError(f"{self.name} is damaged: cannot read {path}: {error.strerror}") from error


class PythonFramework(Framework):
    """A large Python package with a C++ ABI of its own, such as torch."""

    module: str
    is_imported = True
    needs_evidence = True
    is_recordable = True
    is_never_installed = True
    is_slow_to_fetch = True
