"""Environments that abi-pin makes for itself, to build a matrix entry in."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence

from abi_pin import home
from abi_pin.environment import Environment
from abi_pin.installer import Installer, create_environment
from abi_pin.processes import Progress


def provision(requirements: Sequence[str], progress: Progress) -> Environment:
    """A cached environment that has `requirements`. One that was interrupted is made again."""
    key = hashlib.sha256("\n".join([sys.version, *sorted(requirements)]).encode()).hexdigest()[:16]
    prefix = os.path.join(home.folder("environments-v1"), key)
    complete = os.path.join(prefix, ".complete")
    with home.locked(f"{prefix}.lock"):
        if not (os.path.exists(complete) and os.path.exists(os.path.join(prefix, "bin", "python"))):
            shutil.rmtree(prefix, ignore_errors=True)
            progress(f"provisioning {' '.join(requirements)}")
            Installer(create_environment(prefix, sys.executable), progress=progress).install(requirements)
            home.write_atomically(complete, "\n".join(requirements).encode())
    return Environment.locate(prefix)
