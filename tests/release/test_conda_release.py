"""The tiny project, from its table to an environment: built by rattler-build, published and installed."""

import json
import sys

import pytest

from abi_pin.formats.conda_package import CondaArchive
from abi_pin.formats.conda_writer import write_package
from abi_pin.formats.wheel_writer import Wheel, files_under
from support.cli import abi_pin, report
from support.cuda_projects import CPU, CUDA, with_kernel
from support.environments import Venv, run
from support.gpus import cuobjdump
from support.releases import NEW, edit, one, with_matrix
from support.scaler import PACKAGE, SETUP, write

USE = "import toyext.torch as t; print(t.variant, t.apply(20))"


class Conda:
    """conda-forge, behind a channel that has these builds of the tiny framework."""

    def __init__(self, folder, toy, *builds):
        self.folder, self.site = folder, folder / "site"
        self.channels = ("-c", folder / "upstream", "-c", "conda-forge")
        for version, cuda in builds:
            files = files_under(toy.tree(version, cuda=cuda) / "torch", "torch")
            info = {"METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n".encode()}
            needs = ["python", *([f"cuda-version {cuda}.*", "__cuda"] if cuda else [])]
            wheel = Wheel("pytorch", version, "py3-none-linux", files, info)
            write_package(wheel, folder / "toy", needs, string="cuda_0" if cuda else "cpu_0")
        abi_pin("publish", folder / "toy", "--to", folder / "upstream", "--no-verify", "--allow-unproven")

    def build(self, project, out):
        options = ("--format", "conda", *self.channels, "--out", self.folder / out)
        return [each["variants"] for each in report("build", project, *options, timeout=3600)["artifacts"]]

    def publish(self, out, *options):
        return abi_pin("publish", self.folder / out, "--to", self.site, *self.channels, *options)

    def micromamba(self, verb, name, *arguments, **variables):
        caches = json.loads(run("micromamba", "info", "--json").stdout)["package cache"]
        # Packages of the same name from another run must neither be used nor be replaced.
        variables["CONDA_PKGS_DIRS"] = ",".join([str(self.folder / "packages"), *caches])
        options = ("-qy", "--no-pyc", "-p", self.folder / name, "--override-channels")
        run("micromamba", verb, *options, *arguments, *self.channels, env=variables)
        return Venv(self.folder / name)


def test_a_conda_package_is_built_published_and_installed(project, toy, tmp_path):
    conda = Conda(tmp_path, toy, ("0.13.0", None))
    (project / "LICENSE").write_text("Free.")
    edit(
        project / "pyproject.toml", "dependencies = []", 'urls = { "Home Page" = "https://example.org/toy" }'
    )
    assert conda.build(with_matrix(project, "0.13.0"), "out") == [["generic"], [NEW]]
    environment = conda.micromamba("create", "env", "python=3.11", "pytorch=0.13")
    abi_pin("db", "add", environment.prefix)
    said = conda.publish("out", "--python", environment.prefix).stderr
    assert f"installs and imports, with core-generic, torch-{NEW}" in said
    conda.micromamba("install", "env", "toyext-torch", "-c", conda.site)
    assert environment.run(USE, env={"ABI_PIN_NO_BUILD": 1}).stdout.split() == [NEW, "41"]
    assert not list(environment.prefix.glob("conda-meta/abi-pin-*"))
    for package in ("toyext-1.0-base_0", "toyext-torch-1.0-torch0_13_cpu_0"):
        info = one(tmp_path / "packages", f"**/{package}/info")
        assert json.loads((info / "about.json").read_text())["home"] == "https://example.org/toy"
        assert one(info, "licenses/**/LICENSE").read_text() == "Free."


@pytest.mark.slow
def test_a_project_with_its_own_backend_is_an_ordinary_conda_package(toy, pythons, tmp_path):
    conda, source = Conda(tmp_path, toy, ("0.13.0", None)), write(tmp_path / "source", setup_py=SETUP)
    (source / "pyproject.toml").write_text('[build-system]\nrequires = ["setuptools", "ninja>=1.10"]\n')
    abi_pin("init", source, "--python", pythons[1], "--version", "2.0")
    assert conda.build(source, "out") == [[NEW]]
    environment = conda.micromamba("create", "env", "python=3.11", "pytorch=0.13")
    abi_pin("db", "add", environment.prefix)
    assert "installs and imports" in conda.publish("out", "--python", environment.prefix).stderr
    conda.micromamba("install", "env", "scaler", "-c", conda.site)
    assert (environment.site / "scaler/__init__.py").read_text() == PACKAGE
    assert environment.run("import scaler; scaler.main()").stdout == "113\n"
    abi_pin("check", "scaler", "--strict", "--python", environment.prefix)


@pytest.mark.slow
def test_a_cuda_line_is_added_and_taken_where_there_is_a_driver(project, toy, tmp_path):
    conda = Conda(tmp_path, toy, ("0.13.0", None), ("0.13.0", "13.0"))
    with_kernel(project, 'accelerator = "auto"\ncuda-archs = ["8.0"]\nconda-matrix = ["0.13"]')
    conda.build(project, "first")
    conda.publish("first", "--allow-unproven")
    edit(project / "pyproject.toml", '["0.13"]', '["0.13", ["0.13", "cuda-version 13.0"]]')
    assert conda.build(project, "second") == [["generic"], [CPU], [CUDA]]
    rows = conda.publish("second", "--allow-unproven").stdout.splitlines()[1:4]
    assert [row.split()[1] for row in rows] == ["keep", "skip", "upload"]
    for driver, label in (("", CPU), ("13.0", CUDA)):
        wanted = ("python=3.11", "toyext-torch", "-c", conda.site)
        environment = conda.micromamba("create", label, *wanted, CONDA_OVERRIDE_CUDA=driver)
        assert environment.run(USE, env={"ABI_PIN_NO_BUILD": 1}).stdout.split() == [label, "41"]
    assert cuobjdump(one(environment.site, "toyext.variants/toyext-torch/*/*.so")) == ["sm_80"]


@pytest.mark.slow
def test_a_recipe_that_is_run_by_hand_follows_the_checkout_around_the_project(project, toy, tmp_path):
    conda = Conda(tmp_path, toy, ("0.13.0", None))
    run("git", "init", "--quiet", tmp_path)
    (tmp_path / ".gitignore").write_text("token.txt\n")
    for name in ("token.txt", "data.txt"):
        (project / "src/toyext" / name).touch()
    conda.build(with_matrix(project, "0.13.0"), "out")
    abi_pin("recipes", project)
    recipe, tools = project / "recipes/rattler-build/toyext/recipe.yaml", tmp_path / "out/.build-tools"
    driver = (sys.executable, "-m", "abi_pin.release.conda.rattler_driver")
    run(*driver, recipe, tmp_path / "by-hand", tools.as_uri(), "conda-forge")
    package = CondaArchive(str(one(tmp_path, "by-hand/linux-*/toyext-*.conda")))
    assert [
        name.rpartition("/")[2] for name, *_ in package.files() if name.endswith(("token.txt", "data.txt"))
    ] == ["data.txt"]
