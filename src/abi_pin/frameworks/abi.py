"""What one build of a framework offers."""

from __future__ import annotations

from typing import NamedTuple


class ABI(NamedTuple):
    name: str
    version: str
    series: str
    """What a variant is built for: major.minor, or for MPI the family and soname, such as `mpich12`."""
    cxx11_abi: bool | None
    accelerator: str
    """`cpu`, or a runtime and its version, such as `cuda12.4`."""
    machine: str
    origin: str
    """`pip`, `conda` or `system`."""
    distribution: str
    """The name that it is installed under, such as `tensorflow-cpu`."""
    location: str
    """The package's folder, or the prefix of a framework that is no Python package."""
    libraries: tuple[str, ...]
    """The paths of its own libraries, the ones that extensions link against."""

    @property
    def label(self) -> str:
        return make_label(self.name, self.series, self.cxx11_abi, self.runtime)

    @property
    def runtime(self) -> str:
        """The accelerator as far as binaries depend on it: `cuda12` for `cuda12.4`."""
        return self.accelerator.partition(".")[0]

    @property
    def title(self) -> str:
        """How messages name this build."""
        return f"{self.name if self.series[0].isdigit() else self.distribution} {self.version}"


def make_label(
    framework: str | None, series: str, cxx11_abi: bool | None, runtime: str, stable: bool = False
) -> str:
    """Such as `torch2.13.cxx11abi1.cpu`, `torch2.10.stable.cpu` or `mpich12.cpu`."""
    if framework is None:
        return "generic" if runtime == "cpu" else f"generic.{runtime}"
    line = framework + series if series[:1].isdigit() else series
    flag = ["stable"] if stable else [] if cxx11_abi is None else [f"cxx11abi{int(cxx11_abi)}"]
    return ".".join([line, *flag, runtime])


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, for ordering: (2, 13, 0) for `2.13.0a0+cpu`."""
    found = []
    for part in version.split("."):
        digits = part[: len(part) - len(part.lstrip("0123456789"))]
        if digits:
            found.append(int(digits))
        if digits != part or not digits:
            break
    return tuple(found)


def minor_series(version: str) -> str:
    return ".".join(map(str, (*numbers(version), 0, 0)[:2]))
