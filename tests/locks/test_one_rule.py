"""`check` refuses in a lock or in requirements what `doctor` would refuse once it is installed."""

import pytest

from support.judging import library
from support.wheels import make_wheel


@pytest.fixture
def refuted(index, release):
    """It would link, and its pin says that it is for another torch."""
    index.publish(release("vision", "0.9", "2.5.1", ["torch==2.4.1"]))
    index.publish(release("vision", "1.0", "2.5.1", ["torch==2.5.1"]))


def test_evidence_against_a_package_fails_though_it_is_only_unproven(refuted, app):
    app.write("r.txt", "torch==2.5.1\nvision==0.9").run("uv pip compile --no-deps r.txt -o pylock.toml")
    assert app.verdicts("pylock.toml", status=1)["vision 0.9"] == "unproven"


def test_a_pin_that_the_project_overrides_is_no_evidence(refuted, app):
    more = '[tool.uv]\noverride-dependencies = ["torch==2.5.1"]'
    app.requires("torch==2.5.1", "vision==0.9", more=more).run("uv export -o r.txt")
    for name in ("uv.lock", "r.txt"):
        assert app.verdicts(name, status=0)["vision 0.9"] == "unproven"


@pytest.mark.parametrize("line", ["audio==1.5", "player==1.0"])
def test_a_header_hides_neither_a_conflict_nor_what_an_added_line_requires(index, app, pure, line):
    index.publish(pure("player", "1.0", ["audio>=2"]))
    app.requires("torch==2.5.1").run("uv pip compile requirements.in -o r.txt")
    found = app.write("r.txt", f"{app.read('r.txt')}{line}\n").verdicts("r.txt", status=1)
    assert [verdict for title, verdict in found.items() if title.startswith("audio")] == ["incompatible"]


def test_two_packages_that_own_one_library(index, app, links, tmp_path):
    for name in ("runtime", "runtime-gpu"):
        binary = library(tmp_path / name / "libcore.so", defines=[name.replace("-", "_")])
        index.publish(make_wheel(links, name, "1.0", {"runtime/libcore.so": binary}))
    (row,) = app.write("r.txt", "runtime\nruntime-gpu").check("r.txt", status=1)["targets"]
    assert "both own runtime/libcore.so" in row["summary"]


def test_the_fix_of_an_export_edits_the_extra_that_was_exported(index, app):
    lists = 'old = ["torch==2.5.1", "audio>=2"]\nnew = ["torch==2.13.0", "audio>=2"]'
    conflicts = '[tool.uv]\nconflicts = [[{ extra = "new" }, { extra = "old" }]]'
    app.requires(more=f"[project.optional-dependencies]\n{lists}\n{conflicts}")
    app.run("uv export --extra old --no-emit-project -o r.txt")
    assert "--optional old" in app.mended("r.txt")
