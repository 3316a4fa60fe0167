"""`abi-pin yank`."""

from __future__ import annotations

import click

from abi_pin.cli import output
from abi_pin.publish.yanking import yank


@click.command("yank")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--from", "place", required=True, metavar="PLACE", help="A folder, or s3://BUCKET/PATH.")
@click.option("--reason", default="", metavar="TEXT", help="What pip and uv tell whoever has pinned it.")
@click.option("--delete", is_flag=True, help="Remove the file too. That breaks lock files that name it.")
@output.common_options
def command(files: tuple[str, ...], place: str, reason: str, delete: bool, as_json: bool) -> int:
    """Withdraw published wheels, sdists or conda packages, so that installers no longer choose them."""
    withdrawn = yank(files, place, reason=reason, delete=delete)
    actions = {name: "deleted" if is_deleted else "yanked" for name, is_deleted in withdrawn.items()}
    if as_json:
        output.emit_json({"files": [{"file": name, "action": action} for name, action in actions.items()]})
    else:
        for name, action in actions.items():
            output.say(f"{action.capitalize()} {name}")
    return 0
