"""Where a Python for Windows looks for modules and for DLLs: a venv's, conda's, an embedded or a plain one.

https://docs.python.org/3/using/windows.html#finding-modules
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder, read_text
from abi_pin.core.site_layout import path_files, venv_settings
from abi_pin.windows.pe import PeFile


def read_layout(python: str) -> tuple[str, str, str, str, list[str]]:
    """As `site_layout.read_layout`, given a `python.exe`."""
    folder = os.path.dirname(python)
    settings = venv_settings(os.path.dirname(folder))
    prefix, base = (os.path.dirname(folder), settings.get("home", folder)) if settings else (folder, folder)
    series = _series_in(base) or ".".join(
        (settings.get("version") or settings.get("version_info", "")).split(".")[:2]
    )
    if not series:
        raise InputError(f"{python} is not a Python environment: no Python 3 DLL lies beside it")
    site = os.path.join(prefix, "Lib", "site-packages")
    sites, path = [site], os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if embedded := [name for name in list_folder(folder) if name.endswith("._pth")]:
        lines = [line.strip() for line in read_text(os.path.join(folder, embedded[0])).splitlines()]
        sites = sites if "import site" in lines else []
        path = [
            os.path.join(folder, line.replace("\\", os.sep))
            for line in lines
            if re.match(r"(?!#|import ).", line)
        ]
    elif not settings or settings.get("include-system-site-packages", "").lower() == "true":
        user = os.path.join(
            os.environ.get("APPDATA", ""), "Python", f"Python{series.replace('.', '')}", "site-packages"
        )
        sites.insert(len(sites) if settings else 0, "" if os.environ.get("PYTHONNOUSERSITE") else user)
        sites.append(os.path.join(base, "Lib", "site-packages"))
    path = [os.path.abspath(entry) for entry in path if entry]
    for existing in filter(os.path.isdir, sites):
        path += [existing, *path_files(existing)]
    return prefix, python, _version(series, settings, base), site, list(dict.fromkeys(path))


def dll_folders(environment: Environment) -> Iterator[tuple[str, str]]:
    if environment.is_imagined and not environment.platform.has_this_system:
        return
    folder = os.path.dirname(environment.python)  # One that is imagined would be made from this Python.
    for prefix in dict.fromkeys(
        (environment.prefix, venv_settings(os.path.dirname(folder)).get("home", folder))
    ):
        yield prefix, "Python's folder"
        yield os.path.join(prefix, "Library", "bin"), "conda's folder"  # torch adds it in a venv too.
    if environment.platform.has_this_system:
        yield os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32"), "the system"
        if toolkit := os.environ.get("CUDA_PATH"):  # What needs the toolkit adds it.
            yield from ((os.path.join(toolkit, *parts), "CUDA_PATH") for parts in (["bin"], ["bin", "x64"]))


def _series_in(folder: str) -> str | None:
    found = (re.fullmatch(r"python3(\d+)\.dll", name.lower()) for name in list_folder(folder))
    return next((f"3.{match[1]}" for match in found if match), None)


def _version(series: str, settings: dict[str, str], base: str) -> str:
    """An embedded Python states it only in its DLL."""
    pattern = rf"\b{re.escape(series)}\.\d+"
    stated = settings.get("version") or settings.get("version_info", "")
    if found := re.search(pattern, stated or read_text(os.path.join(base, "include", "patchlevel.h"))):
        return found[0]
    library = PeFile.open(os.path.join(base, f"python{series.replace('.', '')}.dll"))
    in_binary = re.search(rb"\0(%b)\0" % pattern[2:].encode(), library.data)
    return in_binary[1].decode() if in_binary else f"{series}.0"
