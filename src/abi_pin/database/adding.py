"""What `db add` takes: an environment, a wheel, a conda package, an exported file or a requirement."""

from __future__ import annotations

import os
from collections.abc import Sequence

from abi_pin.binaries.package import CONDA_SUFFIXES
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.processes import Progress
from abi_pin.database import exchange
from abi_pin.database.capture import capture, recordable
from abi_pin.database.fetching import CondaRecorder, WheelRecorder
from abi_pin.database.snapshot import Snapshot
from abi_pin.indexes.addresses import last_name, local_path, printable
from abi_pin.indexes.channels import Channels
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import Places
from abi_pin.indexes.transfers import Allowance


def from_environment(environment: Environment) -> list[Snapshot]:
    if not (found := recordable(environment)):
        raise AbiPinError(f"no framework that can be recorded is installed in {environment.prefix}")
    return [capture(abi) for abi in found]


def from_source(
    source: str,
    environment: Environment,
    places: Places,
    allowance: Allowance,
    channels: Sequence[str],
    progress: Progress,
    *,
    companions: bool = True,
) -> list[Snapshot]:
    """`environment` says which Python to prefer."""
    python, platform = ".".join(environment.platform.python.split(".")[:2]), environment.platform

    def wheels(*links: str) -> WheelRecorder:
        with_links = places._replace(find_links=[*links, *places.find_links])
        index = Index.from_settings(with_links, environment, progress, allowance=allowance)
        return WheelRecorder(index, python, platform, companions=companions)

    def conda() -> CondaRecorder:
        return CondaRecorder(
            Channels(channels or ["conda-forge"], progress, allowance=allowance), python, platform
        )

    path = local_path(source)
    if path is None and last_name(source).endswith(".whl"):
        return [wheels(source).from_url(source)]
    if path is None or source.endswith(exchange.SUFFIX):
        return exchange.read(source, progress)
    if source.endswith((".whl", *CONDA_SUFFIXES)):
        if not os.path.isfile(path):
            raise InputError(f"{printable(source)} does not exist, or is not a file")
        if source.endswith(".whl"):
            return [wheels(os.path.dirname(path)).from_path(path)]
        return [conda().from_path(path)]
    # A folder named after a framework, such as a checkout of it, does not turn its name into a path.
    if "/" in source or source.startswith(".") or os.path.exists(os.path.join(path, "bin", "python")):
        return from_environment(Environment.locate(path))
    return [conda().from_requirement(source) if channels else wheels().from_requirement(source)]
