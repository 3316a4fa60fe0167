"""Building an ordinary PEP 517 project against the framework that is installed.

pip's isolated build installs a framework of its own and compiles against that. Here the build runs in
a temporary environment that sees the target's packages, and takes only its other requirements.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyproject_hooks
from packaging.requirements import InvalidRequirement, Requirement
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing

from abi_pin.building import wrappers
from abi_pin.building.build_log import BuildLog
from abi_pin.building.build_setup import Setup
from abi_pin.building.compiler_wrapper import REPORT, STEP
from abi_pin.building.without_cuda import hide_from_cmake, hide_toolkits
from abi_pin.core import frameworks, home
from abi_pin.core.environment import Environment, header_values, normalize
from abi_pin.core.errors import ExternalError, InputError
from abi_pin.core.files import read_text
from abi_pin.core.target import Target
from abi_pin.core.variants.pyproject import read_pyproject
from abi_pin.formats.requirements import admits, applies
from abi_pin.indexes.installer import Installer, create_environment
from abi_pin.indexes.places import Places

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_WORK = "work-v1"


def build_wheel(
    source: str,
    target: Target,
    out: str,
    setup: Setup,
    log: BuildLog,
    *,
    places: Places | None = None,
    variables: Mapping[str, str] | None = None,
    config: Mapping[str, object] | None = None,
) -> str:
    """Build the project into the folder `out`, and return the wheel's path. `source` is used up."""
    os.makedirs(out, exist_ok=True)
    with steady_folder(log.name, target.environment) as folder:
        source = shutil.move(source, folder)
        with backend_of(source, target, setup, log, places, variables, config) as hooks:
            return os.path.join(out, hooks.build_wheel(os.path.abspath(out), config or None))


@contextmanager
def steady_folder(name: str, environment: Environment) -> Iterator[str]:
    """Yield a temporary folder that has the same path each time, since compiler caches go by paths."""
    digest = hashlib.sha256(os.fsencode(environment.prefix)).hexdigest()[:8]
    folder = os.path.join(home.folder(_WORK), f"{name}-{digest}")
    with home.locked(f"{folder}.lock"):
        shutil.rmtree(folder, ignore_errors=True)  # Left by a build that was killed.
        os.mkdir(folder)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def version_from(hooks: BuildBackendHookCaller) -> str | None:
    """None if the backend can tell only by building the wheel."""
    with tempfile.TemporaryDirectory(prefix="abi-pin-") as scratch:
        try:
            folder = hooks.prepare_metadata_for_build_wheel(scratch, _allow_fallback=False)
        except HookMissing:
            return None
        return next(
            iter(header_values(read_text(os.path.join(scratch, folder, "METADATA")), "Version")), None
        )


@contextmanager
def backend_of(
    source: str,
    target: Target,
    setup: Setup,
    log: BuildLog,
    places: Places | None,
    variables: Mapping[str, str] | None,
    config: Mapping[str, object] | None = None,
) -> Iterator[BuildBackendHookCaller]:
    """With all that it needs in order to build a wheel."""
    environment = target.environment
    requires, backend, backend_path = _build_system(source)
    # Its later releases repeat a backend's warnings here: pages of a package's own text, for its maintainer.
    if repeated := getattr(pyproject_hooks, "BuildBackendWarning", None):
        warnings.simplefilter("ignore", repeated)
    with steady_folder(f"{log.name}-tools", environment) as scratch:
        overlay = _overlay(environment, os.path.join(scratch, "overlay"))
        installer = Installer(overlay, places, log.progress, on_behalf_of=environment, project=source)
        held = [f"{abi.distribution}=={abi.version}" for abi in target.every_abi if abi.origin == "pip"]
        settings = {**_variables(environment, overlay), **setup.variables, **(variables or {})}
        report = os.path.join(scratch, "overruled")
        hiding: Mapping[str, str | None] = {}
        if setup.tools and target.imported_abis and wrappers.are_wanted(environment):
            settings |= wrappers.variables_for(setup.tools, target, settings["PATH"])
            settings |= {REPORT: report, STEP: os.path.join(scratch, "compiling")}
            if setup.no_cuda:
                hiding = hide_toolkits(target, overlay, settings["PATH"])
            elif setup.cuda and not setup.cuda.nvcc:  # CMake takes no toolkit without one.
                hiding = hide_from_cmake(target, overlay)

        def runner(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            log.run(f"running {backend}", cmd, cwd, {**settings, **hiding, **(extra_environ or {})})

        try:
            hooks = BuildBackendHookCaller(source, backend, backend_path, runner, overlay.python)
            installer.install(unmet(requires, overlay, environment), constraints=held)
            more = hooks.get_requires_for_build_wheel(config or None)
            installer.install(unmet(more, overlay.reread(), environment), constraints=held)
            yield hooks
        except BackendUnavailable as error:
            raise ExternalError(f"the build backend of {source}, {backend}, cannot be imported") from error
        except ValueError as error:
            raise InputError(f"{source} has a bad [build-system] table: {error}") from error
        finally:
            log.note_overruled(report)


def _variables(environment: Environment, overlay: Environment) -> dict[str, str]:
    folders = (os.path.dirname(overlay.python), os.path.dirname(environment.python), os.environ.get("PATH"))
    # CMake finds a Python package's config files, such as torch's or pybind11's, from its site-packages.
    prefixes = (overlay.site, *environment.path, environment.getenv("CMAKE_PREFIX_PATH"))
    variables = {
        **environment.variables,
        "CMAKE_PREFIX_PATH": os.pathsep.join(filter(None, prefixes)),
        "PATH": os.pathsep.join(filter(None, folders)),
        "GIT_CEILING_DIRECTORIES": home.folder(_WORK),  # The cache may lie in somebody's checkout.
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",  # So that the log has a command before that command's errors.
    }
    if environment.is_conda:
        variables["CONDA_PREFIX"] = environment.prefix  # conda's frameworks find their headers by it.
    return variables


def _build_system(source: str) -> tuple[list[str], str, list[str] | None]:
    has_pyproject = os.path.isfile(os.path.join(source, "pyproject.toml"))
    if not has_pyproject and not os.path.isfile(os.path.join(source, "setup.py")):
        raise InputError(f"{source} is not a project: it has neither a pyproject.toml nor a setup.py")
    table = read_pyproject(source).get("build-system", {}) if has_pyproject else {}
    requires = table.get("requires", ["setuptools>=40.8"]) if isinstance(table, dict) else None
    if not isinstance(requires, list):
        raise InputError(f"{source} has a bad [build-system] table: requires must be a list")
    return requires, table.get("build-backend", _LEGACY_BACKEND), table.get("backend-path")


def _overlay(target: Environment, prefix: str) -> Environment:
    overlay = create_environment(prefix, target.python)
    with open(os.path.join(overlay.site, "target.pth"), "w") as file:
        file.writelines(f"{folder}\n" for folder in target.path)
        file.write(f"import site; site.addsitedir({target.site!r})\n")  # For the target's own .pth files.
    if os.path.isfile(settings := os.path.join(target.prefix, "pip.conf")):
        shutil.copy(settings, prefix)
    return overlay.reread()


def unmet(requires: Sequence[str], overlay: Environment, base: Environment | None = None) -> list[str]:
    """An installed framework stands for the one that the project asks for, whatever its version."""

    def is_met(text: str) -> bool:
        try:
            requirement = Requirement(text)
        except (InvalidRequirement, TypeError) as error:
            raise InputError(f"the build requirement {text!r} is not valid") from error
        if not applies(requirement, overlay.platform):
            return True
        if framework := frameworks.of_distribution(requirement.name):
            return bool(framework.probe(overlay))
        name = normalize(requirement.name)
        version = installed.version if (installed := overlay.distributions.get(name)) else None
        # conda's package of a program, such as CMake, has no Python metadata.
        if (
            not version
            and base
            and name in base.conda_packages
            and os.path.isfile(f"{base.prefix}/bin/{name}")
        ):
            version = base.conda_packages[name][0]
        return version is not None and not requirement.extras and admits(requirement, version)

    return [text for text in requires if not is_met(text)]
