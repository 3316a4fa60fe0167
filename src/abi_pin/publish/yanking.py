"""Withdrawing published files, or deleting them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache

from abi_pin.binaries.package import CONDA_SUFFIXES
from abi_pin.core.environment import normalize
from abi_pin.core.errors import InputError
from abi_pin.core.log import without_credentials
from abi_pin.indexes.listing import IndexFile
from abi_pin.publish.channel import StaticChannel
from abi_pin.publish.servers import is_server
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.publish.stores import open_store


def yank(files: Sequence[str], place: str, *, reason: str, delete: bool) -> dict[str, bool]:
    """Return whether each file that was withdrawn was deleted too. If one is not there, none is touched."""
    if is_server(place):
        raise InputError(f"{without_credentials(place)} keeps its own index: use that server's own tools")
    store = open_store(place)
    channel, index = StaticChannel(store), StaticIndex(store)
    keys: list[str] = []
    named: list[IndexFile] = []
    for name in dict.fromkeys(map(os.path.basename, files)):
        if name.endswith(CONDA_SUFFIXES) and (found := channel.find(name)):
            keys += found
        elif file := index.find(name):
            named.append(file)
        else:
            raise InputError(f"{store.address} has no package file named {name!r}")

    # A lock file may name a full wheel, so one that was not asked for is only yanked.
    others = (other for file in named for other in _with_its_binaries(index, file))
    wheels = {file.filename: (file, delete and bool(file.label)) for file in others}
    wheels |= {file.filename: (file, delete) for file in named}
    for key in keys:
        channel.withdraw(key, delete=delete)
    for file, is_deleted in wheels.values():
        held = index.variants_in(file) if file in named and file.label and index.store.has(file.url) else []
        binaries = [variant.sha256 for variant in held if variant.label == file.label]
        index.withdraw(file, reason, delete=is_deleted, binaries=binaries)
    withdrawn = dict.fromkeys(map(os.path.basename, keys), delete)
    return withdrawn | {name: is_deleted for name, (_, is_deleted) in wheels.items()}


def _with_its_binaries(index: StaticIndex, file: IndexFile) -> list[IndexFile]:
    """Return the wheels from which users would get what `file` is withdrawn for.

    A wheel for one variant stands for that binary, in whichever release. A full wheel stands for itself, and
    for the wheels that were cut from it: an earlier release is what its users go back to.
    """
    variants_in = cache(index.variants_in)
    held = variants_in(file) if file.is_wheel and index.store.has(file.url) else []
    if not held:
        return []

    def binaries(wheel: IndexFile) -> set[str]:
        return {variant.sha256 for variant in variants_in(wheel)}

    # Up to abi-pin 0.2.0, a release's variants lay under other names, which began with the project's.
    project = normalize(held[0].project)
    names = [name for name in index.projects() if f"{name}-".startswith(f"{project}-")]
    listed = [other for name in names for other in index.files(name) if other.is_wheel]
    listed = [other for other in listed if index.store.has(other.url)]

    holders = [file]
    if file.label or (len(held) == 1 and file.name != project):
        subject = {variant.sha256 for variant in held if file.label in ("", variant.label)}
        # A full wheel is large, and is read only where its release has a wheel for that binary.
        twins = [other for other in listed if other.label == file.label and subject & binaries(other)]
        versions = {twin.version for twin in twins}
        full = [other for other in listed if not other.label and other.version in versions]
        holders += [other for other in full if subject & binaries(other)]
    cut = [
        other
        for holder in holders
        for other in listed
        if other.version == holder.version and binaries(other) and binaries(other) <= binaries(holder)
    ]
    return [*holders, *cut]
