"""Each tool's own file fails the gate, and passes once the Fix has been run."""

import os
import re
import shutil

import pytest

from abi_pin import api
from support.cli import abi_pin, refusal, report
from support.environments import run
from support.installing import ROOT
from support.programs import program
from support.server import Server
from support.wheels import PLATFORM, make_pure_sdist, make_wheel

FORMATS = {
    "uv": ("uv lock", "uv.lock", "uv add audio==1.0 --no-sync"),
    "poetry": ("poetry lock", "poetry.lock", "poetry add audio==1.0 --source own --lock"),
    "uv's pylock": ("uv export -o pylock.toml", "pylock.toml", "uv add audio==1.0 --no-sync && uv export"),
    "compiled pylock": (
        "uv pip compile requirements.in -o pylock.toml",
        "pylock.toml",
        "change line 2 of requirements.in to `audio==1.0`; then run: ",
    ),
    "pip's pylock": ("pip lock -r requirements.in", "pylock.toml", "pip lock audio==1.0 torch==2.5.1 -o"),
    "exported": ("uv export > requirements.txt", "-rrequirements.txt", "uv add audio==1.0"),
    "compiled": (
        "uv pip compile pyproject.toml -o r.txt",
        "r.txt",
        "uv pip compile pyproject.toml -o r.txt --up",
    ),
    "hashed": (
        "uv export --no-header -o r.txt",
        "-rr.txt",
        "change lines 1-2 of r.txt to `audio==1.0 --hash=sha256:",
    ),
    "frozen": (
        "printf 'torch==2.5.1\\naudio==2.0' > r.txt",
        "-rr.txt",
        "change line 2 of r.txt to `audio==1.0`",
    ),
    "unpinned": ("true", "-rrequirements.in", "change line 2 of requirements.in to `audio==1.0`"),
}
BROKEN = {"torch 2.5.1": "compatible", "audio 2.0": "incompatible"}


@pytest.mark.parametrize("tool", FORMATS)
def test_the_fix_mends_the_file(index, app, tool):
    making, argument, fix = FORMATS[tool]
    app.requires("torch==2.5.1", "audio").run(making)
    rows = app.check(argument, status=1)["targets"]
    assert {f"{row['name']} {row['version']}": row["verdict"] for row in rows} == BROKEN
    assert (rows[1]["constraint"], rows[1]["fix"][: len(fix)]) == ("audio==1.0", fix)
    index.requests.clear()
    app.check(argument, status=1)
    assert bool(index.requests) == (tool == "unpinned")
    assert app.mended(argument) == rows[1]["fix"]


@pytest.mark.parametrize("tool", ["uv", "poetry", "uv's pylock", "exported"])
def test_the_fix_works_from_another_folder_and_keeps_a_package_in_its_group(index, app, tmp_path, tool):
    making, argument, _ = FORMATS[tool]
    app.requires("torch==2.5.1", more='[dependency-groups]\ndev = ["audio>=1.2"]').run(making)
    path = f"app/{argument.removeprefix('-r')}"
    run("sh", "-ec", report("check", path, status=1, cwd=tmp_path)["wholes"][0]["fix"], cwd=tmp_path)
    report("check", path, "--strict", cwd=tmp_path)
    assert "audio" not in app.read("pyproject.toml").partition("[dependency-groups]")[0]


@pytest.mark.parametrize("tool", ["uv", "poetry", "uv's pylock", "exported"])
def test_markers_are_followed_for_the_machine_that_is_described(index, app, tool):
    making, argument, _ = FORMATS[tool]
    app.requires(
        "torch==2.5.1", "audio==1.0; python_version < '3.30'", "audio==2.0; python_version >= '3.30'"
    )
    app.run(making)
    assert app.verdicts(argument, status=0)["audio 1.0"] == "compatible"
    assert app.verdicts(argument, "--python-version", "3.30", status=1) == BROKEN


def test_uv_replaces_the_requirement_that_has_the_marker(index, app):
    app.requires("torch==2.5.1", "audio==2.0; sys_platform == 'linux'").run("uv lock")
    assert "sys_platform" in app.mended("uv.lock")


def test_extras_that_exclude_each_other_are_judged_in_turn(index, app):
    extras = '[project.optional-dependencies]\nold = ["torch==2.5.1"]\nnew = ["torch==2.13.0"]\n'
    app.requires("audio", more=extras + '[tool.uv]\nconflicts = [[{extra = "old"}, {extra = "new"}]]')
    rows = app.run("uv lock").check("uv.lock", status=1)["targets"]
    assert sorted((row["whole"], row["verdict"]) for row in rows if row["name"] == "audio") == [
        ("uv.lock (extra new)", "unproven"),
        ("uv.lock (extra old)", "incompatible"),
    ]
    assert app.mended("uv.lock", strict=False) == "uv add audio==1.0 --optional old --no-sync"
    assert "an extra is chosen that brings the framework" in str(app.check(status=0)["assumptions"])


def test_poetrys_exclusive_extras_too(index, app):
    old, new = "extra == 'old' and extra != 'new'", "extra == 'new' and extra != 'old'"
    more = f'[project.optional-dependencies]\nold = ["torch==2.5.1; {old}"]\nnew = ["torch==2.13.0; {new}"]'
    rows = app.requires("audio==2.0", more=more).run("poetry lock").check("poetry.lock", status=1)["targets"]
    assert {row["against"]: row["verdict"] for row in rows if row["name"] == "audio"} == {
        "torch 2.5.1": "incompatible",
        "torch 2.13.0": "unproven",
    }


def test_a_member_of_a_workspace_gets_the_constraint(index, app):
    (app.folder / "part").mkdir()
    app.write("part/pyproject.toml", '[project]\nname = "part"\nversion = "1"\ndependencies = ["audio==2.0"]')
    app.requires("torch==2.5.1", more='[tool.uv.workspace]\nmembers = ["part"]').run("uv lock")
    assert app.mended("uv.lock") == "uv add audio==1.0 --package part --no-sync"


def test_a_folder_of_wheels_serves_as_an_index(index, app, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    app.requires("torch==2.5.1", "audio", more='[tool.uv]\nno-index = true\nfind-links = ["../links"]')
    assert app.run("uv lock").mended("uv.lock") == "uv add audio==1.0 --no-sync"
    assert index.requests == []


def test_the_packages_that_stay_limit_the_fix(index, app, pure, links):
    index.publish(pure("speech", "1.0", ["audio>=1.2"]))
    index.publish(make_pure_sdist(links, "audio", "1.3"))
    app.requires("torch==2.5.1", "speech").run("uv lock")
    (row,) = (each for each in app.check("uv.lock", status=1)["targets"] if each["name"] == "audio")
    assert (row["constraint"], row["fix"]) == (None, None)
    assert "where speech requires audio>=1.2" in row["reasons"][-1]["detail"]
    assert (
        "audio 2.0 fits, since --skip names it"
        in app.check("uv.lock", "--skip", "Audio", status=0)["assumptions"]
    )


@pytest.mark.parametrize("tool", ["uv", pytest.param("poetry", marks=pytest.mark.slow), "compiled pylock"])
def test_where_no_release_fits_another_framework_is_the_users_choice(index, app, links, release, tool):
    making, name, _ = FORMATS[tool]
    index.publish(release("text", "1.0", "2.13.0"))
    abi_pin("db", "add", *links.glob("torch-2.13.0*"))
    app.requires("torch==2.5.1", "text", "audio").run(making)
    printed = abi_pin("check", name, status=1, cwd=app.folder).stdout.splitlines()
    assert printed[-1].startswith("Your choice, since it changes the framework: ")
    assert "torch" not in printed[-2] and printed[-2].startswith("Fix: ")
    assert "torch==2.13.0" in app.mended(name, by="choice", strict=False)


def test_an_override_is_not_answered_with_a_command_that_it_would_defeat(index, app):
    more = '[tool.uv]\noverride-dependencies = ["audio{}"]'
    app.requires("torch==2.5.1", "audio", more=more.format(">=2")).run("uv export -o r.txt")
    for name in ("uv.lock", "r.txt"):
        fix = app.check(name, status=1)["wholes"][0]["fix"]
        assert fix == "require audio==1.0 in the project's override-dependencies, and lock again"
    app.requires("torch==2.5.1", "audio", more=more.format("==1.0")).run("uv lock").check("uv.lock", status=0)


def test_pip_is_not_told_to_lock_a_folder_by_a_version(index, app):
    app.requires("torch==2.5.1", "audio").run("pip lock -r requirements.in")
    folder = '\n[[packages]]\nname = "own"\n[packages.directory]\npath = "own"\n'
    app.write("pylock.toml", app.read("pylock.toml") + folder)
    assert app.check("pylock.toml", status=1)["wholes"][0]["fix"].startswith("require audio==1.0 in what")


def test_a_framework_that_nothing_requires_is_added(index, app, links):
    abi_pin("db", "add", *links.glob("torch-2.13.0*"))
    assert (
        app.requires("audio").run("uv lock").mended("uv.lock", strict=False)
        == "uv add torch==2.13.0 --no-sync"
    )


@pytest.mark.parametrize("tool", ["uv", "poetry", "uv's pylock", "exported", "unpinned"])
def test_a_file_with_no_package_does_not_pass(index, app, tool):
    making, argument, _ = FORMATS[tool]
    for requirements in ((), ["audio; python_version < '3'"]):
        app.requires(*requirements).run(making)
        assert "names no package" in refusal("check", argument, cwd=app.folder)


def test_an_extra_that_is_asked_for_limits_the_fix_too(index, app, pure):
    index.publish(pure("speech", "1.0", ["audio>=1.2; extra == 'io'", "absent; extra == 'io'"]))
    index.publish(pure("speech", "2.0", ["audio>=1.2; extra == 'io'"]))
    rows = (
        app.requires("torch==2.5.1", "speech[io]==2.0").run("uv lock").check("uv.lock", status=1)["targets"]
    )
    assert (rows[1]["constraint"], rows[1]["fix"]) == (None, None)
    assert app.requires("torch==2.5.1", "speech==1.0", "audio").run("uv lock").mended("uv.lock")


@pytest.mark.parametrize("tool", ["uv", pytest.param("poetry", marks=pytest.mark.slow), "uv's pylock"])
def test_the_fix_takes_an_extension_from_the_index_of_a_labelled_framework(
    index, app, toy, release, links, tool
):
    making, argument, _ = FORMATS[tool]
    with Server() as cpu:
        tree = toy.tree("2.5.1")
        files = {str(path.relative_to(tree)): path for path in tree.rglob("*") if path.is_file()}
        cpu.publish(make_wheel(links, "torch", "2.5.1+cpu", files))
        cpu.publish(release("audio", "1.0+cpu", "2.5.1", ["torch==2.5.1"]))
        more = (
            f'[[tool.uv.index]]\nname = "cpu"\nurl = "{cpu.index}"\nexplicit = true\n'
            '[tool.uv.sources]\ntorch = {index = "cpu"}\n'
            f'[[tool.poetry.source]]\nname = "cpu"\nurl = "{cpu.index}"\npriority = "explicit"\n'
            '[tool.poetry.dependencies]\ntorch = {source = "cpu"}\n'
        )
        app.requires("torch==2.5.1+cpu", "audio", more=more).run(making)
        assert "audio==1.0+cpu" in app.mended(argument)
    assert "explicit = true" in app.read("pyproject.toml")


def test_only_what_must_be_read_is_downloaded_and_no_wheel_stays(server, app, links, toy, home):
    """torch 2.7.0 has no record, and 2.7.1's stands for it. So nobody sees that this one is empty."""
    tag = PLATFORM.replace("linux", "manylinux_2_28")
    padding = {"padding": os.urandom(2 << 20)}
    parts = ["nvidia-cublas-cu12==1.0", "triton~=1.0.0"]
    server.publish(make_wheel(links, "torch", "2.7.0", padding, requires=parts, tag=tag))
    for name in ("nvidia-cublas-cu12", "triton", "nvidia-other"):
        server.publish(make_wheel(links, name, "1.0", padding, tag=tag))
    server.publish(make_wheel(links, "large", "1.0", padding, tag="py3-none-any"))
    hidden = {"sly/_C.so": toy.extension(links / "_C.so", "2.5.1")}
    server.publish(make_wheel(links, "sly", "1.0", hidden, tag="py3-none-any"))
    app.requires("torch==2.7.0", "large", "nvidia-other", "sly").run("uv lock")
    server.sent = 0
    found = app.check("uv.lock", status=1)
    assert [(row["name"], row["verdict"]) for row in found["targets"]] == [
        ("torch", "compatible"),
        ("sly", "incompatible"),
    ]
    assert "torch 2.7.0 has no record, and is as torch 2.7.1 is." in found["assumptions"]
    assert server.sent < 500_000
    assert report("db", "list", "--local", status=1)["builds"] == []
    assert not list(home.rglob("*.whl"))


def test_exported_records_answer_on_a_machine_with_no_network(index, app, tmp_path, monkeypatch):
    app.requires("torch==2.5.1", "audio==1.0").run("uv lock && poetry lock").check("uv.lock", status=0)
    abi_pin("db", "export", tmp_path / "team.abidb")
    monkeypatch.setenv("ABI_PIN_HOME", str(tmp_path / "other"))
    abi_pin("db", "merge", tmp_path / "team.abidb")
    index.requests.clear()
    assert len(app.check("uv.lock", "poetry.lock", "--strict", status=0)["targets"]) == 4
    assert index.requests == []


def test_a_file_that_is_not_the_locked_one_is_refused(index, app, release):
    app.requires("torch==2.5.1", "audio").run("uv lock")
    index.content[f"/files/audio-2.0-{PLATFORM}.whl"] = release("audio", "2.0", "2.5.1").read_bytes()
    assert "has the wrong hash" in app.check("uv.lock", status=3)["error"]["message"]


def test_what_has_no_wheel_here_is_named(index, app, links):
    index.publish(make_pure_sdist(links, "flash", "1.0", requires=["torch"]))
    index.publish(make_pure_sdist(links, "plain", "1.0"))
    index.publish(make_wheel(links, "mac", "1.0", {}, tag="py3-none-macosx_11_0_arm64"))
    app.requires("torch==2.5.1", "flash", "plain", "mac").run("uv export -o pylock.toml")
    for name in ("uv.lock", "pylock.toml"):
        assert app.verdicts(name, status=1) == {
            "torch 2.5.1": "compatible",
            "flash 1.0": "unproven",
            "mac 1.0": "incompatible",
        }
        assert app.check(name, status=1)["wholes"][0]["unread"] == ["flash", "plain"]


def test_a_lock_for_a_later_python_is_judged_for_that(index, app):
    app.requires("torch==2.5.1", "audio").run("uv lock")
    app.write(
        "uv.lock", app.read("uv.lock").replace('requires-python = ">=3.', 'requires-python = ">=3.30.2, >=3.')
    )
    assert "Python is 3.30.2" in app.check("uv.lock", status=1)["assumptions"][0]
    assert "not 3.12" in refusal("check", app.folder / "uv.lock", "--python-version", "3.12")


@pytest.mark.parametrize("tool", ["uv", "poetry", "uv's pylock"])
def test_a_lock_reads_the_same_however_it_was_saved_and_a_damaged_one_is_refused(index, app, tool):
    making, name, _ = FORMATS[tool]
    text, path = app.requires("torch==2.5.1", "audio").run(making).read(name), app.folder / name
    for saved in (text.encode("utf-16"), text.replace("\n", "\r\n").encode("utf-8-sig")):
        path.write_bytes(saved)
        assert [each.constraint for each in api.check(path).targets] == [None, "audio==1.0"]
    assert not api.check(shutil.copy(path, app.folder / name.upper())).ok
    for damaged, cause in (
        ("", "it is empty"),
        (text.replace("\n[[package", "\n<<<<<<< HEAD\n[[package", 1), "unfinished merge"),
        (text.replace('name = "torch"\n', "name = 1\n"), "name is missing or of the wrong type"),
        (
            text.replace("version = 1\n", "version = 7\n").replace('lock-version = "', 'lock-version = "7'),
            "upgrade",
        ),
    ):
        path.write_text(damaged)
        assert cause in refusal("check", path)


def test_the_output_ends_with_the_problem_the_verdict_and_one_fix(index, app):
    app.requires("torch==2.5.1", "audio", more="[project.optional-dependencies]\nmore = ['plain']")
    index.publish(make_wheel(app.folder.parent, "plain", "1.0", {"plain.py": ""}, tag="py3-none-any"))
    lines = abi_pin("check", status=1, cwd=app.run("uv lock").folder).stdout.splitlines()
    assert lines[:2] == ["Checked uv.lock: 2 packages", "Checked uv.lock (extra more): 3 packages"]
    assert [line for line in lines if re.match(r"\w+ [\d.]+: ", line)] == [
        "audio 2.0: incompatible with torch 2.5.1"
    ]
    assert lines[-2:] == ["1 problem: audio 2.0.", "Fix: uv add audio==1.0 --no-sync"]
    assert sum("Fix:" in line for line in lines) == 1


@pytest.mark.slow
def test_the_hook_stops_a_commit_until_the_lock_is_mended(tmp_path, request):
    """pre-commit installs abi-pin from a repository, with this machine's own indexes."""
    source, variables = tmp_path / "abi-pin", {"PRE_COMMIT_HOME": tmp_path / "pre-commit"}
    for name in ("src/abi_pin", "abi_db"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, source)
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.invalid commit -qm a"
    revision = run("sh", "-ec", f"{commit} && git rev-parse HEAD", cwd=source).stdout.strip()
    configuration = tmp_path / "hooks.yaml"
    configuration.write_text(f"repos:\n- repo: {source}\n  rev: {revision}\n  hooks:\n  - id: abi-pin\n")
    pre_commit = program("pre-commit", "pre-commit")
    run(pre_commit, "install-hooks", "-c", configuration, cwd=source, env=variables)

    request.getfixturevalue("index")
    app = request.getfixturevalue("app").requires("torch==2.5.1", "audio").write("notes.txt", "not a list")
    app.run(f"uv export -o requirements.txt && {commit}")
    hook = (pre_commit, "run", "--all-files", "-c", configuration)
    failed = run(*hook, cwd=app.folder, env=variables, check=False)
    assert (failed.returncode, failed.stdout.count("audio 2.0: incompatible")) == (1, 1)
    app.run(failed.stdout.rpartition("Fix: ")[2])
    assert "Passed" in run(*hook, cwd=app.folder, env=variables).stdout
    app.write("pixi.lock", "version: 6\nenvironments: {}\npackages: []\n").run("git add pixi.lock")
    assert "has no conda Python" in run(*hook, cwd=app.folder, env=variables, check=False).stdout


def test_the_actions_example_passes_actionlint():
    assert run(program("actionlint", "actionlint"), ROOT / "examples/check-lock.yml").stdout == ""


def test_a_lock_of_poetry_1_that_is_ambiguous_is_locked_again(index, app):
    entry = '[[package]]\nname = "audio"\nversion = "{}"\ndescription = ""\n'
    entry += 'optional = false\npython-versions = "*"\nfiles = []\n'
    ending = '[metadata]\nlock-version = "2.0"\npython-versions = "*"\ncontent-hash = "0"\n'
    app.requires("torch==2.5.1", "audio==1.0")
    app.write("poetry.lock", entry.format("1.0") + entry.format("2.0") + ending)
    app.run(app.check("poetry.lock", status=2)["error"]["fix"]).check("poetry.lock", "--strict", status=0)
