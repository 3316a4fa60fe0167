"""Finding an environment's interpreter and import path the way `site` does, without starting it.

https://docs.python.org/3/library/site.html
"""

from __future__ import annotations

import os
import re
from typing import cast

from .errors import InputError
from .files import list_folder, read_text
from .platform import of_windows


def read_layout(given: str) -> tuple[str, str, str, str, list[str]]:
    """The prefix, the interpreter, its version, the folder that installers fill, and the import path."""
    python = _interpreter(given)
    if python.lower().endswith(".exe"):
        return cast("tuple[str, str, str, str, list[str]]", of_windows("layout").read_layout(python))
    prefix = os.path.dirname(os.path.dirname(python))
    settings = venv_settings(prefix)
    real = os.path.realpath(python)
    if not settings:
        python, prefix = (python, prefix) if _is_installation(prefix, real) else (real, _prefix_of(real))
    library = _library_name(prefix, real)
    if library is None or not (settings or os.path.isfile(os.path.join(prefix, library, "os.py"))):
        raise InputError(f"{given} is not a Python environment: {prefix} has no Python 3 library folder")
    name = os.path.basename(library)
    sites = _sites(prefix, name)
    site = sites[0] if sites else os.path.join(prefix, library, "site-packages")
    base = _prefix_of(os.path.join(settings["home"], "python")) if "home" in settings else prefix
    if not settings or settings.get("include-system-site-packages", "").lower() == "true":
        user = [] if os.environ.get("PYTHONNOUSERSITE") else _sites(user_base(), name)
        sites = [*sites, *user, *_sites(base, name)] if settings else [*user, *sites]
    path = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]
    for folder in sites:
        path += [folder, *path_files(folder)]
    return prefix, python, _version(name, settings, base), site, list(dict.fromkeys(path))


def _interpreter(given: str) -> str:
    path = given
    if "/" not in given and not os.path.isdir(given):
        import shutil

        path = shutil.which(given) or given
    path = os.path.abspath(os.path.expanduser(path))
    if os.path.isdir(path):
        names = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
        choices = (os.path.normpath(os.path.join(path, name)) for name in names)
        if (found := next(filter(os.path.isfile, choices), None)) is None:
            raise InputError(f"{given} is not a Python environment: it has no bin/python")
        path = found
    if not os.path.isfile(path):
        raise InputError(f"{given} is not a Python environment: there is no such interpreter or folder")
    if re.fullmatch(r"(?i)python[\d.w]*\.exe", os.path.basename(path)):
        return path
    if not re.fullmatch(r"python(3(\.\d+)?[a-z]?)?", os.path.basename(path)) and not os.path.basename(
        os.path.realpath(path)
    ).startswith("python3"):
        raise InputError(f"{given} is not a Python environment: it is not a Python 3 interpreter")
    with open(path, "rb") as file:
        start = file.read(4)
    if start.startswith(b"#!") and os.access(path, os.X_OK):
        return _behind_shim(path)
    if start != b"\x7fELF":
        raise InputError(f"{given} is not a Python environment: it is not a Linux program")
    return path


def _behind_shim(shim: str) -> str:
    """Only a version manager's script knows which interpreter it stands for. `-S` imports no package."""
    from .processes import run

    finished = run([shim, "-I", "-S", "-c", "import sys; print(sys.executable)"], timeout=30)
    if finished.status != 0 or not os.path.isfile(finished.last_line):
        raise InputError(f"{shim} is not a Python environment: it does not start an interpreter")
    return finished.last_line


def _prefix_of(program: str) -> str:
    return os.path.dirname(os.path.realpath(os.path.dirname(program)))


def _is_installation(prefix: str, real: str) -> bool:
    return os.path.realpath(prefix) == _prefix_of(real)


def venv_settings(prefix: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in read_text(os.path.join(prefix, "pyvenv.cfg")).splitlines())
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def _library_name(prefix: str, real: str) -> str | None:
    """Such as `lib/python3.11`. conda also has a link named `python3.1`, and /usr has several Pythons."""
    names = [
        f"{lib}/{name}"
        for lib in ("lib64", "lib")
        for name in list_folder(os.path.join(prefix, lib))
        if re.fullmatch(r"python3\.\d+t?", name) and not os.path.islink(os.path.join(prefix, lib, name))
    ]
    own = [name for name in names if os.path.basename(name) == os.path.basename(real)]
    return next(iter(own or names[::-1]), None)


def _sites(prefix: str, name: str) -> list[str]:
    layouts = (
        f"lib/{name}/site-packages",
        f"local/lib/{name}/dist-packages",  # Debian
        "lib/python3/dist-packages",
        f"local/lib64/{name}/site-packages",  # Fedora
        f"local/lib/{name}/site-packages",
        f"lib64/{name}/site-packages",
    )
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, (os.path.join(prefix, layout) for layout in layouts)):
        found.setdefault(os.path.realpath(folder), folder)
    return list(found.values())


def user_base() -> str:
    return os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")


def path_files(site: str) -> list[str]:
    """The folders that `.pth` files add. Their `import` lines are code, and are not run."""
    lines = (
        line.rstrip()
        for name in list_folder(site)
        if name.endswith(".pth") and not name.startswith(".")
        for line in read_text(os.path.join(site, name)).splitlines()
    )
    folders = (os.path.join(site, line) for line in lines if line and not line.startswith(("#", "import ")))
    return [os.path.normpath(folder) for folder in folders if os.path.isdir(folder)]


def _version(name: str, settings: dict[str, str], base: str) -> str:
    short = name.removeprefix("python").removesuffix("t")
    pattern = rf"\b{re.escape(short)}\.\d+"
    if match := re.match(pattern, settings.get("version") or settings.get("version_info", "")):
        return match[0]
    match = re.search(pattern, read_text(os.path.join(base, "include", name, "patchlevel.h")))
    return match[0] if match else f"{short}.0"
