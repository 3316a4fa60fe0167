"""The one error that the loader raises."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from .shared import shared


class LoadError(ImportError):
    """A component cannot be loaded. `kind` classifies the cause, and `fix` is one command, or empty."""

    def __init__(self, detail: str, kind: str = "not-built", fix: str | None = None) -> None:
        from ..inert import inert, one_line

        # The message quotes manifests and compilers, and lands on a terminal. `Lines` of another copy of
        # the loader are not this copy's class, so they are known by its name.
        detail = str(detail) if type(detail).__name__ == "Lines" else inert(detail)
        super().__init__(detail)
        self.detail = detail
        self.kind = str(kind)
        self.fix = with_abi_pin("doctor") if fix is None else one_line(fix)

    def __str__(self) -> str:
        return f"{self.detail}\n  Fix: {self.fix}" if self.fix else self.detail


if not TYPE_CHECKING:
    LoadError = shared("LoadError", LoadError)


def with_abi_pin(arguments: str) -> str:
    """That command of abi-pin's, or nothing for someone who does not have it.

    Nobody is told to install it: anybody could register its name on a public index.
    """
    import shutil
    from importlib.util import find_spec

    is_here = "abi_pin" in sys.modules or find_spec("abi_pin") or shutil.which("abi-pin")
    return f"abi-pin {arguments}" if is_here else ""


def reason(error: BaseException) -> str:
    return str(error).replace("undefined symbol:", "nothing that is loaded exports") or type(error).__name__


def broken_framework(package: str, framework: str, error: BaseException) -> LoadError:
    from ..problems import Kind

    detail = f"{package} needs {framework}, which itself does not load: {reason(error)}"
    return LoadError(detail, Kind.DEPENDENCY_SKEW)
