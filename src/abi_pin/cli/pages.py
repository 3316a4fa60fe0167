"""Tables as Markdown, or as one HTML page that needs no other file."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from abi_pin.cli import output
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, UNPROVEN

MARKS = {COMPATIBLE: "✓", UNPROVEN: "?", INCOMPATIBLE: "✗"}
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


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    first, *rest = ("| " + " | ".join(map(markdown_text, cells)) + " |" for cells in (header, *rows))
    return [first, "|" + "---|" * len(header), *rest]


def markdown_text(text: str) -> str:
    """Names come from other people's packages, and must not become links, tags or new cells."""
    text = output.showable(text.replace("\n", " "))
    return re.sub(r"[\\`*_\[\]<>|&~!#$]|:(?=//)|(?<=www)\.|@", lambda match: "\\" + match[0], text)


def html_page(title: str, *body: str) -> str:
    """`body` is markup already."""
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{html_text(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>{html_text(title)}</h1>",
            *body,
            "</body>\n</html>\n",
        ]
    )


def html_table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """Each of the `rows` is the markup of its cells."""
    head = "".join(f'<th scope="col">{html_text(name)}</th>' for name in header)
    body = "".join(f"<tr>{''.join(cells)}</tr>\n" for cells in rows)
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>"


def html_verdict(verdict: str, summary: str, why: str, reasons: Iterable[str]) -> str:
    """Return a cell that opens to show its reasons."""
    head = html_text(summary) + (f' <span class="why">{html_text(why)}</span>' if why else "")
    return (
        f'<td class="verdict {verdict}"><details><summary>{head}</summary>{html_list(reasons)}</details></td>'
    )


def html_legend(meanings: dict[str, str]) -> str:
    keys = (
        f'<span class="key {verdict}">{MARKS[verdict]} {verdict}</span> {meanings[verdict]}'
        for verdict in meanings
    )
    return f"<ul>{''.join(f'<li>{key}</li>' for key in keys)}</ul>"


def html_list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{html_text(line)}</li>' for line in lines)}</ul>"


def html_text(text: str) -> str:
    return html.escape(output.showable(text))
