"""Running a compiler through ccache or sccache, where the machine has one."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile

from .. import log, processes
from ..environment import Environment
from .toolchain import Toolchain

_CACHES = ("ccache", "sccache")
_NVCC_SETTINGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


def cache_launcher(toolchain: Toolchain, environment: Environment) -> list[str]:
    """Return the words to put before a compiler: none if no cache works, or if `CC` is one already."""
    if os.path.basename(os.path.realpath(toolchain.cc[0])) in _CACHES:
        return []
    # ccache would know a compiler by its date, which is new in each CI job, and overlook nvcc's variables.
    settings = repr([environment.getenv(name) for name in _NVCC_SETTINGS])
    identity = f"%compiler% --version; cat %compiler%; echo {hashlib.sha256(settings.encode()).hexdigest()}"
    for program in filter(None, map(shutil.which, _CACHES)):
        launcher = ["/usr/bin/env", f"CCACHE_COMPILERCHECK={identity}", os.path.abspath(program)]
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
            with open(os.path.join(scratch, "probe.c"), "w") as file:
                file.write("int probe;\n")
            command = [*launcher, *toolchain.cc, "-c", "probe.c", "-o", "probe.o"]
            finished = processes.run(command, cwd=scratch, variables=environment.variables)
        if finished.status == 0:
            return launcher
        log.debug("not using %s: %s", program, finished.first_error)
    return []
