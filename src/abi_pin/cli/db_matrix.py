"""Rendering `abi-pin db matrix`: as a table, JSON, Markdown, or one HTML page that needs no other file."""

from __future__ import annotations

import html
import re
from typing import Any

from abi_pin.cli import output
from abi_pin.commands.matrix import Matrix, Row
from abi_pin.core.platform import Platform
from abi_pin.core.problems import Kind
from abi_pin.database.record import Record
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, UNPROVEN, Verdict, gpu_fit
from abi_pin.examine.judge.verdict import counted

_BUILD_COLUMNS = ("build", "origin", "CXX11", "accelerator", "GPUs")
_MOST_NAMED = 6
_MARKS = {COMPATIBLE: "✓", UNPROVEN: "?", INCOMPATIBLE: "✗"}
_MEANINGS = {
    COMPATIBLE: "it would load, and there is evidence that it was built for this ABI",
    UNPROVEN: "it would load, but nothing shows that it was built for this ABI",
    INCOMPATIBLE: "it would not load, or would not run on the GPU",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --text: #1c2128; --soft: #57606a; --line: #d8dee4;
  --compatible: #d7f5de; --unproven: #fff1c2; --incompatible: #fde7e5 }
@media (prefers-color-scheme: dark) { :root { --page: #14181d; --text: #e6edf3; --soft: #a3adb8;
  --line: #353c45; --compatible: #17452a; --unproven: #4d3d0b; --incompatible: #42201f } }
body { margin: 2rem auto; padding: 0 1rem; max-width: 80rem; background: var(--page); color: var(--text);
  font: 15px/1.45 system-ui, sans-serif }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin-top: 2rem }
li, details ul { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100% }
th, td { border-bottom: 1px solid var(--line); padding: .3rem .7rem; text-align: left; vertical-align: top }
thead th { position: sticky; top: 0; background: var(--page); box-shadow: 0 1px var(--soft) }
tbody th, td.build { white-space: nowrap; width: 1% }
td.build, .why, .soft { color: var(--soft) }
td.verdict { border-left: 2px solid var(--page); min-width: 9rem }
.compatible { background: var(--compatible) } .unproven { background: var(--unproven) }
.incompatible { background: var(--incompatible) }
summary { cursor: pointer }
.why { display: inline-block; font-size: .87em; margin-left: .4rem }
details ul { margin: .3rem 0; padding-left: 1.1rem; font-size: .87em; white-space: pre-wrap }
span.key { padding: .05rem .4rem; border-radius: .25rem; white-space: nowrap }
"""


def show(matrix: Matrix) -> None:
    rows = [(*_about(row.build), *map(_cell, row.verdicts)) for row in matrix.rows]
    output.table((*_BUILD_COLUMNS, *matrix.targets), rows)
    output.say()
    for line in (*_conclusions(matrix), _assumed(matrix)):
        output.say(line)


def as_json(matrix: Matrix) -> dict[str, Any]:
    def entry(record: Record, verdict: Verdict) -> dict[str, Any]:
        reasons = [reason.to_json() for reason in verdict.reasons]
        found = {"verdict": verdict.verdict, "summary": verdict.summary, "reasons": reasons}
        gpus = gpu_fit.recorded_kernels(record).architectures
        return {**record.to_json(), "gpu_architectures": gpus, **found}

    targets = [
        {
            "name": column[0][1].name if column else title,
            "title": title,
            "builds": [entry(*c) for c in column],
        }
        for number, title in enumerate(matrix.targets)
        for column in [matrix.column(number)]
    ]
    return {"python": matrix.python, "targets": targets}


def as_markdown(matrix: Matrix) -> str:
    def line(*cells: str) -> str:
        return "| " + " | ".join(map(_markdown_text, cells)) + " |"

    header = (*_BUILD_COLUMNS, *matrix.targets)
    rows = [line(*_about(row.build), *map(_cell, row.verdicts)) for row in matrix.rows]
    notes = [f"- {_markdown_text(text)}" for text in (*_conclusions(matrix), _assumed(matrix))]
    return "\n".join([line(*header), "|" + "---|" * len(header), *rows, "", *notes, ""])


def as_html(matrix: Matrix) -> str:
    title = _html_text(f"Framework builds for {', '.join(matrix.targets)}")
    head = "".join(f'<th scope="col">{_html_text(name)}</th>' for name in (*_BUILD_COLUMNS, *matrix.targets))
    legend = "".join(
        f'<li><span class="key {verdict}">{_MARKS[verdict]} {verdict}</span> {meaning}</li>'
        for verdict, meaning in _MEANINGS.items()
    )
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
            "<ul>" + "".join(f"<li>{_html_text(line)}</li>" for line in _conclusions(matrix)) + "</ul>",
            '<p class="soft">Open a verdict to see its reasons.</p>',
            f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>",
            *map(_html_row, matrix.rows),
            f"</tbody>\n</table>\n<h2>Verdicts</h2>\n<ul>{legend}</ul>",
            f'<p class="soft">{_html_text(_assumed(matrix))}</p>\n</body>\n</html>\n',
        ]
    )


def _html_row(row: Row) -> str:
    first, *rest = map(_html_text, _about(row.build))
    cells = [f'<th scope="row" title="{_html_text(row.build.id)}">{first}</th>']
    cells += [f'<td class="build">{text}</td>' for text in rest]
    for verdict in row.verdicts:
        if verdict is None:
            cells.append('<td class="verdict soft">not used</td>')
            continue
        reasons = "".join(f"<li>{_html_text(reason.detail)}</li>" for reason in verdict.reasons)
        cells.append(
            f'<td class="verdict {verdict.verdict}"><details>'
            f"<summary>{_MARKS[verdict.verdict]} {verdict.verdict} "
            f'<span class="why">{_html_text(_why(verdict))}</span></summary><ul>{reasons}</ul></details></td>'
        )
    return f"<tr>{''.join(cells)}</tr>"


def _about(record: Record) -> tuple[str, ...]:
    origin = record.origin + (", local" if record.source == "local" else "")
    flag = {True: "new", False: "old", None: "?"}[record.cxx11_abi]
    return f"{record.name} {record.version}", origin, flag, record.accelerator, _gpus(record)


def _gpus(record: Record) -> str:
    """Such as `7.5 8.0 8.6 9.0+PTX`, as in `TORCH_CUDA_ARCH_LIST`."""
    if record.gpu_code is None:
        return "?"
    words: dict[str, str] = {}
    for name in gpu_fit.recorded_kernels(record).architectures:
        capability = re.sub(r"\w+_(\d+)(\d)", r"\1.\2", name)
        words[capability] = capability + "+PTX" * name.startswith("compute")
    return " ".join(words.values()) or "-"


def _cell(verdict: Verdict | None) -> str:
    if verdict is None:
        return "-"
    return f"{verdict.verdict} ({why})" if (why := _why(verdict)) else verdict.verdict


def _why(verdict: Verdict) -> str:
    if verdict.verdict != INCOMPATIBLE:
        return ""
    failing = [binary for binary in verdict.binaries if binary.counts and not binary.loads]
    symbols = {symbol for binary in failing for symbol in binary.missing_symbols}
    is_about_symbols = symbols and verdict.kind in (Kind.FRAMEWORK_VERSION, Kind.CXX11_ABI)
    return f"{verdict.kind}, {counted(len(symbols), 'symbol')}" if is_about_symbols else verdict.kind


def _conclusions(matrix: Matrix) -> list[str]:
    lines = []
    for number, title in enumerate(matrix.targets):
        parts = []
        for wanted, word in ((COMPATIBLE, "with"), (UNPROVEN, "on"), (INCOMPATIBLE, "with")):
            builds = [record.title for record, verdict in matrix.column(number) if verdict.verdict == wanted]
            if builds:
                named = counted(len(builds), "build") if len(builds) > _MOST_NAMED else ", ".join(builds)
                parts.append(f"{wanted} {word} {named}")
        lines.append(f"{title}: {'; '.join(parts) or 'uses none of these builds'}.")
    return [*lines, _gpu_and_driver(matrix.machine)]


def _assumed(matrix: Matrix) -> str:
    machine = matrix.machine
    system = "the machine that made this table"
    if not machine.has_this_system:
        system = f"an {machine.architecture} machine with glibc {machine.glibc}"
    return (
        f"Assumed: Python {matrix.python}, and the system libraries of {system}. A record does not hold them."
    )


def _gpu_and_driver(machine: Platform) -> str:
    if machine.gpus == ():
        return "GPU: none."
    gpus = ", ".join(machine.gpus or ["assumed to fit"])
    return f"GPU: {gpus}. Driver: {machine.driver or 'assumed to fit'}."


def _markdown_text(text: str) -> str:
    """Names come from other people's packages, and must not become links, tags or new cells."""
    text = output.showable(text.replace("\n", " "))
    return re.sub(r"[\\`*_\[\]<>|&~!#$]|:(?=//)|(?<=www)\.|@", lambda match: "\\" + match[0], text)


def _html_text(text: str) -> str:
    return html.escape(output.showable(text))
