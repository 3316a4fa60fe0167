import os
import signal
import subprocess
import sys

import pytest

from support.cli import abi_pin, refusal, report
from support.installing import serving
from support.releases import NEW, OLD, edit, labels_in, one, tree, with_matrix
from support.toy import STABLE_TABLE


@pytest.fixture
def options(toy, tmp_path):
    for version in ("0.5.1", "0.7.1", "0.13.0"):
        toy.wheel(tmp_path / "frameworks", version)
    return ("--matrix", "--no-index", "--find-links", tmp_path / "frameworks", "--out", tmp_path / "out")


def test_each_framework_is_provisioned_and_the_table_says_what_happened(project, options, tmp_path):
    with open(with_matrix(project, "0.5.1", "0.13.0") / "pyproject.toml", "a") as file:
        file.write(STABLE_TABLE.replace("2.10", "0.10"))
    rows = [line.split()[:-1] for line in abi_pin("build", project, *options).stdout.splitlines()[:5]]
    assert rows == [
        ["build", "against", "variant", "result"],
        ["core", "generic", "built"],
        ["torch", "torch==0.5.1", "torch0.5.cxx11abi0.cpu", "built"],
        ["torch", "torch==0.13.0", NEW, "built"],
        ["torch", "torch==0.13.0", "torch0.10.stable.cpu", "built"],
    ]
    assert len(labels_in(one(tmp_path / "out", "*.whl"))) == 4


@pytest.mark.slow
def test_entries_that_are_built_apart_merge_into_the_release_that_is_built_at_once(
    project, options, toy, tmp_path
):
    toy.wheel(tmp_path / "frameworks", "0.12.0")
    with open(with_matrix(project, "0.7.1", "0.13.0", "0.12.0") / "pyproject.toml", "a") as file:
        file.write(STABLE_TABLE.replace("2.10", "0.10"))
    ids = [entry["id"] for entry in report("build", project, "--entries")["entries"]]
    assert ids == ["core", "torch-0.7.1", "torch-0.13.0", "torch-0.12.0"]
    for name in ids:
        job = ("--entry", name, *options[1:-1], tmp_path / "jobs" / name)
        builds = report("build", project, *job, env={"ABI_PIN_HOME": tmp_path / f"home-{name}"})["builds"]
        assert len({each["entry"] for each in builds}) == 1
    abi_pin("build", project, "--merge", tmp_path / "jobs", "--out", tmp_path / "merged")
    abi_pin("build", project, *options)
    assert tree(tmp_path / "merged") == tree(tmp_path / "out") and len(tree(tmp_path / "out")) == 6


def test_an_entry_is_installed_from_its_own_index(project, toy, own_settings, tmp_path):
    toy.wheel(tmp_path / "own/torch", "0.7.1+flavour")
    toy.wheel(tmp_path / "usual/torch", "0.13.0")
    with serving(tmp_path) as (url, asked):
        entry = f'{{ requires = "torch==0.7.1+flavour", index-url = "{url}/own" }}'
        edit(with_matrix(project, "0.13.0") / "pyproject.toml", "matrix = [", f"matrix = [{entry}, ")
        options = ("--index-url", f"{url}/usual", "--out", tmp_path / "out")
        abi_pin("build", project, "--entry", "torch-0.13.0", *options)
        assert not any("/own/" in request for request in asked)
        abi_pin("build", project, "--matrix", *options)
    assert labels_in(one(tmp_path, "out/*post1*.whl")) == {"generic", OLD, NEW}
    edit(project / "pyproject.toml", "http://", "http://me:secret@")
    assert "a URL with no credentials" in refusal("build", project, "--entries")


def test_nothing_is_built_unless_every_entry_can_be_installed(project, options, home):
    result = abi_pin("build", with_matrix(project, "0.7.1", "0.8.0", "0.9.0"), *options, status=3)
    line = result.stderr.splitlines()[-1]
    assert "nothing was built" in line and "torch==0.8.0:" in line and "torch==0.9.0:" in line
    assert not list(home.rglob("*.so"))


def test_one_failure_does_not_stop_the_others(project, options, pythons, tmp_path):
    edit(project / "native/adapter.cc", "at::scale(value)", "at::scale(value) * at::novelty()")
    given = [f"--python={each}" for each in pythons]
    result = abi_pin("build", with_matrix(project, "0.7.1", "0.13.0"), *options, *given, status=3)
    assert [line.split()[-2] for line in result.stdout.splitlines() if "torch" in line] == ["failed", "built"]
    assert "provisioning" not in result.stderr and "novelty" in result.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_build_that_was_killed_resumes(project, options):
    arguments = ("build", with_matrix(project, "0.7.1", "0.13.0"), *options, "--jobs", 1)
    command = [sys.executable, "-m", "abi_pin", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as child:
        assert any(line.startswith("provisioning torch==0.13.0") for line in child.stderr)
        os.killpg(child.pid, signal.SIGKILL)
    builds = report(*arguments)["builds"]
    assert [(*each["labels"], each["status"]) for each in builds] == [
        ("generic", "cached"),
        (OLD, "cached"),
        (NEW, "built"),
    ]
