"""Installing distcore's wheels beside frameworks that they were not built with, or under another name."""

import pytest

from support.environments import clone
from support.jobs import DISTCORE, RANKS, all_passed, finish, mpiexec
from support.toy import without_compiler

pytestmark = pytest.mark.slow
VARIANT = "import distcore.torch as dc; print(dc.variant())"
STABLE = "torch2.10.stable.cpu"


def test_the_stable_variant_built_on_2_13_runs_on_2_14(wheelhouse, tmp_path):
    newer = clone("torch-2.14.1", tmp_path / "env")
    newer.pip("install", "distcore[torch,mpich]", "--find-links", wheelhouse("torch-2.13.0"))
    variables = without_compiler(tmp_path / "bin")
    for script in (["parity.py", "torch"], ["torch_semantics.py"], ["torch_training.py"]):
        result = finish(*mpiexec("mpich", 2), newer.python, *script, env=variables, cwd=RANKS)
        assert all_passed(result, 2) == f"{STABLE} mpich12.cpu"


def test_an_exact_variant_is_preferred(wheelhouse, tmp_path):
    exact = clone("torch-2.13.0", tmp_path / "env")
    exact.pip("install", "distcore[torch]", "--find-links", wheelhouse("torch-2.13.0"))
    assert exact.run(VARIANT).stdout == "torch2.13.cxx11abi1.cpu\n"
    assert exact.run(VARIANT, env={"ABI_PIN_VARIANT": f"torch={STABLE}"}).stdout == f"{STABLE}\n"


def test_an_empty_environment_with_no_compiler_works_with_the_torch_that_pip_picks(
    wheelhouse, make_venv, tmp_path
):
    empty, variables = make_venv(pip=True), without_compiler(tmp_path / "bin")
    wheels = wheelhouse("torch-2.13.0")
    empty.pip(
        "install", "--no-compile", "distcore[torch]", "--find-links", wheels, env=variables, timeout=1800
    )
    result = finish(empty.python, DISTCORE / "examples/train.py", env=variables)
    assert "training matches one process" in result.stdout and "building" not in result.stderr


def test_the_tensorflow_extra_leaves_tensorflow_cpu_untouched(wheelhouse, tmp_path):
    target = clone("tensorflow-2.20.0", tmp_path / "env")
    before, variables = target.snapshot("tensorflow"), without_compiler(tmp_path / "bin")
    wheels = wheelhouse("tensorflow-2.20.0")
    target.pip("install", "distcore[tensorflow,mpich]", "--find-links", wheels, env=variables)
    assert target.snapshot("tensorflow") == before and not any(target.site.glob("tensorflow-*"))
    result = finish(*mpiexec("mpich", 2), target.python, "parity.py", "tensorflow", env=variables, cwd=RANKS)
    assert all_passed(result, 2) == "tensorflow2.20.cxx11abi1.cpu mpich12.cpu"
