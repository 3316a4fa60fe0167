"""MPI. Its ABI is its soname: MPICH and its relatives share one, and Open MPI has another."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from ..elf import ElfError, ElfFile
from ..environment import Environment, distributions_in
from ..errors import AbiPinError
from ..files import read_text
from ..link.search import system_places
from ..platform import this_platform
from ..problems import Kind
from .abi import ABI
from .framework import Flags, Framework

# Debian renames MPICH's library, soname and all, so binaries built for libmpi.so.12 cannot use it.
_SERIES = {"libmpi.so.12": "mpich12", "libmpich.so.12": "mpich12debian", "libmpi.so.40": "openmpi40"}
_LAUNCHERS = {"openmpi": "OMPI_COMM_WORLD_SIZE", "mpich": "PMI_SIZE"}


class Mpi(Framework):
    name = "mpi"
    distributions = ("mpich", "openmpi", "impi-rt")
    conda_packages = ("mpich", "openmpi", "impi_rt")
    library_prefixes = ("libmpi.so", "libmpich.so", "libmpi_", "libmpicxx.so")
    header_folders = ("mpi",)
    symbol_prefixes = ("MPI_", "PMPI_", "MPIX_", "ompi_")
    mismatch_kind = Kind.MPI_ABI

    def probe(self, environment: Environment) -> list[ABI]:
        found = []
        for soname, series in _SERIES.items():
            for path in _places(soname, environment):
                try:
                    library = ElfFile.open(path)
                except (OSError, ElfError):
                    continue
                if library.machine == environment.platform.architecture:
                    found.append(self._describe(path, library, series, environment))
                    break
        return sorted(found, key=lambda abi: abi.origin == "system")

    def _describe(self, path: str, library: ElfFile, series: str, environment: Environment) -> ABI:
        family = _family(series)
        prefix = os.path.dirname(os.path.dirname(path))
        if prefix != environment.prefix:
            origin, version = "system", _header_version(_include_dir(path, family), family)
        elif wheels := [
            distribution
            for distribution in distributions_in(environment.site, family)
            if distribution.name == family
        ]:
            origin, version = "pip", wheels[0].version
        elif family in environment.conda_packages:
            origin, version = "conda", environment.conda_packages[family][0]
        else:
            origin, version = "system", _header_version(_include_dir(path, family), family)
        return ABI(self.name, version, series, None, "cpu", library.machine, origin, family, prefix, (path,))

    def flags(self, abi: ABI, stable_since: str | None = None) -> Flags:
        include = _include_dir(abi.libraries[0], abi.distribution)
        return Flags(
            include_dirs=[include] if include else [],
            defines=["MPICH_SKIP_MPICXX", "OMPI_SKIP_MPICXX"],
            link=abi.libraries,  # By path: `libmpi.so` may belong to another MPI.
        )

    def choose(self, abis: Sequence[ABI]) -> ABI:
        """The launcher's own MPI. With another, each rank would run as a job of its own, and exit 0."""
        family = next((family for family, variable in _LAUNCHERS.items() if variable in os.environ), None)
        by_srun = (
            "SLURM_STEP_ID" in os.environ and "MPI_LOCALNRANKS" not in os.environ and family != "openmpi"
        )
        if family is None or by_srun:
            # Slurm serves either family, each best through its own protocol.
            likelier = family or ("openmpi" if "PMIX_RANK" in os.environ else None)
            return next((abi for abi in abis if abi.distribution == likelier), abis[0])
        for abi in abis:
            if abi.distribution == family:
                return abi
        raise AbiPinError(
            f"this process was started by the launcher of {family}, but the only MPI library here is "
            f"{abis[0].title} ({abis[0].libraries[0]})",
            fix=f"{os.path.join(abis[0].location, 'bin', 'mpiexec')} -n 2 python YOUR_SCRIPT",
        )

    def activate(self, abi: ABI) -> None:
        import ctypes

        # Open MPI's plug-ins expect its symbols in the global scope.
        try:
            # mpi4py may have loaded another copy, and two would each keep a state of their own.
            ctypes.CDLL(os.path.basename(abi.libraries[0]), ctypes.RTLD_GLOBAL | os.RTLD_NOLOAD)
        except OSError:
            ctypes.CDLL(abi.libraries[0], ctypes.RTLD_GLOBAL)

    def extras(self, abi: ABI) -> dict[str, str | None]:
        return {"soname": self.open_library(abi.libraries[0]).soname}

    def requirement(self, series: str) -> str:
        return _family(series)


def _family(series: str) -> str:
    return "openmpi" if series.startswith("openmpi") else "mpich"


def _places(soname: str, environment: Environment) -> Iterator[str]:
    """The environment's own MPI, then a loaded module's, then the system's."""
    yield os.path.join(environment.prefix, "lib", soname)
    for folder in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        yield os.path.join(os.path.abspath(folder), soname)
    for folder in filter(None, os.environ.get("PATH", "").split(":")):
        if os.path.exists(os.path.join(folder, "mpiexec")):
            yield os.path.join(os.path.dirname(os.path.abspath(folder)), "lib", soname)
    yield from system_places(soname, environment.platform.architecture)


def _include_dir(library: str, family: str) -> str | None:
    """The folder of this family's `mpi.h`. Two MPIs in one prefix overwrite each other's."""
    lib, machine = os.path.dirname(library), this_platform().architecture
    for folder in (
        os.path.join(os.path.dirname(lib), "include"),
        os.path.join(lib, family, "include"),  # Debian
        f"/usr/include/{machine}-linux-gnu/{family}",
        f"/usr/include/{family}-{machine}",  # Fedora
    ):
        header = read_text(os.path.join(folder, "mpi.h"))
        if header and ("OPEN_MPI" in header) == (family == "openmpi"):
            return folder
    return None


def _header_version(include: str | None, family: str) -> str:
    header = read_text(os.path.join(include, "mpi.h")) if include else ""
    if family == "openmpi":
        return ".".join(re.findall(r"#define OMPI_(?:MAJOR|MINOR|RELEASE)_VERSION (\d+)", header)) or "0"
    return next(iter(re.findall(r'#define MPICH_VERSION "([^"]+)"', header)), "0")


FRAMEWORK = Mpi()
