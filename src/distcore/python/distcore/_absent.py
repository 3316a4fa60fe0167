"""The parts of Horovod that distcore leaves out. Each has its name, so that using it says so."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from distcore._core import DistcoreError


class UnsupportedError(DistcoreError, NotImplementedError):
    """A part of Horovod that distcore lacks was used."""


def _refuse(feature: str, instead: str) -> NoReturn:
    raise UnsupportedError(f"distcore does not support {feature}. {instead}")


class _Adasum:
    def __repr__(self) -> str:
        return "Adasum"


class _Elastic:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse_elastic(f"elastic.{name}")


Adasum: Any = _Adasum()
NO_ADASUM = "distcore does not support op=Adasum. Use op=Average or op=Sum."
elastic = _Elastic()


def _refuse_elastic(used: str) -> NoReturn:
    _refuse(
        f"elastic training ({used})", "Restart the job from a checkpoint, as torchrun --max-restarts can."
    )


def _refuse_timeline(used: str) -> NoReturn:
    _refuse(f"Horovod's timeline ({used})", "Your framework's profiler shows the collectives.")


def join(device: int = -1) -> NoReturn:
    """Not supported."""
    _refuse("join()", "Give every rank the same number of steps.")


def start_timeline(file_path: str, mark_cycles: bool = False) -> NoReturn:
    """Not supported."""
    _refuse_timeline("start_timeline")


def stop_timeline() -> NoReturn:
    """Not supported."""
    _refuse_timeline("stop_timeline")


def check_start(comm: object) -> None:
    if comm not in (None, []):
        _refuse("init(comm=...)", "Let every rank join, and use a process set.")
    # DYNAMIC records nothing by itself. It only allows start_timeline().
    if os.environ.get("HOROVOD_TIMELINE", "") not in ("", "DYNAMIC"):
        _refuse_timeline("HOROVOD_TIMELINE is set")
    if os.environ.get("HOROVOD_ELASTIC") == "1":
        _refuse_elastic("HOROVOD_ELASTIC is set")
