"""A bare `check`: finding a project, and reading it as its installer would."""

import hashlib
import re
import shutil
import sys

import pytest

from support.cli import abi_pin, refusal, report
from support.wheels import make_wheel

BROKEN = ("torch==2.5.1", "audio==2.0")
RELOCKED = "pyproject.toml (all lists, as uv would lock it)"
SETUP_CFG = "[options]\ninstall_requires =\n    torch==2.5.1  # pinned\n    audio==2.0\n"
DYNAMIC = '[project]\nname = "app"\nversion = "1"\ndynamic = ["dependencies"]\n'
FROM_FILE = DYNAMIC + '[tool.setuptools.dynamic]\ndependencies = {file = ["requirements.txt"]}\n'


def titles(found):
    return [whole["title"] for whole in found["wholes"]]


def failing(found):
    return [row["name"] for row in found["targets"] if row["verdict"] == "incompatible"]


@pytest.mark.parametrize(
    ("files", "title"),
    [
        ({"requirements.txt": "\n".join(BROKEN)}, "requirements.txt"),
        ({"requirements.txt": "\n".join(BROKEN), "pyproject.toml": "[tool.black]"}, "requirements.txt"),
        ({"requirements.txt": "\n".join(BROKEN), "pyproject.toml": DYNAMIC}, "requirements.txt"),
        ({"requirements.txt": "\n".join(BROKEN), "pyproject.toml": FROM_FILE}, "pyproject.toml"),
        ({"requirements.txt": "\n".join(("-e .", *BROKEN)), "setup.py": "1 / 0"}, "requirements.txt"),
        ({"setup.cfg": SETUP_CFG, "setup.py": "1 / 0"}, "setup.cfg"),
    ],
)
def test_each_way_to_state_requirements(index, app, files, title):
    for name, text in files.items():
        app.write(name, text)
    found = app.check(status=1)
    assert (titles(found), failing(found)) == ([title], ["audio"])


@pytest.mark.parametrize("lock", ["", "uv lock", "poetry lock"])
def test_it_is_found_from_inside_and_from_outside(index, app, lock, monkeypatch):
    own_index = f'[[tool.uv.index]]\nurl = "{index.index}"\ndefault = true'
    app.requires(*BROKEN, more=own_index).run(f"mkdir -p src/deep; {lock}")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/nothing")
    name = {"": "pyproject.toml"}.get(lock) or f"{lock.split()[0]}.lock"
    for folder, arguments, title in (
        (app.folder / "src/deep", [], f"../../{name}"),
        (app.folder.parent, ["app"], f"app/{name}"),
        (app.folder.parent, ["app/pyproject.toml"], f"app/{name}"),
    ):
        found = report("check", *arguments, status=1, cwd=folder)
        assert titles(found) == [title] and "audio==1.0" in found["wholes"][0]["fix"]


def test_the_fix_of_declared_requirements_suits_every_extra(index, app, pure):
    index.publish(pure("player", "1.0", ["audio>=1"]))
    app.requires(*BROKEN, more='[project.optional-dependencies]\nplay = ["player"]')
    assert failing(app.check(status=1)) == ["audio"]
    assert app.mended("pyproject.toml").startswith("change `audio==2.0` in pyproject.toml to `audio==1.0`")


def test_an_extra_has_its_own_index_and_is_judged_with_a_framework(index, app, toy, links, release):
    toy.wheel(links / "old/torch", "2.5.1")
    extras = '[project.optional-dependencies]\nold = ["torch"]\nsound = ["audio==2.0"]\n'
    sources = '[tool.uv.sources]\ntorch = [{index = "old", extra = "old"}]\n'
    sources += f'[[tool.uv.index]]\nname = "old"\nurl = "{links}/old"\nexplicit = true'
    (whole,) = app.requires(more=extras + sources).check(status=1)["wholes"]
    assert whole["title"] == "pyproject.toml (extra sound, extra old)"
    assert whole["contents"] == ["audio==2.0", "torch==2.5.1"]


@pytest.mark.parametrize("lock", ["true", "uv lock", "poetry lock"])
@pytest.mark.parametrize("line", ["directx", "directx==1.0"])
def test_an_extra_for_another_system_is_left_out_and_named(index, app, links, lock, line):
    index.publish(make_wheel(links, "directx", "1.0", {}, tag="py3-none-win_amd64"))
    app.requires("torch==2.5.1", more=f'[project.optional-dependencies]\nwindows = ["{line}"]').run(lock)
    assert app.check("--strict", status=0)["assumptions"][0].startswith("extra windows is not wanted")
    assert app.requires("torch==2.5.1", line).run(lock).check(status=1)


def test_poetrys_lock_that_is_out_of_date_is_refused_as_poetry_would(index, app):
    app.requires("torch==2.5.1", "audio==1.0").run("poetry lock").check(status=0)
    error = app.requires(*BROKEN).check(status=2)["error"]
    assert "it lacks audio==2.0" in error["message"]
    assert failing(app.run(error["fix"]).check(status=1)) == ["audio"]


@pytest.mark.parametrize(
    "tables",
    [
        '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "2.5.1"',
        '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n[dependency-groups]\n'
        'dev = ["torch==2.5.1"]\n[tool.poetry.group.more.dependencies]',
    ],
)
def test_an_edit_to_poetrys_own_tables_outdates_its_lock(index, app, tables):
    source = f'[[tool.poetry.source]]\nname = "ours"\nurl = "{index.index}"\n'
    app.write("pyproject.toml", f'{source}{tables}\naudio = "1.0"').run("poetry lock").check(status=0)
    app.write("pyproject.toml", f'# The same.\n{source}{tables}\naudio="1.0"').check(status=0)
    app.write("pyproject.toml", f'{source}{tables}\naudio = "2.0"').run("! poetry check --lock")
    assert failing(app.run(app.check(status=2)["error"]["fix"]).check(status=1)) == ["audio"]


def test_uvs_lock_that_is_out_of_date_is_judged_as_uv_would_make_it_again(index, app):
    app.requires("torch==2.5.1").run("uv lock").check(status=0)
    found = app.requires("torch", "audio").check(status=1)
    assert (titles(found), failing(found)) == (["uv.lock", RELOCKED], ["audio"])
    assert app.run("uv lock").check(status=1)["wholes"][0]["contents"] == found["wholes"][1]["contents"]


@pytest.mark.parametrize("text", ["3.30\n", "\ufeff# ours\r\ncpython@3.30.0\r\n3.9"])
def test_the_projects_python_is_judged_unless_another_is_named(index, app, links, text):
    tag = "cp{}{}-none-any".format(*sys.version_info)
    index.publish(make_wheel(links, "picky", "1.0", {}, tag=tag))
    app.requires("picky").run("uv lock").check(status=0)
    found = app.write(".python-version", text).check(status=1)
    assert found["assumptions"][0] == "Python is 3.30.0, as .python-version says"
    app.check("uv.lock", "--python", sys.executable, status=0)


@pytest.mark.parametrize(
    "line", ["-e ./one[all]", "-e file:one[all]", "one[all] @ file:one", "--edit=./one[all]"]
)
def test_a_folder_supplies_its_project_to_its_extras_and_siblings(index, app, line):
    app.run("mkdir one two")
    about = '[project]\nname = "{}"\nversion = "1"\n'
    extras = 'optional-dependencies = {all = ["one[sound]", "two[old]"], sound = ["audio==2.0"]}'
    app.write("one/pyproject.toml", about.format("one") + extras)
    app.write(
        "two/pyproject.toml", about.format("two") + 'optional-dependencies.old = ["torch==2.5.1", "one"]'
    )
    (whole,) = app.write("requirements.txt", f"{line}\n-e ./two").check(status=1)["wholes"]
    assert whole["contents"] == ["audio==2.0", "torch==2.5.1"]
    assert whole["fix"] == "change `audio==2.0` in one/pyproject.toml to `audio==1.0`"
    assert not index.asked_for("/simple/one/") and not index.asked_for("/simple/two/")


def test_what_only_a_build_would_tell_is_unproven_or_refused(index, app):
    assert "only a build would tell" in refusal("check", cwd=app.write("setup.py", "1 / 0").folder)
    assert "only a build would tell" in refusal("check", cwd=app.write("requirements.txt", "-e .").folder)
    app.write("requirements.txt", "-e .\ntorch==2.5.1").check(status=0)
    assert app.verdicts("--strict", status=1)["app None"] == "unproven"


def test_a_constraint_binds_a_pin(index, app):
    app.write("requirements.txt", "-c limits.txt\ntorch==2.5.1\naudio==1.0").write("limits.txt", "audio<9")
    app.check(status=0)
    assert "limits.txt" in app.write("limits.txt", "audio>1").check(status=1)["error"]["message"]


@pytest.mark.parametrize("line", ["--extra-index {}", "--index={}", "--no-require-hashes", "-r pylock.toml"])
def test_what_pip_takes_is_taken(index, app, line):
    app.requires("torch==2.5.1").run("uv export -q --no-emit-project -o pylock.toml")
    app.write("r.txt", f"{line.format(index.index)}\naudio==1.0")
    assert app.check("r.txt", status=0)["wholes"][0]["contents"] == ["audio==1.0", "torch==2.5.1"]


@pytest.mark.parametrize("name", ["main.zip", "release-1.0.tar.gz"])
def test_an_archive_of_sources_is_built_with_its_settings(index, app, pure, make_venv, tmp_path, name):
    backend = (
        "import os, shutil\ndef build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    open({str(tmp_path / 'seen')!r}, 'w').write(repr([config_settings, os.getenv('OPS')]))\n"
        f"    return os.path.basename(shutil.copy({str(pure('addon', '1.0'))!r}, folder))\n"
    )
    table = '[project]\nname = "addon"\nversion = "1.0"\n[build-system]\nrequires = []\n'
    app.run("mkdir -p top/addon").write("top/addon/own.py", backend)
    app.write("top/addon/pyproject.toml", table + 'build-backend = "own"\nbackend-path = ["."]')
    kind = "zip" if name.endswith(".zip") else "gztar"
    with open(shutil.make_archive(tmp_path / "packed", kind, app.folder / "top", "addon"), "rb") as file:
        content = index.content[f"/archive/{name}"] = file.read()
    line = f"addon @ {index.url}/archive/{name}"

    app.requires(line, more='[tool.uv]\nextra-build-variables.addon.OPS = "on"').run("uv lock")
    assert app.check(status=0)["wholes"][0]["unread"] == ["addon"]
    install = ("resolve", "-r", "r.txt", "--install", "--python", make_venv().python)
    app.write("r.txt", f"{line} --hash=sha256:{'0' * 64}")
    assert "wrong hash" in abi_pin(*install, status=3, cwd=app.folder).stderr
    app.write(
        "r.txt",
        f"{line} --hash=sha256:{hashlib.sha256(content).hexdigest()} -C ops=1 --config-settings ops=2",
    )
    assert app.check("r.txt", status=0)["wholes"][0]["unread"] == ["addon"]
    abi_pin(*install, cwd=app.folder)
    assert (tmp_path / "seen").read_text() == repr([{"ops": ["1", "2"]}, "on"])


def test_pytorchs_index_may_refuse_a_name_that_it_lacks(index, app, monkeypatch):
    """The server is also the proxy, so nothing leaves this machine."""
    monkeypatch.setenv("http_proxy", index.url)
    for name in ("torch", "audio"):
        index.faults[f"/whl/{name}/"] = [403] * 9
    for host, status in (("download.pytorch.org", 0), ("example.invalid", 3)):
        table = f'[[tool.uv.index]]\nurl = "http://{host}/whl"'
        app.requires("torch==2.5.1", "audio==1.0", more=table).check(status=status)


def test_a_labelled_framework_takes_the_record_of_its_version_and_cuda(server, app, links):
    def check(version, status):
        wheel = make_wheel(
            links, "torch", version, {"torch/__init__.py": ""}, tag="py3-none-manylinux2014_x86_64"
        )
        server.publish(wheel)
        return app.requires(f"torch=={version}").run("uv lock").check(status=status)

    assert "torch 2.8.0+cu128 has no record, and is as torch 2.8.0" in str(check("2.8.0+cu128", 0))
    assert "error" in check("2.8.0+cu126", None)  # It was opened to be recorded, and is empty.


def test_a_second_check_follows_the_index_at_once(index, app, release):
    app.write("requirements.txt", "torch==2.5.1\naudio<2").check(status=0)
    index.requests.clear()
    assert app.check(status=0)["wholes"][0]["contents"] == ["audio==1.0", "torch==2.5.1"]
    assert sorted(request.path for request in index.requests) == ["/simple/audio/", "/simple/torch/"]
    index.publish(release("audio", "1.9", "2.13.0"))
    assert failing(app.check(status=1)) == ["audio"]


def test_an_old_sdist_lists_its_requirements_apart(index, app, tmp_path):
    app.run("mkdir -p old-1.0/src/old.egg-info").write("old-1.0/PKG-INFO", "Name: old\nVersion: 1.0\n")
    sections = "torch==2.5.1\n[:sys_platform == 'win32']\nabsent\n[sound]\naudio==2.0\n[other]\nabsent\n"
    app.write("old-1.0/src/old.egg-info/requires.txt", sections)
    index.publish(shutil.make_archive(tmp_path / "old-1.0", "gztar", app.folder, "old-1.0"))
    (whole,) = app.write("requirements.txt", "old[sound]").check(status=1)["wholes"]
    assert whole["contents"] == ["audio==2.0", "old==1.0", "torch==2.5.1"]


@pytest.mark.parametrize("place", [".", "member"])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("member/pyproject.toml", "audio==1.0", "audio==2.0"),
        ("pyproject.toml", "[tool.uv]", '[tool.uv]\noverride-dependencies = ["audio==2.0"]'),
        ("pyproject.toml", "audio<9", "audio==2.0"),
    ],
)
def test_a_change_anywhere_in_a_workspace_makes_its_lock_stale(index, app, place, file, old, new):
    settings = '[tool.uv]\nworkspace.members = ["member"]\nconstraint-dependencies = ["audio<9"]'
    line = "audio" if old == "audio<9" else "audio==1.0"
    app.requires("torch==2.5.1", more=settings).run("mkdir member")
    app.write(
        "member/pyproject.toml", f'[project]\nname = "member"\nversion = "1"\ndependencies = ["{line}"]'
    )
    app.run("uv lock --upgrade-package audio==1.0").check(place, status=0)
    found = app.write(file, app.read(file).replace(old, new)).check(place, status=1)
    assert failing(found) == ["audio"]
    assert (
        app.run("uv lock").check(place, status=1)["wholes"][-1]["contents"] == found["wholes"][-1]["contents"]
    )


def test_with_no_lock_an_extra_is_also_judged_with_the_groups_as_uv_syncs_them(index, app):
    more = (
        '[project.optional-dependencies]\nold = ["torch==2.5.1"]\n[dependency-groups]\ndev = ["audio==2.0"]\n'
    )
    app.requires("torch", more=more)
    assert [row["whole"] for row in app.check(status=1)["targets"] if row["fix"]] == [RELOCKED]


def test_poetrys_groups_need_its_lock(index, app):
    app.requires("torch==2.5.1", more='[tool.poetry.group.dev.dependencies]\naudio = "2.0"')
    assert failing(app.run(app.check(status=2)["error"]["fix"]).check(status=1)) == ["audio"]


@pytest.mark.parametrize(
    ("tool", "excluded"),
    [("uv", ">=3.10"), pytest.param("poetry", ">=3.10", marks=pytest.mark.slow), ("poetry", "<3.30")],
)
def test_a_fix_suits_every_python_of_the_project(index, app, release, tool, excluded):
    newer = release("audio", "1.2", "2.5.1", ["torch==2.5.1"], headers=[f"Requires-Python: {excluded}"])
    index.publish(newer, requires_python=excluded if tool == "uv" else None)
    text = app.requires(*BROKEN).read("pyproject.toml")
    app.write("pyproject.toml", re.sub('requires-python = ".*"', 'requires-python = ">=3.9"', text))
    assert "audio==1.0" in app.run(f"{tool} lock").mended(f"{tool}.lock")


@pytest.mark.parametrize("holder", ["uv.toml", "pyproject.toml"])
def test_uv_sync_and_uv_pip_each_obey_their_own_constraints(index, app, holder):
    lists = {"uv.toml": "", "pyproject.toml": "", holder: 'constraint-dependencies = ["audio<1.5"]'}
    app.requires("torch==2.5.1", "audio", more=f"[tool.uv]\n{lists['pyproject.toml']}")
    app.write("uv.toml", lists["uv.toml"]).write("requirements.txt", app.read("requirements.in"))
    declared, listed = (whole["contents"] for whole in app.check(status=1)["wholes"])
    app.run("uv export -q -o locked.txt && uv pip compile -q requirements.txt -o compiled.txt")
    assert declared == re.findall(r"\w+==\S+", app.read("locked.txt")) != listed
    assert listed == re.findall(r"\w+==\S+", app.read("compiled.txt"))


@pytest.mark.parametrize("line", ["audio<1", "audio==9"])
def test_an_extra_that_nobody_can_install_stops_uv_and_not_pip(index, app, line):
    extra = f'[project.optional-dependencies]\nold = ["{line}"]\n'
    found = app.requires("torch==2.5.1", more=extra).check(status=0)
    assert found["assumptions"][0].startswith("extra old is not wanted")
    app.requires("torch==2.5.1", more=extra + "[tool.uv]").run("! uv sync --dry-run")
    assert "audio" in app.check(status=None)["error"]["message"]
