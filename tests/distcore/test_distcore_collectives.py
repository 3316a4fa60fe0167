"""The collectives, on real frameworks and real MPIs. The checks themselves are in `ranks/`."""

import pytest

from support.environments import Venv, real
from support.jobs import DISTCORE, RANKS, all_passed, finish

slow = pytest.mark.slow
TORCH = "torch-2.13.0"
OTHERS = ["tensorflow-2.15.1", "tensorflow-2.20.0", "mxnet-1.6.0", "mxnet-1.9.1"]
ENGINES = {"mpich": "mpich12.cpu", "openmpi": "openmpi40.cpu"}
JOBS = [(1, "mpich"), (2, "mpich"), (3, "mpich"), (2, "openmpi"), (3, "openmpi")]


def line(name):
    """How the label of an exact variant for this environment begins."""
    framework, version = name.removeprefix("conda-").split("-")
    return framework + ".".join(version.split(".")[:2]) + ".cxx11abi"


@pytest.mark.parametrize(
    ("name", "ranks", "mpi"),
    [
        pytest.param(name, ranks, mpi, marks=[] if name == TORCH and (ranks, mpi) in JOBS[:3] else slow)
        for name in [TORCH, *OTHERS]
        for ranks, mpi in JOBS
    ],
)
def test_every_collective_matches_numpy(jobs, name, ranks, mpi):
    variant, engine = jobs.passes(name, "parity.py", name.split("-")[0], ranks=ranks, mpi=mpi).split()
    assert variant.startswith(line(name))
    assert engine == (ENGINES[mpi] if ranks > 1 else "local")


@slow
@pytest.mark.parametrize("mpi", ENGINES)
def test_one_rank_on_mpi_matches_numpy(jobs, mpi):
    loaded = jobs.passes(TORCH, "parity.py", "torch", ranks=1, mpi=mpi, env={"DISTCORE_ENGINE": "mpi"})
    assert loaded.endswith(ENGINES[mpi])


@slow
def test_collectives_are_right_with_the_check_off(jobs):
    jobs.passes(TORCH, "parity.py", "torch", ranks=3, env={"DISTCORE_CHECK": 0})


@pytest.mark.parametrize(
    "script", ["torch_semantics.py", "torch_training.py", pytest.param("torch_loops.py", marks=slow)]
)
@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        (TORCH, 2),
        *(
            pytest.param(name, 3, marks=slow)
            for name in (TORCH, "torch-2.5.1", "torch-2.14.1", "conda-torch-2.4")
        ),
    ],
)
def test_torch(jobs, name, ranks, script):
    assert jobs.passes(name, script, ranks=ranks).startswith(line(name))


@slow
@pytest.mark.parametrize(
    ("name", "mpi"),
    [
        (TORCH, "mpich"),
        (TORCH, "openmpi"),
        ("torch-2.5.1", "mpich"),
    ],
)
def test_the_rest_of_horovods_names(jobs, name, mpi):
    jobs.passes(name, "torch_horovod_names.py", ranks=3, mpi=mpi)


@slow
@pytest.mark.parametrize(
    ("name", "backend", "launcher"),
    [
        (TORCH, "aot_eager", "mpich"),
        (TORCH, "inductor", "torchrun"),
        ("torch-2.14.1", "inductor", "mpich"),
    ],
)
def test_collectives_compile_into_one_graph(jobs, tmp_path, name, backend, launcher):
    variables = {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    jobs.passes(name, "torch_compile.py", backend, ranks=2, mpi=launcher, env=variables)


@slow
@pytest.mark.parametrize("name", ["torch-2.5.1", "torch-2.7.1"])
def test_an_older_torch_compiles_around_the_collectives(jobs, tmp_path, name):
    code = """
import torch, distcore.torch as dc
dc.init()
weight = torch.nn.Parameter(torch.ones(1))
optimizer = dc.DistributedOptimizer(torch.optim.SGD([weight], lr=1))

@torch.compile
def train(x):
    dc.barrier()
    total = dc.allreduce(dc.allreduce(weight * dc.allreduce_(x, op=dc.Sum), op=dc.Sum))
    dc.allgather(total).sum().backward()
    optimizer.step()

train(torch.ones(1))
print(weight.item())
"""
    variables = {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "TORCHINDUCTOR_COMPILE_THREADS": 1}
    assert jobs.run(name, "-c", code, ranks=2, env=variables).stdout.count("-7.0") == 2


@slow
@pytest.mark.parametrize("name", OTHERS[:2])
def test_keras(jobs, name):
    jobs.passes(name, "keras_training.py", ranks=2)


@slow
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", OTHERS)
def test_tensorflow_and_mxnet(jobs, name, ranks):
    jobs.passes(name, f"{name.split('-')[0]}_semantics.py", ranks=ranks)


@slow
@pytest.mark.parametrize("name", OTHERS[:2])
def test_collectives_keep_their_order_in_a_graph(jobs, name):
    jobs.passes(name, "tensorflow_order.py", ranks=2)


@slow
def test_condas_tensorflow(jobs):
    jobs.passes("conda-tensorflow", "in_turn.py", "tensorflow_semantics.py", "tensorflow_order.py", ranks=2)


@slow
@pytest.mark.parametrize("mpi", ENGINES)
def test_tensors_of_more_than_2_to_the_31_elements(jobs, mpi):
    jobs.passes(TORCH, "large.py", ranks=2, mpi=mpi)


def test_the_example_trains_alone_with_no_mpi_and_no_numpy(jobs):
    code = "import runpy, sys; sys.modules['numpy'] = None; runpy.run_path(sys.argv[1])"
    result = jobs.run(TORCH, "-c", code, DISTCORE / "examples/train.py", mpi=None)
    assert result.stdout.startswith("rank 0 of 1: torch2.13.cxx11abi1.cpu on local")


@slow
@pytest.mark.parametrize("order", ["mxnet torch tensorflow", "torch tensorflow mxnet"])
def test_three_frameworks_share_one_job(jobs, tmp_path, order):
    together = Venv.create(tmp_path / "together")
    # MXNet's comes first, for its NumPy.
    sites = (real(name).site for name in ("mxnet-1.6.0", "tensorflow-2.15.1", TORCH))
    (together.site / "frameworks.pth").write_text("".join(f"{site}\n" for site in sites))
    code = f"""
import importlib
dc = {{name: importlib.import_module("distcore." + name) for name in {order.split()}}}
import distcore, mxnet, tensorflow, torch
distcore.init()
ones = dict(torch=torch.ones(3), tensorflow=tensorflow.ones(3), mxnet=mxnet.nd.ones(3))
for names in (["torch"] * 2, ["tensorflow", "mxnet"], ["mxnet", "torch"]):
    name = names[distcore.rank()]
    result = dc[name].allreduce(ones[name], op=distcore.Sum)
    assert (result.asnumpy() if name == "mxnet" else result.numpy()).tolist() == [2, 2, 2]
print("together")
"""
    assert jobs.run(together, "-c", code, ranks=2).stdout.count("together") == 2


# Two hosts joined by one cable, inside a namespace of their own. The launcher's "ssh" enters the second.
TWO_HOSTS = """
set -e
mount -t tmpfs none /run
mount -t sysfs none /sys  # UCX lists the network devices from there.
ip netns add far
ip link add cable type veth peer name cable netns far
ip address add 10.77.0.1/24 dev cable
ip -n far address add 10.77.0.2/24 dev cable
for link in lo cable; do ip link set $link up; ip -n far link set $link up; done
"$@"
sed -n 's/^ *cable: *\\([0-9]*\\).*/received \\1/p' /proc/net/dev
"""
REMOTE_SHELL = """#!/bin/sh
while [ "$1" != 10.77.0.2 ]; do shift; done
shift
exec ip netns exec far unshare --uts --ipc sh -c "hostname far; $*"
"""


@slow
def test_across_two_network_namespaces(jobs, tmp_path):
    (tmp_path / "ssh").write_text(REMOTE_SHELL)
    (tmp_path / "ssh").chmod(0o755)
    launcher = [
        real("mpich").prefix / "bin/mpiexec",
        "-launcher",
        "ssh",
        "-launcher-exec",
        tmp_path / "ssh",
    ]
    places = ["-iface", "cable", "-localhost", "10.77.0.1", "-hosts", "10.77.0.1,10.77.0.2", "-n", 2]
    code = "import runpy, distcore; runpy.run_path('parity.py'); assert distcore.local_size() == 1"
    result = finish(
        *("unshare", "--map-root-user", "--net", "--mount", "sh", "-c", TWO_HOSTS, "-"),
        *(*launcher, *places, real(TORCH).python, "-c", code, "torch"),
        env={
            **jobs.variables("mpich"),
            "UCX_TLS": "self,tcp",
            "UCX_NET_DEVICES": "cable",
            "FI_TCP_IFACE": "cable",
        },
        cwd=RANKS,
    )
    all_passed(result, 2)
    assert int(result.stdout.rpartition("received")[2]) > 10e6  # The tensors did cross the cable.
