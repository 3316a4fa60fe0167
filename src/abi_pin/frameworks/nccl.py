"""NVIDIA's collective library."""

from __future__ import annotations

from abi_pin.environment import Environment
from abi_pin.frameworks.abi import ABI
from abi_pin.frameworks.framework import Framework


class Nccl(Framework):
    name = "nccl"

    def probe(self, environment: Environment) -> list[ABI]:
        return []


FRAMEWORK = Nccl()
