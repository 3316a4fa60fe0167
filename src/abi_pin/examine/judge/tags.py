"""Whether a package is for this machine and this Python at all.

https://packaging.python.org/en/latest/specifications/platform-compatibility-tags/
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from abi_pin.binaries.package import Package
from abi_pin.core.environment import Environment
from abi_pin.core.frameworks.abi import minor_series, numbers
from abi_pin.core.platform import Platform
from abi_pin.core.problems import Kind
from abi_pin.examine.judge.verdict import listed
from abi_pin.formats import wheel_tags
from abi_pin.formats.matchspec import MatchSpec, in_force


def objections(package: Package, environment: Environment) -> Iterator[tuple[Kind, str]]:
    """The kind and the words of the reason for which no installer would put `package` here."""
    if package.conda_style:
        objection = _conda_objection(package, environment)
    else:
        objection = _tag_objection(package, environment) or _python_objection(package, environment)
    if objection:
        yield objection


def module_python(name: str) -> str | None:
    """The ABI tag in an extension module's file name: `cp311`, `abi3`, `abi3t`, or None when it has none."""
    if match := re.search(r"\.cp(?:ython-)?(\d+[a-z]*)(-[\w-]+)?\.(so|pyd)$", name):
        return f"cp{match[1]}"
    match = re.search(r"\.(abi3t?|pypy\d+|graalpy\d*)[\w-]*\.so$", name)
    return match[1] if match else None


def is_importable(name: str, platform: Platform) -> bool:
    tag = module_python(name)
    if tag == "abi3":
        return not platform.is_free_threaded
    if tag == "abi3t":  # With or without the GIL: https://peps.python.org/pep-0803/
        return numbers(platform.python) >= (3, 15)
    return tag in (None, platform.python_abi)


def _conda_objection(package: Package, environment: Environment) -> tuple[Kind, str] | None:
    subdir, python = environment.platform.conda_subdir, environment.platform.python
    if package.tags and package.tags[0] not in ("noarch", subdir):
        return Kind.SYSTEM_RUNTIME, f"It is built for {package.tags[0]}, and this is {subdir}"
    requires = in_force([line for line in package.requires if "python" in line], environment)
    specs = [spec for spec in map(MatchSpec.parse, requires) if spec.name in ("python", "python_abi")]
    # To install it, conda may take another patch release.
    patches = range(40) if package.kind == "conda" else ()
    for version in (python, *(f"{minor_series(python)}.{patch}" for patch in patches)):
        if all(spec.matches(version) for spec in specs):
            return None
    required = ", ".join(spec.text for spec in specs)
    return Kind.PYTHON_ABI, f"It requires {required}, and the environment has Python {python}"


def _tag_objection(package: Package, environment: Environment) -> tuple[Kind, str] | None:
    machine, python = environment.platform, environment.platform.python
    tags = [tag for text in package.tags for tag in wheel_tags.expand(text)]
    if not tags:
        return None
    if not any(wheel_tags.fits_machine(tag, machine) for tag in tags):
        built = listed(list(dict.fromkeys(tag.platform for tag in tags)))
        libc = f"glibc {machine.glibc}" if machine.glibc else "musl"
        here = "64-bit Windows" if machine.is_windows else f"Linux on {machine.architecture} with {libc}"
        return Kind.SYSTEM_RUNTIME, f"It is built for {built}, and this is {here}"
    if not any(wheel_tags.fits_python(tag, environment.platform) for tag in tags):
        built = listed(list(dict.fromkeys(f"{tag.interpreter}-{tag.abi}" for tag in tags)))
        return Kind.PYTHON_ABI, f"It is built for {built}, and the environment has Python {python}"
    return None


def _python_objection(package: Package, environment: Environment) -> tuple[Kind, str] | None:
    python = environment.platform.python
    if package.kind != "wheel" or wheel_tags.admits_python(package.requires_python, python):
        return None
    return Kind.PYTHON_ABI, f"It requires Python {package.requires_python}, and the environment has {python}"
