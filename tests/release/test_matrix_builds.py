import os
import signal
import subprocess
import sys

import pytest

from support.cli import abi_pin, report
from support.releases import NEW, OLD, edit, one, payload, with_matrix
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
    assert len(payload(one(tmp_path / "out", "toyext_torch-*.whl"))) == 6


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
