"""The libraries that only some commands need."""

from __future__ import annotations

from importlib.util import find_spec

from abi_pin.core.commands import for_abi_pin
from abi_pin.core.errors import ExternalError

_DISTRIBUTIONS = {"rattler": "py-rattler", "rattler_build": "py-rattler-build", "yaml": "pyyaml"}


def require(purpose: str, extra: str, *modules: str) -> None:
    """The fix names the libraries themselves, since anyone could register the name abi-pin on an index."""
    if missing := [_DISTRIBUTIONS.get(module, module) for module in modules if not find_spec(module)]:
        raise ExternalError(
            f"{purpose} needs {' and '.join(missing)}, from abi-pin's extra [{extra}]",
            fix=for_abi_pin(*missing),
        )
