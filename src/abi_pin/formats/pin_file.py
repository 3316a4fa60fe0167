"""Pin files: requirements files with exact versions and hashes, which pip and uv read as they are.

What they have no syntax for goes in comments: the format's version, each framework's ABI, and packages
that no index holds.

https://pip.pypa.io/en/stable/reference/requirements-file-format/
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from abi_pin.core import home
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError, require_format
from abi_pin.core.files import read_bytes
from abi_pin.core.frameworks import ABI
from abi_pin.formats import requirements_file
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


def read(path: str) -> tuple[list[Requirement], list[tuple[str, str]]]:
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
    return sorted(requirements, key=lambda requirement: normalize(requirement.name)), labels
