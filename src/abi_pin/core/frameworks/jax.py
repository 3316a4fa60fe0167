"""JAX. It is pure Python, and no binary links it: its native parts are tied to it by version alone."""

from __future__ import annotations

import os

from ..environment import Environment, distributions_in
from .abi import ABI
from .framework import Flags, Framework


class Jax(Framework):
    name = "jax"
    module = "jax"
    is_never_installed = True
    is_slow_to_fetch = True
    distributions = ("jax",)
    conda_packages = ("jax",)

    def probe(self, environment: Environment) -> list[ABI]:
        """A plugin brings an accelerator, and jax is the same build with or without it."""
        return self.by_version_alone(environment)

    def flags(self, abi: ABI, stable_since: str | None = None) -> Flags:
        return Flags()

    def extras(self, abi: ABI) -> dict[str, str | None]:
        beside = distributions_in(os.path.dirname(abi.location), "jaxlib-")
        return {"jaxlib": beside[0].version if beside else None}


FRAMEWORK = Jax()
