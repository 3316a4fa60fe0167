"""Running a snippet in an environment, in a process whose crash does no harm, and recording how it ended."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from typing import NamedTuple

from abi_pin.core import processes
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError
from abi_pin.core.files import read_text
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.details import build_ids, identity
from abi_pin.core.processes import Progress
from abi_pin.database import outcomes

SECONDS = 300
_WINDOWS_CRASH = 0xC0000000
_RUNNER = """\
import atexit, faulthandler, sys
_, code, target, folder, report = sys.argv
del sys.argv[1:]
def _report():
    with open("/proc/self/maps", "rb") as maps, open(report, "wb") as file:
        file.write(maps.read())
sys.platform == "linux" and atexit.register(_report)
faulthandler.enable()
sys.path[:] = [entry for entry in [folder] + sys.path if entry]
exec(compile(code, "<smoke>", "exec"), vars(sys.modules["__main__"]))
"""


class Run(NamedTuple):
    failure: str | None
    crashed: bool
    exception: str | None
    """The last line of its traceback, if it ended with one."""
    mapped: frozenset[str]
    """The real path of each file that the process had loaded when it ended."""
    output: str


def run_snippet(
    code: str,
    environment: Environment,
    first: str,
    *,
    target: str = "",
    cwd: str | None = None,
    variables: Mapping[str, str | None] | None = None,
    timeout: float = SECONDS,
    progress: Progress = processes.silent,
    may_compile: bool = False,
    title: str | None = None,
) -> Run:
    """Run `code` with the folder `first` before the environment's packages, and `target` as a variable."""
    inherited = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    own = {
        "PYTHONPATH": os.pathsep.join(
            filter(None, (first, *inherited))
        ),  # For the snippet's own children too.
        "PYTHONOPTIMIZE": "",  # It would strip the test's assertions.
    }
    with tempfile.NamedTemporaryFile(prefix="abi-pin-maps-") as report:
        command = [
            environment.python,
            "-c" if may_compile else "-Bc",
            _RUNNER,
            code,
            target,
            first,
            report.name,
        ]
        merged = {**environment.variables, **own, **(variables or {})}
        finished = processes.run(
            command, cwd=cwd, variables=merged, timeout=timeout, progress=progress, title=title
        )
        mapped = frozenset(line[line.find("/") :] for line in read_text(report.name).splitlines())
    crashed = finished.status is not None and not 0 <= finished.status < _WINDOWS_CRASH
    failure = None if finished.status == 0 else f"it {finished.ending}"
    exception = None
    if finished.status and not crashed:
        exception = _exception_line(finished.output)
        failure = f"{failure}: {exception[:300]}"
    return Run(failure, crashed, exception, mapped, finished.output)


def record(
    kind: outcomes.Kind,
    package: str,
    label: str,
    sha256: str,
    abi: ABI | None,
    failure: str | None,
    progress: Progress,
    passed: str = "",
) -> bool:
    """Note an outcome in the local database. A database that refuses it does not undo the work."""
    try:
        if abi:
            outcomes.record_abi(identity(abi))
        ids = build_ids(abi) if abi else {}
        outcomes.record_outcome(
            kind,
            package=package,
            label=label,
            sha256=sha256,
            build_ids=ids,
            ok=not failure,
            detail=failure or passed,
        )
    except AbiPinError as error:
        progress(f"the outcome was not recorded: {error}")
        return False
    return True


def _exception_line(output: str) -> str:
    """The first line of the last exception, whose message may go on for many more."""
    _, has_traceback, last = output.rpartition("Traceback (most recent call last):")
    unindented = [line for line in last.splitlines() if line[:1].strip()]
    if not unindented:
        return "it printed nothing"
    return unindented[0] if has_traceback else unindented[-1]
