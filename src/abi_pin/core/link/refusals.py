"""What `dlopen` refuses though nothing is missing. A library that the program starts with is exempt."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..elf import Tables
from .files import Mapped

_STATIC_TLS_ROOM = 1728
"""glibc keeps 1664 bytes for what is opened later, and what alignment leaves over: under 64 more."""
_OPTIONAL_TLS = "glibc.rtld.optional_static_tls"
_USUAL_OPTIONAL_TLS = 512
_FIXED_STACK_SINCE = (2, 41)


class Refusal(NamedTuple):
    of: Mapped
    detail: str
    tunables: str | None = None
    """The value of `GLIBC_TUNABLES` with which it would be taken."""
    """A command after which this very file would load."""


def refusals(
    examined: Sequence[Mapped], loaded: Iterable[Mapped], at_start: Sequence[Mapped], glibc: str | None
) -> Iterator[Refusal]:
    """Of `examined`, in a process that has all of `loaded`. A record stands for a build that loads."""
    files = {mapped: mapped.library for mapped in examined if isinstance(mapped.library, Tables)}
    files = {mapped: file for mapped, file in files.items() if mapped not in at_start}
    for mapped, file in files.items():
        if file.forbids_dlopen:
            yield Refusal(mapped, f"{mapped.name} was linked with `-z nodlopen`, so Python cannot open it")
        if file.needs_executable_stack and not _allows_executable_stack(at_start, glibc):
            yield Refusal(mapped, f"{mapped.name} needs an executable stack, which glibc {glibc} refuses")
    if glibc and any(file.static_tls for file in files.values()):
        used = sum(_static_tls(mapped) for mapped in loaded if mapped not in at_start)
        yield from _of_static_tls(max(files, key=_static_tls), used)


def _allows_executable_stack(at_start: Sequence[Mapped], glibc: str | None) -> bool:
    """https://sourceware.org/glibc/manual/latest/html_node/Dynamic-Linking-Tunables.html"""
    if glibc is None or tuple(map(int, glibc.split(".")[:2])) < _FIXED_STACK_SINCE:
        return True
    if _tunables().get("glibc.rtld.execstack") == "2":
        return True
    return any(
        isinstance(mapped.library, Tables) and mapped.library.needs_executable_stack for mapped in at_start
    )


def _of_static_tls(largest: Mapped, used: int) -> Iterator[Refusal]:
    tunables = _tunables()
    try:
        room = _STATIC_TLS_ROOM - _USUAL_OPTIONAL_TLS + int(tunables[_OPTIONAL_TLS], 0)
    except (KeyError, ValueError):
        room = _STATIC_TLS_ROOM
    if used <= room:
        return
    detail = (
        f"{largest.name} needs {_static_tls(largest)} bytes of static thread-local storage, "
        "and there is no room for them in the static TLS block"
    )
    setting = ":".join(f"{name}={value}" for name, value in {**tunables, _OPTIONAL_TLS: used}.items())
    yield Refusal(largest, detail, setting)


def _static_tls(mapped: Mapped) -> int:
    return mapped.library.static_tls if isinstance(mapped.library, Tables) else 0


def _tunables() -> dict[str, str]:
    pairs = (tunable.partition("=") for tunable in os.environ.get("GLIBC_TUNABLES", "").split(":"))
    return {name: value for name, _, value in pairs if name}
