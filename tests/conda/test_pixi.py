"""A pixi project changes with its environment, by real pixi."""

import json
import shutil

import pytest

from support.cli import abi_pin, report
from support.conda_packages import SUBDIR
from support.environments import run
from support.server import Server
from support.wheels import make_wheel
from support.worlds import follow

RUNS = "import vision; assert vision.apply(20) == 41"
HERE = ("--python", ".pixi/envs/default")
PROJECTS = {
    "default": '[pypi-dependencies]\nvision = "*"\n',
    "train": '[feature.see.pypi-dependencies]\nvision = "==1.0"\n[environments]\ntrain = ["see"]\n',
}


def files(stack):
    return [(stack.folder / name).read_bytes() for name in ("pixi.toml", "pixi.lock")]


@pytest.mark.parametrize("name", PROJECTS)
def test_a_repair_survives_pixi_install(stack, name):
    stack.project(PROJECTS[name])
    environment = stack.installed(name)
    run(
        "abi-pin",
        "doctor",
        "--fix",
        "--yes",
        *([] if name == "default" else ["--python", environment.prefix]),
    )
    stack.pixi("lock", "--check")
    stack.installed(name).run(RUNS)
    assert "# ours" in (stack.folder / "pixi.toml").read_text()
    if name != "default":
        assert stack.installed().run("import vision", check=False).returncode


@pytest.mark.parametrize("name", PROJECTS)
def test_the_lock_fails_and_passes_after_its_fix(stack, name):
    stack.project(PROJECTS[name])
    stack.pixi("lock")
    (fix,) = {each["fix"] for each in report("check", status=1)["wholes"]} - {None}
    follow(fix, stack.folder)
    abi_pin("check", "--strict")
    stack.installed(name).run(RUNS)


def test_environments_that_share_a_feature_get_one_fix(stack):
    stack.wheel("tiny", "1", "")
    more = '[feature.more.pypi-dependencies]\ntiny = "*"\n[environments]\nmore = ["more"]\n'
    stack.project(PROJECTS["default"] + more)
    stack.pixi("lock")
    (fix,) = {each["fix"] for each in report("check", status=1)["wholes"]}
    follow(fix, stack.folder)
    abi_pin("check")


def test_the_projects_index_is_asked_and_not_pips(stack, monkeypatch):
    stack.wheel("tiny", "1", "version = 'ours'")
    stack.project("")
    environment = stack.installed()
    with Server() as other:
        other.publish(make_wheel(stack.folder, "tiny", "9", {"tiny.py": ""}, tag="py3-none-any"))
        for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(name, other.index)
        abi_pin("resolve", "tiny", "--install", *HERE)
        assert not other.requests
    environment.run("import tiny; assert tiny.version == 'ours'")


def test_an_extra_keeps_its_other_requirements_and_the_project_may_install_itself(stack, toy):
    stack.wheel("tiny", "1", "")
    for version, is_cxx11 in (("1", True), ("2", False)):
        files = {"sound/_C.so": toy.extension(stack.folder / version / "_C.so", "2.7.1", is_cxx11)}
        files["sound/__init__.py"] = ""
        stack.index.publish(make_wheel(stack.folder, "sound", version, files, requires=["torch==2.7.1"]))
    manifest = stack.project(
        '[environments]\nhear = ["hear"]\n[pypi-dependencies]\napp = { path = ".", editable = true }\n',
        "pyproject.toml",
    )
    own = (
        '[project]\nname = "app"\nversion = "1"\n[project.optional-dependencies]\nhear = ["sound", "tiny"]\n'
    )
    manifest.write_text(own + ("\n" + manifest.read_text()).replace("\n[", "\n[tool.pixi."))
    stack.pixi("lock")
    follow(report("check", status=1)["wholes"][1]["fix"], stack.folder)
    assert {"sound==1", "tiny==1"} <= set(report("check")["wholes"][1]["contents"])


@pytest.mark.parametrize("how", ["printed", "repair"])
def test_a_damaged_package_comes_back_by_pixi(stack, how):
    stack.project('vision = "*"\n')
    environment = stack.installed()
    if how == "repair":
        (stack.folder / "pixi.lock").unlink()
        follow(report("resolve", "vision", *HERE, status=2)["error"]["fix"], stack.folder)
    before = files(stack)
    (environment.site / "vision/_C.so").unlink()
    (problem,) = report("doctor", *HERE, status=1)["problems"]
    follow(problem["fix"] if how == "printed" else "abi-pin doctor --fix --yes", stack.folder)
    environment.run(RUNS)
    assert files(stack) == before


def test_another_platform_keeps_what_it_has(stack):
    listed = json.loads((stack.channel / SUBDIR / "repodata.json").read_text())["packages.conda"]
    kept = {file: each | {"subdir": "osx-arm64"} for file, each in listed.items() if each["name"] != "vision"}
    (stack.channel / "osx-arm64").mkdir()
    (stack.channel / "osx-arm64/repodata.json").write_text(json.dumps({"packages.conda": kept}))
    stack.project(f'[target.{SUBDIR}.pypi-dependencies]\nvision = "*"\n', platforms=[SUBDIR, "osx-arm64"])
    stack.installed()
    abi_pin("doctor", "--fix", "--yes", *HERE)
    stack.pixi("lock", "--check")
    stack.installed().run(RUNS)


def test_what_fails_late_leaves_the_project_and_its_environment_as_they_were(stack):
    stack.wheel("viewer", "1", "import imaging.new", requires=["imaging"])
    stack.project(PROJECTS["default"] + 'viewer = "*"\n')
    environment = stack.installed()
    before = environment.contents(), files(stack)
    assert "viewer" in report("doctor", "--fix", "--yes", *HERE, status=1)["error"]["message"]
    assert (environment.contents(), files(stack)) == before


def test_a_wheel_goes_into_the_manifest_of_a_copy_and_not_of_its_original(stack, tmp_path):
    stack.wheel("tiny", "1", "version = 1")
    stack.wheel("tiny", "2", "version = 2", requires=["imaging"])
    stack.project('[pypi-dependencies]\ntiny = "==1"\n')
    stack.installed()
    before = files(stack)
    copy = shutil.copytree(stack.folder, tmp_path / "copy", symlinks=True)
    abi_pin("resolve", "tiny==2", "--install", *HERE, cwd=copy)
    assert files(stack) == before
    stack.folder = copy
    stack.pixi("lock", "--check")
    stack.installed().run("import imaging, tiny; assert tiny.version == 2")


@pytest.mark.slow
def test_guard_holds_the_framework_and_upgrade_moves_it(stack):
    manifest = stack.project('vision = "*"\n')
    manifest.write_text(manifest.read_text().replace('version = "2.7.*"', 'version = "<2.8"'))
    stack.installed()
    manifest.write_text(text := manifest.read_text().replace('version = "<2.8"', 'version = "*"'))
    abi_pin("guard", *HERE)
    assert not report("guard", *HERE)["changed"]
    stack.pixi("update")
    stack.installed().run("import torch; assert torch.__version__.startswith('2.7')")
    abi_pin("guard", "--remove", *HERE)
    assert manifest.read_text() == text
    abi_pin("guard", *HERE)
    report("upgrade", "--yes", *HERE)
    stack.pixi("lock", "--check")
    stack.installed().run(f"import torch; assert torch.__version__.startswith('2.13'); {RUNS}")
    assert 'build = "cpu*"' in manifest.read_text()
    assert report("doctor", *HERE)["warnings"] == []


def test_a_lock_that_is_absent_or_out_of_date_is_not_passed(stack):
    manifest = stack.project("")
    assert "pixi lock" in report("check", status=2)["error"]["fix"]
    stack.pixi("lock")
    abi_pin("check")
    manifest.write_text(manifest.read_text() + PROJECTS["default"])
    follow(report("check", status=2)["error"]["fix"], stack.folder)
    abi_pin("check", status=1)


def test_a_pyproject_keeps_its_own_requirement(stack):
    manifest = stack.project("", "pyproject.toml")
    own = '[project]\nname = "app"\nversion = "1"\ndependencies = ["vision"]\n'
    manifest.write_text(own + ("\n" + manifest.read_text()).replace("\n[", "\n[tool.pixi."))
    stack.installed()
    assert f"/{SUBDIR}/vision" not in (stack.folder / "pixi.lock").read_text()
    report("doctor", "--fix", "--yes", *HERE)
    assert manifest.read_text().startswith(own)
    abi_pin("check")
    stack.installed().run(RUNS)
