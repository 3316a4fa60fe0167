"""Whether a build of a framework fits the target's GPUs and driver, and which builds would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from abi_pin.core import frameworks, gpu_code, inert
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.platform import Platform
from abi_pin.core.problems import Fact, Finding, Kind, Step, Verb
from abi_pin.core.target import Target
from abi_pin.examine.judge.kernels import Kernels

if TYPE_CHECKING:
    from abi_pin.database.record import Record


def of_framework(target: Target, abi: ABI) -> list[Finding]:
    """Errors, warnings and what was assumed, for an installed or a recorded build. None has a Fix."""
    record = target.record_of(abi.name)
    if record:
        reasons = of_record(record, target.platform, abi.title)
    else:
        # Reading them takes a page of each source file, so only where a GPU is known.
        kernels = (
            kernels_of(target, abi) if target.platform.gpus else Kernels({}, cuda_release(abi.accelerator))
        )
        reasons = _of_build(abi.title, abi.accelerator, kernels, target.platform)
    return [reason._replace(facts=Fact.OF_FRAMEWORK) for reason in reasons]


def of_record(record: Record, platform: Platform, title: str | None = None) -> list[Finding]:
    reasons = _of_build(title or record.title, record.accelerator, recorded_kernels(record), platform)
    if platform.gpus and record.gpu_code is None:
        detail = f"The record of {record.title} does not hold its GPU code"
        reasons.append(
            Finding.doubt(Kind.NO_EVIDENCE, detail, (Step(Verb.RECORD, record.name, record.requirement),))
        )
    return reasons


def with_advice(reasons: Sequence[Finding], target: Target, abi: ABI) -> list[Finding]:
    """Each error of `of_framework` gains the builds that would run."""
    if not any(reason.is_error for reason in reasons):
        return list(reasons)
    from abi_pin.examine.judge.recorded_builds import span

    python = target.platform.python
    if fitting := fitting_builds(abi.name, target.platform, python):
        advice = f"PyPI's {span(fitting)} would run"
    elif fitting := fitting_builds(abi.name, target.platform, None):
        advice = f"PyPI's {span(fitting)} would run, but not on Python {minor_series(python)}"
    else:
        advice = "No recorded build would run"
    advice += ". To use only the CPU, add --gpu none"
    return [
        reason._replace(detail=inert.lines(reason.detail, advice)) if reason.is_error else reason
        for reason in reasons
    ]


def kernels_of(target: Target, abi: ABI) -> Kernels:
    if record := target.record_of(abi.name):
        return recorded_kernels(record)
    if abi not in target.gpu_code:
        target.gpu_code[abi] = gpu_code.of_framework(abi)
    return Kernels(target.gpu_code[abi], cuda_release(abi.accelerator), is_framework=True)


def recorded_kernels(record: Record) -> Kernels:
    return Kernels(record.gpu_code or {}, cuda_release(record.accelerator), is_framework=True)


def fitting_builds(name: str, platform: Platform, python_version: str | None) -> list[Record]:
    """The recorded CUDA builds of a framework that would run there, oldest first. None is any Python."""
    from abi_pin.database import catalog

    records = catalog.builds(name, platform.architecture)
    records = [record for record in records if record.origin == "pip" and record.gpu_code]
    if python_version:
        records = [
            record for record in records if frameworks.get(name).has_wheel(record.series, python_version)
        ]
    return [
        record for record in records if not any(reason.is_error for reason in of_record(record, platform))
    ]


def nearest(records: Sequence[Record], version: str | None) -> Record | None:
    """Of `fitting_builds`: the first that is not older than `version`, else the newest."""
    later = [record for record in records if version and numbers(record.version) >= numbers(version)]
    return next(iter(later or records[-1:]), None)


def _of_build(title: str, accelerator: str, kernels: Kernels, platform: Platform) -> list[Finding]:
    if accelerator.startswith("cuda"):
        return [*kernels.objections(title, platform), *assumed(platform)]
    if platform.gpus:
        return [Finding.warning(Kind.GPU_ARCH, f"{title} is a {accelerator} build, and uses no NVIDIA GPU")]
    return []


def assumed(platform: Platform) -> Iterator[Finding]:
    if platform.gpus == () or (platform.gpus and platform.driver):
        return
    if platform.gpus:
        what = "the driver fits, since none is found here. To check it, add --driver"
    elif platform.driver:
        what = "the GPU fits, since none is found here. To check it, add --gpu"
    else:
        what = "the GPU and the driver fit, since none is found here. To check them, add --gpu and --driver"
    yield Finding.note(Kind.ASSUMPTION, f"Assumed: {what}")


def cuda_release(accelerator: str) -> tuple[int, ...]:
    return numbers(accelerator.removeprefix("cuda"))
