"""Horovod 0.28.1, built from its sdist beside a real framework and the `mpich` wheel."""

from support.cli import abi_pin
from support.environments import _cached, clone
from support.jobs import _MPIEXEC, finish

REQUIREMENT = "horovod==0.28.1"
# Gloo, which MPI makes needless, is a third of the build.
SKIPPED = {"HOROVOD_WITHOUT_GLOO": 1}


def prepare(framework, prefix):
    """A copy of a real environment, with MPI and CMake."""
    venv = clone(framework, prefix)
    venv.uv("install", "mpich", "cmake")
    return venv


def resolve(venv, env=(), **options):
    arguments = ("resolve", REQUIREMENT, "--install", "--python", venv.python)
    return abi_pin(*arguments, env={**SKIPPED, **dict(env)}, timeout=3600, **options)


def beside(framework, env=()):
    """The cached environment that has Horovod too. Making it takes minutes. Never install into it."""

    def make(prefix):
        said = resolve(prepare(framework, prefix), {"ABI_PIN_HOME": prefix / "abi-pin-home", **dict(env)})
        (prefix / "resolve.txt").write_text(said.stderr + said.stdout)

    return _cached(f"horovod-{framework}", make)


def two_ranks(venv, code):
    """The lines that the ranks print, sorted."""
    launcher = (venv.prefix / "bin/mpiexec", *_MPIEXEC["mpich"], "-n", 2)
    loopback = {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "OMP_NUM_THREADS": 1}
    return sorted(finish(*launcher, venv.python, "-c", code, env=loopback, cwd="/").stdout.splitlines())
