"""What the builds' own GPU code says of "no kernel image" and "driver too old"."""

from __future__ import annotations

import copy

from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.platform import Platform, this_platform
from abi_pin.core.target import Target
from abi_pin.database import catalog
from abi_pin.database.record import Record
from abi_pin.examine.judge import drivers, gpu_fit, recorded_builds
from abi_pin.examine.judge.verdict import listed
from abi_pin.explain.cause import Facts, Sign


def as_the_text_says(target: Target, facts: Facts) -> Target:
    """The error has happened, so no driver is assumed. The text may name what is not found here."""
    environment, stated = copy.copy(target.environment), _machine(facts, None)
    platform = environment.platform
    gpus, driver = platform.gpus or stated.gpus, platform.driver or stated.driver
    environment.platform = platform._replace(gpus=gpus if gpus or driver else (), driver=driver)
    return Target(environment)


def with_fit(finding: Sign, target: Target | None) -> Sign:
    """Where torch is known to have code for the GPU, the kernel that is missing is an extension's."""
    platform = _machine(finding.facts, target)
    if not platform.gpus or "torch_raised" not in finding.facts:
        return finding
    if target and (abi := target.abi("torch")):
        kernels, title = gpu_fit.kernels_of(target, abi), abi.title
    elif record := _stated_build(finding.facts, platform):
        kernels, title = gpu_fit.recorded_kernels(record), record.title
    else:
        return finding
    facts = dict(finding.facts)
    if kernels.files:
        facts["framework_gpus"] = f"{title} is built for {listed(kernels.architectures, 14)}"
    if kernels.files and not any(kernels.objections(title, platform._replace(driver=None))):
        del facts["torch_raised"]
    return finding._replace(facts=facts)


def of_recorded_builds(facts: Facts, target: Target | None) -> dict[str, str]:
    """Those that would run on the GPU and the driver, where either is known."""
    platform = _machine(facts, target)
    is_torchs = "torch" in facts or facts.get("framework") == "torch"
    if "linux" not in facts or not is_torchs or not (platform.gpus or platform.driver):
        return {}
    fitting = gpu_fit.fitting_builds("torch", platform, target.platform.python if target else None)
    # The release that failed is no answer, whatever its record says.
    fitting = [record for record in fitting if record.series != minor_series(facts.get("version", ""))]
    if not (best := gpu_fit.nearest(fitting, facts.get("version"))):
        return {}
    return {"fitting_builds": recorded_builds.span(fitting), "fitting_build": best.requirement}


def _machine(facts: Facts, target: Target | None) -> Platform:
    if target:
        return target.platform
    gpus = (f"sm_{facts['gpu'].replace('.', '')}",) if "gpu" in facts else None
    return this_platform()._replace(gpus=gpus, driver=drivers.of_release(facts.get("driver_cuda", "")))


def _stated_build(facts: Facts, platform: Platform) -> Record | None:
    """Only a label that is the recorded CUDA release's shows that the text means PyPI's build."""
    if facts.get("framework") != "torch" or "version" not in facts:
        return None
    record = catalog.for_release("torch", facts["version"], platform.architecture)
    return record if record and record.accelerator == f"cuda{facts.get('cuda')}" else None
