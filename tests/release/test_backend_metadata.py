"""What only a project's own backend knows: its version, and what it requires."""

import sys

import pytest

from support.cli import abi_pin, report
from support.environments import run
from support.releases import one
from support.scaler import SETUP, write
from support.wheels import make_wheel

FROM_TAGS = """[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[tool.setuptools_scm]
root = ".."
"""
PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture
def places(build_requirements, toy, tmp_path):
    toy.wheel(tmp_path / "links", "0.7.1")
    return ("--no-index", "--find-links", build_requirements, "--find-links", tmp_path / "links")


def test_the_matrix_gets_the_version_and_the_requirements_from_setup_py(places, tmp_path):
    make_wheel(tmp_path / "links", "helper", "1", {"helper.py": ""}, tag="py3-none-any")
    script = SETUP.replace(
        "install_requires=[", """install_requires=["helper", 'absent; os_name == "nt"', """
    )
    script = script.replace('version=VERSION + "+torch" + torch.__version__,', "include_package_data=True,")
    source = write(tmp_path / "repository/source", setup_py=script, pyproject_toml=FROM_TAGS)
    (source / "scaler/table.txt").write_text("Only git says that this is data.")
    abi_pin("init", source, "--matrix", "torch==0.7.1")
    with open(source / "pyproject.toml", "a") as file:
        file.write("""smoke-test = "import helper, scaler; open(scaler.__path__[0] + '/table.txt')"\n""")
    git = ("git", "-C", source.parent, "-c", "user.name=t", "-c", "user.email=t@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "-m", "all"], ["tag", "3.1"]):
        run(*git, *step)
    (row,) = report("build", source, "--matrix", *places, "--out", tmp_path / "out")["builds"]
    assert row["entry"] == f"torch==0.7.1 on Python {PYTHON}"
    tag = f"cp{PYTHON.replace('.', '')}"
    assert one(tmp_path / "out", f"scaler-3.1-{tag}-{tag}-*.whl")
    assert not run(*git, "status", "--porcelain").stdout


def test_a_version_that_is_not_the_backends_fails_before_the_compile(places, pythons, tmp_path):
    source = write(tmp_path / "source", setup_py=SETUP)
    (source / "_C.cpp").write_text("#include <c10/toy.h>\n#error compiled\n")
    abi_pin("init", source, "--version", "1.9")
    said = abi_pin(
        "build", source, *places, "--python", pythons[0], "--out", tmp_path / "out", status=2
    ).stderr
    assert "says version 2.0+torch0.7.1, not 1.9" in said


@pytest.mark.slow
def test_resolve_and_recipes_ask_the_backend_too(places, make_venv, tmp_path, build_requirements):
    source, environment = write(tmp_path / "source", setup_py=SETUP), make_venv("0.7.1", pip=True)
    abi_pin("init", source, "--python", environment.python)
    report("resolve", source, "--install", *places, "--python", environment.python)
    assert one(environment.site, "scaler-2.0.dist-info")
    active = {"VIRTUAL_ENV": environment.prefix, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": build_requirements}
    abi_pin("recipes", source, env=active)
    assert 'version: "2.0"' in one(source, "recipes/rattler-build/*/recipe.yaml").read_text()
    said = abi_pin("resolve", source, "--install", *places, "--python", make_venv().python, status=2).stderr
    assert "install torch first" in said
