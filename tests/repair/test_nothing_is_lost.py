"""A repair, and the undo of one, lose nothing of the user's."""

import json
import shlex
from pathlib import Path

import pytest

from support import breakage
from support.cli import report
from support.environments import UV, Venv, run
from support.judging import library

PROJECT = '[project]\nname = "job"\nversion = "0"\ndependencies = ["torch==2.7.1", "audio"]\n'
MINE = "\n[tool.mine]\nwork = 1\n"


def in_project(scene, at_lock):
    """A uv project that needs a repair. The shell command `at_lock` runs in place of its `uv lock`."""
    breakage.extension_for_another_torch(scene)
    (scene.folder / "linked.toml").write_text(PROJECT)
    (scene.cwd / "pyproject.toml").symlink_to("../linked.toml")
    run(UV, "sync", cwd=scene.cwd, env=scene.variables | {"UV_PYTHON": scene.venv.python.resolve()})
    scene.venv = Venv(scene.cwd / ".venv")
    wrapper = scene.venv.prefix / "bin/uv"
    wrapper.write_text(f'#!/bin/sh\nif [ "$1" = lock ]; then {at_lock}; exit 2; fi\nexec {UV} "$@"\n')
    wrapper.chmod(0o755)
    return scene.folder / "linked.toml"


def test_the_file_behind_a_link_is_restored(scene):
    project = in_project(scene, "grep -q audio==1.0 pyproject.toml && touch edited")
    scene.doctor("--fix", "--yes", status=3)
    assert (scene.cwd / "edited").exists()
    assert project.read_text() == PROJECT and (scene.cwd / "pyproject.toml").is_symlink()


def test_an_edit_during_a_failed_repair_stays(scene):
    project = in_project(scene, f"printf %s {shlex.quote(MINE)} >> pyproject.toml")
    done = scene.shell("abi-pin doctor --fix --yes --python .venv", check=False)
    assert project.read_text().endswith(MINE) and scene.versions()["audio"] == "2.0"
    assert done.returncode == 3 and f"{project} was not restored" in done.stderr


@pytest.mark.parametrize("edited", [None, "pyproject.toml", "uv.lock"])
def test_restoring_after_a_kill_keeps_a_later_edit_and_undoes_the_rest(scene, edited):
    in_project(scene, "kill -9 $PPID")
    files = {name: (scene.cwd / name).read_text() for name in ("pyproject.toml", "uv.lock")}
    scene.shell("abi-pin doctor --fix --yes --python .venv", check=False)
    assert scene.versions()["audio"] == "1.0"
    if edited:
        files[edited] = (scene.cwd / edited).read_text() + "# Mine.\n"
        (scene.cwd / edited).write_text(files[edited])
    kept = report("restore", "--python", scene.venv.prefix)["kept"]
    assert list(map(Path, kept)) == ([(scene.cwd / edited).resolve()] if edited else [])
    assert {name: (scene.cwd / name).read_text() for name in files} == files
    assert scene.versions()["audio"] == "2.0"


def test_a_journal_that_does_not_say_what_uv_wrote_overwrites_nothing(scene):
    in_project(scene, "kill -9 $PPID")
    scene.shell("abi-pin doctor --fix --yes --python .venv", check=False)
    journal = scene.venv.site / ".abi-pin-undo/journal.json"
    journal.write_text(
        json.dumps({k: v for k, v in json.loads(journal.read_text()).items() if k != "edited"})
    )
    with open(scene.cwd / "uv.lock", "a") as file:
        file.write(MINE)
    report("restore", "--python", scene.venv.prefix)
    assert (scene.cwd / "uv.lock").read_text().endswith(MINE) and scene.versions()["audio"] == "2.0"


@pytest.mark.parametrize(
    "own",
    [
        "space/{}/__init__.py",
        "space/{}.py",
        "{}.abi3.so",
        "common/{}.py",
        "common/{}.abi3.so",
        "tools/{}.py",
        "{}.pyc",
        "lib{}.so",
    ],
)
def test_a_package_with_a_module_of_its_own_stays(scene, own):
    for name in ("alpha", "beta"):
        binary = library(scene.folder / f"{name}/libshared.so", [name])
        module = library(scene.folder / f"{name}/own.so", [f"PyInit_lib{name}"])
        files = {own.format(name): module if own.endswith(".so") else "", "common/libshared.so": binary}
        scene.offer(name, "1.0", {**files, "common/__init__.py": ""}, installed=True)
    before = scene.venv.contents()
    done = scene.doctor("--fix", "--yes", status=None)
    assert "uninstall" not in str(done) and scene.venv.contents() == before


def test_a_build_with_a_few_modules_of_its_own_stays_and_the_other_is_mended(scene):
    for name, version in (("runtime-gpu", "2.0"), ("runtime", "1.0")):
        files = {f"runtime/{each}.py": "" for each in ("__init__", *"abcd", f"of_{version[0]}")}
        files["runtime/libcore.so"] = library(scene.folder / f"{name}/libcore.so", [f"in_{version[0]}"])
        scene.offer(name, version, files, installed=True)
    scene.doctor("--fix", "--yes")
    assert scene.runs("import ctypes, runtime.of_1; ctypes.CDLL(runtime.__path__[0] + '/libcore.so').in_2")


def test_a_package_that_stays_is_still_judged(scene):
    for name, built_for in (("big", "2.7.1"), ("small", "2.5.1")):
        binary = scene.built(f"{built_for}/_C.so", scene.toy.extension, built_for, True)
        files = {f"{name}.py": "", "common/__init__.py": "import torch\n" + breakage.LOADS.format("_C.so")}
        scene.offer(
            name,
            "1.0",
            {**files, "common/_C.so": binary, f"{name}.txt": name * (name == "big") * 9999},
            installed=True,
        )
    assert not scene.runs("import common")
    assert {each["package"] for each in scene.doctor(status=1)["problems"]} == {"big", "small"}
