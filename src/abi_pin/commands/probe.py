"""What `probe` reports."""

from __future__ import annotations

from typing import Any, NamedTuple

from abi_pin.core import frameworks
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.details import describe
from abi_pin.core.problems import Finding
from abi_pin.core.target import Target
from abi_pin.examine.judge import gpu_fit
from abi_pin.formats.report import report


class Library(NamedTuple):
    path: str
    soname: str | None
    build_id: str | None
    exports: int


class Build(NamedTuple):
    """One installed build of a framework."""

    name: str
    version: str
    series: str
    cxx11_abi: bool | None
    accelerator: str
    machine: str
    origin: str
    distribution: str
    location: str
    libraries: tuple[Library, ...]
    label: str
    exported_symbols: int
    compiler: str | None
    cxx_standard: str | None
    glibc: str | None
    glibcxx: str | None
    cxxabi: str | None
    extras: tuple[tuple[str, str | None], ...]
    """Pairs of a name and a value."""
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    gpu_architectures: tuple[str, ...] = ()
    """Those that most of its CUDA code is for."""
    lowest_driver: str | None = None
    gpu_fit: tuple[Finding, ...] = ()
    """What speaks against the GPUs and the driver, or is assumed of them."""

    @classmethod
    def of(cls, abi: ABI, target: Target) -> Build:
        fields = describe(abi)
        if frameworks.get(abi.name).is_imported:
            kernels = gpu_fit.kernels_of(target, abi)
            fields["gpu_architectures"] = tuple(kernels.architectures)
            fields["lowest_driver"] = kernels.lowest_driver
            fields["gpu_fit"] = tuple(gpu_fit.with_advice(gpu_fit.of_framework(target, abi), target, abi))
        return cls(**fields)._replace(
            libraries=tuple(Library(**library) for library in fields["libraries"]),
            extras=tuple(fields["extras"].items()),
            compile_flags=tuple(fields["compile_flags"]),
            link_flags=tuple(fields["link_flags"]),
        )

    def to_json(self) -> dict[str, Any]:
        libraries = [library._asdict() for library in self.libraries]
        fit = [reason.to_json() for reason in self.gpu_fit]
        return {**self._asdict(), "libraries": libraries, "extras": dict(self.extras), "gpu_fit": fit}


class ProbeResult(NamedTuple):
    prefix: str
    python: str
    frameworks: tuple[Build, ...]
    gpus: tuple[str, ...] | None = None
    driver: str | None = None

    @classmethod
    def of(cls, target: Target) -> ProbeResult:
        environment = target.environment
        builds = tuple(Build.of(abi, target) for abi in target.every_abi)
        return cls(
            environment.prefix,
            environment.platform.python,
            builds,
            target.platform.gpus,
            target.platform.driver,
        )

    @property
    def ok(self) -> bool:
        return bool(self.frameworks)

    def to_json(self) -> dict[str, Any]:
        environment = {"prefix": self.prefix, "python": self.python, "gpus": self.gpus, "driver": self.driver}
        return report(environment=environment, frameworks=[build.to_json() for build in self.frameworks])
