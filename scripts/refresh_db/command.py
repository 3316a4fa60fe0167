"""The script's options."""

from __future__ import annotations

import click

from abi_pin.cli import output
from abi_pin.core.errors import AbiPinError
from abi_pin.database.shipped import shipped_folder
from abi_pin.indexes.index import Index
from refresh_db.refresh import refresh, refresh_asserts


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--out", metavar="DIR", help="Default: the checkout's abi_db.")
@click.option("--again", multiple=True, metavar="PREFIX", help="Remake the records whose ids begin so.")
@click.option("--all", "everything", is_flag=True, help="Remake every record.")
@click.option("--only-asserts", is_flag=True, help="Remake the table of asserts, and leave the records.")
def command(out: str | None, again: tuple[str, ...], everything: bool, only_asserts: bool) -> None:
    """Record the releases that are new, and drop those that a later patch replaces.

    The table of asserts is always remade, from the headers of every torch release.
    """
    folder = out or shipped_folder()
    try:
        if not only_asserts:
            refresh(folder, output.note, ("",) if everything else again)
        refresh_asserts(folder, Index.from_settings(progress=output.note))
    except AbiPinError as failure:
        output.error(failure, as_json=False)
        raise SystemExit(failure.exit_code) from None
