"""Timing whole processes against each other, turn by turn, so that a busy machine slows all alike."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ABI_PIN = Path(sys.executable).with_name("abi-pin")


class Command(NamedTuple):
    words: Sequence[object]
    status: int = 0
    """The exit status that shows that it did its work."""
    prints: str = ""
    """And something that it must print."""
    after: Callable[[], None] = lambda: None
    """Tidies up, outside the time."""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float = 0


class Row(NamedTuple):
    job: str
    cost: Cost
    rival: str
    rival_cost: Cost
    target: float | None
    most_megabytes: float | None = None
    is_cpu_only: bool = False
    """Whether the wall time is mostly that of a network."""

    @property
    def is_met(self) -> bool:
        ratios = [
            ours / theirs for ours, theirs in zip(self.cost[:2], self.rival_cost[:2], strict=True) if theirs
        ]
        is_quick = self.target is None or max(ratios[self.is_cpu_only :]) <= self.target
        return is_quick and (self.most_megabytes is None or self.cost.megabytes < self.most_megabytes)


def race(commands: Mapping[str, Command], rounds: int) -> dict[str, Cost]:
    """The median cost of each, after one run that fills the page cache and writes the bytecode."""
    runs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            runs[name].append(_once(command))
            command.after()
    return {name: median(costs[1:]) for name, costs in runs.items()}


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def _once(command: Command) -> Cost:
    words = [str(word) for word in command.words]
    started = time.perf_counter()
    with subprocess.Popen(
        words, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        printed = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != command.status or command.prints not in printed:
        raise RuntimeError(f"{' '.join(words)} exited {child.returncode}:\n{printed}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
