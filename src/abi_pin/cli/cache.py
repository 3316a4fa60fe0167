"""`abi-pin cache`."""

from __future__ import annotations

import click

from abi_pin.cli import output
from abi_pin.database import cache_folder
from abi_pin.database.cache_folder import Part

_ABOUT = {
    Part.DOWNLOADS: "wheels, sdists and conda's files; `cache prune` deletes them",
    Part.BUILDS: "variants and build environments; `cache prune --builds` deletes them",
    Part.WHEELS: "those that `resolve` built, which pin files name; kept",
    Part.RECORDS: "what is known of frameworks and of wheels; kept",
    Part.OTHER: "logs and locks; kept",
}


@click.group("cache")
def command() -> None:
    """See how much room abi-pin's cache takes, and free it."""


@command.command("size")
@output.common_options
def size(as_json: bool) -> int:
    """Show the size of each part of the cache."""
    homes, sizes = cache_folder.usage()
    total = sum(sizes.values())
    if as_json:
        output.emit_json({"path": homes[0], "bytes": total, "parts": sizes})
        return 0
    output.say(f"{_megabytes(total)} in {' and '.join(homes)}", bold=True)
    output.table(("part", "size", "holds"), [(part, _megabytes(sizes[part]), _ABOUT[part]) for part in Part])
    return 0


@command.command("prune")
@click.option("--builds", is_flag=True, help="Also delete compiled variants and build environments.")
@output.common_options
def prune(builds: bool, as_json: bool) -> int:
    """Delete what was downloaded. Records stay, and so do the built wheels that pin files name."""
    freed = cache_folder.prune(Part.DOWNLOADS, *([Part.BUILDS] if builds else []))
    left = sum(cache_folder.usage().sizes.values())
    if as_json:
        output.emit_json({"freed_bytes": freed, "bytes": left})
    else:
        output.say(f"Deleted {_megabytes(freed)}. The cache now takes {_megabytes(left)}.")
    return 0


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
