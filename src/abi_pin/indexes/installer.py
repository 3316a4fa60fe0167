"""Installing is left to the environment's own pip or uv."""

from __future__ import annotations

import glob
import json
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from abi_pin.core import processes
from abi_pin.core.environment import Environment, name_in, normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.files import read_text
from abi_pin.core.log import without_credentials
from abi_pin.core.processes import Progress
from abi_pin.core.tools import find_uv
from abi_pin.formats import guard_file, guard_marks
from abi_pin.indexes import uv_files
from abi_pin.indexes.addresses import is_remote, local_path
from abi_pin.indexes.configuration import is_managed_by_uv, settings_of
from abi_pin.indexes.index import Index, IndexFile
from abi_pin.indexes.pip_settings import read_settings
from abi_pin.indexes.places import Places, default_index
from abi_pin.indexes.settings import Settings, Strategy

QUIET_PIP = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}


class Installer:
    def __init__(
        self,
        environment: Environment,
        places: Places | None = None,
        progress: Progress = processes.silent,
        on_behalf_of: Environment | None = None,
        project: str | None = None,
        variables: Mapping[str, str | None] | None = None,
    ) -> None:
        """`on_behalf_of` is the user's environment, whose tool then installs what builds `project`."""
        self._environment = environment
        self._places = places or Places()
        self._progress = progress
        self._given = variables or {}
        self._owner = on_behalf_of or environment
        self._of_build = settings_of(self._owner, [project]) if project else Settings()
        self._command, self._is_uv = find_installer(environment, self._owner)

    def install(
        self,
        requirements: Sequence[str],
        *,
        constraints: Sequence[str] = (),
        dry_run: bool = False,
        only_wheels: bool = False,
    ) -> None:
        """Let the installer resolve `requirements`, with what they require."""
        if not requirements:
            return
        if not self._is_uv and is_managed_by_uv(self._owner):
            problem = f"uv's configuration holds for {self._owner.prefix}, and pip would not follow it"
            raise ExternalError(f"cannot install {_titles(requirements)}: {problem}. Put uv on the PATH")
        self._require_readable(name_in(line) for line in requirements if "/" not in line)
        before = set(self._environment.reread().distributions)
        options = ["--dry-run"] if dry_run else []
        if only_wheels:
            options.append("--only-binary=:all:")
        policy = self._of_build.policy
        # For uv the option takes the place of the variable, where for pip it adds to it.
        files = [
            *policy.build_constraint_files,
            *(_own_uv_constraints() if self._is_uv else ()),
        ]
        lines = [*constraints, *(stated.line for stated in policy.build_constraints)]
        lines += [f"-c {os.path.abspath(path) if (path := local_path(file)) else file}" for file in files]
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
            if lines:
                Path(scratch, "held.txt").write_text("\n".join(lines) + "\n")
                options += ["--constraint", os.path.join(scratch, "held.txt")]
            self._run(options, requirements, scratch, self._of_build)
        # An index may refuse only some names. What came from another in their place must not be run.
        self._require_readable(self._environment.reread().distributions.keys() - before)

    def confirm(
        self, wheels: Sequence[IndexFile], settings: Settings, listed: Sequence[tuple[str, str]]
    ) -> None:
        """Raise unless uv itself would take these releases. It may have settings that abi-pin does not know.

        `listed` are the options of the user's requirements files that name a place, with their values.
        """
        if not self._is_uv:
            return
        with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
            # Into an empty folder, so that nothing counts as installed. Reinstalling passes over uv's cache.
            options = ["--dry-run", "--no-deps", "--no-build", "--reinstall", "--target", f"{scratch}/empty"]
            if any(wheel.version.is_prerelease for wheel in wheels):
                options += ["--prerelease", "allow"]
            if listed:
                lines = (
                    f"--{name} {_as_url(place)}\n"
                    for name, place in listed
                    if self._places.unskipped([place])
                )
                Path(scratch, "places.txt").write_text("".join(lines))
                options += ["--requirement", os.path.join(scratch, "places.txt")]
            try:
                self._run(options, [f"{wheel.name}==={wheel.version}" for wheel in wheels], scratch, settings)
            except ExternalError as error:
                raise ExternalError(
                    f"nothing was changed, since uv would not take the plan: {error}"
                ) from None

    def _require_readable(self, names: Iterable[str]) -> None:
        """pip passes over an index that is down, and would take the names from the others."""
        if self._is_uv:
            return
        index = Index.from_settings(self._places, self._owner, self._progress)
        if not index.has_servers or len(index.places) < 2:
            return
        for name in names:
            if index.releases(name) and index.is_any_down(name):
                # A folder has it. What it requires must not come from the other servers either.
                pages = filter(is_remote, self._places.links(index.settings))
                self._places = self._places._replace(no_index=True, skipped=[*self._places.skipped, *pages])

    def _run(self, options: list[str], requirements: Sequence[str], scratch: str, settings: Settings) -> None:
        what = "uv pip install" if self._is_uv else "pip install"
        self._progress(f"{what}{' --dry-run' * ('--dry-run' in options)}: {_titles(requirements)}")
        if self._places.no_index:
            options = ["--no-index", *options]
        if self._is_uv:
            options = ["--python", self._environment.python, *_past_the_guard(scratch), *options]
        # An address may hold credentials, which any user could read in a command line.
        if addresses := [line for line in requirements if "://" in line]:
            Path(scratch, "asked.txt").write_text("\n".join(addresses) + "\n")
            options = [*options, "--requirement", os.path.join(scratch, "asked.txt")]
        named = [line for line in requirements if line not in addresses]
        if stand_in := _project_with_sources(named, self._places.sole_indexes(settings)):
            Path(scratch, "pyproject.toml").write_text(stand_in)
            options, named = [*options, "--requirement", os.path.join(scratch, "pyproject.toml")], []
        processes.run_or_fail(
            what,
            [*self._command, "install", *options, "--", *named],
            # uv finds its configuration from the current folder. There, a source tree may shadow pip.
            cwd=None if self._is_uv else os.sep,
            variables={
                **QUIET_PIP,
                "UV_CONSTRAINT": " ".join(_own_uv_constraints()) or None,
                **self._variables(settings, scratch),
                **self._given,
            },
            progress=self._progress,
            title=what,
        )

    def _variables(self, settings: Settings, empty: str) -> Mapping[str, str]:
        """Variables keep credentials out of the command line. Each replaces a setting, so it repeats that.

        `empty` is a folder that holds no package.
        """
        places = self._places
        if self._is_uv and not places.skipped:
            return uv_variables(places)
        if settings.tool != "uv" or not self._is_uv:
            settings = settings_of(self._owner) if self._is_uv else read_settings(self._owner.prefix)
        indexes = [_as_url(url or default_index()) for url in places.indexes(settings)]
        if self._is_uv:
            # No variable takes an index out of uv's files, but it stops short of one that comes last.
            first = {"UV_INDEX": " ".join(indexes)}
            if settings.strategy is Strategy.BEST_MATCH:
                first["UV_INDEX_STRATEGY"] = Strategy.FIRST_MATCH.value
            return uv_variables(Places(find_links=places.unskipped(places.find_links))) | first
        stated = {
            "PIP_NO_INDEX": "" if indexes else "1",
            "PIP_INDEX_URL": " ".join(indexes[:1]),
            # pip takes an empty variable for an unset one, and would go back to its files.
            "PIP_EXTRA_INDEX_URL": " ".join(indexes[1:] or indexes),
            "PIP_FIND_LINKS": " ".join(map(_as_url, places.links(settings))) or _as_url(empty),
            "PIP_CONSTRAINT": " ".join(map(_as_url, settings.policy.constraint_files)) or os.devnull,
            "PIP_BUILD_CONSTRAINT": " ".join(map(_as_url, settings.policy.build_constraint_files)),
            "PIP_CERT": settings.cert and os.path.abspath(settings.cert),
            "PIP_CLIENT_CERT": settings.client_cert and os.path.abspath(settings.client_cert),
        }
        return {name: value for name, value in stated.items() if value}


def _own_uv_constraints() -> tuple[str, ...]:
    return guard_file.others(uv_files.words("UV_CONSTRAINT"))


def _past_the_guard(scratch: str) -> list[str]:
    """No option turns a project's constraints off, so uv is shown a copy of the project with no guard."""
    for table in uv_files.configuration()[:1]:
        if guard_marks.uv_lines(text := read_text(str(table.path))):
            (copy := Path(scratch, "project")).mkdir()
            (copy / table.path.name).write_text(guard_marks.without_uvs(text), encoding="utf-8")
            for path in set(table.path.parent.iterdir()) - {table.path}:
                (copy / path.name).symlink_to(path)
            return ["--project", str(copy)]
    return []


def uv_variables(places: Places) -> dict[str, str]:
    extras, links = map(_as_url, places.extra_index_urls), map(_as_url, places.find_links)
    stated = {
        "UV_DEFAULT_INDEX": places.index_url and _as_url(places.index_url),
        "UV_EXTRA_INDEX_URL": " ".join([*extras, *os.environ.get("UV_EXTRA_INDEX_URL", "").split()]),
        "UV_FIND_LINKS": ",".join(filter(None, [*links, os.environ.get("UV_FIND_LINKS")])),
    }
    return {name: value for name, value in stated.items() if value}


def _project_with_sources(requirements: Sequence[str], sole_indexes: Mapping[str, str | None]) -> str:
    """Only from a `pyproject.toml` does uv learn a requirement's own index. Empty if none has one."""
    names = (normalize(Requirement(line).name) for line in requirements if sole_indexes)
    tables = ""
    for name in (name for name in dict.fromkeys(names) if name in sole_indexes):
        if sole_indexes[name] is None:
            problem = "has a source in [tool.uv.sources] that is not one index: install it first"
            raise InputError(f"the build requirement {name} {problem}")
        tables += f'[tool.uv.sources.{name}]\nindex = "for-{name}"\n[[tool.uv.index]]\nname = "for-{name}"\n'
        tables += f"url = {json.dumps(sole_indexes[name])}\nexplicit = true\n"
    return (
        tables
        and f'[project]\nname = "build"\nversion = "0"\ndependencies = {json.dumps(requirements)}\n{tables}'
    )


def _titles(requirements: Sequence[str]) -> str:
    names = (os.path.basename(line) if os.path.isabs(line) else line for line in requirements)
    return without_credentials(", ".join(names))


def create_environment(prefix: str, python: str) -> Environment:
    """A new, empty virtual environment of the interpreter `python`."""
    processes.run_or_fail(
        "creating an environment", [python, "-m", "venv", "--without-pip", prefix], cwd=os.sep
    )
    return Environment.locate(prefix)


def _as_url(link: str) -> str:
    return link if "://" in link else Path(link).expanduser().absolute().as_uri()


def find_installer(environment: Environment, owner: Environment | None = None) -> tuple[list[str], bool]:
    """Its command, and whether it is uv: the tool that manages `owner`, which by default is `environment`.

    Where that is not to be found, a pip that abi-pin's own Python has.
    """
    owner = owner or environment
    if is_managed_by_uv(owner) and (uv := find_uv(owner)):
        return [uv, "pip"], True
    if environment.find_package("pip"):
        return [environment.python, "-m", "pip"], False
    if Environment.current().find_package("pip"):
        return [sys.executable, "-m", "pip", "--python", environment.python], False
    for wheel in glob.glob(os.path.join(sysconfig.get_path("stdlib"), "ensurepip/_bundled/pip-*.whl")):
        return [environment.python, os.path.join(wheel, "pip")], False
    raise ExternalError(
        f"{environment.prefix} has neither pip nor uv", fix=f"{environment.python} -m ensurepip"
    )
