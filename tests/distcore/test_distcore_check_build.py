"""`distcore check-build` and the `*_built()` functions."""

import json

import pytest

BUILT = "import distcore as dc; print(dc.mpi_built(), dc.nccl_built(), dc.cuda_built())"


@pytest.fixture(scope="module", autouse=True)
def _variants_exist(jobs):
    jobs.run("torch-2.13.0", "-c", "import distcore.torch as dc; dc.init()", ranks=2)


def check_build(jobs, *arguments, where="torch-2.13.0", **options):
    return jobs.run(where, "-m", "distcore", "check-build", *arguments, check=False, **options)


def test_it_lists_each_variant_and_a_reason_for_each_absence(jobs):
    result = check_build(jobs, "--require", "torch,mpi", "--json")
    report = json.loads(result.stdout)
    parts = {part["name"]: part for part in report["frameworks"] + report["engines"]}
    assert (result.returncode, report["schema"], report["missing"]) == (0, 1, [])
    assert (parts["torch"]["variant"], parts["mpi"]["variant"]) == ("torch2.13.cxx11abi1.cpu", "mpich12.cpu")
    for name in ("tensorflow", "mxnet", "nccl"):
        assert not parts[name]["available"] and f"{name}, which is not installed" in parts[name]["reason"]


def test_what_is_required_and_absent_fails_it(jobs):
    assert check_build(jobs, mpi=None).returncode == 0
    result = check_build(jobs, "--require", "torch,mpi", mpi=None)
    assert (result.returncode, result.stderr) == (1, "distcore: required but absent: mpi\n")
    assert "[X] torch" in result.stdout and "[ ] mpi" in result.stdout


def test_an_unknown_name_is_bad_usage(jobs):
    result = check_build(jobs, "--require", "troch")
    assert result.returncode == 2 and "'troch' is not one of" in result.stderr


def test_it_builds_nothing_for_a_framework_with_no_variant(jobs, make_venv, home):
    result = check_build(jobs, "--require", "torch", where=make_venv("2.6.0"))
    assert result.returncode == 1 and "no variant fits torch 2.6.0" in result.stdout
    assert check_build(jobs, env={"ABI_PIN_HOME": home}).stdout.count("[X]") == 0
    assert not any(home.iterdir())


def test_the_built_functions_tell_the_truth(jobs, home):
    assert jobs.run("torch-2.13.0", "-c", BUILT).stdout == "True False False\n"
    assert jobs.run("torch-2.13.0", "-c", BUILT, mpi=None).stdout == "False False False\n"
    assert jobs.run("torch-2.13.0", "-c", BUILT, env={"ABI_PIN_HOME": home}).stdout == "False False False\n"
