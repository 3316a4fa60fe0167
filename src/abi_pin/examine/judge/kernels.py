"""Whether the CUDA code in some files would run on a GPU, by the rules in docs/reference/verdicts.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from abi_pin.core import inert
from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.gpu_code import Code, GpuCode
from abi_pin.core.platform import Platform
from abi_pin.core.problems import Finding, Kind
from abi_pin.examine.judge import drivers
from abi_pin.examine.judge.verdict import listed

_TEGRA = (53, 62, 72, 87, 110)
"""These share no machine code with other GPUs: `DEVICE_REQUIREMENT` in torch's `cuda/__init__.py`."""
_TEGRA_TAKES_OTHERS_SINCE = (13, 2)
_RENAMED = {101: 110}
_SMALL_FILE = 20
"""A file with this many times fewer fat binaries than the largest is a helper, and decides nothing."""


class Share(NamedTuple):
    """How many of a file's fat binaries have code that would run."""

    served: int
    total: int

    @property
    def is_most(self) -> bool:
        return 2 * self.served >= self.total


class Kernels(NamedTuple):
    """The GPU code of one package or framework."""

    files: Mapping[str, GpuCode]
    cuda: tuple[int, ...]
    """The release that it was built with, as far as that is known."""
    is_framework: bool = False
    """Its largest file then decides alone: torch's MAGMA library serves GPUs that torch has dropped."""

    @property
    def architectures(self) -> list[str]:
        """Those that most of a deciding file is built for. One source with a GPU of its own adds none."""
        found = set()
        for code in self._deciding.values():
            units = [unit for unit in code.units if not _is_special(unit[0])] or code.units
            counts: Counter[Code] = Counter()
            for codes, count in units:
                counts.update(dict.fromkeys(codes, count))
            total = sum(count for _, count in units)
            found |= {code for code, count in counts.items() if Share(count, total).is_most}
        return list(dict.fromkeys(code.name for code in sorted(found, key=lambda c: (bool(c.isa), c))))

    @property
    def lowest_driver(self) -> str | None:
        return drivers.for_cuda(self.cuda[0]) if self.cuda else None

    def objections(self, subject: str, platform: Platform) -> Iterator[Finding]:
        """Errors, and warnings of parts that would not run. `subject` begins each sentence."""
        if platform.gpus == ():
            return
        driver = platform.driver
        if driver and self.lowest_driver and not drivers.suffices(driver, self.lowest_driver):
            detail = f"{subject} is built with CUDA {self.cuda[0]}, which needs driver {self.lowest_driver}"
            yield Finding.error(Kind.DRIVER, f"{detail} or later, not {driver}")
            driver = None  # It is told once.
        if platform.gpus and self.files:
            for gpu in platform.gpus:
                yield from self._on(subject, gpu, driver)

    def _on(self, subject: str, gpu: str, driver: str | None) -> Iterator[Finding]:
        if not self._serves(gpu, None):
            some = sum(self._share(code, gpu, None).served for code in self.files.values())
            detail = f"{subject} has {'almost ' * bool(some)}no code for {gpu}"
            yield Finding.error(Kind.GPU_ARCH, f"{detail}. It is built for {listed(self.architectures, 14)}")
        elif not self._serves(gpu, driver):
            versions = {isa for code in self.files.values() for isa in code.ptx_versions}
            enough = (lowest for lowest in map(drivers.for_ptx, versions) if self._serves(gpu, lowest))
            detail = (
                f"{subject} reaches {gpu} only through PTX, which needs driver {min(enough, key=numbers)}"
            )
            yield Finding.error(Kind.DRIVER, f"{detail} or later, not {driver}")
        elif lacking := self._lacking(gpu, driver):
            detail = f"{subject} runs on {gpu}, but some kernels in {listed(lacking)} do not"
            yield Finding.warning(Kind.GPU_ARCH, detail)

    def _lacking(self, gpu: str, driver: str | None) -> list[str]:
        general = {n: c for n, c in self.files.items() if not all(_is_special(codes) for codes, _ in c.units)}
        shares = {name: self._share(code, gpu, driver) for name, code in general.items()}
        return [inert.quoted(name) for name, share in shares.items() if share.served < share.total]

    def _serves(self, gpu: str, driver: str | None) -> bool:
        return any(self._share(code, gpu, driver).is_most for code in self._deciding.values())

    @property
    def _deciding(self) -> dict[str, GpuCode]:
        sizes = {name: sum(count for _, count in code.units) for name, code in self.files.items()}
        least = max(sizes.values(), default=0) / (1 if self.is_framework else _SMALL_FILE)
        return {name: code for name, code in self.files.items() if sizes[name] >= least}

    def _share(self, code: GpuCode, gpu: str, driver: str | None) -> Share:
        capability = int(gpu.removeprefix("sm_"))
        served = total = 0
        for codes, count in code.units:
            if any(self._runs(image, capability, driver) for image in codes):
                served += count
                total += count
            elif not _is_special(codes):
                total += count
        return Share(served, max(total, 1))

    def _runs(self, code: Code, capability: int, driver: str | None) -> bool:
        built, gpu = _RENAMED.get(code.capability, code.capability), _RENAMED.get(capability, capability)
        if code.isa and driver and not drivers.suffices(driver, drivers.for_ptx(code.isa)):
            return False
        if built == gpu:
            return True
        if built > gpu or code.suffix == "a":
            return False
        if code.isa and not code.suffix:
            return True
        if built in _TEGRA or (gpu in _TEGRA and self.cuda < _TEGRA_TAKES_OTHERS_SINCE):
            return False
        return built // 10 == gpu // 10


def _is_special(codes: tuple[Code, ...]) -> bool:
    """A source that is built for particular GPUs alone, as `sm_90a` is, is called only on those."""
    return all(code.suffix for code in codes)
