"""`check` refuses in a lock or in requirements what `doctor` would refuse once it is installed."""

import pytest

from support.judging import library
from support.wheels import make_pure_sdist, make_wheel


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


@pytest.mark.parametrize("file", ["uv.lock", "requirements.in"])
@pytest.mark.parametrize("code", ["", "raise ImportError('see our own index')"])
def test_the_placeholder_that_an_installer_falls_back_on_is_no_success(
    index, app, links, release, file, code
):
    index.publish(make_wheel(links, "codec", "0.0.1", {"codec/__init__.py": code}, tag="py3-none-any"))
    app.requires("torch==2.5.1", "codec").run("uv lock")
    app.check(file, status=1 if code else 0)
    index.publish(make_wheel(links, "video", "0.0.1", {"video/__init__.py": code}, tag="py3-none-any"))
    index.publish(release("video", "1.0", "2.13.0", ["torch==2.13.0"]))
    app.requires("torch==2.5.1", "video").run("uv lock")
    assert app.verdicts(file, status=1)["video 0.0.1"] == "incompatible"
    assert "torch==2.13.0" in app.mended(file, by="choice")


def test_a_package_with_no_wheel_that_fits_is_pointed_to_its_sdist(index, app, links, release):
    index.publish(release("ops", "1.0", "2.13.0", ["torch"]))
    index.publish(make_pure_sdist(links, "ops", "1.0"))
    app.requires("torch==2.5.1", "ops")
    assert "`abi-pin resolve ops` may be able to build" in str(app.check("requirements.in", status=1))
