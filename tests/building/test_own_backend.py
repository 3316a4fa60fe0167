"""Ordinary PEP 517 projects, from `init` to an import."""

import json
import re
import shutil
import sys
import tarfile
from types import SimpleNamespace

import jedi
import pytest

from abi_pin.building.stub_wheel import stubs
from abi_pin.core.variants.table import read_project
from support.cli import abi_pin, refusal, report
from support.environments import Venv, run
from support.installing import once, without_abi_pin
from support.judging import library
from support.releases import NEW, OLD, edit, metadata, one, payload, slim, twine_check
from support.scaler import PACKAGE, SETUP, write
from support.wheels import make_wheel

CMAKE = """cmake_minimum_required(VERSION 3.18)
project(scaler CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.__path__[0], end='')"
                OUTPUT_VARIABLE TORCH)
Python_add_library(_C MODULE _C.cpp WITH_SOABI)
target_include_directories(_C PRIVATE ${TORCH}/include)
target_link_libraries(_C PRIVATE ${TORCH}/lib/libtorch_cpu.so)
install(TARGETS _C DESTINATION scaler)
"""
SCIKIT = """[build-system]
requires = ["scikit-build-core", "torch"]
build-backend = "scikit_build_core.build"

[project]
name = "scaler"
version = "2.0"
"""


@pytest.fixture(scope="session")
def scaler(shared, pythons, build_requirements):
    def make(folder):
        source, own = write(folder / "source", setup_py=SETUP), {"ABI_PIN_HOME": folder / "home"}
        abi_pin("init", source, "--python", pythons[0])
        options = (
            "--no-index",
            "--find-links",
            build_requirements,
            *(f"--python={each}" for each in pythons),
        )
        abi_pin("build", source, "--out", source / "out", *options, env=own)

    return once(shared / "scaler", make) / "source"


def test_the_wheels_have_no_pin_and_no_local_version(scaler):
    text = metadata(one(scaler / "out", "scaler-2.0-cp3*.whl"))
    required = [line.removeprefix("Requires-Dist: ") for line in text.splitlines() if "Requires-Dist" in line]
    assert required == ["torch"] and "\nVersion: 2.0\n" in text
    assert "-cp3" in slim(scaler / "out", OLD).name and twine_check(scaler / "out").count("PASSED") == 2
    assert {path.name for path in scaler.iterdir()} == {
        "out",
        "scaler",
        "setup.py",
        "pyproject.toml",
        "_C.cpp",
        "loose.cpp",
    }


def test_the_sdist_serves_pythons_that_the_loader_does_not(scaler):
    assert "Requires-Python: >=3.10" in metadata(one(scaler / "out", "scaler-2.0-cp3*.whl"))
    with tarfile.open(one(scaler / "out", "*.tar.gz")) as sdist:
        assert b"Requires-Python" not in sdist.extractfile("scaler-2.0/PKG-INFO").read()


def test_one_install_serves_each_framework_and_the_python_code_is_unchanged(scaler, make_venv, toy):
    environment = make_venv("0.7.1", pip=True)
    environment.uv("install", "--no-cache", "--no-index", "--find-links", scaler / "out", "scaler")
    code = "import loose, scaler._C; print(loose.answer, scaler._C.answer, len(scaler.libraries))"
    assert environment.run(code).stdout == "107 107 1\n"
    toy.install(environment, "0.13.0")
    assert environment.run(code).stdout == "113 113 1\n"
    assert environment.run("import os; os.execv('bin/scaler', ['scaler'])").stdout == "113\n"
    assert PACKAGE.encode() in payload(slim(scaler / "out", NEW)).values()


@pytest.mark.parametrize("package", ["scaler", "acme"])
def test_namespaces_stay_shared_and_a_module_can_be_run(
    pythons, build_requirements, make_venv, tmp_path, package
):
    listed = 'packages=["scaler", "acme", "acme.fast"], py_modules=["tool"], package_data={"acme": ["*.txt"]}'
    program = 'import loose\nif __name__ == "__main__":\n    print(loose.answer)\n'
    source = write(
        tmp_path / "source", setup_py=SETUP.replace('packages=["scaler"]', listed), tool_py=program
    )
    (source / "acme/fast").mkdir(parents=True)
    for name in ("fast/__init__.py", "plain.py", "table.txt"):
        (source / "acme" / name).write_text("from scaler._C import answer\n")
    abi_pin("init", source, "--version", "2.0", "--python", pythons[0])
    settings = re.sub(r"(?m)^package = .*\n", "", (source / "pyproject.toml").read_text())
    (source / "pyproject.toml").write_text(
        settings.replace("[tool.abi-pin]\n", f'[tool.abi-pin]\npackage = "{package}"\n')
    )
    places = ("--no-index", "--find-links", build_requirements)
    abi_pin("build", source, "--out", tmp_path / "out", "--python", pythons[0], *places)
    environment = make_venv("0.7.1").unpack(one(tmp_path, "out/*.whl"))
    environment.unpack(make_wheel(tmp_path, "sibling", "1", {"acme/other/__init__.py": "answer = 1"}))
    code = (
        "import acme.other, acme.fast, acme.plain, os, tool; "
        "print(acme.other.answer, acme.fast.answer, acme.plain.answer, "
        "'table.txt' in os.listdir(acme.__path__[0]))"
    )
    assert environment.run(code).stdout == "1 107 107 True\n"
    assert run(environment.python, "-m", "tool", cwd=environment.prefix).stdout == "107\n"


def test_editors_and_type_checkers_see_the_packages_own_names(scaler, make_venv, tmp_path):
    environment = make_venv("0.7.1").unpack(one(scaler, "out/*.whl"))
    seen = jedi.create_environment(environment.python, safe=False)
    names = {each.name for each in jedi.Script("import scaler\nscaler.", environment=seen).complete()}
    assert {"main", "libraries"} < names and names.isdisjoint({"replace", "stand_in"})
    (environment.site / "scaler/py.typed").touch()
    options = (
        "--python-executable",
        environment.python,
        "-c",
        "import scaler; reveal_type(scaler.libraries)",
    )
    assert "list[" in run(sys.executable, "-m", "mypy", *options, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    "source",
    [
        b'"""Text."""\nfrom __future__ import annotations\nif 1:\n\tx = """a\nb"""  # No line end.',
        b"# coding: latin-1\r\nx = '\xe9{0}'\r\n",
        b"x = = 1",
        b"",
    ],
)
def test_a_stub_is_valid_whatever_it_stands_for(scaler, tmp_path, source):
    project = read_project(scaler)
    (tmp_path / "single.py").write_bytes(source)
    stub = stubs(project, project.whole, SimpleNamespace(folder=tmp_path, files=["single.py"]))["single.py"]
    assert ("x" in compile(stub, "stub", "exec").co_names) == (b"x = " in source and b"= =" not in source)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.0", "2.0.post1"])
def test_on_another_python_pip_takes_the_projects_own_sdist(
    scaler, toy, build_requirements, tmp_path, version
):
    source = shutil.copytree(scaler, tmp_path / "source", ignore=shutil.ignore_patterns("out"))
    edit(source / "setup.py", ' + "+torch" + torch.__version__', "")
    environment = toy.install(Venv.create(tmp_path / "env", pip=True), "0.7.1")
    places = ("--no-index", "--find-links", build_requirements)
    environment.pip("install", "--upgrade", "setuptools", *places)
    build = ("build", source, "--python", environment.python, *places)
    if post := version.partition(".post")[2]:
        abi_pin(*build, "--post", post, "--out", tmp_path / "dynamic")
        assert not list(tmp_path.glob("dynamic/*.tar.gz"))
        edit(source / "pyproject.toml", 'name = "scaler"\n', "")
        with open(source / "pyproject.toml", "a") as file:
            file.write('[project]\nname = "scaler"\nversion = "2.0"\n')
            file.write('dynamic = ["dependencies", "scripts"]\n')
    abi_pin(*build, "--post", post or 0, "--out", tmp_path / "out")
    wheel = one(tmp_path, "out/*.whl")
    wheel.rename(wheel.with_name(re.sub(r"cp3\d+", "cp39", wheel.name)))
    said = environment.pip(
        "install", "scaler", "--no-build-isolation", "--no-cache-dir", *places, "-f", tmp_path / "out"
    ).stdout
    assert (
        f"scaler-{version}.tar.gz" in said
        and (environment.site / "scaler/__init__.py").read_text() == PACKAGE
    )
    assert environment.run("import scaler; scaler.main()").stdout == "107\n"


def test_another_framework_gets_an_error_whose_fix_works(scaler, make_venv, build_requirements):
    environment = make_venv("0.9.0", pip=True)
    environment.uv("install", "--no-cache", "--no-index", "--find-links", scaler / "out", "scaler")
    said = environment.run("import scaler", check=False, env=without_abi_pin()).stderr
    assert "It has variants for torch 0.13, torch 0.7." in said
    assert " install 'torch==0.13.*'\n" in said and "abi-pin" not in said
    said = environment.with_loader().run("import scaler", check=False).stderr
    assert "no variant fits torch 0.9.0" in said and "Fix: abi-pin resolve 'scaler[torch]' --install" in said
    options = ("--python", environment.python, "--no-index", "--find-links", build_requirements)
    assert report("resolve", "scaler[torch]", "--install", *options)["resolutions"][0]["action"] == "build"
    assert environment.run("import scaler; scaler.main()").stdout == "109\n"


def test_check_and_the_gate_read_such_a_release(scaler, dist, pythons, tmp_path):
    wheel = one(scaler / "out", "*.whl")
    assert report("check", wheel, "--strict", "--python", pythons[1])["targets"][0]["verdict"] == "compatible"
    assert report("publish", scaler / "out", "--to", tmp_path / "site")["verified"]


def test_only_the_sources_and_not_the_matrix_outdate_a_variant(scaler, tmp_path):
    def digest(folder):
        return read_project(folder).whole.sources_sha256

    copy = shutil.copytree(scaler, tmp_path / "copy", ignore=shutil.ignore_patterns("out"))
    edit(copy / "pyproject.toml", '"torch==0.7.1"', '"torch==0.7.1", "torch==0.13.0"')
    assert digest(copy) == digest(scaler)
    edit(copy / "scaler/__init__.py", "print", "repr")
    assert digest(copy) != digest(scaler)


def test_a_backend_that_quietly_builds_no_extension_fails(pythons, build_requirements, tmp_path):
    source = write(tmp_path / "source", setup_py=SETUP.replace("ext_modules=[", "ext_modules=0 * ["))
    abi_pin("init", source, "--version", "2.0")
    options = ("--no-index", "--find-links", build_requirements, "--python", pythons[0])
    assert (
        "nothing in it links torch"
        in abi_pin("build", source, "--out", tmp_path / "out", *options, status=3).stderr
    )


@pytest.mark.slow
def test_scikit_build_core_as_a_portable_wheel(pythons, make_venv, tmp_path):
    source = write(tmp_path / "source", pyproject_toml=SCIKIT, CMakeLists_txt=CMAKE)
    abi_pin("init", source, "--python", pythons[0])
    for out in ("first", "second"):
        options = ("--manylinux", "--python", pythons[1], "--out", tmp_path / out)
        abi_pin("build", source, *options, env={"ABI_PIN_HOME": tmp_path / f"{out}-home"})
    assert slim(tmp_path / "first", NEW).read_bytes() == slim(tmp_path / "second", NEW).read_bytes()
    environment = make_venv("0.13.0").with_loader()
    environment.unpack(one(tmp_path, "first/scaler-*.whl"))
    assert environment.run("import scaler; scaler.main()").stdout == "113\n"


def test_init_adds_to_the_file_and_keeps_what_was_there(pythons, tmp_path):
    original = "# A comment.\n" + SCIKIT.rstrip()
    source = write(tmp_path / "source", pyproject_toml=original, CMakeLists_txt=CMAKE)
    table = report("init", source, "--python", pythons[1], "--dry-run")["table"]
    assert (source / "pyproject.toml").read_text() == original
    abi_pin("init", source, "--python", pythons[1])
    assert (source / "pyproject.toml").read_text() == f"{original}\n\n{table}"
    component = read_project(source).whole
    assert (component.framework, component.matrix) == ("torch", [["torch==0.13.0"]])
    assert "already has" in refusal("init", source)


def test_init_makes_a_list_of_sources_where_there_is_no_build_system(project, pythons, tmp_path):
    (project / "pyproject.toml").unlink()
    (project / "native/stable.c").unlink()
    abi_pin("init", project, "--matrix", "torch==0.7.1")
    assert read_project(project).components["torch"].sources == ["native/core.c", "native/adapter.cc"]
    built = report("build", project, "--python", pythons[0], "--out", tmp_path / "out")
    assert OLD in json.dumps(built["artifacts"])


def test_init_says_what_it_cannot_know(tmp_path):
    assert "no C, C++ or CUDA source" in refusal("init", tmp_path)
    source = write(tmp_path / "source", setup_py=SETUP)
    assert "no local part" in refusal("init", source, "--version", "2+cpu")
    assert not (source / "pyproject.toml").exists()


def test_a_build_by_resolve_looks_only_where_it_is_told(scaler, make_venv):
    environment = make_venv("0.9.0", pip=True)
    environment.uv("install", "--no-cache", "--no-index", "--find-links", scaler / "out", "scaler")
    options = ("--python", environment.python, "--no-index", "--find-links", scaler / "out")
    assert "pip install failed" in abi_pin("resolve", "scaler", "--install", *options, status=3).stderr


def test_the_second_import_hashes_nothing(scaler, make_venv):
    environment = make_venv("0.7.1", pip=True)
    environment.uv("install", "--no-cache", "--no-index", "--find-links", scaler / "out", "scaler")
    code = "import scaler, sys; print(scaler._C.answer, any(m.endswith('.fitness') for m in sys.modules))"
    assert [environment.run(code).stdout for _ in range(2)] == ["107 True\n", "107 False\n"]
    next(environment.site.glob(f"scaler.variants/*/*{OLD}*/scaler/__init__.py")).write_text("")
    assert "has been replaced" in environment.run(code, check=False).stderr


def test_a_damaged_manifest_in_the_cache_is_built_again(scaler, pythons, build_requirements, home, tmp_path):
    shutil.copytree(scaler.parent / "home/builds-v1", home / "builds-v1")
    for manifest in home.glob("builds-v1/scaler/*/*/variant.json"):
        manifest.write_text("{")
    options = ("--no-index", "--find-links", build_requirements, "--python", pythons[0])
    assert report("build", scaler, "--out", tmp_path / "out", *options)["builds"][0]["status"] == "built"


def test_check_and_doctor_agree_on_a_framework_with_no_variant(scaler, make_venv):
    environment = make_venv("0.9.0", pip=True)
    environment.uv("install", "--no-cache", "--no-index", "--find-links", scaler / "out", "scaler")
    (problem,) = report("doctor", "--python", environment.prefix, status=1)["problems"]
    for more in ((), ("--smoke", "len('')")):
        (target,) = report("check", "scaler", *more, "--python", environment.prefix, status=1)["targets"]
        assert (target["verdict"], target["reasons"][0]["detail"]) == ("incompatible", problem["detail"])


def test_a_second_module_must_link_when_built_but_need_not_at_import(
    pythons, build_requirements, make_venv, tmp_path
):
    needed = library(tmp_path / "lib/libnccl.so.7", defines=["work"])
    loose = (
        f'Extension("loose", ["loose.cpp"], extra_link_args=["-Wl,--no-as-needed", "{needed}"], **linking)'
    )
    source = write(
        tmp_path / "source", setup_py=SETUP.replace('Extension("loose", ["loose.cpp"], **linking)', loose)
    )
    abi_pin("init", source, "--version", "2.0", "--python", pythons[0])
    build = (
        "build",
        source,
        "--out",
        tmp_path / "out",
        "--python",
        pythons[0],
        "--no-index",
        "--find-links",
        build_requirements,
    )
    assert "libnccl.so.7, which is not found" in abi_pin(*build, status=3).stderr
    abi_pin(*build, env={"LD_LIBRARY_PATH": needed.parent})
    environment = make_venv("0.7.1").unpack(one(tmp_path / "out", "scaler-*.whl"))
    assert environment.run("import scaler; scaler.main()").stdout == "107\n"
    assert report("check", "scaler", "--python", environment.prefix)["targets"][0]["verdict"] == "unproven"
    assert "libnccl.so.7" in report("doctor", "--python", environment.prefix)["warnings"][0]["detail"]
