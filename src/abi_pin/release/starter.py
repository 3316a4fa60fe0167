"""The first `[tool.abi-pin]` table of an existing extension."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from abi_pin.core import frameworks, home
from abi_pin.core.compile.commands import has_cuda
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI, Framework
from abi_pin.core.frameworks.abi import minor_series
from abi_pin.core.variants.project import AUTO, PEP517
from abi_pin.core.variants.table import has_table, read_project
from abi_pin.database import catalog
from abi_pin.database.record import Record
from abi_pin.release.matrix_entries import requirements_of
from abi_pin.release.survey import Survey, survey

_BACKEND = "abi_pin.backend"


class Choices(NamedTuple):
    """What the user says, where the files would be guessed from."""

    framework: str | None = None
    matrix: Sequence[str] = ()
    name: str | None = None
    version: str | None = None


def draft(folder: str, choices: Choices, environment: Environment) -> str:
    """The text to add to `pyproject.toml`."""
    if not os.path.isdir(folder):
        raise InputError(f"{folder} is not a project: there is no such folder")
    if has_table(folder):
        raise InputError(f"{os.path.join(folder, 'pyproject.toml')} already has a [tool.abi-pin] table")
    found = survey(folder)
    if not found.sources:
        raise InputError(f"{folder} has no C, C++ or CUDA source, so there is no extension to build")
    named = (frameworks.of_distribution(requirement.name) for requirement in requirements_of(choices.matrix))
    framework = (
        frameworks.get(choices.framework) if choices.framework else next(filter(None, named), found.framework)
    )
    if framework is None:
        raise InputError(
            f"no source in {folder} includes a framework's headers", "abi-pin init --framework NAME"
        )
    name = choices.name or found.name or re.sub(r"[^\w.-]+", "-", Path(folder).resolve().name)
    matrix = {"matrix": list(choices.matrix) or _matrix(framework, environment)}
    backend = found.settings.get("build-system", {}).get("build-backend")
    if found.has_backend and backend != _BACKEND:
        return _for_own_backend(found, name, choices.version, framework, environment, matrix)
    return _for_sources(found, folder, name, choices.version or found.version or "0.1.0", framework, matrix)


def write(folder: str, text: str) -> Path:
    """Add `text`, and leave every byte that was there. A result that abi-pin cannot read is undone."""
    path = Path(folder, "pyproject.toml").resolve()
    old = path.read_bytes() if path.exists() else None
    gap = b"" if not old else b"\n" if old.endswith(b"\n") else b"\n\n"
    home.write_atomically(path, (old or b"") + gap + text.encode())
    try:
        read_project(folder)
    except InputError:
        if old is None:
            path.unlink()
        else:
            home.write_atomically(path, old)
        raise
    return path


def _for_own_backend(
    found: Survey,
    name: str,
    version: str | None,
    framework: Framework,
    environment: Environment,
    matrix: dict[str, list[str]],
) -> str:
    static = found.settings.get("project", {})
    usual = normalize(name).replace("-", "_")
    tops = [*map(os.path.basename, found.packages), *found.modules]
    table = {
        **{
            key: value for key, value in (("name", name), ("version", version)) if value and key not in static
        },
        "package": usual if usual in tops or not tops else tops[0],
        "pythons": [minor_series(environment.platform.python)],
    }
    component = {
        "framework": framework.name,
        "builder": PEP517,
        **_accelerator(found, has_own_backend=True),
        **matrix,
    }
    return _table("tool.abi-pin", table) + _component(framework, component, str(table["package"]))


def _for_sources(
    found: Survey, folder: str, name: str, version: str, framework: Framework, matrix: dict[str, list[str]]
) -> str:
    if not found.packages:
        raise InputError(
            f"{folder} has no Python package: add one, with an __init__.py that loads the library"
        )
    package_dir = next(
        (p for p in found.packages if normalize(os.path.basename(p)) == normalize(name)), found.packages[0]
    )
    text = ""
    if "build-system" not in found.settings:
        text += _table("build-system", {"requires": ["abi-pin"], "build-backend": _BACKEND})
    if "project" not in found.settings:
        text += _table("project", {"name": name, "version": version})
    text += _table("tool.abi-pin", {"package": os.path.basename(package_dir), "package-dir": package_dir})
    globs = sorted(
        {os.path.join(os.path.dirname(path), f"*{os.path.splitext(path)[1]}") for path in found.sources}
    )
    component = {
        "framework": framework.name,
        "extra": framework.name,
        "sources": globs,
        **({"include-dirs": ["include"]} if os.path.isdir(os.path.join(folder, "include")) else {}),
        **_accelerator(found, has_own_backend=False),
        **matrix,
    }
    return text + _component(framework, component, os.path.basename(package_dir))


def _accelerator(found: Survey, *, has_own_backend: bool) -> dict[str, str]:
    """A `setup.py` can usually leave its kernels out. A list of sources may not compile without them."""
    if not has_cuda(found.sources):
        return {}
    return {"accelerator": AUTO if has_own_backend else "cuda"}


def _matrix(framework: Framework, environment: Environment) -> list[str]:
    """The installed release, else the newest that the database knows."""
    recorded = [record for record in catalog.builds(framework.name) if record.origin == "pip"]
    builds: Sequence[ABI | Record] = framework.probe(environment) or recorded[-1:]
    names = (build.distribution if build.origin == "pip" else framework.distributions[0] for build in builds)
    pinned = [f"{name}=={build.version.partition('+')[0]}" for name, build in zip(names, builds, strict=True)]
    return pinned if framework.needs_evidence and pinned else list(framework.distributions[:1])


def _component(framework: Framework, values: Mapping[str, object], package: str) -> str:
    advice = "# Run one real operation here: a library can load, and still fail in its first operator.\n"
    example = f'# smoke-test = "import {package}; assert ..."\n'
    return _table(f"tool.abi-pin.components.{framework.name}", values).removesuffix("\n") + advice + example


def _table(title: str, values: Mapping[str, object]) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
    return f"[{title}]\n{''.join(lines)}\n"
