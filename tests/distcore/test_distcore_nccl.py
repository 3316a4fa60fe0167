"""The NCCL engine, as far as it can be tested with no GPU."""

import itertools

import pytest

from support.cli import abi_pin, report
from support.environments import real, run
from support.installing import once
from support.jobs import DISTCORE, ISOLATED, RANKS, finish, mpiexec

slow = pytest.mark.slow
ATTACH = "import distcore as dc; from distcore import _core, _engines; _engines.attach_nccl()\n"


@pytest.fixture(autouse=True)
def _no_cuda_settings(monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH", "NCCL_HOME"):
        monkeypatch.delenv(name, raising=False)


@slow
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


@slow
def test_it_is_packed_when_asked_for(tmp_path):
    python = real("cuda-13").python
    built = report("build", DISTCORE, "--python", python, "--component", "nccl", "--out", tmp_path)
    (wheel,) = [each["path"] for each in built["artifacts"] if each["variant"] == "nccl2.cuda13"]
    assert abi_pin("check", wheel, "--python", python, "--strict")


@slow
def test_with_no_gpu_the_real_nccl_gives_an_error_and_no_crash(jobs):
    code = ATTACH + "dc.init(); _core.run(_core.Request(dtype=_core.DTYPES.index('float32'), device=0))"
    variables = {**jobs.variables("mpich"), "CUDA_VISIBLE_DEVICES": "", "NCCL_SOCKET_IFNAME": "lo"}
    command = *ISOLATED, *mpiexec("mpich", 2), real("cuda-13").python, "-c", code
    result = finish(*command, env=variables, check=False)
    assert result.returncode == 1 and "DistcoreError: nccl" in result.stderr


def test_one_process_needs_no_nccl(jobs):
    """The core checks the call and has the result allocated. Copying into it is left to the adapter."""
    code = """
from device import queue
from harness import raises
import distcore as dc
from distcore import _core
dc.init()
for kind in range(_core.BARRIER):
    assert queue(kind, [7, 7], dtype="int16").tolist() == [0, 0]
with raises("root_rank 1 is not among"):
    queue(_core.BROADCAST, [7], 1)
print("libnccl" in open("/proc/self/maps").read())
"""
    assert jobs.run("mpich", "-c", code, cwd=RANKS).stdout == "False\n"


@pytest.fixture
def stand_in(shared, tmp_path):
    """The variables under which distcore's NCCL engine is built and run on `host_nccl.c`."""
    nvidia = real("cuda-13").site / "nvidia"

    def make(folder):
        (folder / "lib").mkdir(parents=True)
        (folder / "include").symlink_to(nvidia / "nccl/include")
        run(
            *("gcc", "-shared", "-fPIC", "-pthread", RANKS / "host_nccl.c", "-Wl,-soname,libnccl.so.2"),
            *(f"-I{folder}/include", f"-I{nvidia}/cu13/include", "-o", folder / "lib/libnccl.so.2"),
        )

    folder = once(shared / "host-nccl", make)
    return {
        "ABI_PIN_NCCL_HOME": folder,
        "ABI_PIN_CUDA_HOME": nvidia / "cu13",
        "ABI_PIN_HOME": shared / "host-nccl-home",
        "HOST_NCCL_FOLDER": tmp_path,
    }


@slow
@pytest.mark.parametrize("blocking", "10")
def test_it_makes_the_right_calls_on_the_callers_stream(jobs, stand_in, blocking):
    variables = {**stand_in, "NCCL_COMM_BLOCKING": blocking}
    result = jobs.run("cuda-13", RANKS / "device_requests.py", ranks=3, env=variables, timeout=120)
    assert result.stdout.count("served") == 3


CAUSES = {
    "network": "ending the job, because NCCL's queued work failed: network error: the cable was cut",
    "call": "ncclAllReduce failed: system error: no socket",
}


@slow
@pytest.mark.parametrize(
    ("where", "launcher", "check"),
    [("cuda-13", "mpich", 1), ("cuda-13", "mpich", 0), ("torch-2.13.0", "torchrun", 1)],
)
@pytest.mark.parametrize("fault", ["none", *CAUSES])
@pytest.mark.parametrize("endings", list(itertools.product(["shutdown", "exit"], repeat=2)), ids="-".join)
def test_no_ending_hangs(jobs, stand_in, where, launcher, check, fault, endings):
    command = where, RANKS / "device_endings.py", fault, *endings
    variables = {**stand_in, "DISTCORE_CHECK": check}
    result = jobs.run(*command, ranks=2, mpi=launcher, env=variables, check=False, timeout=120)
    if fault == "none":
        assert (result.returncode, result.stdout) == (0, "read [2.0]\n" * 2), result.stderr
        return
    assert result.returncode != 0 and "read" not in result.stdout
    assert CAUSES[fault] in result.stderr
    assert ("host_nccl: aborting" in result.stderr) == (fault == "network")
