"""Reading an environment from its files, against what its interpreter says."""

import json
import shutil
import sys
import venv

import pytest

from abi_pin.core.environment import Environment
from support.cli import refusal, report
from support.environments import Venv, real, run

ASK = "import json, platform, sys; print(json.dumps([platform.python_version(), sys.prefix, sys.path]))"


def agrees(given, python):
    environment = Environment.locate(given)
    version, prefix, path = json.loads(run(python, "-c", ASK, cwd="/").stdout)
    standard = path.index(next(entry for entry in path if entry.endswith("lib-dynload"))) + 1
    assert (environment.platform.python, environment.prefix, environment.path) == (
        version,
        prefix,
        path[standard:],
    )


@pytest.mark.parametrize("system", [False, True])
def test_a_venv_by_prefix_or_interpreter(tmp_path, system):
    venv.create(tmp_path / "my env", symlinks=system, system_site_packages=system)
    made = Venv(tmp_path / "my env")
    (tmp_path / "extra").mkdir()
    (made.site / "extra.pth").write_text(f"# a comment\n{tmp_path}/extra\n{tmp_path}/absent\n")
    agrees(made.prefix, made.python)
    agrees(made.python, made.python)


def test_an_installation_that_is_no_venv():
    agrees(sys._base_executable, sys._base_executable)


def test_a_version_managers_shim(tmp_path):
    shim = tmp_path / "python"
    shim.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    shim.chmod(0o755)
    assert Environment.locate(shim).prefix == sys.prefix


def test_the_active_environment_is_the_default(make_venv):
    active = make_venv("2.5.1")
    assert report("probe", env={"VIRTUAL_ENV": active.prefix})["frameworks"][0]["version"] == "2.5.1"


def test_nothing_that_is_inspected_runs(make_venv, tmp_path):
    made = make_venv("2.5.1")
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    for path in ("torch/__init__.py", "torch/version.py", "sitecustomize.py"):
        with open(made.site / path, "a") as file:
            file.write(trap)
    (made.site / "trap.pth").write_text(f"import os; {trap}")
    assert report("probe", "--python", made.python)["frameworks"][0]["name"] == "torch"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("given", ["absent", ".", "notes.txt", "ls", "bin/python"])
def test_what_is_no_environment_is_refused(tmp_path, given):
    (tmp_path / "notes.txt").write_text("text")
    if given == "bin/python":
        (tmp_path / "bin").mkdir()
        shutil.copy(shutil.which("true"), tmp_path / given)
    assert "is not a Python environment" in refusal("probe", "--python", given, cwd=tmp_path)


@pytest.mark.parametrize(("version", "cxx11"), [("2.5.1", False), ("2.5.1", True), ("2.13.0", False)])
def test_the_flag_comes_from_the_frameworks_own_symbols(make_venv, version, cxx11):
    torch = report("probe", "--python", make_venv(version, cxx11=cxx11).python)["frameworks"][0]
    assert torch["cxx11_abi"] is cxx11
    assert torch["label"] == f"torch{version.rpartition('.')[0]}.cxx11abi{int(cxx11)}.cpu"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "truncated"), (b"INPUT(libc10.so.1)", "not an ELF file")]
)
def test_a_damaged_framework_is_named(make_venv, content, cause):
    made = make_venv("2.5.1")
    library = made.site / "torch/lib/libc10.so"
    library.write_bytes(content or library.read_bytes()[:3000])
    line = refusal("probe", "--python", made.python)
    assert "libc10.so" in line
    assert cause in line


@pytest.mark.parametrize(
    "name",
    [
        "torch-2.13.0",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("torch-2.5.1", "torch-2.14.1", "conda-torch-2.4")
        ),
    ],
)
def test_the_probe_agrees_with_real_torch(name):
    torch = report("probe", "--python", real(name).python)["frameworks"][0]
    stated = real(name).run(
        "import torch; print(torch._C._GLIBCXX_USE_CXX11_ABI, torch.__version__, torch.version.cuda)"
    )
    flag, version, cuda = stated.stdout.split()
    assert str(torch["cxx11_abi"]) == flag
    assert version.startswith(torch["version"])
    assert torch["accelerator"] == ("cpu" if cuda == "None" else f"cuda{cuda}")
    assert torch["origin"] == ("conda" if name.startswith("conda") else "pip")
