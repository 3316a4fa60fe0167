"""What one build of a framework offers."""

from __future__ import annotations

from typing import NamedTuple

from ..problems import Kind

_MOST_DIGITS = 100
"""`int` refuses thousands of them."""


class Line(NamedTuple):
    """The builds of a framework that a manifest, a label or a pin file speaks of. None says nothing."""

    series: tuple[str, ...]
    """Any one of these."""
    cxx11_abi: bool | None = None
    accelerator: str | None = None
    """`cpu`, or a runtime and its major version, such as `cuda12`."""
    and_later: bool = False

    @classmethod
    def of_label(cls, label: str, framework: str) -> Line:
        """What `make_label` was given for an installed build."""
        rest, _, runtime = label.rpartition(".")
        series, _, flag = rest.removeprefix(framework).partition(".cxx11abi")
        return cls((series,), flag == "1" if flag else None, runtime)

    def misfit(self, build: Line) -> Kind | None:
        """Why what was made for this line cannot be used on `build`. What needs no accelerator fits any."""
        if self.and_later:
            if numbers(build.series[0]) < numbers(self.series[0]):
                return Kind.FRAMEWORK_VERSION
        elif set(self.series).isdisjoint(build.series):
            return Kind.FRAMEWORK_VERSION
        if None not in (self.cxx11_abi, build.cxx11_abi) and self.cxx11_abi != build.cxx11_abi:
            return Kind.CXX11_ABI
        if build.accelerator and self.accelerator not in (None, "cpu", build.accelerator):
            return Kind.CUDA_MISMATCH
        return None

    def contradiction(self, other: Line) -> Kind | None:
        """Why the two cannot describe the same thing."""
        this = self._replace(and_later=False)
        return this.misfit(other) or other._replace(and_later=False).misfit(this)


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
    def line(self) -> Line:
        return Line((self.series,), self.cxx11_abi, self.runtime)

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


def without_cuda(label: str) -> str:
    line, _, runtime = label.rpartition(".")
    return f"{line}.cpu" if runtime.startswith("cuda") else label


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, for ordering: (2, 13, 0) for `2.13.0a0+cpu`."""
    found = []
    for part in version.split("."):
        digits = part[: len(part) - len(part.lstrip("0123456789"))]
        if digits:
            found.append(int(digits[:_MOST_DIGITS]))
        if digits != part or not digits:
            break
    return tuple(found)


def minor_series(version: str) -> str:
    return ".".join(map(str, (*numbers(version), 0, 0)[:2]))
