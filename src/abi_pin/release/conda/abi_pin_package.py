"""abi-pin as a conda package, with those of its dependencies that the other channels lack.

The recipes build with it. It is not published.
"""

from __future__ import annotations

import re
from pathlib import Path

from abi_pin.building.repacking import installed_wheel, own_wheel
from abi_pin.core.environment import Environment, header_values
from abi_pin.formats.conda_writer import write_package
from abi_pin.formats.matchspec import MatchSpec
from abi_pin.formats.requirements import applicable
from abi_pin.formats.wheel_writer import Wheel
from abi_pin.release.conda.plan import specs_for
from abi_pin.release.conda.solving import Solver


def write_packages(channel: Path, upstream: Solver) -> list[Path]:
    wheels, written = [own_wheel()], []
    for wheel in wheels:
        text = wheel.info["METADATA"].decode()
        depends = [_python(wheel, text)]
        # Only what this Python requires is at hand to be repacked.
        for spec in specs_for(
            applicable(header_values(text, "Requires-Dist"), Environment.current().platform)
        ):
            name = MatchSpec.parse(spec).name
            # conda does not equate "-" and "_", and sets some Python packages apart by a prefix.
            spellings = dict.fromkeys([spec, spec.replace(name, name.replace("-", "_"), 1), f"python-{spec}"])
            found = next((spelling for spelling in spellings if upstream.matching([spelling])), None)
            if found is None and all(other.name != name for other in wheels):
                wheels.append(installed_wheel(name))
            depends.append(found or spec)
        written.append(write_package(wheel, channel, depends))
    return written


def _python(wheel: Wheel, text: str) -> str:
    if match := re.match(r"cp3(\d+)-(abi3)?", wheel.tag):
        return f"python >=3.{match[1]}" if match[2] else f"python 3.{match[1]}.*"
    return f"python {next(iter(header_values(text, 'Requires-Python')), '').replace(' ', '')}".strip()
