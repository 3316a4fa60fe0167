"""Which wheels an environment takes, by their tags and by their `Requires-Python`.

https://packaging.python.org/en/latest/specifications/platform-compatibility-tags/
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import cache

from packaging.tags import Tag, compatible_tags, cpython_tags

from abi_pin.core.frameworks.abi import numbers
from abi_pin.core.platform import Platform

_LEGACY_NAMES = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}
"""By the minor version of glibc 2: https://peps.python.org/pep-0600/#legacy-manylinux-tags"""


def expand(text: str) -> list[Tag]:
    """The tags in `py2.py3-none-any`. Unlike `parse_tag`, it keeps their order, and refuses nothing."""
    parts = [part.split(".") for part in text.split("-")]
    if len(parts) != 3:
        return []
    return [Tag(*triple) for triple in itertools.product(*parts)]


def in_file_name(name: str) -> str | None:
    """The `py3-none-any` of a wheel's name. A build tag may come before it, and a variant's label after.

    Only a build tag begins with a digit: https://peps.python.org/pep-0825/
    """
    parts = name.removesuffix(".whl").split("-")[2:]
    if parts and parts[0][:1].isdigit():
        del parts[0]
    return "-".join(parts[:3]) if len(parts) in (3, 4) else None


def tag_rank(tags: Iterable[Tag], platform: Platform) -> int | None:
    """How an installer ranks a wheel there, 0 being the best; None if it would refuse the wheel."""
    ranks = _ranks(platform)
    return min((ranks[tag] for tag in tags if tag in ranks), default=None)


def fits_machine(tag: Tag, platform: Platform) -> bool:
    """Whatever the Python."""
    return tag.platform == "any" or tag.platform in platforms(platform)


def fits_python(tag: Tag, platform: Platform) -> bool:
    """Whatever the machine."""
    native = Tag(tag.interpreter, tag.abi, platform.tag)
    return tag_rank([native], platform) is not None


def fits_architecture(tag: Tag, architecture: str) -> bool:
    """Whatever the Python, and whatever the version of glibc."""
    if tag.platform in ("any", architecture):
        return True
    return tag.platform.startswith(("manylinux", "linux")) and tag.platform.endswith(architecture)


def admits_python(requires_python: str | None, version: str) -> bool:
    """pip too ignores a `Requires-Python` that is invalid."""
    if not requires_python:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(requires_python).contains(version, prereleases=True)
    except InvalidSpecifier:
        return True


@cache
def platforms(platform: Platform) -> tuple[str, ...]:
    """The best first. `packaging` can list them only for the machine that it runs on."""
    architecture = platform.architecture
    found = [platform.tag]
    if platform.is_windows:
        return tuple(found)
    if platform.glibc is None:
        return (*found, f"musllinux_1_2_{architecture}", f"musllinux_1_1_{architecture}")
    oldest = 5 if architecture == "x86_64" else 17
    for minor in range(numbers(platform.glibc)[1], oldest - 1, -1):
        found.append(f"manylinux_2_{minor}_{architecture}")
        if minor in _LEGACY_NAMES:
            found.append(f"{_LEGACY_NAMES[minor]}_{architecture}")
    return tuple(found)


@cache
def _ranks(platform: Platform) -> dict[Tag, int]:
    major, minor = numbers(platform.python)[:2]
    supported = itertools.chain(
        cpython_tags((major, minor), [platform.python_abi], platforms(platform)),
        compatible_tags((major, minor), f"cp{major}{minor}", platforms(platform)),
    )
    ranks: dict[Tag, int] = {}
    for rank, tag in enumerate(supported):
        ranks.setdefault(tag, rank)
    return ranks
