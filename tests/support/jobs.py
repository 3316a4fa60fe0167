"""Running distcore, from this checkout, as a real job on loopback."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import abi_pin
from support.environments import real

DISTCORE = Path(__file__).parents[2] / "src/distcore"
RANKS = Path(__file__).parents[1] / "distcore/ranks"
JOIN = "import distcore as dc, os, sys, time; dc.init()\n"
FORK = """
if os.fork() == 0:
    try:
        dc.barrier()
    except dc.DistcoreError as error:
        sys.exit(5 if "forked" in str(error) else 6)
print(dc.allgather_object(os.waitstatus_to_exitcode(os.wait()[1])))
"""
"""It prints 5 for each rank whose child was refused a collective."""
# Open MPI will not start when limited to loopback, so it gets a network namespace that has nothing else.
ISOLATED = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
_MPIEXEC = {
    "mpich": ("-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1"),
    "openmpi": ("--allow-run-as-root", "--oversubscribe"),
}


def mpiexec(mpi, ranks):
    """The command that starts `ranks` processes with the launcher of `mpi`."""
    command = (real(mpi).prefix / "bin/mpiexec", *_MPIEXEC[mpi], "-n", ranks)
    return (*ISOLATED, *command) if mpi == "openmpi" else command


def torchrun(python, ranks):
    """The command that starts `ranks` processes with the torchrun of `python`, on a free port of loopback."""
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    return python, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={ranks}", "--no-python"


def finish(*command, env=None, check=True, timeout=600, **options):
    """As `environments.run`, but a job that hangs is asked to stop, so that its launcher ends the ranks."""
    variables = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*map(str, command)], env=variables, text=True, **pipes, **options) as job:
        try:
            stdout, stderr = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()
            raise AssertionError(f"{command} hung\n{job.communicate(timeout=30)}") from None
        finally:
            job.kill()
    assert not check or job.returncode == 0, f"{command} exited {job.returncode}\n{stdout}{stderr}"
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)


class Jobs:
    """Runs programs in real environments, installing nothing. Variants are built once, into `folder`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "path").mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Another worker of the same run was first.
            (self.folder / "path/abi_pin").symlink_to(Path(abi_pin.__file__).parent)

    def variables(self, *mpis):
        """Under these, distcore is importable and the libraries of `mpis` are present."""
        folders = [*(str(real(mpi).prefix / "bin") for mpi in mpis), os.environ["PATH"], "/usr/sbin"]
        return {
            "PATH": os.pathsep.join(folders),
            "PYTHONPATH": f"{self.folder}/path{os.pathsep}{DISTCORE}/python",
            "ABI_PIN_HOME": self.folder / "home",
            "OMP_NUM_THREADS": 1,
            "TF_CPP_MIN_LOG_LEVEL": 2,
            "UCX_TLS": "self,sm",
            "FI_TCP_IFACE": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
        }

    def run(self, where, *arguments, ranks=None, mpi="mpich", env=None, **options):
        """Run Python with `arguments`, under `mpiexec` if there are `ranks`.

        `mpi=None` leaves MPI out. So does `mpi="torchrun"`, which starts the ranks with that instead.
        """
        python = (real(where) if isinstance(where, str) else where).python
        if mpi == "torchrun":
            launcher, mpi = torchrun(python, ranks), None
        else:
            launcher = mpiexec(mpi, ranks) if ranks else ()
        variables = {**self.variables(*filter(None, [mpi])), **(env or {})}
        return finish(*launcher, python, *arguments, env=variables, **{"cwd": self.folder, **options})

    def passes(self, where, script, *arguments, ranks=None, **options):
        """Run a script of `tests/distcore/ranks`; see that every rank passed. Returns `variant engine`."""
        result = self.run(where, RANKS / script, *arguments, ranks=ranks, **options)
        return all_passed(result, ranks or 1)


def all_passed(result, ranks):
    reports = sorted(line.split(": ") for line in result.stdout.splitlines() if line.startswith("passed"))
    assert [report[1] for report in reports] == [f"rank {rank} of {ranks}" for rank in range(ranks)], result
    (loaded,) = {report[2] for report in reports}
    return loaded
