"""Public packages, broken as in people's bug reports, and healthy."""

import pytest

from support.cli import report
from support.environments import Venv, clone, large, real

pytestmark = pytest.mark.slow


def repair(environment, culprits, statement):
    where = ("--python", environment.prefix)
    assert environment.run(statement, check=False).returncode
    assert {each["package"] for each in report("doctor", *where, status=1)["problems"]} == culprits
    report("doctor", "--fix", "--yes", *where)
    environment.run(statement)


def test_an_extension_and_a_library_that_do_not_fit_torch(tmp_path):
    environment = clone("torch-2.7.1", tmp_path / "env")
    environment.uv("install", "--no-deps", "torchaudio==2.11.0", "nvidia-nccl-cu11==2.21.5")
    torch = environment.snapshot("torch")
    repair(environment, {"torch", "torchaudio", "nvidia-nccl-cu11"}, "import torchaudio")
    assert environment.snapshot("torch") == torch


def test_a_numpy_1_build(tmp_path):
    environment = Venv.create(tmp_path / "env")
    environment.uv("install", "--no-deps", "numpy==2.3.5", "h5py==3.9.0")
    numpy = environment.snapshot("numpy")
    repair(environment, {"h5py"}, "import h5py")
    assert environment.snapshot("numpy") == numpy


def test_a_pybind11_that_imports_on_numpy_2_and_gives_wrong_numbers(tmp_path):
    environment = Venv.create(tmp_path / "env")
    environment.uv("install", "--no-deps", "numpy==2.3.5", "boost-histogram==1.3.2")
    environment.run("import boost_histogram")
    edges = "import boost_histogram as b; assert list(b.axis.Regular(3, 0, 3).edges) == [0, 1, 2, 3]"
    repair(environment, {"boost-histogram"}, edges)


@pytest.mark.parametrize("name", ["large", "conda-torch-2.13", "conda-tensorflow", "tensorflow-2.20.0"])
def test_nothing_is_found_in_a_healthy_environment(name):
    found = report("doctor", "--python", (large() if name == "large" else real(name)).prefix, cwd="/")
    assert found["examined"] and not found["warnings"]
