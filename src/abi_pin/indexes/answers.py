"""What the indexes answered before, so that checking a file again needs no network."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from abi_pin.core import __version__, home
from abi_pin.core.errors import ExternalError
from abi_pin.core.files import read_text
from abi_pin.core.platform import Platform
from abi_pin.formats import shapes
from abi_pin.indexes.addresses import local_path
from abi_pin.indexes.index import Index
from abi_pin.indexes.places import UnreadablePlace

FOLDER = "choices-v1"


def remembered(
    question: object,
    ask: Callable[[], Any],
    shape: Any,
    seconds: float,
    on_stale: Callable[[], None],
    holds: Callable[[Any], bool] = lambda _: True,
) -> Any:
    """`ask` gives JSON of that `shape`.

    An answer that is older than `seconds`, or no longer `holds`, serves only in an outage.
    """
    name = hashlib.sha256(repr((__version__, question)).encode(errors="replace")).hexdigest()[:32] + ".json"
    age, answer = _recall(name, shape)
    if age is not None and 0 <= age < seconds and holds(answer):
        return answer

    def ask_and_keep() -> Any:
        text = json.dumps(ask())
        with suppress(OSError):  # A full disk costs only the next run its requests.
            home.write_atomically(os.path.join(home.folder(FOLDER), name), text.encode())
        return json.loads(text)

    return renewed(answer, ask_and_keep, on_stale)


def renewed(old: Any, ask: Callable[[], Any], on_stale: Callable[[], None]) -> Any:
    """Return a new answer, or in an outage the `old` one, unless that is None. A refusal is no outage."""
    try:
        return ask()
    except ExternalError as error:
        from abi_pin.indexes.transport import Outage, Unreachable

        is_offline = isinstance(error, UnreadablePlace) and isinstance(error.cause, Unreachable)
        if old is None or not (is_offline or isinstance(error, Outage)):
            raise
        on_stale()
        return old


def circumstances(index: Index, names: Iterable[str], platform: Platform) -> object:
    """All that an answer about these packages rests on, but for what the servers hold."""
    stamps = []
    for name in names:
        for place in index.places_for(name):
            path = local_path(place) if place.startswith(("/", ".")) or os.path.exists(place) else None
            inside = (path, os.path.join(path, name), os.path.join(path, name, "index.html")) if path else ()
            stamps.append(
                (path or place, [os.stat(entry).st_mtime_ns for entry in inside if os.path.exists(entry)])
            )
    return stamps, index.settings.strategy, index.settings.policy, platform


def _recall(name: str, shape: Any) -> tuple[float | None, Any]:
    for folder in reversed(home.readable_homes(FOLDER, "")):
        path = os.path.join(folder, FOLDER, name)
        with suppress(OSError, ValueError):
            answer = json.loads(read_text(path))
            if shapes.misfit(answer, shape) is None:
                return time.time() - os.stat(path).st_mtime, answer
    return None, None
