"""Joining a job and leaving it: launchers, engines and dead ranks. No framework is involved."""

import pytest

from support.environments import real
from support.jobs import FORK, JOIN, finish, mpiexec

# Open MPI runs in a network namespace, which takes iproute2 and the right to make one.
slow = pytest.mark.slow
MPIS = ["mpich", pytest.param("openmpi", marks=slow)]
REPORT = JOIN + "os.write(1, f'{dc.engine()} {dc.allgather_object(dc.rank())}\\n'.encode())"
MEETING = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}


def alone(jobs, variables, code=REPORT, mpi="mpich"):
    python = real(mpi).python
    return finish(python, "-c", code, env={**jobs.variables(), **variables}, check=False, cwd=jobs.folder)


@slow
@pytest.mark.parametrize(("mpi", "engine"), [("mpich", "mpich12.cpu"), ("openmpi", "openmpi40.cpu")])
def test_the_launcher_chooses_between_two_libraries(jobs, mpi, engine):
    result = jobs.run("mpich", "-c", REPORT, ranks=2, mpi=mpi, env=jobs.variables("mpich", "openmpi"))
    assert result.stdout.splitlines() == [f"{engine} [0, 1]"] * 2


def test_mpichs_launcher_with_open_mpis_library_is_an_error(jobs):
    command = *mpiexec("mpich", 2), real("openmpi").python, "-c", REPORT
    result = finish(*command, env=jobs.variables(), check=False, cwd=jobs.folder)
    assert result.returncode != 0 and "[0]" not in result.stdout
    assert "started by the launcher of mpich" in result.stderr


@slow
def test_open_mpis_launcher_brings_its_own_library(jobs):
    command = *mpiexec("openmpi", 2), real("mpich").python, "-c", REPORT
    assert finish(*command, env=jobs.variables(), cwd=jobs.folder).stdout == "openmpi40.cpu [0, 1]\n" * 2


@pytest.mark.parametrize(
    ("variables", "launcher"),
    [
        ({"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_NTASKS": 8, "SLURM_PROCID": 0}, "srun"),
        ({"SLURM_NTASKS": 2, "SLURM_PROCID": 1}, "srun"),
        ({"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": 2, "SLURM_STEP_NUM_TASKS": 1}, "torchrun"),
        ({"WORLD_SIZE": 2, "RANK": 0}, "a torchrun-style launcher"),
    ],
)
def test_a_world_smaller_than_the_launchers_is_an_error(jobs, variables, launcher):
    result = alone(jobs, variables)
    assert result.returncode != 0 and not result.stdout
    assert f"world size mismatch: {launcher} started 2 processes" in result.stderr
    assert alone(jobs, {**variables, "DISTCORE_ENGINE": "local"}).stdout == "local [0]\n"


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"SLURM_NTASKS": 4},  # salloc's shell
        {"SLURM_NTASKS": 4, "SLURM_PROCID": 0, "ENVIRONMENT": "BATCH"},
        {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": 1},
    ],
)
def test_one_process_loads_no_mpi(jobs, variables):
    code = REPORT + "; assert 'libmpi' not in open('/proc/self/maps').read()"
    result = alone(jobs, variables, code)
    assert (result.returncode, result.stdout) == (0, "local [0]\n")


@pytest.mark.parametrize(
    "variable", ["PMI_SIZE", "DISTCORE_ENGINE", "DISTCORE_CHECK", "DISTCORE_HOROVOD_GRADIENTS"]
)
def test_a_bad_setting_is_named(jobs, variable):
    assert f"DistcoreError: {variable}='many' is not" in alone(jobs, {variable: "many"}).stderr


def test_a_launcher_with_no_mpi_library_is_an_error(jobs, make_venv):
    command = *mpiexec("mpich", 2), make_venv().python, "-c", REPORT
    result = finish(*command, env=jobs.variables(), check=False, cwd=jobs.folder)
    assert result.returncode != 0 and "needs mpi, which is not installed" in result.stderr


@pytest.mark.parametrize("mpi", MPIS)
@pytest.mark.parametrize("death", ["raise KeyError('lost')", "sys.exit(3)", "os.kill(os.getpid(), 9)"])
@pytest.mark.parametrize("survivor", ["dc.barrier()", "time.sleep(3600)"])
def test_a_dead_rank_ends_the_job(jobs, mpi, death, survivor):
    code = f"{JOIN}if dc.rank() == 1: {death}\n{survivor}\nprint('went on')"
    result = jobs.run(mpi, "-c", code, ranks=2, mpi=mpi, check=False, timeout=120)
    assert result.returncode != 0 and "went on" not in result.stdout
    assert "lost" not in death or "KeyError: 'lost'" in result.stderr


def test_a_rank_whose_import_fails_ends_the_job(jobs):
    """Open MPI's launcher ends the ranks by itself, but may then deadlock in its own shutdown."""
    code = """
import os
if os.environ["PMI_RANK"] == "1":
    import distcore.mxnet
"""
    result = jobs.run("mpich", "-c", code + JOIN, ranks=2, check=False, timeout=120)
    assert result.returncode != 0 and "needs mxnet, which is not installed" in result.stderr


@pytest.mark.parametrize("leave", ["sys.exit(0)", "dc.shutdown(); sys.exit(0)"])
@pytest.mark.parametrize("prelude", ["", "from mpi4py import MPI\n"])
def test_a_rank_that_leaves_early_is_an_error_on_the_others(jobs, leave, prelude):
    code = f"""{prelude}{JOIN}
if dc.rank() == 1: {leave}
for attempt in range(2):
    try:
        dc.barrier()
    except dc.DistcoreError as error:
        print(error)
"""
    assert jobs.run("mpich", "-c", code, ranks=2, timeout=120).stdout.splitlines() == [
        "the ranks disagree: rank 0 called barrier(), but rank 1 has shut down or exited",
        "rank 1 has shut down or exited",
    ]


@pytest.mark.parametrize("mpi", MPIS)
def test_a_rank_that_leaves_is_an_error_in_each_of_its_process_sets(jobs, mpi):
    code = f"""{JOIN}
pairs = [dc.add_process_set(ranks) for ranks in ([0, 1], [0, 2], [1, 2])]
if dc.rank() == 1: sys.exit(0)
try:
    dc.barrier(pairs[dc.rank()])
except dc.DistcoreError as error:
    print(error, dc.allgather_object(dc.rank(), process_set=pairs[1]))
"""
    assert sorted(jobs.run(mpi, "-c", code, ranks=3, mpi=mpi, timeout=120).stdout.splitlines()) == [
        f"the ranks disagree: rank {rank} called barrier(), but rank 1 has shut down or exited [0, 2]"
        for rank in (0, 2)
    ]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HOROVOD_TIMELINE": "timeline.json"}, "does not support Horovod's timeline"),
        ({"HOROVOD_ELASTIC": 1}, "does not support elastic training"),
        ({"DISTCORE_ENGINE": "gloo"}, "cannot connect the ranks (RANK is not set)"),
        ({"DISTCORE_ENGINE": "mpi", "WORLD_SIZE": 2}, "MPI cannot find its peers"),
        ({**MEETING, "RANK": 2}, "RANK='2' is not a rank of WORLD_SIZE='2'"),
        ({**MEETING, "RANK": 0}, "torch is not installed"),
    ],
)
def test_a_job_that_cannot_be_joined_says_why(jobs, variables, message):
    result = alone(jobs, variables)
    assert result.returncode != 0 and message in result.stderr


def test_a_timeline_that_is_only_allowed_is_no_error(jobs):
    assert alone(jobs, {"HOROVOD_TIMELINE": "DYNAMIC"}).stdout == "local [0]\n"


def test_the_check_can_be_turned_off_but_not_by_one_rank(jobs):
    code = """
import os
if os.environ["PMI_RANK"] in {ranks!r}: os.environ["DISTCORE_CHECK"] = "0"
{join}
dc.allgather_object(0, name=str(dc.rank()))
"""
    assert jobs.run("mpich", "-c", code.format(ranks="01", join=JOIN), ranks=2).returncode == 0
    result = jobs.run("mpich", "-c", code.format(ranks="1", join=JOIN), ranks=2, check=False, timeout=120)
    assert result.returncode != 0 and "the ranks disagree" in result.stderr


def test_a_forked_child_neither_joins_in_nor_ends_the_job(jobs):
    code = JOIN + FORK
    assert jobs.run("mpich", "-c", code, ranks=2, timeout=120).stdout.count("[5, 5]") == 2


@pytest.mark.parametrize("code", ["from mpi4py import MPI\n" + JOIN, JOIN + "from mpi4py import MPI\n"])
def test_it_shares_mpi_with_mpi4py(jobs, code):
    code += "print(MPI.COMM_WORLD.allgather(dc.rank()) + dc.allgather_object(7))"
    assert jobs.run("mpich", "-c", code, ranks=2, timeout=120).stdout.count("[0, 1, 7, 7]") == 2


def test_the_barrier_waits_for_the_last_rank(jobs, tmp_path):
    code = f"""{JOIN}
if dc.rank() == 1:
    time.sleep(0.3)
    open(sys.argv[1], "w").close()
dc.barrier()
print(os.path.exists(sys.argv[1]))
"""
    for check in "01":
        result = jobs.run("mpich", "-c", code, tmp_path / check, ranks=2, env={"DISTCORE_CHECK": check})
        assert result.stdout.count("True") == 2


def test_the_core_runs_a_request_as_0_1_laid_it_out(jobs):
    code = """
import ctypes, struct, distcore as dc
dc.init()
name, shape = ctypes.create_string_buffer(b"old"), ctypes.c_int64(1)
data = (ctypes.c_float * 1)(dc.rank() + 1)
name_at, data_at, shape_at = map(ctypes.addressof, (name, data, shape))
# kind, argument, name, data, dtype, ndim, shape, device, and seven that may be null
request = struct.pack("iiPPiiPi7P", 0, dc.Sum.value, name_at, data_at, 11, 1, shape_at, -1, *[0] * 7)
print((dc._core.library().dc_run(request), data[0]))
"""
    assert jobs.run("mpich", "-c", code, ranks=2).stdout.count("(0, 3.0)") == 2
