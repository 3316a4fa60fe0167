"""What manages an environment: pip, uv, or one of the conda programs."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator

from . import frameworks
from .environment import Environment
from .files import read_text

CONDA_PROGRAMS = ("micromamba", "mamba", "conda")


def active_prefix() -> str | None:
    """conda's base does not count: most shells activate it unasked."""
    conda = os.environ.get("CONDA_PREFIX")
    is_base = os.environ.get("CONDA_DEFAULT_ENV") == "base" or os.path.isdir(f"{conda}/condabin")
    return os.environ.get("VIRTUAL_ENV") or (None if is_base else conda) or None


def is_for_uv(environment: Environment) -> bool:
    """uv made it, or it has no pip."""
    made_by_uv = re.search(r"(?m)^uv\s*=", read_text(os.path.join(environment.prefix, "pyvenv.cfg")))
    return bool(made_by_uv) or not environment.find_package("pip")


def find_uv(environment: Environment) -> str | None:
    folders = [
        os.path.dirname(environment.python),
        os.environ.get("PATH", ""),
        os.path.dirname(sys.executable),
    ]
    return shutil.which("uv", path=os.pathsep.join(folders))


def find_conda(environment: Environment) -> str | None:
    """The program that made the environment, else an activated one, else one on `PATH`."""
    history = read_text(os.path.join(environment.prefix, "conda-meta", "history"))
    used = [os.path.basename(word) for word in re.findall(r"(?m)^# cmd: (\S+)", history)[:1]]
    active = [os.environ[name] for name in ("MAMBA_EXE", "CONDA_EXE") if os.environ.get(name)]
    names = [*(name for name in used if name in CONDA_PROGRAMS), *active, *CONDA_PROGRAMS]
    return next(filter(None, map(shutil.which, names)), None)


def channels_of(names: Iterable[str], environment: Environment) -> Iterator[str]:
    """Where each of these conda packages came from, if it is installed."""
    for name in names:
        stem = "-".join((name, *environment.conda_packages.get(name, ())))
        try:
            record = json.loads(read_text(os.path.join(environment.prefix, "conda-meta", f"{stem}.json")))
            channel = str(record["channel"]).rstrip("/")
        except (ValueError, KeyError, TypeError):
            continue
        yield channel.removesuffix("/noarch").removesuffix(f"/{environment.platform.conda_subdir}")


def channel_for(names: Iterable[str], environment: Environment) -> str:
    """Return that of the first of these that is installed, else a framework's, Python's or any package's."""
    order = [*names, *conda_frameworks(environment), "python", *environment.conda_packages]
    channel = next(channels_of(order, environment), "conda-forge")
    if channel.endswith("/conda-forge") and not channel.startswith("file:"):
        return "conda-forge"
    if channel.endswith("pkgs/main"):
        return "defaults"
    return re.sub(r"(?<=://)[^/]+@|/t/[^/]+(?=/)", "", channel)  # The tool has its own credentials.


def conda_frameworks(environment: Environment) -> list[str]:
    names = (framework.conda_packages[0] for framework in frameworks.every_never_installed())
    return [name for name in names if name in environment.conda_packages]
