"""Pin files: requirements files with exact versions and hashes, which pip and uv read as they are.

What they have no syntax for goes in comments: the format's version, each framework's ABI, and packages
that no index holds.

https://pip.pypa.io/en/stable/reference/requirements-file-format/
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.core import frameworks, home
from abi_pin.core.environment import Environment, normalize
from abi_pin.core.errors import InputError, require_format
from abi_pin.core.files import read_bytes
from abi_pin.core.fixes import Fixes
from abi_pin.core.frameworks import ABI
from abi_pin.core.frameworks.abi import Line
from abi_pin.core.problems import Kind, Reason
from abi_pin.core.target import Target
from abi_pin.formats import requirements_file
from abi_pin.formats.requirements import admits, applies
from abi_pin.formats.requirements_file import logical_lines, split_options
from abi_pin.formats.text import decode

FORMAT = 1
_NOTE = re.compile(r"#\s*abi-pin:\s*(format|abi|held)\s+(.*)")


class Pin(NamedTuple):
    name: str
    version: str
    hashes: Sequence[str]
    """sha256 digests. With none, the package is only noted, since pip demands a hash of all or none."""


def write(path: str, pins: Iterable[Pin], abis: Iterable[ABI], options: Iterable[tuple[str, str]]) -> None:
    """`options` are those that tell an installer where the files are, such as `--find-links`."""
    lines = [f"# abi-pin: format {FORMAT}", *(f"# abi-pin: abi {abi.name} {abi.label}" for abi in abis)]
    lines += [f"{option} {place}" for option, place in dict.fromkeys(options)]
    for pin in sorted(pins):
        hashes = "".join(f" \\\n    --hash=sha256:{digest}" for digest in sorted(set(pin.hashes)))
        lines.append(f"{'' if hashes else '# abi-pin: held '}{pin.name}=={pin.version}{hashes}")
    home.write_atomically(path, "\n".join([*lines, ""]).encode())


def drift(path: str, environment: Environment) -> list[Reason]:
    """How `environment` differs from the pin file. Packages that the file does not name are no drift."""
    requirements, labels = _read(path)
    if not requirements:
        raise InputError(f"{path} is not a pin file: it names no package")
    target = Target(environment)
    fix = target.fixes.pip("install", "-r", path)
    found = []
    for requirement in (each for each in requirements if applies(each, environment)):
        name = normalize(requirement.name)
        installed = environment.distributions.get(name)
        if installed is None:
            kind, state = Kind.NOT_BUILT, "which is not installed"
        elif not admits(requirement, installed.version):
            kind = Kind.FRAMEWORK_VERSION if frameworks.of_distribution(name) else Kind.DEPENDENCY_SKEW
            state = f"but {installed.version} is installed"
        else:
            continue
        found.append(Reason.error(kind, f"{path} pins {requirement}, {state}", fix).about(name))
    drifted = {framework.name for each in found if (framework := frameworks.of_distribution(each.subject))}
    for name, label in labels:
        if name in frameworks.NAMES and name not in drifted:
            found += _other_build(path, label, target.abis(name), target.fixes)
    return found


def _other_build(path: str, label: str, abis: Sequence[ABI], fixes: Fixes) -> Iterator[Reason]:
    kinds = [Line.of_label(label, abi.name).contradiction(abi.line) for abi in abis]
    if not kinds or None in kinds:
        return
    abi, kind = abis[0], kinds[0]
    if kind not in (Kind.CXX11_ABI, Kind.CUDA_MISMATCH):
        kind = frameworks.get(abi.name).mismatch_kind
    detail = f"{path} was resolved for {label}, but this build of {abi.title} is {abi.label}"
    yield Reason.error(kind, detail, fixes.pip("install", "--force-reinstall", "-r", path)).about(abi.name)


def _read(path: str) -> tuple[list[Requirement], list[tuple[str, str]]]:
    try:
        text = decode(read_bytes(path, requirements_file.LARGEST))
    except OSError as error:
        raise InputError(f"cannot read the pin file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not a pin file: it is not text") from error
    stated, labels = [], []
    for note in filter(None, map(_NOTE.fullmatch, map(str.strip, text.splitlines()))):
        if note[1] == "format":
            require_format(int(note[2]) if note[2].isdecimal() else None, FORMAT, path)
        elif note[1] == "abi":
            name, _, label = note[2].partition(" ")
            labels.append((name, label.strip()))
        else:
            stated.append(note[2])
    stated += [split_options(line)[0] for _, _, line in logical_lines(text)]
    requirements = []
    for line in filter(None, stated):
        try:
            requirements.append(Requirement(line))
        except InvalidRequirement as error:
            raise InputError(f"{path} is not a pin file: {line[:80]!r} is not a requirement") from error
    return sorted(requirements, key=lambda each: normalize(each.name)), labels
