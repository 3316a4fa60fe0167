"""The manual's links, and the changelog's version."""

import re

from support.cli import abi_pin
from support.installing import ROOT


def _anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    return {
        re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", prose)
    }


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("src/distcore/*.md")):
        for path, anchor in re.findall(r"\]\((?!\w+:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            end = page.parent / path if path else page
            if not end.exists() or (anchor and anchor not in _anchors(end)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_version_is_the_changelogs_newest():
    newest = re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1]
    assert abi_pin("--version").stdout.split()[-1] == newest
