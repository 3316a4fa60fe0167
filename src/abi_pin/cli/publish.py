"""`abi-pin publish`."""

from __future__ import annotations

from pathlib import Path

import click

from abi_pin.cli import output
from abi_pin.cli.options import skip_index_option
from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.publish.items import collect
from abi_pin.publish.publisher import Publication


@click.command("publish")
@click.argument("artifacts", metavar="ARTIFACT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--to", "place", required=True, metavar="PLACE", help="A folder, s3://BUCKET/PATH, or a conda server."
)
@click.option("--dry-run", is_flag=True, help="Run the gate and the trial, and show the plan.")
@click.option(
    "-c", "--channel", "channels", multiple=True, help="To verify with. Default: conda-forge. Repeatable."
)
@click.option(
    "--allow-unproven", is_flag=True, help="Accept a binary that there is nothing to check against."
)
@click.option("--no-verify", is_flag=True, help="Try no install first, as when the rest is yet to come.")
@click.option("--python", metavar="PATH", help="First install and import it in a copy of this environment.")
@skip_index_option
@output.common_options
def command(
    artifacts: tuple[Path, ...],
    place: str,
    dry_run: bool,
    channels: tuple[str, ...],
    allow_unproven: bool,
    no_verify: bool,
    python: str | None,
    skip_index: tuple[str, ...],
    as_json: bool,
) -> int:
    """Check wheels, sdists and conda packages (files or folders), and add them to an index or a channel.

    A server is quetz+https://HOST/CHANNEL, prefix+https://HOST/[NAMESPACE/]CHANNEL,
    artifactory+https://HOST/artifactory/CHANNEL, cloudsmith+https://HOST/OWNER/REPOSITORY or
    anaconda://OWNER/LABEL. If one file is refused, none is published.
    """
    if python and no_verify:
        raise InputError("--python tries an install, so it cannot go with --no-verify")
    trial = Environment.locate(python) if python else None
    items = collect(artifacts, output.note)
    publication = Publication(items, place, allow_unproven=allow_unproven, progress=output.note)
    for note in publication.notes:
        output.note(f"note: {note}")
    for objection in publication.objections:
        fix = f". Fix: {objection.fix}" if objection.fix else ""
        output.note(f"{objection.subject} is refused: {objection.detail}{fix}".replace("\n", " "))
    if verified := not (no_verify or publication.objections):
        publication.try_out(channels, trial, skip_index)
    if publishes := not (dry_run or publication.objections):
        publication.carry_out()
    addresses = [channel.address for channel, _ in publication.destinations]
    if as_json:
        described = [
            {
                "path": str(item.path.absolute()),
                "variant": item.label or (labels[0] if len(labels) == 1 else None),
                "variants": labels,
                "sha256": item.sha256,
                "action": action,
                "reasons": [
                    objection.detail
                    for objection in publication.objections
                    if objection.subject == item.file_name
                ],
            }
            for item, labels, action in publication.steps
        ]
        output.emit_json(
            {"artifacts": described, "to": addresses, "published": publishes, "verified": verified}
        )
    else:
        rows = [(step.item.file_name, step.action, ", ".join(step.labels)) for step in publication.steps]
        output.table(("file", "plan", "variants"), rows)
        output.say(f"Published to {' and '.join(addresses)}" if publishes else "Nothing was published.")
    return int(bool(publication.objections))
