"""What conda would do is shown whole, harms no wheel, and is undone from the journal."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from support.cli import abi_pin, report
from support.conda_packages import publish_in
from support.environments import run
from support.programs import program
from support.wheels import make_wheel

RUNS = "import vision; assert vision.apply(20) == 41"
SERIES = "{}.{}".format(*sys.version_info)
TOOLS = ["micromamba", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mamba", "conda"))]


@pytest.fixture(params=TOOLS)
def tool(request, monkeypatch):
    """Ask for it before `stack`, whose settings hide conda-forge."""
    if request.param != "micromamba":
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{program('conda', 'conda').parent}")
    return request.param


def repair(environment, **options):
    return report("doctor", "--fix", "--yes", "--python", environment.prefix, **options)


def specs(environment):
    history = (environment.prefix / "conda-meta/history").read_text()
    return re.findall(r"specs: (.*)", history)[1:]


def test_the_whole_plan_is_shown_and_no_hold_is_left(tool, stack):
    environment = stack.environment("vision", tool=tool)
    before = environment.contents()
    shown = report("doctor", "--fix", "--python", environment.prefix, status=1, input="n\n")["plan"]
    assert {(row["package"], row["installed"], row["version"]) for row in shown} == {
        ("vision", "1.0", "1.0"),
        ("imaging", "13", "12"),
        ("libpic", None, "1"),
    }
    assert environment.contents() == before
    assert repair(environment)["plan"] == shown
    environment.run(RUNS)
    assert not (environment.site / "imaging/new.py").exists()
    assert specs(environment) == ['["vision"]']
    exported = run(tool, "env", "export", "--from-history", "-p", environment.prefix).stdout
    assert "vision" in exported and "cpu_0" not in exported and "libpic" not in exported


def test_a_wheels_requirement_is_kept_or_the_plan_is_refused(tool, stack):
    stack.wheel("viewer", "1", "import imaging; assert imaging.version >= 13", requires=["imaging>=13,<14"])
    environment = stack.environment("vision", "viewer", tool=tool)
    before = environment.contents()
    (obstacle,) = repair(environment, status=1)["obstacles"]
    assert "viewer" in obstacle["detail"] and environment.contents() == before
    for version in (13, 14):
        stack.package("imaging", str(version), {"imaging/__init__.py": f"version = {version}"})
    repair(environment, env={"CONDA_LOCAL_REPODATA_TTL": "0"})
    environment.run(f"import viewer, imaging; assert imaging.version == 13; {RUNS}")


def test_a_wheel_that_stops_importing_undoes_it_all(tool, stack):
    stack.wheel("viewer", "1", "import imaging.new", requires=["imaging"])
    environment = stack.environment("vision", "viewer", tool=tool)
    before = environment.contents()
    assert "viewer" in repair(environment, status=1)["error"]["message"]
    assert environment.contents() == before and not (environment.prefix / "lib/pic").exists()


def test_the_files_of_a_wheel_of_another_name_are_not_overwritten(stack):
    stack.wheel("imaging_simd", "13", "", {"imaging/__init__.py": "version = 'fast'"})
    environment = stack.environment("--no-deps", "vision", "imaging_simd")
    before = environment.contents()
    (obstacle,) = repair(environment, status=1)["obstacles"]
    assert "imaging-simd" in obstacle["detail"] and environment.contents() == before


def test_python_may_take_another_patch_release_but_no_other_minor(tool, stack):
    environment = stack.environment("imaging", tool=tool)
    stack.python(f"{SERIES}.0")
    stack.python("3.99.0")
    publish_in(stack.channel, "libold", "1", {"lib/old": ""}, [f"python <{SERIES}.1"])
    stack.package("plain", "1", {"plain/__init__.py": ""}, ["libold"])
    stack.package("helper", "1", {}, ["python >=3.99"])
    stack.package("late", "1", {"late/__init__.py": ""}, ["helper"])
    options = ("--channel", stack.channel, "--install", "--python", environment.prefix)
    env = {"CONDA_LOCAL_REPODATA_TTL": "0"}
    assert "abi-pin holds" in abi_pin("resolve", "late", *options, status=1, env=env).stdout
    abi_pin("resolve", "plain", *options, env=env)
    assert (environment.site / "README.txt").read_text() == f"{SERIES}.0"


@pytest.mark.slow
def test_a_library_that_a_wheel_links_stays(stack):
    folder = stack.folder
    (folder / "codec.c").write_text("int decode() { return 1; }")
    for version in ("6", "7"):
        name = f"libcodec.so.{version}"
        run("gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, folder / "codec.c")
        publish_in(stack.channel, "codec", f"{version}.1", {f"lib/{name}": folder / name})
    run("gcc", "-shared", "-o", folder / "_use.so", "-Wl,--no-as-needed", folder / "libcodec.so.7")
    stack.index.publish(make_wheel(folder, "player", "1", {"player/_use.so": folder / "_use.so"}))
    stack.package("old", "1", {"old/__init__.py": ""}, ["codec <7"])
    stack.package("new", "1", {"new/__init__.py": ""}, ["codec"])
    environment = stack.environment("player")
    options = ("--channel", stack.channel, "--install", "--python", environment.prefix)
    abi_pin("resolve", "new", *options)
    assert "libcodec.so.7, which player 1 links" in abi_pin("resolve", "old", *options, status=1).stdout
    assert (environment.prefix / "lib/libcodec.so.7").exists()


def test_a_package_that_pip_has_replaced_is_not_taken_for_condas(tool, stack):
    environment = stack.environment("imaging==13", tool=tool)
    options = ("--channel", stack.channel, "--install", "--python", environment.prefix)
    abi_pin("resolve", "imaging<13", *options)
    environment.uv("install", "imaging==13")
    abi_pin("resolve", "imaging<13", *options)
    environment.run("import imaging; assert imaging.version == 12")
    assert not (environment.site / "imaging/new.py").exists()


def test_a_dependency_may_have_another_name_and_have_been_packed_by_pip(tool, stack):
    files = {"wget/__init__.py": "", "wget-3.dist-info/INSTALLER": "pip\n"}
    stack.package("python-wget", "3", files, on_pypi="wget")
    stack.package("scatter", "1", {"scatter/__init__.py": "import wget"}, ["python-wget"])
    environment = stack.environment("imaging", tool=tool)
    abi_pin("resolve", "scatter", "--channel", stack.channel, "--install", "--python", environment.prefix)
    environment.run("import scatter")


def test_the_users_pin_holds_and_is_named(tool, stack):
    environment = stack.environment("vision", tool=tool)
    (environment.prefix / "conda-meta/pinned").write_text("libpic 2\n")
    (obstacle,) = repair(environment, status=1)["obstacles"]
    assert "libpic" in obstacle["detail"] and "github" not in obstacle["detail"]


def test_one_that_is_killed_is_undone_by_restore(tool, stack):
    mark = stack.folder / "importing"
    code = f"import pathlib, time; pathlib.Path({str(mark)!r}).touch(); time.sleep(60)"
    stack.package("slow", "1", {"slow/__init__.py": code}, ["imaging"])
    environment = stack.environment("imaging", tool=tool)
    before = environment.contents()
    words = ["resolve", "slow", "--channel", stack.channel, "--install", "--python", environment.prefix]
    with subprocess.Popen([sys.executable, "-m", "abi_pin", *words], start_new_session=True) as child:
        while not mark.exists():
            assert child.poll() is None
            time.sleep(0.05)
        os.killpg(child.pid, signal.SIGKILL)
    assert "abi-pin restore" in json.dumps(report("doctor", "--python", environment.prefix, status=1))
    abi_pin("restore", "--python", environment.prefix)
    assert environment.contents() == before


@pytest.mark.slow
def test_upgrade_moves_condas_framework_and_its_guard(tool, stack):
    environment = stack.environment("vision", tool=tool)
    repair(environment)
    (environment.prefix / "conda-meta/pinned").write_text("imaging 12\n")
    abi_pin("guard", "--python", environment.prefix)
    done = report("upgrade", "--yes", "--python", environment.prefix)
    assert done["chosen"] == "torch 2.13.0" and not done["blockers"]
    environment.run(f"import torch; assert torch.__version__.startswith('2.13'); {RUNS}")
    assert (environment.prefix / "conda-meta/pinned").read_text() == "imaging 12\npytorch=2.13.0=cpu_0\n"
    assert "pytorch=2.13.0" in specs(environment)[-1]
    assert "stale" not in abi_pin("doctor", "--python", environment.prefix).stdout


def test_an_extension_that_the_channel_has_not_rebuilt_blocks_an_upgrade(stack, toy):
    files = {"text/__init__.py": "", "text/_C.so": toy.extension(stack.folder / "text/_C.so", "2.7.1")}
    stack.package("text", "1", files, ["pytorch 2.7.*"])
    environment = stack.environment("imaging")
    run("micromamba", "install", "-qy", "-p", environment.prefix, "text")
    done = report("upgrade", "--yes", "--python", environment.prefix, status=1)
    assert [each["package"] for each in done["blockers"]] == ["text"]
