"""Withdrawing published files, or deleting them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial

from abi_pin.core.errors import InputError
from abi_pin.core.log import without_credentials
from abi_pin.core.processes import Progress
from abi_pin.formats.package import CONDA_SUFFIXES
from abi_pin.publish.channel import StaticChannel
from abi_pin.publish.servers import is_server
from abi_pin.publish.simple_index import StaticIndex
from abi_pin.publish.stores import Store, open_store


def yank(files: Sequence[str], place: str, *, reason: str, delete: bool, progress: Progress) -> list[str]:
    """Return the files' names. If one is not published there, none is touched."""
    if is_server(place):
        raise InputError(f"{without_credentials(place)} keeps its own index: use that server's own tools")
    store = open_store(place)
    names = list(dict.fromkeys(map(os.path.basename, files)))
    steps = [step for name in names for step in _steps(store, name, reason, delete, progress)]
    for step in steps:
        step()
    return names


def _steps(
    store: Store, name: str, reason: str, delete: bool, progress: Progress
) -> list[Callable[[], None]]:
    if name.endswith(CONDA_SUFFIXES):
        channel = StaticChannel(store)
        if keys := channel.find(name):
            return [partial(channel.withdraw, key, delete=delete) for key in keys]
    else:
        index = StaticIndex(store, {})
        if file := index.find(name):
            if index.project_of_slim(file):
                progress(
                    f"note: pip and uv get the variant in {name} from the all-variants wheel, not from it"
                )
            return [partial(index.withdraw, file, reason, delete=delete)]
    raise InputError(f"{store.address} has no package file named {name!r}")
