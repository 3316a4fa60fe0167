"""The log of somebody else's build: the step that it is on, and the error that stopped it."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from abi_pin.building.compiler_wrapper import STEP
from abi_pin.core import processes
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import read_text
from abi_pin.core.log import without_credentials
from abi_pin.core.processes import Progress

_SECONDS_BETWEEN_STEPS = 10
_LONGEST_LINE = 2000
_LONGEST_ERROR = 400
_EXCERPT_LINES = 12
_COUNT = re.compile(r"\[ *(\d+%|\d+/\d+)\] ")
_SOURCE = re.compile(r"([\w+.-]+\.(?:cc|cpp|cxx|cu|c))(?:\.o)?(?![\w.])")
_COMMAND = re.compile(r"(?:\[\d+/\d+\] )?\S*(?:cc|\+\+|clang|ccache)[-\d.]* (?:.* )?-(c|shared) ")
_COMPILER_ERROR = re.compile(
    r"\S(?::\d+|\(\d+\))?: (?:fatal |catastrophic |internal compiler )?error(?: #[\w-]+)?: "
    r"|undefined reference to|cannot find -l|multiple definition of|^(?:nvcc|ptxas).* fatal +: "
)
# The compiler's driver says only that the linker failed. The linker's reason has no mark, and comes before.
_LINK_STATUS = re.compile(r"error: (ld returned \d+ exit status|linker command failed)")
_LINKER = re.compile(r"^\S*\bld(\.\w+)?: (?!.*\b(warning|NOTE): )")
# Each pair is how a tool says that a command has failed, and the last line before that command's output.
_STOPS = (
    (re.compile(r"^FAILED: "), re.compile(r"^FAILED: ")),
    (re.compile(r"^g?make(\[\d+\])?: \*\*\* "), re.compile(r"^-- Build files have been written")),
    (re.compile(r"^error: [cC]ommand .* (failed|returned non-zero)"), _COMMAND),
)
_CONFIGURE_ERROR = re.compile(r"^CMake Error|^\S*meson\.build:\d+:\d+: ERROR: ")
_EXCEPTION = re.compile(r"^(?:[\w.]*(?:Error|Exception)|error|ERROR): ")
_ONLY_A_STATUS = re.compile(r"returned non-zero exit status|failed with exit (code|status)")


class BuildError(ExternalError):
    """`excerpt` is the part of the log that says why."""

    def __init__(self, problem: str, log: str, excerpt: Sequence[str]) -> None:
        super().__init__(f"{problem} (log: {log})")
        self.excerpt = "\n".join(excerpt)


class BuildLog:
    """One file for all the commands of a build. It is written as they run."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name = re.sub(r"[^\w.+-]", "_", name)[:100]
        self.path = processes.save_log(self.name, "")
        self.progress = progress
        self._started = time.monotonic()
        self._step = self._shown = ""
        self._shown_at = float("-inf")
        self._compiled: list[str] = []
        progress(f"  log: {self.path}")

    def run(
        self, step: str, command: Sequence[str], cwd: str | None, variables: Mapping[str, str | None]
    ) -> None:
        lines: list[str] = []
        self._step = step
        with open(self.path, "a", buffering=1, encoding="utf-8") as file:

            def take(line: str | None) -> None:
                if line is None:
                    self._show(self._step_of_wrappers(variables.get(STEP)))
                    return
                file.write(without_credentials(line) + "\n")
                lines.append(line)
                self._show(_step_in(line))

            take(f"$ {shlex.join(command)}")
            finished = processes.follow(command, take, cwd=cwd, variables=variables)
        if finished.status != 0:
            excerpt = stopping_error(lines[1:]) or [f"its backend {finished.ending}"]
            raise BuildError(f"building {self.name} failed: {_headline(excerpt)}", self.path, excerpt)

    def note_overruled(self, report: str) -> None:
        """`report` is the file in which the wrappers have listed their changes."""
        with open(self.path, "a", encoding="utf-8") as file:
            for change, count in Counter(read_text(report).splitlines()).items():
                line = f"overruled in {count} command{'s' * (count > 1)}: {change}"
                file.write(f"abi-pin: {line}\n")
                self.progress(f"  {line}")

    def failure(self, problem: str) -> BuildError:
        """For a build that reported success, and may have swallowed an error."""
        lines = read_text(self.path).splitlines()
        excerpt = _failed_command(lines) or _from_first(_COMPILER_ERROR, lines)
        if excerpt:
            problem += f". It went on after: {_headline(excerpt)}"
        return BuildError(problem, self.path, excerpt)

    def _step_of_wrappers(self, path: str | None) -> str | None:
        """ninja names a source only once it is compiled, and some builds never do."""
        compiled = read_text(path).splitlines() if path else []
        is_new = len(compiled) > len(self._compiled) and not self._step.endswith(compiled[-1])
        self._compiled = compiled
        return f"compiling {compiled[-1]}" if is_new else None

    def _show(self, step: str | None) -> None:
        """A new step is shown soon, and one that lasts is shown again now and then."""
        now = time.monotonic()
        if not self._shown and not step and now - self._started < _SECONDS_BETWEEN_STEPS:
            return
        self._step = step or self._step
        patience = _SECONDS_BETWEEN_STEPS * (3 if self._step == self._shown else 1)
        if now - self._shown_at >= patience:
            self._shown, self._shown_at = self._step, now
            self.progress(f"  {self._step} ({now - self._started:.0f} s)")


def _step_in(line: str) -> str | None:
    count, command = _COUNT.match(line), _COMMAND.match(line)
    lead = f"[{count[1]}] " if count else ""
    if line.startswith("-- The C"):
        return "configuring with CMake"
    if (command and command[1] == "shared") or (count and "Linking" in line):
        return f"{lead}linking"
    if (command or count) and (sources := _SOURCE.findall(line[-_LONGEST_LINE:])):
        return f"{lead}compiling {sources[-1]}"
    return None


def stopping_error(lines: Sequence[str]) -> list[str]:
    """The lines from that error on. A build's probes print errors too, so it is not just the first."""
    if excerpt := _failed_command(lines) or _from_first(_CONFIGURE_ERROR, lines):
        return excerpt
    exceptions = [number for number, line in enumerate(lines) if _EXCEPTION.match(line)]
    if exceptions and not _ONLY_A_STATUS.search(lines[exceptions[-1]]):
        return list(lines[exceptions[-1] :][:_EXCERPT_LINES])
    if excerpt := _from_first(_COMPILER_ERROR, lines):
        return excerpt
    return [line for line in lines if line.strip()][-1:]


def _failed_command(lines: Sequence[str]) -> list[str]:
    for stop, start in _STOPS:
        stopped = next((number for number, line in enumerate(lines) if stop.match(line)), None)
        if stopped is None:
            continue
        began = max((number for number in range(stopped + 1) if start.match(lines[number])), default=0)
        return _from_first(_COMPILER_ERROR, lines[began:]) or list(lines[stopped:][:_EXCERPT_LINES])
    return []


def _from_first(mark: re.Pattern[str], lines: Sequence[str]) -> list[str]:
    for number, line in enumerate(lines):
        if mark.search(line[:_LONGEST_LINE]):
            start = _start_of_link_error(lines, number) if _LINK_STATUS.search(line) else number
            return list(lines[start:][:_EXCERPT_LINES])
    return []


def _start_of_link_error(lines: Sequence[str], status: int) -> int:
    """Return the number of the linker's first complaint, given that of the line which says that it failed."""
    start = max(status - 1, 0)
    while start > 0 and _LINKER.match(lines[start - 1]):
        start -= 1
    return start


def _headline(excerpt: Sequence[str]) -> str:
    """CMake and ninja give the place on one line, and the cause on those that follow."""
    line = excerpt[0].strip()
    if line.startswith("CMake Error") and line.endswith(":"):
        cause = "\n".join(excerpt[1:]).partition("\n\n")[0].partition("Call Stack")[0]
        line += " " + " ".join(cause.split())
    elif line.startswith("FAILED: ") and len(excerpt) > 2:
        line = excerpt[2].strip()
    # The folder of a source is a temporary one, and a header's is long.
    line = re.sub(r"^/\S+/(?=[^/\s]+/[^/\s]+[:(]\d)", f"...{os.sep}", line)
    return without_credentials(line)[:_LONGEST_ERROR]
