"""The NCCL engine, as far as it can be tested with no GPU."""

import pytest

from support.cli import abi_pin, report
from support.environments import real, run
from support.jobs import DISTCORE, ISOLATED, RANKS, finish

pytestmark = pytest.mark.slow
ATTACH = "import distcore as dc; from distcore import _core, _job; _job.attach_nccl()\n"


@pytest.fixture(autouse=True)
def _no_cuda_settings(monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "NCCL_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("name", "label", "source"),
    [
        ("cuda-12", "nccl2.cuda12", "NVIDIA's wheels"),
        ("cuda-13", "nccl2.cuda13", "NVIDIA's wheels"),
        ("conda-nccl", "nccl2.cuda12", "conda's packages"),
    ],
)
def test_it_compiles_links_and_loads_against_the_real_nccl(jobs, home, name, label, source):
    built = "print(dc.nccl_built(), dc.cuda_built())\n"
    code = f"import distcore as dc\n{built}{ATTACH}{built}"
    result = jobs.run(name, "-c", code, mpi=None, env={"ABI_PIN_HOME": home})
    assert result.stdout == "False False\nTrue True\n"
    assert f"({label}) with CUDA" in result.stderr and f"(from {source})" in result.stderr


def test_it_is_packed_when_asked_for(tmp_path):
    python = real("cuda-13").python
    built = report("build", DISTCORE, "--python", python, "--component", "nccl", "--out", tmp_path)
    (wheel,) = [each["path"] for each in built["artifacts"] if each["variant"] == "nccl2.cuda13"]
    assert abi_pin("check", wheel, *tmp_path.glob("distcore-0*.whl"), "--python", python, "--strict")


def test_with_no_gpu_the_real_nccl_gives_an_error_and_no_crash(jobs):
    code = ATTACH + "dc.init(); _core.run(_core.Request(dtype=_core.DTYPES.index('float32'), device=0))"
    variables = {**jobs.variables(), "CUDA_VISIBLE_DEVICES": ""}
    result = finish(*ISOLATED, real("cuda-13").python, "-c", code, env=variables, check=False)
    assert result.returncode == 1 and "DistcoreError: nccl" in result.stderr


def test_it_makes_the_right_calls_on_the_callers_stream(jobs, tmp_path, home):
    nvidia, mpich = real("cuda-13").site / "nvidia", real("mpich").prefix
    (tmp_path / "include").symlink_to(nvidia / "nccl/include")
    (tmp_path / "lib").mkdir()
    run(
        *("gcc", "-shared", "-fPIC", RANKS / "host_nccl.c", "-Wl,-soname,libnccl.so.2"),
        *(f"-I{folder}/include" for folder in (tmp_path, nvidia / "cu13", mpich)),
        *(mpich / "lib/libmpi.so.12", f"-Wl,-rpath,{mpich}/lib", "-o", tmp_path / "lib/libnccl.so.2"),
    )
    variables = {"ABI_PIN_NCCL_HOME": tmp_path, "ABI_PIN_HOME": home}
    result = jobs.run("cuda-13", RANKS / "device_requests.py", ranks=3, env=variables)
    assert result.stdout.count("served") == 3
