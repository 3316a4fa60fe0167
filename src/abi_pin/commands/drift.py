"""How an environment differs from a pin file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from abi_pin.core import frameworks
from abi_pin.core.commands import Commands
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import Line
from abi_pin.core.problems import Finding, Kind
from abi_pin.core.target import Target
from abi_pin.formats import pin_file
from abi_pin.formats.requirements import admits, applies


def drift(path: str, environment: Environment) -> list[Finding]:
    """Packages that the file does not name are no drift."""
    requirements, labels = pin_file.read(path)
    if not requirements:
        raise InputError(f"{path} is not a pin file: it names no package")
    target = Target(environment)
    commands = Commands(environment)
    fix = commands.pip("install", "-r", path)
    found = []
    for requirement in (pin for pin in requirements if applies(pin, environment.platform)):
        name = normalize(requirement.name)
        installed = environment.distributions.get(name)
        if installed is None:
            kind, state = Kind.NOT_BUILT, "which is not installed"
        elif not admits(requirement, installed.version):
            kind = Kind.FRAMEWORK_VERSION if frameworks.of_distribution(name) else Kind.DEPENDENCY_SKEW
            state = f"but {installed.version} is installed"
        else:
            continue
        found.append(Finding.error(kind, f"{path} pins {requirement}, {state}")._replace(fix=fix).about(name))
    drifted = {
        framework.name for finding in found if (framework := frameworks.of_distribution(finding.subject))
    }
    for name, label in labels:
        if name in frameworks.NAMES and name not in drifted:
            found += _other_build(path, label, target.abis(name), commands)
    return found


def _other_build(path: str, label: str, abis: Sequence[ABI], commands: Commands) -> Iterator[Finding]:
    kinds = [Line.of_label(label, abi.name).contradiction(abi.line) for abi in abis]
    if not kinds or None in kinds:
        return
    abi, kind = abis[0], kinds[0]
    if kind not in (Kind.CXX11_ABI, Kind.CUDA_MISMATCH):
        kind = frameworks.get(abi.name).mismatch_kind
    detail = f"{path} was resolved for {label}, but this build of {abi.title} is {abi.label}"
    fix = commands.pip("install", "--force-reinstall", "-r", path)
    yield Finding.error(kind, detail)._replace(fix=fix).about(abi.name)
