"""`abi-pin db`."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from abi_pin.cli import output
from abi_pin.cli.options import machine_options, place_options
from abi_pin.commands import environments
from abi_pin.core import home
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.files import require_place_for_file
from abi_pin.core.inert import inert, quoted
from abi_pin.core.platform import WINDOWS, this_platform
from abi_pin.database import catalog, local
from abi_pin.database.record import Record

if TYPE_CHECKING:
    from abi_pin.commands.symbol_search import Export

_SHOWN = 10
_against_option = click.option(
    "--against", multiple=True, metavar="BUILDS", help="Only these, such as 'torch>=2.5@pip'. Repeatable."
)


@click.group("db")
def command() -> None:
    """The ABI database: what each known build of a framework offers.

    A BUILD is written as torch==2.7.1, torch==2.7 or torch==2.7@conda, or is an id from `db list`.
    """


@command.command("list")
@click.argument("specs", nargs=-1, metavar="[BUILDS]...")
@click.option("--local", is_flag=True, help="Only the records that were added on this machine.")
@output.common_options
def list_builds(specs: tuple[str, ...], local: bool, as_json: bool) -> int:
    """List the known builds."""
    records = [record for record in _selected(specs) if not local or record.source == "local"]
    if as_json:
        output.emit_json({"builds": [record.to_json() for record in records]})
    elif records:
        _render_builds(records)
    else:
        output.say("No such build is recorded.")
    return 0 if records else 1


@command.command("add")
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@place_options
@click.option(
    "--channel", "-c", multiple=True, metavar="CHANNEL", help="Take requirements from this conda channel."
)
@click.option("--no-deps", is_flag=True, help="Leave out the CUDA wheels that a framework's wheel requires.")
@output.python_option
@output.common_options
def add(
    sources: tuple[str, ...],
    index_url: str | None,
    extra_index_url: tuple[str, ...],
    find_links: tuple[str, ...],
    no_index: bool,
    skip_index: tuple[str, ...],
    max_download: str | None,
    channel: tuple[str, ...],
    no_deps: bool,
    python: str | None,
    as_json: bool,
) -> int:
    """Record builds, without installing or running them.

    A SOURCE is an environment, a wheel, a conda package, or a requirement such as torch==2.7.0. With none,
    the frameworks of the environment are recorded.
    """
    from abi_pin.database import adding
    from abi_pin.indexes.places import Places
    from abi_pin.indexes.transfers import Allowance

    places = Places(index_url, extra_index_url, find_links, no_index, skip_index)
    allowance = Allowance.of(max_download)
    environment = environments.find(python, output.note)
    catalog.added()  # A database that cannot be used is better found before the download than after it.
    if not sources:
        return _report_added(catalog.add(adding.from_environment(environment)), as_json)
    added = []
    for source in sources:  # Each is kept at once, so a later failure loses none.
        found = adding.from_source(
            source, environment, places, allowance, channel, output.note, companions=not no_deps
        )
        added += catalog.add(found)
    return _report_added(added, as_json)


@command.command("remove")
@click.argument("key", metavar="ID")
@output.common_options
def remove(key: str, as_json: bool) -> int:
    """Forget a record that was added on this machine."""
    catalog.remove(key)
    if as_json:
        output.emit_json({"removed": key})
    else:
        output.say(f"Removed {key}")
    return 0


@command.command("which")
@click.argument("symbol")
@_against_option
@output.common_options
def which(symbol: str, against: tuple[str, ...], as_json: bool) -> int:
    """List the builds that export a symbol: mangled, a whole signature, or a name such as at::zeros."""
    from abi_pin.commands.symbol_search import exporters

    records = _selected(against)
    exports = exporters(symbol, records)
    exporting = {record.id for export in exports for record in export.builds}
    if as_json:
        symbols = [{**found._asdict(), "builds": [record.id for record in found.builds]} for found in exports]
        builds = [record.to_json() for record in records if record.id in exporting]
        output.emit_json({"builds": builds, "symbols": symbols})
    else:
        _render_exports(symbol, exports)
    return 0 if exports else 1


def _render_exports(symbol: str, exports: Sequence[Export]) -> None:
    if not exports:
        output.say(f"No recorded build exports {symbol}")
    for export in exports[:_SHOWN]:
        output.say(inert(export.demangled), bold=True)
        if export.symbol != export.demangled:
            output.detail(quoted(export.symbol))
        for kind in dict.fromkeys((record.name, record.origin) for record in export.builds):
            versions = (record.version for record in export.builds if (record.name, record.origin) == kind)
            output.say("  {} ({}): {}".format(*kind, ", ".join(dict.fromkeys(versions))))
    if len(exports) > _SHOWN:
        output.say(f"And {len(exports) - _SHOWN:,} more of that name; --json lists all.")


@command.command("diff")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@click.option("--all", "everything", is_flag=True, help="List every symbol, not the first few.")
@output.common_options
def diff(old: str, new: str, everything: bool, as_json: bool) -> int:
    """Show what changes from build A to build B."""
    from abi_pin.database.difference import compare

    before, after = catalog.find(old), catalog.find(new)
    difference = compare(before, after)
    if as_json:
        output.emit_json({"old": before.to_json(), "new": after.to_json(), **difference._asdict()})
        return 0
    output.say(f"{before.id} -> {after.id}", bold=True)
    for name, (was, now) in difference.fields.items():
        output.say(f"  {name}: {was} -> {now}")
    for what, names in (("removed", difference.removed_libraries), ("added", difference.added_libraries)):
        if names:
            output.say(f"  libraries {what}: {', '.join(names)}")
    output.say(f"{difference.common_symbols:,} exports stay")
    _render_symbols("removed", difference.removed_symbols, before.name, everything)
    _render_symbols("added", difference.added_symbols, after.name, everything)
    return 0


_format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "markdown", "html"]),
    help="Default: by --out, else table.",
)
_out_option = click.option("--out", "-o", metavar="FILE", help="Write Markdown or HTML here.")


@command.command("table")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@_against_option
@_format_option
@_out_option
@click.option(
    "--platform", type=click.Choice(["linux_x86_64", WINDOWS]), help="Default: that of this system."
)
@output.common_options
def table(
    names: tuple[str, ...],
    against: tuple[str, ...],
    platform: str | None,
    form: str | None,
    out: str | None,
    as_json: bool,
) -> int:
    """Show which releases of the popular extensions fit which builds of torch and TensorFlow."""
    from abi_pin.cli import db_table
    from abi_pin.commands.table import ON_WINDOWS, PLATFORM, tabulate

    form = _form(form, out, as_json)
    usual = [record for record in _selected(("torch>=2@pip", "tensorflow@pip")) if record.source == "shipped"]
    is_for_windows = (platform or this_platform().tag) == WINDOWS
    sections = tabulate(
        names, _selected(against) if against else usual, ON_WINDOWS if is_for_windows else PLATFORM
    )
    if not sections:
        raise AbiPinError("no build that these projects could use is among those that were named")
    _render(db_table, sections, form, out, as_json)
    return 0


@command.command("matrix")
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@_against_option
@_format_option
@_out_option
@machine_options
@output.python_option
@output.common_options
def matrix(
    targets: tuple[str, ...],
    against: tuple[str, ...],
    form: str | None,
    out: str | None,
    as_json: bool,
    **machine: Any,
) -> int:
    """Judge each target against every known build of the frameworks that it uses.

    Exits 1 if a target is incompatible with all of them.
    """
    from abi_pin.cli import db_matrix
    from abi_pin.commands.matrix import tabulate
    from abi_pin.commands.platforms import described
    from abi_pin.examine.judge import INCOMPATIBLE

    form = _form(form, out, as_json)
    environment = described(environments.find(machine.pop("python"), output.note), **machine)
    records = [record for record in _selected(against) if record.machine == environment.platform.architecture]
    table = tabulate(targets, records, environment)
    if not table.rows:
        raise AbiPinError("no build that these targets could use is recorded", fix="abi-pin db add")
    _render(db_matrix, table, form, out, as_json)
    columns = map(table.column, range(len(targets)))
    return int(any(all(verdict.verdict == INCOMPATIBLE for _, verdict in column) for column in columns))


def _form(form: str | None, out: str | None, as_json: bool) -> str:
    form = form or ("table" if out is None else "html" if out.endswith((".html", ".htm")) else "markdown")
    if form == "table" and out:
        raise InputError("--out writes Markdown or HTML, not a table")
    if form != "table" and as_json and not out:
        raise InputError(f"--json and --format {form} would share stdout: add --out FILE")
    return form


def _render(renderer: ModuleType, table: object, form: str, out: str | None, as_json: bool) -> None:
    if form != "table":
        text = renderer.as_html(table) if form == "html" else renderer.as_markdown(table)
        if out:
            _write(out, text.encode())
        else:
            click.echo(text.encode(), nl=False)
    if as_json:
        output.emit_json(renderer.as_json(table))
    elif form == "table":
        renderer.show(table)


@command.command("verify")
@output.python_option
@output.common_options
def verify(python: str | None, as_json: bool) -> int:
    """Check every record for damage, and compare the installed builds with theirs."""
    from abi_pin.database import integrity

    found = integrity.verify(environments.find(python, output.note))
    if as_json:
        installed = [
            {"name": abi.name, "version": abi.version, "record": key} for abi, key in found.installed
        ]
        output.emit_json({"records": found.records, "installed": installed, "problems": found.problems})
        return int(bool(found.problems))
    for abi, key in found.installed:
        said = f"was compared with {key}" if key else "has no record; `abi-pin db add` makes one"
        output.say(f"The installed {abi.title} {said}.")
    for problem in found.problems:
        output.say(problem, fg="red")
    output.say(f"Records: {found.records}. Problems: {len(found.problems)}.")
    return int(bool(found.problems))


@command.command("export")
@click.argument("file")
@click.argument("specs", nargs=-1, metavar="[BUILDS]...")
@output.common_options
def export(file: str, specs: tuple[str, ...], as_json: bool) -> int:
    """Write records to FILE, such as team.abidb. By default, those of the builds and wheels read here."""
    from abi_pin.database import exchange, needs_store

    records = [record for record in _selected(specs) if specs or record.source == "local"]
    needs = {} if specs else dict(needs_store.every())
    if not records and not needs:
        raise AbiPinError("there is no such record to export", fix="abi-pin db add")
    _write(file, exchange.export(records, needs))
    if as_json:
        builds = [record.to_json() for record in records]
        output.emit_json({"path": file, "builds": builds, "wheels": len(needs)})
        return 0
    if records:
        _render_builds(records)
    if needs:
        output.say(f"Wheels whose needs are exported: {len(needs):,}")
    return 0


@command.command("merge")
@click.argument("places", nargs=-1, required=True, metavar="FILE...")
@output.common_options
def merge(places: tuple[str, ...], as_json: bool) -> int:
    """Take in exported records: all of them, or none if one is flawed. A FILE may be a URL or a folder."""
    from abi_pin.database import exchange, needs_store

    found = exchange.Exported.joined(exchange.read_all(place, output.note) for place in places)
    added = catalog.add(found.builds)
    wheels = needs_store.add(found.needs)
    _report_added(added, as_json, wheels=len(found.needs), wheels_added=wheels)
    if found.needs and not as_json:
        output.say(f"Wheels whose needs are new: {wheels:,} of {len(found.needs):,}")
    return 0


@command.command("history")
@output.common_options
def history(as_json: bool) -> int:
    """Show the builds and smoke tests that were run on this machine."""
    from abi_pin.database import outcomes

    past = outcomes.history()
    if as_json:
        output.emit_json({"outcomes": [outcome._asdict() for outcome in past], "seen": outcomes.seen()})
    elif past:
        rows = [(o.time, o.kind, o.package, o.label, "ok" if o.ok else "failed", o.detail[:80]) for o in past]
        output.table(("time", "kind", "package", "label", "outcome", "detail"), rows)
    else:
        output.say("No outcome is recorded.")
    return 0 if past else 1


def _selected(specs: Sequence[str]) -> list[Record]:
    wanted = {record.id for spec in specs for record in catalog.matching(spec)}
    return [record for record in catalog.builds() if not specs or record.id in wanted]


def _write(path: str, content: bytes) -> None:
    require_place_for_file(path)
    home.write_atomically(path, content)
    output.note(f"Wrote {path}")


def _report_added(added: Sequence[tuple[Record, bool]], as_json: bool, **more: int) -> int:
    if any(is_new for _, is_new in added) and home.writable_home(local.FILE) != home.home():
        output.note(
            f"{home.home()} is read-only, so new records are kept in {home.writable_home(local.FILE)}"
        )
    if as_json:
        builds = [{**record.to_json(), "added": is_new} for record, is_new in added]
        output.emit_json({"builds": builds, **more})
    else:
        for record, is_new in added:
            count = record.build["exported_symbols"]
            output.say(f"{'Added' if is_new else 'Already known:'} {record.id} ({count:,} exports)")
    return 0


def _render_builds(records: Sequence[Record]) -> None:
    flags = {True: "new", False: "old", None: "?"}
    rows = [
        (r.name, r.version, r.origin, flags[r.cxx11_abi], r.accelerator, r.machine, r.source, r.id)
        for r in records
    ]
    output.table(("framework", "version", "origin", "CXX11", "accelerator", "machine", "record", "id"), rows)


def _render_symbols(what: str, symbols: Sequence[str], name: str, everything: bool) -> None:
    from abi_pin.core import frameworks
    from abi_pin.examine.judge.symbols import brief, demangle

    own = list(filter(frameworks.get(name).owns_symbol, symbols))
    output.say(f"{len(symbols):,} exports {what}, {len(own):,} of them in {name}'s own namespaces", bold=True)
    shown = symbols if everything else sorted(own or symbols, key=len)[:_SHOWN]
    for symbol in shown:
        output.detail(inert(demangle(symbol) if everything else brief(symbol)))
    if len(shown) < len(symbols):
        output.say("  ... (--all lists every one)")
