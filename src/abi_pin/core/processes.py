"""Running other programs: compilers, installers and smoke tests."""

from __future__ import annotations

import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from . import home, log
from .errors import ExternalError
from .files import list_folder, read_text
from .log import without_credentials

if TYPE_CHECKING:
    from subprocess import Popen

Progress = Callable[[str], None]
"""Receives one line about work under way. The command line prints it on stderr."""

# A child that inherits these believes that it is a rank of the parent's job.
_LAUNCHER_PREFIXES = ("PMI", "OMPI_", "PRTE_", "HYDRA_", "MPI_LOCAL", "SLURM_", "TORCHELASTIC_")
_LAUNCHER_NAMES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_HEARTBEAT_SECONDS = 15
_CAUSE = r"\n +(?:cause:|Caused by:) "
_FIRST_ERROR = (
    r"(?im)^(?P<error>.*(?:error:|undefined reference|cannot find -l).*)"
    rf"(?P<causes>(?:{_CAUSE}.*)*)"
)
_running: set[int] = set()


class Bar(str):
    """A line of progress that takes the place of the one before it, where a terminal can redraw that."""

    fraction = 0.0
    is_last = False


def silent(_line: str) -> None:
    """The `Progress` of a caller that does not listen."""


class Finished(NamedTuple):
    status: int | None
    """The exit status, minus the signal that ended the program, or None when it ran out of time."""
    output: str

    @property
    def ending(self) -> str:
        if self.status is None:
            return "ran out of time"
        if self.status < 0:
            return f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    @property
    def last_line(self) -> str:
        return next((line.strip() for line in reversed(self.output.splitlines()) if line.strip()), "")

    @property
    def first_error(self) -> str:
        """The line that most likely names the cause: the first error, else the last line.

        uv says first what it was doing, and then why that failed, with the root last.
        """
        found = re.search(_FIRST_ERROR, self.output)
        if not found:
            return self.last_line
        root = re.split(_CAUSE, found["causes"])[-1]
        return ": ".join(part.strip() for part in (found["error"], root) if part)


def child_environment(extra: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """None in `extra` unsets a variable."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_LAUNCHER_PREFIXES) and name not in _LAUNCHER_NAMES
    }
    kept["UV_NO_WRAP"] = "1"  # It would break a cause over several lines.
    return {name: value for name, value in {**kept, **(extra or {})}.items() if value is not None}


def run(
    command: Sequence[str],
    *,
    cwd: str | None = None,
    variables: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
    progress: Progress = silent,
    title: str | None = None,
    inherit: Sequence[int] = (),
) -> Finished:
    """Run `command` with no shell, no input and none of the launcher's variables. `title` names it."""
    import subprocess  # Most commands import this module, and start nothing.

    started = time.monotonic()
    with _started(command, cwd, variables, inherit, own_session=timeout is not None) as child:
        while True:
            left = float("inf") if timeout is None else timeout - (time.monotonic() - started)
            try:
                output, _ = child.communicate(timeout=max(min(_HEARTBEAT_SECONDS, left), 0))
                return Finished(child.returncode, output.decode(errors="replace"))
            except subprocess.TimeoutExpired as waiting:
                elapsed = time.monotonic() - started
                if left <= _HEARTBEAT_SECONDS:
                    return Finished(None, (waiting.output or b"").decode(errors="replace"))
                progress(f"  {title or os.path.basename(command[0])} is still running ({elapsed:.0f} s)")


def follow(
    command: Sequence[str],
    take: Callable[[str | None], None],
    *,
    cwd: str | None = None,
    variables: Mapping[str, str | None] | None = None,
) -> Finished:
    """As `run`, but `take` gets each line as it is printed, and None after each second without one."""
    import select

    with _started(command, cwd, variables, (), own_session=False) as child:
        assert child.stdout
        unfinished = b""
        while True:
            has_ended = child.poll() is not None  # A server that it started may keep the pipe open.
            if select.select([child.stdout], [], [], 0 if has_ended else 1)[0]:
                if not (chunk := os.read(child.stdout.fileno(), 1 << 16)):
                    break
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    take(line.decode(errors="replace"))
            elif has_ended:
                break
            else:
                take(None)
        if unfinished:
            take(unfinished.decode(errors="replace"))
        return Finished(child.wait(), "")


@contextmanager
def _started(
    command: Sequence[str],
    cwd: str | None,
    variables: Mapping[str, str | None] | None,
    inherit: Sequence[int],
    *,
    own_session: bool,
) -> Iterator[Popen[bytes]]:
    import subprocess

    log.debug("running %s", shlex.join(command))
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env=child_environment(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=own_session,
            pass_fds=inherit,
        )
    except OSError as error:
        raise ExternalError(f"cannot run {command[0]}: {error.strerror}") from error
    _running.add(child.pid)
    try:
        yield child
    finally:
        if sys.platform == "win32":
            child.kill()
        elif own_session:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        if child.returncode is None and sys.platform != "win32":
            _kill_tree(child.pid)
        _running.discard(child.pid)
        log.debug("%s exited with status %s", command[0], child.wait())
        if child.stdout:
            child.stdout.close()


def stop_all() -> None:
    """End each program that `run` is waiting for, in any thread, with all that it has started."""
    for pid in list(_running):
        _kill_tree(pid)


def _kill_tree(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)  # So that it starts nothing more.
        for entry in filter(str.isdecimal, list_folder("/proc")):
            # The parent comes second after the program's name, which may itself hold spaces.
            if read_text(f"/proc/{entry}/stat").rpartition(")")[2].split()[1:2] == [str(pid)]:
                _kill_tree(int(entry))
        os.kill(pid, signal.SIGKILL)


def run_or_fail(
    what: str,
    command: Sequence[str],
    *,
    cwd: str | None = None,
    variables: Mapping[str, str | None] | None = None,
    progress: Progress = silent,
    title: str | None = None,
    inherit: Sequence[int] = (),
) -> str:
    """Return the output of `command`, or raise with its first error and the path of its log."""
    finished = run(command, cwd=cwd, variables=variables, progress=progress, title=title, inherit=inherit)
    if finished.status != 0:
        path = save_log(os.path.basename(command[0]), f"$ {shlex.join(command)}\n{finished.output}")
        cause = without_credentials(finished.first_error) or f"{command[0]} {finished.ending}"
        raise ExternalError(f"{what} failed: {cause} (log: {path})")
    return finished.output


def save_log(name: str, text: str) -> str:
    path = os.path.join(
        home.folder("logs"), f"{name}-{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(3).hex()}.log"
    )
    home.write_atomically(path, without_credentials(text).encode(errors="replace"))
    return path
