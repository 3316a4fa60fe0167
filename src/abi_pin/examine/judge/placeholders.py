"""A release that reserves a name, and whose import tells the user to look elsewhere."""

from __future__ import annotations

from abi_pin.binaries.package import Package
from abi_pin.binaries.python_code import PythonCode
from abi_pin.core.environment import Environment
from abi_pin.formats.package_kinds import is_numbered_as_placeholder


def only_raises(package: Package, environment: Environment) -> bool:
    if package.binaries or package.requires or not is_numbered_as_placeholder(package.version or ""):
        return False
    return PythonCode.of(package, environment).only_raises
