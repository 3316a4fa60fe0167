"""Where variants lie: in `<package>.variants/<distribution>/` once installed, and in the build cache."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable

from ..errors import InputError
from ..files import list_folder, read_text
from .manifest import FILE_NAME, Variant, parse_json

SUFFIX = ".variants"
CACHE = "builds-v1"


def installed_place(variant: Variant, distribution: str) -> str:
    """The variant's folder inside a wheel. Each distribution has its own, so no two own one file."""
    return f"{variant.package}{SUFFIX}/{distribution}/{variant.folder_name}"


def omitted_place(package: str, distribution: str) -> str:
    """Where a wheel with one variant lists the manifests of the others that its release has."""
    return f"{package}{SUFFIX}/{distribution}/omitted.json"


def list_of(variants: Iterable[Variant]) -> bytes:
    return json.dumps([variant.to_json() for variant in variants], sort_keys=True).encode()


def omitted(package: str, distribution: str, site: str) -> list[Variant]:
    """The variants that the full wheel of this release has, and that the wheel in `site` lacks."""
    path = os.path.join(site, omitted_place(package, distribution))
    listed = parse_json((read_text(path) or "[]").encode(), path)
    if not isinstance(listed, list):
        raise InputError(f"{path} is not a list of variants")
    return [Variant.from_json(data, path) for data in listed]


def installed(package: str, component: str, path: Iterable[str]) -> list[str]:
    """The folders of a component's installed variants, in the order of the import path."""
    roots = (os.path.join(site, package + SUFFIX) for site in dict.fromkeys(path))
    return [folder for root in roots for folder in _under(root, component)]


def carriers(package: str, site: str) -> list[str]:
    """The distributions in `site` that hold some of a package's variants."""
    return list_folder(os.path.join(site, package + SUFFIX))


def cached(package: str, component: str) -> list[str]:
    """The folders of the variants that were built on this machine."""
    from ..home import readable_homes

    return [
        folder
        for home in readable_homes(CACHE, package, "")
        for folder in _under(os.path.join(home, CACHE, package), component)
    ]


def _under(root: str, component: str) -> list[str]:
    folders = (
        os.path.join(root, group, name)
        for group in list_folder(root)
        if not group.startswith((".", "~"))  # A build under way, or what an interrupted pip has left.
        for name in list_folder(os.path.join(root, group))
        if name.startswith(f"{component}-")
    )
    return [folder for folder in folders if os.path.exists(os.path.join(folder, FILE_NAME))]
