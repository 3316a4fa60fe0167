"""Running the user's snippet against a package, in a process whose crash does no harm."""

from __future__ import annotations

import ast
import os
import shutil
import tempfile
from typing import NamedTuple

from abi_pin.binaries.package import Binary, Package, place
from abi_pin.building.smoke import record, run_snippet
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.files import list_folder
from abi_pin.core.problems import Fact, Finding, Kind
from abi_pin.core.processes import Progress
from abi_pin.examine.judge import Verdict
from abi_pin.formats import archives
from abi_pin.formats.opening import archived_files
from abi_pin.model.world import World

_NO_OPERATION = (
    "print",
    "__import__",
    "import_module",
    "CDLL",
    "LoadLibrary",
    "load_library",
    "load_op_library",
)


class Smoke(NamedTuple):
    ok: bool
    crashed: bool
    detail: str
    recorded: bool

    def applied_to(self, verdict: Verdict) -> Verdict:
        if self.ok and self.recorded:
            return verdict
        if self.ok:
            return verdict.with_reasons(
                Finding.note(Kind.NO_EVIDENCE, f"The smoke test passed, but proves nothing: {self.detail}")
            )
        earlier = [reason for reason in verdict.reasons if Fact.SMOKE_TEST in reason.facts]
        others = tuple(reason for reason in verdict.reasons if reason not in earlier)
        # A snippet can raise through a fault of its own. It can hardly crash through one.
        failure = Finding.error if self.crashed else Finding.doubt
        detail, remedy = (
            f"A smoke test on this build failed: {self.detail}",
            earlier[0].remedy if earlier else (),
        )
        return verdict._replace(reasons=others).with_reasons(
            failure(Kind.RUNTIME_MISMATCH, detail, remedy, Fact.SMOKE_TEST)
        )


def run_smoke(
    package: Package, verdict: Verdict, world: World, code: str, timeout: float, progress: Progress
) -> Smoke:
    """Run `code` with `package` importable and its path in the variable `target`. Nothing is installed."""
    operates = _calls_something(code)
    environment = world.environment
    progress(f"Running the smoke test of {package.title}")
    with tempfile.TemporaryDirectory(prefix="abi-pin-smoke-") as scratch:
        mirror = os.path.join(os.path.realpath(scratch), "root")
        folder = _make_importable(package, environment, mirror)
        source = os.path.abspath(package.source)
        run = run_snippet(code, environment, folder, target=source, timeout=timeout, progress=progress)
    loading = (binary for binary in verdict.binaries if binary.counts and binary.loads)
    paths = {binary.path for binary in loading if binary.frameworks or not verdict.frameworks}
    binaries = [binary for binary in package.binaries if binary.path in paths]

    def recorded(tested: list[Binary]) -> bool:
        abis = filter(None, map(world.target.abi, verdict.frameworks or world.target.importable))
        pairs = [(abi, binary) for abi in abis for binary in tested]
        kept = [
            record("smoke", package.name, abi.label, binary.sha256, abi, run.failure, progress, "passed")
            for abi, binary in pairs
        ]
        return any(kept)

    if run.failure:
        return Smoke(False, run.crashed, run.failure, recorded(binaries))
    used = [binary for binary in binaries if _real_path(binary, environment, mirror) in run.mapped]
    if not used:
        return Smoke(True, False, "it loaded none of the target's binaries that matter", False)
    if not operates:
        return Smoke(True, False, "it only imports, and runs no operation", False)
    if not recorded(used):
        return Smoke(True, False, "there is no framework with a build-id to record it under", False)
    return Smoke(True, False, "passed", True)


def _calls_something(code: str) -> bool:
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"the smoke test is not Python: {error}") from error
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(
        getattr(function, "attr", getattr(function, "id", "")) not in _NO_OPERATION for function in called
    )


def _real_path(binary: Binary, environment: Environment, mirror: str) -> str:
    path = binary.location(environment)
    return os.path.realpath(path) if binary.on_disk else mirror + path


def _make_importable(package: Package, environment: Environment, mirror: str) -> str:
    """The folder to put first on the import path.

    An archive is unpacked into a mirror of the environment, made of links, so that its rpaths lead where
    they would once it is installed.
    """
    if package.kind == "installed":
        return ""
    if package.kind in ("file", "folder"):
        path = os.path.abspath(package.source)
        is_root = package.kind == "folder" and not os.path.exists(os.path.join(path, "__init__.py"))
        return path if is_root else os.path.dirname(path)
    os.makedirs(mirror + environment.site)
    with archives.reading(package.source):
        for root, name, stream in archived_files(package):
            path = mirror + place(root, name, environment)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                shutil.copyfileobj(stream, file)
    # Links come last, so that nothing is ever written through one.
    for folder, _, names in list(os.walk(mirror + environment.prefix)):
        real = folder.removeprefix(mirror)
        links = {
            os.path.basename(link): mirror + binary.location(environment)
            for root, link, binary in package.links
            if os.path.dirname(place(root, link, environment)) == real
        }
        # Beside the package itself lies the rest of the environment. Inside it lies no older release.
        beside = [] if _is_inside_package(folder, mirror) else list_folder(real)
        for name, source in ({name: os.path.join(real, name) for name in beside} | links).items():
            if name not in names and not os.path.lexists(os.path.join(folder, name)):
                os.symlink(source, os.path.join(folder, name))
    return mirror + environment.site


def _is_inside_package(folder: str, mirror: str) -> bool:
    while len(folder) > len(mirror):
        if os.path.isfile(init := os.path.join(folder, "__init__.py")) and not os.path.islink(init):
            return True
        folder = os.path.dirname(folder)
    return False
