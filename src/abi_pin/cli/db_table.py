"""Rendering `abi-pin db table`."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from abi_pin.cli import output, pages
from abi_pin.commands.table import Cell, Section
from abi_pin.core.platform import WINDOWS
from abi_pin.database.record import Record
from abi_pin.examine.judge import COMPATIBLE, INCOMPATIBLE, UNPROVEN
from abi_pin.examine.judge.verdict import listed
from abi_pin.examine.known_releases import Fit

_TITLE = "Which releases fit which framework"
_LEGEND = "A release with ? has no evidence for it, and none against. With -, no known release fits."
_ASSUMED = "These are PyPI's wheels for {}. The GPU and the system are assumed to fit."
_MEANINGS = {
    COMPATIBLE: "these releases would load, and were built for this ABI",
    UNPROVEN: "no release is proven, and nothing is against these",
    INCOMPATIBLE: "no known release fits",
}
_PAGE_WIDTH = 130
"""In characters. A table with more columns than that goes on below."""


def show(sections: Sequence[Section]) -> None:
    for section, names in _parts(sections, shutil.get_terminal_size().columns):
        output.table(["build", *names], _rows(section, names))
        output.say()
    for line in (_LEGEND, *_notes(sections)):
        output.say(line)


def as_markdown(sections: Sequence[Section]) -> str:
    lines = []
    for section, names in _parts(sections, _PAGE_WIDTH):
        lines += [*pages.markdown_table(["build", *names], _rows(section, names)), ""]
    return "\n".join(
        [*lines, *(f"- {pages.markdown_text(note)}" for note in (_LEGEND, *_notes(sections))), ""]
    )


def as_html(sections: Sequence[Section]) -> str:
    body = [pages.html_legend(_MEANINGS), '<p class="soft">Open a cell to see why the others are out.</p>']
    for section, names in _parts(sections, _PAGE_WIDTH):
        rows = []
        for at, build in enumerate(section.builds):
            cells = (_html_cell(section.projects[name][at]) for name in names)
            rows.append([f'<th scope="row">{pages.html_text(_title(build))}</th>', *cells])
        body += [
            f"<h2>{pages.html_text(listed(names, len(names)))}</h2>",
            pages.html_table(["build", *names], rows),
        ]
    return pages.html_page(_TITLE, *body, "<h2>Notes</h2>", pages.html_list(_notes(sections)))


def as_json(sections: Sequence[Section]) -> dict[str, Any]:
    def entry(build: Record, cell: Cell) -> dict[str, Any]:
        releases = [
            {"version": fit.release.version, "verdict": fit.standing, "reason": fit.reason}
            for fit in cell.fits
        ]
        return {
            **build.to_json(),
            "fits": [fit.release.version for fit in cell.admitted],
            "releases": releases,
        }

    projects = []
    for section in sections:
        for name, cells in section.projects.items():
            projects.append(
                {
                    "name": name,
                    "framework": section.framework,
                    "builds": list(map(entry, section.builds, cells)),
                }
            )
    return {"projects": projects, "notes": _notes(sections)}


def _parts(sections: Sequence[Section], width: int) -> Iterator[tuple[Section, list[str]]]:
    """Yield each section with as many of its projects as fit side by side."""
    for section in sections:
        names: list[str] = []
        room = full = width - max(len(_title(build)) for build in section.builds)
        for name, cells in section.projects.items():
            needed = 2 + max(map(len, (name, *map(_in_words, cells))))
            if names and needed > room:
                yield section, names
                names, room = [], full
            names.append(name)
            room -= needed
        yield section, names


def _rows(section: Section, names: Sequence[str]) -> list[list[str]]:
    return [
        [_title(build), *(_in_words(section.projects[name][at]) for name in names)]
        for at, build in enumerate(section.builds)
    ]


def _title(build: Record) -> str:
    return f"{build.title} (conda)" if build.origin == "conda" else build.title


def _in_words(cell: Cell) -> str:
    """Such as `0.3.0 to 0.5, 0.7.0`."""
    admitted = cell.admitted
    if not admitted:
        return "-"
    runs = (list(run) for is_admitted, run in groupby(cell.fits, admitted.__contains__) if is_admitted)
    return ", ".join(map(_span, runs)) + " ?" * (admitted[0].standing == UNPROVEN)


def _span(run: Sequence[Fit]) -> str:
    return " to ".join(dict.fromkeys((run[0].release.version, run[-1].release.version)))


def _html_cell(cell: Cell) -> str:
    standing = next((fit.standing for fit in cell.admitted), INCOMPATIBLE)
    runs = groupby(
        cell.fits,
        lambda fit: (
            f"{pages.MARKS[fit.standing]} {fit.reason if fit.verdict else 'It requires another version'}"
        ),
    )
    reasons = [f"{_span(list(run))}: {words}" for words, run in runs]
    summary = _in_words(cell).removesuffix(" ?") if cell.admitted else "none"
    return pages.html_verdict(standing, f"{pages.MARKS[standing]} {summary}", "", reversed(reasons))


def _notes(sections: Sequence[Section]) -> list[str]:
    notes = []
    for name, cells in (item for section in sections for item in section.projects.items()):
        libraries = {
            library.partition(".so")[0] for cell in cells for fit in cell.admitted for library in fit.lacks
        }
        if libraries:
            notes.append(f"{name} may also need the system's {listed(sorted(libraries), 8)}.")
        moved = {fit.release.title: fit.placeholders for cell in cells for fit in cell.admitted}
        for title, names in ((title, list(names)) for title, names in moved.items() if names):
            notes.append(f"{title} needs {listed(names)} from another index: PyPI's is empty.")
    return [
        *notes,
        _ASSUMED.format("64-bit Windows" if sections[0].builds[0].machine == WINDOWS else "Linux on x86_64"),
    ]
