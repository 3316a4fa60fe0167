"""Whether a build of a framework fits the target's GPUs and driver, and which builds would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from abi_pin.core import frameworks, gpu_code, inert
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.machine import Machine
from abi_pin.core.problems import Fact, Kind, Reason
from abi_pin.core.target import Target
from abi_pin.verdicts.kernels import Kernels

if TYPE_CHECKING:
    from abi_pin.database.record import Record


def of_framework(target: Target, abi: ABI) -> list[Reason]:
    """Errors, warnings and what was assumed, for an installed or a recorded build. None has a Fix."""
    record = target.record_of(abi.name)
    if record:
        reasons = of_record(record, target.machine, abi.title)
    else:
        # Reading them takes a page of each source file, so only where a GPU is known.
        kernels = (
            kernels_of(target, abi) if target.machine.gpus else Kernels({}, cuda_release(abi.accelerator))
        )
        reasons = _of_build(abi.title, abi.accelerator, kernels, target.machine)
    return [each._replace(facts=Fact.OF_FRAMEWORK) for each in reasons]


def of_record(record: Record, machine: Machine, title: str | None = None) -> list[Reason]:
    reasons = _of_build(title or record.title, record.accelerator, recorded_kernels(record), machine)
    if machine.gpus and record.gpu_code is None:
        detail = f"The record of {record.title} does not hold its GPU code"
        reasons.append(Reason.doubt(Kind.NO_EVIDENCE, detail, f"abi-pin db add {record.requirement}"))
    return reasons


def with_advice(reasons: Sequence[Reason], target: Target, abi: ABI) -> list[Reason]:
    """Each error of `of_framework` gains the builds that would run."""
    if not any(each.is_error for each in reasons):
        return list(reasons)
    from abi_pin.verdicts.recorded_builds import span

    python = target.environment.python_version
    if fitting := fitting_builds(abi.name, target.machine, python):
        advice = f"PyPI's {span(fitting)} would run"
    elif fitting := fitting_builds(abi.name, target.machine, None):
        advice = f"PyPI's {span(fitting)} would run, but not on Python {minor_series(python)}"
    else:
        advice = "No recorded build would run"
    advice += ". To use only the CPU, add --gpu none"
    return [
        each._replace(detail=inert.lines(each.detail, advice)) if each.is_error else each for each in reasons
    ]


def choice(target: Target, abi: ABI) -> str | None:
    """The command that changes a build that does not fit for the nearest that does."""
    if abi.origin != "pip":
        return None
    record = nearest(fitting_builds(abi.name, target.machine, target.environment.python_version), abi.version)
    return target.fixes.pin(record.requirement) if record else None


def kernels_of(target: Target, abi: ABI) -> Kernels:
    if record := target.record_of(abi.name):
        return recorded_kernels(record)
    if abi not in target.gpu_code:
        target.gpu_code[abi] = gpu_code.of_framework(abi)
    return Kernels(target.gpu_code[abi], cuda_release(abi.accelerator), is_framework=True)


def recorded_kernels(record: Record) -> Kernels:
    return Kernels(record.gpu_code or {}, cuda_release(record.accelerator), is_framework=True)


def fitting_builds(name: str, machine: Machine, python_version: str | None) -> list[Record]:
    """The recorded CUDA builds of a framework that would run there, oldest first. None is any Python."""
    from abi_pin.database import catalog

    records = catalog.builds(name, machine.architecture)
    records = [each for each in records if each.origin == "pip" and each.gpu_code]
    if python_version:
        records = [each for each in records if frameworks.get(name).has_wheel(each.series, python_version)]
    return [each for each in records if not any(reason.is_error for reason in of_record(each, machine))]


def nearest(records: Sequence[Record], version: str | None) -> Record | None:
    """Of `fitting_builds`: the first that is not older than `version`, else the newest."""
    later = [each for each in records if version and numbers(each.version) >= numbers(version)]
    return next(iter(later or records[-1:]), None)


def _of_build(title: str, accelerator: str, kernels: Kernels, machine: Machine) -> list[Reason]:
    if accelerator.startswith("cuda"):
        return [*kernels.objections(title, machine), *assumed(machine)]
    if machine.gpus:
        return [Reason.warning(Kind.GPU_ARCH, f"{title} is a {accelerator} build, and uses no NVIDIA GPU")]
    return []


def assumed(machine: Machine) -> Iterator[Reason]:
    if machine.gpus == () or (machine.gpus and machine.driver):
        return
    if machine.gpus:
        what = "the driver fits, since none is found here. To check it, add --driver"
    elif machine.driver:
        what = "the GPU fits, since none is found here. To check it, add --gpu"
    else:
        what = "the GPU and the driver fit, since none is found here. To check them, add --gpu and --driver"
    yield Reason.note(Kind.ASSUMPTION, f"Assumed: {what}")


def cuda_release(accelerator: str) -> tuple[int, ...]:
    return numbers(accelerator.removeprefix("cuda"))
