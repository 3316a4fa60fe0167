"""An environment that is only described, with stand-ins for its interpreter and its system's libraries."""

from __future__ import annotations

import os
from collections.abc import Container
from functools import cache, partial

from abi_pin.core import frameworks
from abi_pin.core.elf import ElfFile
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.link import Process
from abi_pin.core.link.library import Assumed
from abi_pin.core.link.names import RUNTIME_VERSIONS, is_runtime, is_system_library
from abi_pin.core.link.search import system_places
from abi_pin.core.platform import Platform, this_platform
from abi_pin.formats.matchspec import Present

_NOWHERE = os.path.abspath("/nonexistent/abi-pin")
_OF_GLIBC = ("ld-linux", *(f"lib{name}.so" for name in ("c", "dl", "m", "mvec", "pthread", "rt", "util")))


def imagined(like: Environment, platform: Platform | None = None) -> Environment:
    """Return an environment with no package. With a `platform`, it has that in place of `like`'s own."""
    chosen = platform or like.platform
    site = f"{_NOWHERE}/lib/python{minor_series(chosen.python)}{'t' * chosen.is_free_threaded}/site-packages"
    site = os.path.normpath(f"{_NOWHERE}/Lib/site-packages" if chosen.is_windows else site)
    environment = Environment(_NOWHERE, like.python, chosen.python, site, [site]).using(like.variables)
    environment.platform, environment.options, environment.places = chosen, like.options, like.places
    environment.start_elsewhere = partial(_start, platform) if platform else like.start_elsewhere
    environment.is_imagined = True
    return environment


def with_conda(like: Environment, present: Present, libraries: Container[str]) -> Environment:
    """Return an environment of these conda packages. Its `libraries` have whatever is asked of them."""
    is_free_threaded = present.get("python_abi", present["python"])[1].endswith("t")
    python = ".".join(map(str, (*numbers(present["python"][0]), 0)[:3]))
    platform = like.platform._replace(python=python, is_free_threaded=is_free_threaded)
    environment = imagined(like, platform)
    environment.conda_packages = dict(present)

    @cache
    def supplied(name: str) -> Assumed | None:
        if (own := _system_library(platform, name)) or name not in libraries:
            return own
        return Assumed(name, platform.architecture, lambda symbol, _: not frameworks.of_symbol(symbol))

    environment.start_elsewhere = lambda process: process.start_elsewhere(_interpreter(platform), supplied)
    return environment


def _start(platform: Platform, process: Process) -> None:
    system = None if platform.has_this_system else partial(_system_library, platform)
    process.start_elsewhere(_interpreter(platform), system)


def _interpreter(platform: Platform) -> Assumed:
    def is_pythons(symbol: str, _: str | None) -> bool:
        return symbol.startswith(("Py", "_Py"))

    return Assumed("python", platform.architecture, is_pythons, ("libc.so.6", "libm.so.6"))


@cache
def _system_library(platform: Platform, name: str) -> Assumed | None:
    """None for what a system need not have. Of them all, only glibc's version is known."""
    if not is_system_library(name):
        return None
    ours = next(filter(os.path.exists, system_places(name, this_platform().architecture)), None)
    names = ElfFile.open(ours) if ours and is_runtime(name) else None

    def has(symbol: str, version: str | None) -> bool:
        if not is_runtime(name):
            return not symbol.startswith("_Z") and not frameworks.is_a_frameworks(symbol)
        if version is not None:
            return version.startswith((*RUNTIME_VERSIONS, "ZLIB_", "LIBATOMIC_", "XCRYPT_"))
        # An import with no version may be any library's. The names are the same on every machine.
        return names is not None and names.provides(symbol)

    versions = _glibc_versions(platform.glibc) if platform.glibc and name.startswith(_OF_GLIBC) else ()
    return Assumed(name, platform.architecture, has, defined_versions=frozenset(versions))


def _glibc_versions(glibc: str) -> list[str]:
    newest = numbers(glibc)[1]
    names = ["2.2.5", "2.2.6", "2.3.2", "2.3.3", "2.3.4", "PRIVATE", *(f"2.{n}" for n in range(newest + 1))]
    if newest >= 36:
        names.append("ABI_DT_RELR")
    return [f"GLIBC_{name}" for name in names]
