"""Each built package has a copy of the loader, and requires only what its project does."""

import pytest

from abi_pin.building.carried_loader import imports_abi_pin
from support.cli import abi_pin, refusal, report
from support.environments import Venv, real, run
from support.installing import names_in, once, toy_wheelhouse
from support.releases import edit, metadata, one
from support.toy import copy_project, without_compiler

USE = "import toyext.torch as t; print(t.apply(20))"


def requirements(wheel):
    lines = metadata(wheel).splitlines()
    return [
        line.partition(": ")[2] for line in lines if line.startswith("Requires-") and "extra ==" not in line
    ]


@pytest.fixture
def house(shared, toy):
    return toy_wheelhouse(shared, toy)


@pytest.fixture(scope="session")
def other_house(shared, toy):
    """The tiny project under another name."""

    def make(folder):
        project = copy_project(folder / "source")
        (project / "src/toyext").rename(project / "src/twinext")
        for path in filter(lambda each: each.is_file(), project.rglob("*")):
            path.write_text(path.read_text().replace("toyext", "twinext"))
        python = toy.install(Venv.create(folder / "env"), "2.5.1").python
        abi_pin("build", project, "--out", folder, "--python", python, env={"ABI_PIN_HOME": folder / "home"})

    return once(shared / "twinext", make)


def with_wheels(environment, house, name):
    return environment.unpack(one(house, f"{name}-1.0-*.whl"))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_install_from_the_published_folder_brings_nothing_else(dist, make_venv, tmp_path, installer):
    abi_pin("publish", dist, "--to", tmp_path / "site")
    environment = make_venv("0.7.1", pip=True)
    before = names_in(environment)
    index = (tmp_path / "site/simple").as_uri()
    getattr(environment, installer)("install", "--no-cache-dir", "toyext[torch]", "--index-url", index)
    assert names_in(environment) - before == {"toyext"}
    variables = {**without_compiler(tmp_path / "bin"), "ABI_PIN_HOME": tmp_path / "empty"}
    assert environment.run(USE, env=variables).stdout == "41\n"
    (resolution,) = report("resolve", "--python", environment.prefix, cwd=tmp_path)["resolutions"]
    assert (resolution["name"], resolution["action"]) == ("toyext", "keep")


def test_an_installed_package_works_from_its_source_folder(house, make_venv, tmp_path):
    environment = with_wheels(make_venv("2.5.1"), house, "toyext")
    source = copy_project(tmp_path / "toyext", stable=True) / "src"
    result = environment.run(f"{USE}; print(t.__file__)", cwd=source, env=without_compiler(tmp_path / "bin"))
    assert result.stdout.split() == ["41", str(source / "toyext/torch.py")]


def test_a_build_at_import_needs_no_toml_reader(house, make_venv):
    environment = with_wheels(make_venv("2.7.1"), house, "toyext")
    assert environment.run(f"import sys; sys.modules['tomllib'] = None; {USE}").stdout == "41\n"


@pytest.mark.slow
def test_the_source_folder_on_a_python_that_cannot_read_toml(house, toy, tmp_path):
    run(real("python-3.10").python, "-m", "venv", "--without-pip", tmp_path / "env")
    environment = with_wheels(toy.install(Venv(tmp_path / "env"), "2.7.1"), house, "toyext")
    source = copy_project(tmp_path / "toyext", stable=True) / "src"
    assert environment.run(USE, cwd=source).stdout == "41\n"
    edit(source.parent / "native/core.c", "+ 1", "+ 2")
    stderr = environment.run(USE, cwd=source, check=False).stderr
    assert f"Fix: uv pip install tomli --python {environment.python}\n" in stderr


@pytest.mark.parametrize("first", ["abi_pin", "_toyext_abi_pin", "_twinext_abi_pin"])
def test_different_copies_share_one_error_and_one_table(house, other_house, make_venv, tmp_path, first):
    environment = make_venv("2.5.1").with_loader()
    with_wheels(with_wheels(environment, house, "toyext"), other_house, "twinext")
    edit(environment.site / "_twinext_abi_pin/__init__.py", '__version__ = "', '__version__ = "99.')
    code = f"""
import {first}.runtime, abi_pin.runtime, toyext.torch, twinext.torch
copies = abi_pin.runtime, toyext.runtime, twinext.runtime
errors = {{each.LoadError for each in copies}}
print(toyext.torch.apply(20), twinext.torch.apply(20), len(set(copies)), len(errors))
print(len({{id(each.load("twinext", "torch")) for each in copies}}))
try:
    twinext.runtime.load("twinext", "absent")
except abi_pin.runtime.LoadError as error:
    print(error.kind)
"""
    assert environment.run(code, env=without_compiler(tmp_path / "bin")).stdout == "41 41 3 1\n1\nnot-built\n"


def test_code_that_needs_abi_pin_is_refused_with_lines_that_work(house, project, make_venv, tmp_path):
    assert requirements(one(house, "toyext-1.0-*.whl")) == [">=3.10"]
    edit(project / "src/toyext/torch.py", "from toyext import runtime", "from abi_pin import runtime")
    environment = make_venv("2.5.1")
    build = ("build", project, "--out", tmp_path / "out", "--python", environment.python)
    complaint, _, lines = abi_pin(*build, status=2).stderr.partition("\n")
    assert "toyext/torch.py imports abi_pin" in complaint and not (tmp_path / "out").exists()
    edit(project / "src/toyext/torch.py", "from abi_pin import runtime\n", lines)
    abi_pin(*build)
    assert with_wheels(environment, tmp_path / "out", "toyext").run(USE).stdout == "41\n"
    edit(project / "pyproject.toml", "dependencies = []", 'dependencies = ["abi_pin>=0.1"]')
    assert "remove abi-pin from its dependencies" in refusal(*build)


CARRIED = (
    "try:\n    from _toyext_abi_pin import runtime\nexcept ImportError:\n    from abi_pin import runtime\n"
)


@pytest.mark.parametrize(
    ("code", "requires"),
    [
        (CARRIED, False),
        ("try:\n    import abi_pin.api\nexcept ImportError:\n    pass", False),
        ("# import abi_pin\nif TYPE_CHECKING:\n    import abi_pin", False),
        ("import os, abi_pin.runtime", True),
        ("def load():\n    return import_module('abi_pin.runtime')", True),
        (CARRIED + "from abi_pin import AbiPinError", True),
    ],
)
def test_which_imports_need_abi_pin(code, requires):
    assert imports_abi_pin(code) == requires
